"""Orders: the layouts of results, cancellations, and the pharmacy's messages."""

import pytest

from tests.support.any_order import read_in_any_order
from tests.support.feeds.hl7 import adt, message, obx, oru, pid, segment, time
from tests.support.reading import Read, site
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.transport.messages import read_message, reread_dead_letter
from wardcast.records.events import Event
from wardcast.records.times import NEVER


def obr(number="F1", service="GAS", collected=1, **fields):
    return segment("OBR", **{"f2": f"P{number}", "f3": number, "f4": service, "f7": time(collected)} | fields)


def report(*segments, sent=2, kind="ORU^R01", who="p"):
    return message(kind, time(sent), pid(who), *segments)


LACTATE = obx("lactate", 9, None)
WBC = obx("wbc", 8, None)
RESULTS = report(obr(), LACTATE, obr(service="CBC"), WBC)


@pytest.mark.parametrize(
    ("cancellation", "left"),
    [
        (report(obr(f25="X"), sent=3), {"wbc"}),
        (report(obr(f25="X"), LACTATE, sent=3), {"wbc"}),
        (report("ORC|OC||F1||CA", obr(), obr(service="CBC"), sent=3), {"wbc"}),
        (report("ORC|CA|PF1", obr(collected=0, f3=""), sent=3, kind="ORM^O01"), {"wbc"}),
        (report("ORC|SC||F1||CA", sent=3, kind="OML^O21"), set()),
        (report("SPM|1", obr(), "ORC|OC", obr(service="CBC"), "ORC|SC", sent=3, kind="OUL^R22"), {"wbc"}),
        (report(obr("F2", f25="X"), sent=3), {"lactate", "wbc"}),
        (report(obr(collected=0, f25="X"), sent=3), {"lactate", "wbc"}),
        (report(obr(f25="X"), sent=1.5), {"lactate", "wbc"}),
        (report(obr(f25="X"), sent=3, who="q"), {"lactate", "wbc"}),
        (report("ORC|DC|PF1|F1", obr(), sent=3, kind="ORM^O01"), {"lactate", "wbc"}),
    ],
    ids=[
        "OBR-25",
        "with its results repeated",
        "ORC-1",
        "by the placer's number",
        "every test",
        "ORC after OBR",
        "another order",
        "the number at another time",
        "before the results",
        "another patient",
        "discontinued",
    ],
)
def test_a_cancellation_takes_back_its_own_orders_results(pipeline, cancellation, left):
    read = read_in_any_order(pipeline, RESULTS, cancellation)
    assert {name for name in ("lactate", "wbc") if read.values(name)} == left


def test_a_cancellation_reaches_results_sent_under_a_merged_number(pipeline):
    merge = message("ADT^A40", time(2.5), pid("q"), "MRG|p^^^GENERAL^MR")
    cancellation = report(obr(f25="X"), sent=3, who="q")
    run = pipeline()
    for event in (RESULTS, merge, cancellation):
        run.send([event])
    for read in (run, Read(RESULTS, merge, cancellation)):
        assert (read.values("lactate", "q"), read.values("wbc", "q")) == ([], [(1, 8)])


def test_a_replay_serves_a_result_until_it_is_cancelled(pipeline, tmp_path):
    vitals = [oru(obx("heart_rate", 90, hour), obx("mean_bp", 70, hour), sent=hour) for hour in range(6)]
    probabilities = {}
    for name, events in {"none": [], "kept": [RESULTS], "cancelled": [RESULTS, report(obr(f25="X"), sent=3.5)]}.items():
        path = tmp_path / f"{name}.hl7"
        path.write_text("".join([adt("A01", 0), *vitals, *events]))
        run = pipeline(frozen=True)
        run.send_files(path)
        probabilities[name] = [record for _, record in sorted(run.records().items())]
    assert probabilities["cancelled"][3] == probabilities["kept"][3] != probabilities["none"][3]
    assert probabilities["cancelled"][5] != probabilities["kept"][5]


@pytest.mark.parametrize("segments", [["ORC|CA"], ["ORC|UC|PF1"]])
def test_a_cancellation_that_cannot_be_applied_is_refused(segments):
    [reason] = Read(report(*segments, kind="ORM^O01")).refused
    assert "ORC-" in reason


def specimen(hours, role=""):
    return segment("SPM", f11=role, f17=time(hours))


FIRST = obr(collected=None)
SECOND = obr("F2", collected=None)


