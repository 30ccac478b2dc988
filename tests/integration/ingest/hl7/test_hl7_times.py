"""Time zones, the repeated hour, placeholders, and times that a message can do without."""

from datetime import datetime
from itertools import permutations

import pytest

from tests.support.feeds.fhir import at
from tests.support.feeds.hl7 import adt, message, obx, oru, pid, segment, time
from tests.support.reading import Read, hours, layout, site
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import resources_of
from wardcast.records.times import to_instant

NEW_YORK = site(time_zone="America/New_York")


def lactate_times(read):
    assert not read.refused
    return [(hours(fact.effective), hours(fact.known)) for fact in read.patients["p"] if fact.variable == "lactate"]


def autumn(clock):
    """A time on the night that New York's clocks went back from 02:00 to 01:00."""
    return f"20241103{clock}"


@pytest.mark.parametrize("has_time_of_issue", [False, True])
@pytest.mark.parametrize(("first", "later", "wanted"), [("F", "C", [1.8]), ("P", "F", [1.8]), ("F", "W", [])])
def test_a_correction_wins_in_the_repeated_hour(first, later, wanted, has_time_of_issue):
    def result(value, status, clock):
        obr = segment("OBR", f3="7", f7=autumn("0040"), f22=autumn(clock) if has_time_of_issue else "")
        return message("ORU^R01", autumn(clock), pid(), obr, obx("lactate", value, None, status))

    for events in permutations([result(18, first, "0150"), result(1.8, later, "0110")]):
        assert [value for _, value in Read(*events, local=NEW_YORK).values("lactate")] == wanted


@pytest.mark.parametrize(("trigger", "stays_open"), [("A11", []), ("A03", [False])])
def test_an_admission_is_ended_or_cancelled_in_the_repeated_hour(trigger, stays_open):
    visit = segment("PV1", f2="I", f3="ICU", f19="v1")
    admission = message("ADT^A01", autumn("0150"), pid(), visit)
    for events in permutations([admission, message(f"ADT^{trigger}", autumn("0110"), pid(), visit)]):
        facts = {fact.variable for fact in Read(*events, local=NEW_YORK).patients["p"]}
        assert ["icu_stay.end" not in facts for name in facts if name == "icu_stay"] == stays_open


@pytest.mark.parametrize(
    ("sent", "received", "wanted"),
    [
        (autumn("0111"), "05:11", "05:10"),
        (autumn("0111"), "06:11", "06:10"),
        (autumn("0511+0000"), "09:00", "05:10"),
        (autumn("0611+0000"), "09:00", "06:10"),
    ],
)
def test_a_measurement_in_the_repeated_hour_is_at_the_one_that_has_just_passed(sent, received, wanted):
    def instant(clock):
        return to_instant(datetime.fromisoformat(f"2024-11-03T{clock}Z"))

    event = message("ORU^R01", sent, pid(), obx("heart_rate", 140, None, f14=autumn("0110")))
    [item] = EventReader(layout(), NEW_YORK).read(event.encode(), "here", instant(received))
    assert resources_of(item)[-1].facts[0].effective == instant(wanted)


@pytest.mark.parametrize("offset", ["+0000", "Z"])
def test_a_header_in_utc_does_not_override_the_sites_zone(offset):
    event = message("ORU^R01", f"202403011505{offset}", pid(), obx("lactate", 2, None, f14="202403011000"))
    assert Read(event, local=NEW_YORK).values("lactate") == [(15, 2)]


def test_hour_24_is_the_next_midnight():
    assert Read(oru(obx("lactate", 2, None, f14="202403012400"), sent=25)).values("lactate") == [(24, 2)]
    event = message("ORU^R01", "202403020100", pid(), obx("lactate", 2, None, f14="202403012400"))
    assert Read(event, local=NEW_YORK).values("lactate") == [(29, 2)]


@pytest.mark.parametrize(
    ("issued", "sent", "known"),
    [("20240301", 12, 12), ("20240301", 200, 9), ("", 10, 10), ("", 200, 9), ("00000000", 10, 10)],
    ids=["a day", "a day, back-filled", "none", "none, back-filled", "a placeholder"],
)
def test_without_an_exact_time_of_issue_a_result_is_known_when_it_was_sent(issued, sent, known):
    event = message("ORU^R01", time(sent), pid(), segment("OBR", f7=time(9), f22=issued), obx("lactate", 2, None))
    assert lactate_times(Read(event)) == [(9, known)]


def test_a_correction_with_only_a_day_of_issue_beats_an_exact_original():
    correction = message("ORU^R01", time(5), pid(), segment("OBR", f3="7", f22="20240301"), obx("lactate", 4, 1, "C"))
    assert Read(correction, oru(obx("lactate", 2, 1), order="7", sent=2, issued=2)).values("lactate") == [(1, 4)]


@pytest.mark.parametrize("observed", ["20240301", "00000000000000", "18991230000000"])
def test_a_day_or_a_placeholder_in_obx_gives_way_to_the_orders_time(observed):
    event = message("ORU^R01", time(9), pid(), segment("OBR", f7=time(9)), obx("lactate", 2, None, f14=observed))
    assert lactate_times(Read(event)) == [(9, 9)]


def test_an_unreadable_side_time_is_refused_alone():
    read = Read(adt("A01", 0, f45="soon"), oru(obx("lactate", 2, 1, f19="today")))
    assert "PV1-45" in read.refused[0] and "OBX-19" in read.refused[1]
    assert {"icu_stay", "lactate"} <= {fact.variable for fact in read.patients["p"]}


@pytest.mark.parametrize("placeholder", ["00000000000000", "00000000", "0", "99991231235959", "18991230", "19000101"])
def test_a_placeholder_is_no_discharge_no_death_and_no_birth(placeholder):
    update = adt("A08", 2, f45=placeholder, person=pid(born=placeholder, f29=placeholder))
    read = Read(adt("A01", 0, f45=placeholder), update)
    assert set(read.patients["p"]) == set(Read(adt("A01", 0)).patients["p"])


@pytest.mark.parametrize("indicator", ["N", ""])
def test_a_death_before_birth_is_none(indicator):
    assert Read(adt("A01", 0, person=pid(f29="19200101", f30=indicator))).values("death") == []


def test_a_death_that_pid_30_denies_is_refused_and_one_that_it_alone_gives_is_read():
    read = Read(adt("A01", 0, person=pid(f29=time(0), f30="N")))
    assert "PID-30" in read.refused[0] and "death" not in {fact.variable for fact in read.patients["p"]}
    [episode] = Read(adt("A01", 0, person=pid(f29="00000000", f30="Y"))).episodes()
    assert episode.ended_undated


def test_an_update_with_only_the_day_of_discharge_ends_a_stay_but_moves_no_exact_end():
    admission = adt("A01", 0)
    update = adt("A08", 15, f45="20240301")
    assert Read(admission, update).stays() == [(0, 15)]
    assert Read(admission, adt("A03", 9), update).stays() == [(0, 9)]


def test_a_header_far_in_the_future_blocks_no_correction():
    wrong = message("ORU^R01", "22070301020000+0000", pid(), segment("OBR", f3="7"), obx("lactate", 18, 1))
    [fact] = [
        f for f in Read(wrong, oru(obx("lactate", 1.8, 1, "C"), order="7", sent=3)).patients["p"] if f.value == 1.8
    ]
    assert fact.effective == at(1)
