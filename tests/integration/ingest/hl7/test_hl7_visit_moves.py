"""Visits and accounts that are renumbered, merged, or moved to another patient."""

import pytest
from msgspec.structs import replace

from tests.support.any_order import read_in_any_order, stored_facts
from tests.support.feeds.fhir import at
from tests.support.feeds.hl7 import adt, message, obx, oru, pid, segment, time
from tests.support.reading import Read
from wardcast.store.caching.cache import LocalCache
from wardcast.updater.privacy.erasure import erase_patient


def refiling(trigger, hours, old="p", new="p", account="", visit="", **mrg):
    pv1 = [segment("PV1", f19=visit)] if visit else []
    merge = segment("MRG", f1=f"{old}^^^GENERAL^MR", **mrg)
    return message(f"ADT^{trigger}", time(hours), pid(new, f18=account), merge, *pv1)


def lactate(value, hours, visit="v1", who="p", account="", status="F", sent=None):
    order = segment("OBR", f3=f"o{hours}")
    result = obx("lactate", value, hours, status)
    return message("ORU^R01", time(sent or hours), pid(who, f18=account), segment("PV1", f19=visit), order, result)


ADMISSION = adt("A01", 0)
MOVE = refiling("A45", 5, new="q", visit="v1", f5="v1")


@pytest.mark.parametrize("trigger", ["A42", "A45", "A50", "A06"])
def test_a_visit_is_discharged_under_its_new_number(pipeline, trigger):
    renumbering = refiling(trigger, 5, visit="v2", f5="v1")
    assert read_in_any_order(pipeline, ADMISSION, renumbering, adt("A03", 9, visit="v2")).stays() == [(0, 9)]


@pytest.mark.parametrize("trigger", ["A35", "A36", "A41", "A44", "A49"])
def test_a_visit_known_by_its_account_is_discharged_under_the_new_account(trigger):
    admission, discharge = (adt(t, h, visit="", person=pid(f18=a)) for t, h, a in [("A01", 0, "a1"), ("A03", 9, "a2")])
    assert Read(discharge, refiling(trigger, 5, account="a2", f3="a1"), admission).stays() == [(0, 9)]


def test_a_visit_moves_to_another_patient_with_its_transfers_results_and_diagnoses(pipeline):
    diagnosis = segment("DG1", f3="A41.9^^I10", f5=time(2), f6="A")
    visit = [adt("A01", -9, "4W"), adt("A02", 0, more=[diagnosis]), lactate(4, 1)]
    read = read_in_any_order(pipeline, *visit, lactate(2, -50, visit="v0"), MOVE)
    assert (read.stays(), read.values("lactate"), read.values("sepsis_diagnosis")) == ([], [(-50, 2)], [])
    assert read.stays("q") == [(0, None)]
    assert (read.values("lactate", "q"), read.values("sepsis_diagnosis", "q")) == ([(1, 4)], [(2, 1)])


def test_an_account_moves_with_its_visits(pipeline):
    admission = adt("A01", 0, person=pid(f18="a1"))
    move = refiling("A44", 5, new="q", account="a1", f3="a1")
    read = read_in_any_order(pipeline, admission, lactate(4, 1, account="a1"), move, adt("A03", 9, who="q"))
    assert (read.stays(), read.stays("q"), read.values("lactate", "q")) == ([], [(0, 9)], [(1, 4)])


@pytest.mark.parametrize(
    ("later", "owner"),
    [(refiling("A45", 6, old="q", visit="v1", f5="v1"), "p"), (refiling("A45", 6, "q", "r", visit="v3", f5="v1"), "r")],
    ids=["back", "on"],
)
def test_a_visit_can_be_moved_again(pipeline, later, owner):
    read = read_in_any_order(pipeline, ADMISSION, lactate(4, 1), MOVE, later, patients="pqr")
    assert [who for who in "pqr" if read.stays(who) or read.values("lactate", who)] == [owner]
    assert (read.stays(owner), read.values("lactate", owner)) == ([(0, None)], [(1, 4)])


@pytest.mark.parametrize("who", ["p", "q"])
@pytest.mark.parametrize(("status", "wanted"), [("C", [(1, 2)]), ("W", [])])
def test_a_moved_result_is_corrected_under_either_patient(pipeline, who, status, wanted):
    read = read_in_any_order(pipeline, lactate(4, 1), MOVE, lactate(2, 1, who=who, status=status, sent=7))
    assert (read.values("lactate"), read.values("lactate", "q")) == ([], wanted)


def test_an_emergency_visit_that_is_merged_in_does_not_end_the_admission():
    emergency = [adt("A04", -3, "ED", visit="v0", f2="E"), adt("A03", 0.2, "ED", visit="v0", f2="E")]
    assert Read(*emergency, ADMISSION, refiling("A42", 5, visit="v1", f5="v0")).stays() == [(0, None)]


def test_the_risk_goes_with_the_visit(pipeline):
    vitals = oru(
        obx("heart_rate", 120, 4), obx("mean_bp", 60, 4), sent=4, person=pid() + "\r" + segment("PV1", f19="v1")
    )
    run = pipeline(frozen=True)
    run.send([ADMISSION, vitals], now=5)
    before = run.probabilities()
    run.send([MOVE], now=5)
    assert (run.risk().status, run.risk("q").status, run.probabilities("q")) == ("not_at_risk", "ok", before)


def test_a_replay_moves_a_visit_and_its_lessons(pipeline, tmp_path):
    def replayed(who, *extra_events):
        person = pid(who) + "\r" + segment("PV1", f19="v1")
        vitals = [
            oru(obx("heart_rate", 90, hour), obx("mean_bp", 70, hour), sent=hour, person=person) for hour in range(9)
        ]
        events = [adt("A01", 0, who=who), *vitals, *extra_events, adt("A03", 9, who="q"), adt("A01", 200, who="other")]
        path = tmp_path / f"{who}.hl7"
        path.write_text("".join(events))
        run = pipeline()
        run.send_files(path)
        return {key: weight for key, weight in run.lessons().items() if key[0] != "other"}

    assert replayed("p", refiling("A45", 8.5, new="q", visit="v1", f5="v1")) == replayed("q") != {}


def test_a_movement_stored_with_no_filing_is_still_renumbered(pipeline):
    run = pipeline()
    [item] = run.reader.read(ADMISSION.encode(), "here")
    run.updater.apply([replace(resource, filing=None) for resource in item.resources], at(0))
    run.send([refiling("A50", 5, visit="v2", f5="v1"), adt("A03", 9, visit="v2")])
    assert [episode.end for episode in run.risk_service.find_risk("p").episodes] == [at(9)]


def test_a_moved_visit_is_erased_with_its_new_patient_and_not_its_old(pipeline):
    run = pipeline()
    run.send([ADMISSION, lactate(4, 1), MOVE])
    erase_patient(run.store, LocalCache(), "p", "test")
    assert run.values("lactate", "q") == [(1, 4)]
    erase_patient(run.store, LocalCache(), "q", "test")
    assert stored_facts(run, "q") == []


@pytest.mark.parametrize(("trigger", "field"), [("A44", "MRG-3"), ("A45", "MRG-5"), ("A50", "MRG-5")])
def test_a_move_that_does_not_say_what_moves_is_refused(trigger, field):
    [reason] = Read(refiling(trigger, 5, new="q", visit="v1")).refused
    assert field in reason