@pytest.mark.parametrize(
    ("kind", "segments"),
    [
        ("ORU^R01", ["ORC|RE", FIRST, LACTATE, specimen(1), "ORC|RE", SECOND, WBC, specimen(1.5)]),
        ("OUL^R21", ["SAC|", "ORC|RE", obr(), LACTATE, "ORC|RE", obr("F2", collected=1.5), WBC]),
        ("OUL^R22", [specimen(1), obr("F0"), FIRST, "ORC|SC", LACTATE, specimen(1.5), SECOND, "ORC|SC", WBC]),
        ("OUL^R23", [specimen(1), "SAC|", FIRST, LACTATE, specimen(1.5), "SAC|", SECOND, WBC]),
        ("OUL^R24", [FIRST, "ORC|SC", specimen(1), LACTATE, SECOND, "ORC|SC", specimen(1.5), WBC]),
        ("OPU^R25", [specimen(1), FIRST, LACTATE, specimen(1.5), SECOND, WBC]),
        ("ORM^O01", ["ORC|RE", obr(), LACTATE, "ORC|NW", SECOND, obx("wbc", 8, 1.5)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_result_takes_the_time_of_its_own_specimen(kind, segments):
    read = Read(report(*segments, kind=kind))
    assert (read.values("lactate"), read.values("wbc")) == ([(1, 9)], [(1.5, 8)])


def test_a_value_given_with_a_new_order_is_not_dated_by_that_order():
    [reason] = Read(report("ORC|NW", obr(), LACTATE, kind="OML^O21")).refused
    assert "effective time" in reason


def test_a_control_specimen_is_not_the_patients():
    assert Read(report(specimen(1, "Q"), FIRST, LACTATE, kind="OUL^R22")).values("lactate") == []


def test_a_result_with_no_status_takes_its_orders():
    correction = report(obr(collected=0.5, f25="C"), obx("lactate", 2, None, ""), sent=3)
    assert Read(RESULTS, correction).values("lactate") == [(0.5, 2)]


def test_a_refused_correction_takes_back_the_value_that_it_corrects():
    read = Read(RESULTS, report(obr(), obx("lactate", 2, None, "C", f6="furlongs"), sent=3))
    assert "furlongs" in read.refused[0] and "lactate" not in {fact.variable for fact in read.patients["p"]}


def test_a_refused_result_is_used_once_it_is_read_again_with_its_unit_known(pipeline):
    event = Event("here", report(obr(), obx("lactate", 2, None, f6="mM/l.")).encode(), None, (1, 0, 0))
    run = pipeline("triage")
    run.updater.apply(read_message(run.reader, event, NEVER).resources(), 0)
    assert run.values("lactate") == []
    mended = EventReader(run.model.layout, site(units={"mM/l.": "mmol/L"}))
    run.updater.apply(reread_dead_letter(mended, event, NEVER)[0], 0)
    assert run.values("lactate") == [(1, 2)]


@pytest.mark.parametrize(("status", "wanted"), [("F", [(1, 1)]), ("I", [(1, 1)]), ("O", []), ("S", []), ("X", [])])
def test_a_test_is_done_once_its_specimen_is_received(status, wanted):
    event = report(obr(service="600-7^^LN", f25=status))
    assert Read(event, model="sepsis-rule").values("blood_culture") == wanted


def dose(sent=2, drug="11124^vancomycin^RXNORM", components=(), **fields):
    rxa = segment("RXA", **{"f3": time(1), "f5": drug, "f6": 1000} | fields)
    return report("ORC|RE|R1", *components, rxa, kind="RAS^O17", sent=sent)


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ([dose()], [(1, 1)]),
        ([dose(drug="BAG", components=["RXC|A|11124^^RXNORM"])], [(1, 1)]),
        ([dose(f20="RE")], []),
        ([dose(f6=0)], []),
        ([dose(), dose(3, f21="D")], []),
        ([dose(), dose(3, f20="NA")], []),
        ([dose(), report("ORC|CA|R1", kind="RDE^O11", sent=3)], [(1, 1)]),
        ([report("ORC|NW|R1", "RXE||11124^^RXNORM", kind="RDE^O11")], []),
    ],
    ids=["given", "in a mixture", "refused", "no dose", "deleted", "not given", "order cancelled", "only ordered"],
)
def test_a_dose_counts_if_it_was_given(events, wanted):
    for ordered in (events, events[::-1]):
        assert Read(*ordered, model="sepsis-rule").values("antibiotic") == wanted


@pytest.mark.parametrize(
    ("kind", "drug"),
    [("RDE^O11", "RXE||349472^^RXNORM"), ("OMP^O09", "RXO|349472^^RXNORM"), ("ORM^O01", "RXO|349472^^RXNORM")],
)
def test_a_prescription_counts_until_it_is_cancelled(kind, drug):
    order = report(segment("ORC", f1="NW", f2="R1", f9=time(1)), drug, kind=kind)
    stopped = report(segment("ORC", f1="DC", f2="R1", f9=time(50)), drug, kind=kind, sent=50)
    assert Read(order, stopped, model="oncology").values("gefitinib") == [(1, 1)]
    assert Read(order, report("ORC|CA|R1", kind=kind, sent=3), model="oncology").values("gefitinib") == []


def test_a_dispense_is_read():
    event = report("ORC|RE|R1", segment("RXD", f2="349472^^RXNORM", f3=time(1)), kind="RDS^O13")
    assert Read(event, model="oncology").values("gefitinib") == [(1, 1)]
