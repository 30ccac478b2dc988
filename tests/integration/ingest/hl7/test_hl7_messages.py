"""HL7 v2 results, movements and merges, from the message to the patient's facts."""

from itertools import permutations

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.hl7 import adt, message, obx, oru, pid, segment, time
from tests.support.reading import Read, checked, site

RESULT = oru(obx("lactate", 2.5, 1))


@pytest.mark.parametrize("start", ["", "\ufeff", "FHS|^~\\&\rBHS|^~\\&\r", "\x0b"])
@pytest.mark.parametrize("end", ["\r", "\n", "\r\n", "\r\n\r\n"])
def test_a_file_is_read_whatever_ends_its_segments(tmp_path, start, end):
    text = start + RESULT + "\x1c\r\x0b" * (start == "\x0b") + oru(obx("wbc", 9, 2)) + "BTS|2\r"
    path = tmp_path / "feed.txt"
    path.write_bytes(text.replace("\r", end).encode())
    result = checked(path)
    assert ([fact["value"] for fact in result["facts"]], result["events"], result["read"]) == ([2.5, 9], 2, 2)


@pytest.mark.parametrize(
    ("sent", "zone", "wanted"),
    [
        ("20240301120000+0200", None, 8),
        ("20240301120000+0200", "America/New_York", 8),
        ("20240301120000", "America/New_York", 15),
        ("20240401120000+0100", "Europe/London", 10),  # sent in summer time, about a result from winter
    ],
)
def test_a_time_with_no_offset_takes_the_headers_and_else_the_sites(sent, zone, wanted):
    event = message("ORU^R01", sent, pid(), obx("lactate", 2, None, f14="202403011000"))
    assert Read(event, local=site(time_zone=zone)).values("lactate") == [(wanted, 2)]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (message("ORU^R01", "202403011200", pid(), obx("lactate", 2, None, f14="202403011000")), "time_zone"),
        (oru(obx("lactate", 2, None, f14="20240301")), "too coarse"),
        (oru(obx("lactate", 2, None)), "no effective time"),
        (oru(obx("lactate", "2~3", 1)), "not one number"),
        (oru(obx("lactate", "^1^-^3", 1, f2="SN")), "not one number"),
        (oru(obx("lactate", 2, 1, f6="g/L")), '"g/L"'),
        (oru(obx("lactate", "2 samples haemolysed", 1)), "not one number"),
        (oru(obx("lactate", "7.2 mg/dL", 1)), "unit of OBX-6"),
        (oru(obx("lactate", 2, 1), who="UNKNOWN"), "no number"),
        (oru(obx("lactate", 2, 1, "Z")), "OBX-11"),
        (oru(obx("lactate", 2, 1), person="PID|1"), "no patient number"),
        (message("ADT^A01", time(1)), "no PID"),
        (message("ADT^A40", time(1), pid()), "no MRG"),
        ("MSH|", "MSH-2"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_refused_with_its_reason(event, reason):
    [refusal] = Read(event).refused
    assert reason in refusal


@pytest.mark.parametrize(
    ("variable", "value", "fields", "wanted"),
    [
        ("lactate", ">^15", {"f2": "SN"}, 15),
        ("lactate", "<0.5", {"f2": "ST"}, 0.5),
        ("lactate", '""', {}, None),
        ("lactate", 2, {"f3": "LAC^Lactate^L^32693-4^^LN"}, 2),
        ("wbc", 9, {"f6": "x10\\S\\9/L"}, 9),
        ("wbc", 9, {"f6": "x10^9/L"}, 9),
        ("heart_rate", 80, {"f6": "264864^MDC_DIM_BEAT_PER_MIN^MDC"}, 80),
    ],
)
def test_values_are_read_as_laboratories_and_monitors_write_them(variable, value, fields, wanted):
    assert Read(oru(obx(variable, value, 1, **fields))).values(variable) == ([(1, wanted)] if wanted else [])


def test_one_bad_result_costs_only_itself():
    read = Read(oru(obx("lactate", 999, 1, f1=1), obx("wbc", 9, 1, f1=2)))
    assert read.refused[0].startswith("OBX 1 gives lactate")
    assert "wbc" in {fact.variable for fact in read.patients["p"]}


@pytest.mark.parametrize(
    ("first", "later", "wanted"),
    [
        ("F", obx("lactate", 4, 1, "C"), [(1, 4)]),
        ("F", obx("lactate", 4, 0.5, "C"), [(0.5, 4)]),
        ("P", obx("lactate", 4, 1, "F"), [(1, 4)]),
        ("F", obx("lactate", "", None, "D"), []),
        ("F", obx("lactate", 2, 1, "W"), []),
        ("P", obx("lactate", "", 1, "X"), []),
        ("P", obx("lactate", "", 1, "U"), [(1, 2)]),
        ("F", obx("lactate", 4, 1, "C", f4="2"), [(1, 2), (1, 4)]),
        ("F", obx("lactate", 4, 2, "F"), [(1, 2), (2, 4)]),
    ],
    ids=["C", "C of its time", "F after P", "D", "W", "X", "U", "another sub-id", "an order number used again"],
)
def test_a_later_message_finds_its_original_in_either_order(pipeline, first, later, wanted):
    for events in permutations([oru(obx("lactate", 2, 1, first), order="7", sent=2), oru(later, order="7", sent=3)]):
        assert Read(*events).values("lactate") == wanted
        run = pipeline("triage")
        for event in events:
            run.send([event])
        assert run.values("lactate") == wanted


def test_a_monitor_that_sends_one_order_number_for_all_loses_nothing(pipeline):
    events = [oru(obx("heart_rate", 70 + i, i), order="1", who=who, sent=i) for i in range(4) for who in "pq"]
    events.append(oru(obx("heart_rate", 99, 1, "C"), order="1", sent=5))
    run = pipeline("triage")
    run.send(events)
    for read in (Read(*events), run):
        assert [value for _, value in read.values("heart_rate")] == [70, 99, 72, 73]
        assert len(read.values("heart_rate", "q")) == 4


def test_results_that_share_an_order_number_give_the_same_facts_in_any_order():
    series = [oru(obx("heart_rate", 80 + i, i, status), order="1", sent=i) for i, status in enumerate("RRF")]
    other = oru(obx("heart_rate", 99, 7, "C"), order="1", who="q", sent=7)
    for events in permutations([*series, other]):
        assert [value for _, value in Read(*events).values("heart_rate")] == [80, 81, 82]


def test_in_the_repeated_hour_of_autumn_the_headers_offset_decides():
    event = message("ORU^R01", "202410270205+0000", pid(), obx("lactate", 2, None, f14="202410270150"))
    assert Read(event, local=site(time_zone="Europe/London")).values("lactate") == Read(event).values("lactate")


@pytest.mark.parametrize(("reported", "analysed"), [(3, None), (9, 3)])
def test_a_result_is_known_when_it_was_analysed_or_else_reported(reported, analysed):
    read = Read(oru(obx("lactate", 2, 1, f19=time(analysed)), issued=reported))
    [fact] = [f for f in read.patients["p"] if f.variable == "lactate"]
    assert (fact.effective, fact.known) == (fhir.at(1), fhir.at(3))


IN = adt("A01", 0)
OUT = adt("A03", 20)


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ([IN, OUT], [(0, 20)]),
        ([adt("A01", -9, "4W"), adt("A02", 0), adt("A02", 9, "ICU^2^B"), adt("A02", 20, "4W")], [(0, 20)]),
        ([IN, adt("A02", 5, "4W"), adt("A02", 30, "MICU")], [(0, 5), (30, None)]),
        ([IN, adt("A08", 3), adt("A08", 4, "")], [(0, None)]),
        ([IN, OUT, adt("A08", 25)], [(0, 20)]),
        ([IN, adt("A08", 3, f44=time(-1)), OUT, adt("A08", 25, f45=time(19))], [(-1, 19)]),
        ([IN, adt("A11", 1), adt("A08", 2)], []),
        ([IN, adt("A02", 5, "4W"), adt("A08", 5.5, "4W"), adt("A12", 6)], [(0, None)]),
        ([IN, adt("A02", 5, "4W"), adt("A12", 6), adt("A02", 5, "5W", sent=7)], [(0, 5)]),
        ([IN, OUT, adt("A08", 21, f45=time(20)), adt("A13", 22)], [(0, None)]),
        ([IN, OUT, adt("A13", 21), adt("A03", 30)], [(0, 30)]),
        ([adt("A04", -5, "ED", f2="E", f44=time(-5)), adt("A01", 0, f44=time(-5))], [(0, None)]),
        ([adt("A01", 0, visit=""), adt("A03", 9, visit=""), adt("A01", 30, visit="")], [(0, 9), (30, None)]),
        ([IN, adt("A03", 20, visit="")], [(0, 20)]),
        ([IN, adt("A04", 3, "XRAY", visit="v2", f2="O"), adt("A03", 4, "XRAY", visit="v2")], [(0, None)]),
        ([adt("A05", 0), adt("A08", 1, f2="P")], []),
        ([adt("A01", -9, "4W"), adt("A08", 1, "4W"), adt("A02", 0, sent=2)], [(0, None)]),
        ([IN, adt("A08", 11), adt("A02", 10, "4W", sent=12)], [(0, 10)]),
        (
            [adt("A01", -9, "4W"), adt("A02", 0), adt("A02", 5, "4W"), *(adt("A12", 5, sent=s) for s in (6, 7))],
            [(0, None)],
        ),
        ([IN, adt("A08", 5, "4W"), adt("A12", 6)], [(0, None)]),
        ([IN, adt("A08", 5, f45=time(5)), adt("A08", 6, f45='""')], [(0, None)]),
        ([IN, OUT, adt("A01", 30), adt("A11", 31)], [(0, 20)]),
        ([fhir.stay(), adt("A02", 9, "4W")], [(0, 9)]),
        ([fhir.stay(), adt("A02", 5, "ICU^2"), adt("A03", 7, "XRAY", visit="v2", f2="O"), OUT], [(0, 20)]),
    ],
    ids=range(24),
)
def test_movements_give_the_same_episodes_in_any_order(pipeline, events, wanted):
    for ordered in permutations(events):
        assert Read(*ordered, ordered[0]).stays() == wanted
    for ordered in (events, events[::-1]):
        run = pipeline()
        for event in ordered:
            run.send([event])
        assert run.risk_service.find_risk("p").episodes == Read(*events).episodes(
            now=(run.updater.clock - fhir.at(0)) / 3_600_000
        )


def test_a_patient_first_seen_in_a_bed_has_no_risk_until_the_admission_is_back_filled(pipeline):
    run = pipeline(frozen=True)
    whole = pipeline(frozen=True)
    run.send([adt("A08", 30, f44=time(-9)), *fhir.vitals(30, start=30)])
    assert run.risk().status == "insufficient" and "start of this stay" in run.risk().reason
    assert run.lessons() == {} and {record.status for record in run.records().values()} == {"insufficient"}
    history = [adt("A01", -9, "4W"), adt("A02", 0), *fhir.vitals(30)]
    run.send(history)
    whole.send([*history, *fhir.vitals(30, start=30)])
    assert run.probabilities() == whole.probabilities() != [None, None]


def test_a_laboratorys_copy_of_a_birth_date_never_overrules_the_registrys():
    stale, blank = (oru(obx("wbc", 9, 1), sent=5, person=pid(born=born)) for born in ("20200101", ""))
    assert Read(IN, stale, blank).values("birth_date") == Read(IN).values("birth_date") != []


@pytest.mark.parametrize(("kind", "onset", "labelled"), [("A", 5, True), ("", 5, True), ("F", 0, False)])
def test_the_time_of_a_final_diagnosis_is_no_onset(kind, onset, labelled):
    diagnosis = segment("DG1", f2="I10", f3="A41.9^Sepsis", f5=time(5), f6=kind)
    [episode] = Read(IN, adt("A03", 20, more=[diagnosis])).episodes()
    assert (episode.onsets, episode.labelled) == ((fhir.at(onset),), (labelled,))


def test_a_death_ends_the_stay():
    assert Read(IN, adt("A08", 9, person=pid(f29=time(8), f30="Y"))).stays() == [(0, 8)]


def test_a_message_is_read_in_the_character_set_that_it_or_the_site_declares():
    event = oru(obx("lactate", 88.42, 1, f3="2160-0^^LN", f6="µmol/L"))
    declared = event.replace("|2.5.1", "|2.5.1||||||8859/1").encode("latin-1")
    assert Read(declared).values("creatinine") == [(1, 1)]
    assert Read(event.encode("cp1252"), local=site(encoding="cp1252")).values("creatinine") == [(1, 1)]
    assert "--encoding" in Read(event.encode("cp1252")).refused[0]
