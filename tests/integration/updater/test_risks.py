"""A patient's risk, its status and their lessons, as facts arrive on time, late or corrected."""

import importlib

import numpy as np
import pytest
from sqlalchemy import event

from tests.support.feeds import fhir
from tests.support.feeds.fhir import ILL, WELL, admitted, at, measured, patient, sepsis, stay, vitals
from tests.support.pipeline import edited
from wardcast.records.times import HOUR
from wardcast.store.records import plain_blocks


def test_an_ill_patient_has_a_higher_risk_and_a_longer_horizon_never_a_lower_one(pipeline):
    run = pipeline()
    run.send([*admitted(8, "well"), *admitted(8, "ill", ILL)])
    well_6, well_12 = run.probabilities("well")
    ill_6, ill_12 = run.probabilities("ill")
    assert 0 < well_6 < well_12 < 0.05
    assert 3 * well_6 < ill_6 < ill_12 < 1


def test_a_new_fact_revises_the_risk_before_its_slice_closes(pipeline):
    run = pipeline()
    run.send(admitted(5))
    before = run.probabilities()
    run.send([measured("fio2", 0.8, 4.6)])
    assert run.probabilities()[0] > before[0]
    assert run.risk().as_of == fhir.stamp(4.6)


def test_the_risk_does_not_jump_when_a_slice_opens_before_its_vital_signs_come(pipeline):
    run = pipeline()
    run.send(admitted(8), now=8)
    at_the_end = run.probabilities()
    run.tick(8.4)
    assert run.probabilities() == at_the_end == run.records()["p", at(8)].risks


@pytest.mark.parametrize("now", [5.999, 6, 6.3])
def test_sending_each_vital_sign_sixty_times_an_hour_leaves_the_risk_unchanged(pipeline, now):
    run = pipeline()
    events = [patient("once"), stay("once"), patient("often"), stay("often")]
    for hour in range(6):
        for name, value in (ILL if hour % 2 else WELL).items():
            events.append(measured(name, value, hour + 0.5, "once"))
            noise = [(-1) ** minute * (minute > 3) for minute in range(60)]
            events += [measured(name, value + noise[m], hour + (m + 0.5) / 60, "often") for m in range(60)]
    run.send(events, now)
    assert run.risk("once").status == "ok"
    assert run.probabilities("often") == run.probabilities("once")


def test_a_laboratory_value_counts_from_its_result_and_ages_from_its_draw(pipeline):
    run = pipeline()
    run.send([*admitted(9), measured("lactate", 9, 2.5, issued=6.5)])
    assert run.state("lactate", 6) == "missing"
    assert run.state("lactate", 7) == "6.4..10"
    assert run.state("lactate_since", 7) == "2..5"
    assert [run.state("lactate_now", hour) for hour in (6, 7, 8)] == [None, ">4", None]


def test_a_slow_result_does_not_replace_a_later_draw(pipeline):
    run = pipeline()
    run.send([*admitted(9), measured("lactate", 9, 1.5, issued=7.5), measured("lactate", 0.3, 4.5)])
    assert run.state("lactate", 8).startswith("<=")


def test_earlier_hours_that_arrive_at_once_give_the_same_risk_but_teach_counts_only(pipeline):
    live = pipeline(frozen=True)
    late = pipeline()
    history = [*admitted(30, values=ILL), sepsis(31, 32)]
    for batch in history[:-1]:
        live.send([batch])
    late.tick(29.5)
    late.send(history[:-1])
    assert late.probabilities() == live.probabilities()
    assert not late.records()

    weights = late.updater.version.learned["sepsis:6h"].weight_vector
    late.send([stay(end=29.9), *history[-1:]], 80)
    late.learn_all()
    learned = late.updater.version.learned["sepsis:6h"]
    assert learned.local_counts.table("sepsis").sum() == 29
    assert np.array_equal(learned.weight_vector, weights)


def test_a_corrected_lactate_is_unlearned(pipeline):
    wrong = pipeline()
    right = pipeline()
    lactate = measured("lactate", 11, 2.5)
    common = [*admitted(10), stay(end=10.2)]
    wrong.send([*common, lactate], 40)
    wrong.learn_all()
    weights = wrong.updater.version.learned["sepsis:6h"].weight_vector
    wrong.send([corrected := measured("lactate", 1.1, 2.5, id=lactate["id"], status="corrected")])
    wrong.learn_all()
    right.send([*common, corrected], 40)
    right.learn_all()
    wrong_learned, right_learned = (run.updater.version.learned["sepsis:6h"] for run in (wrong, right))
    assert np.array_equal(wrong_learned.local_counts.values, right_learned.local_counts.values)
    assert np.array_equal(wrong_learned.weight_vector, weights), "the weights see each slice once"
    assert sum(row.weight < 0 for row in wrong.lesson_rows()) == 2 * 8


def test_faded_counts_halve_and_can_still_be_taken_back(pipeline):
    run = pipeline(edited("triage", ("{revise_every: 4h}", "{revise_every: 4h, half_life: 20h}")))
    run.send([patient(), visit := stay()], 16)
    run.learn_all()
    assert run.updater.version.learned["sepsis:4h"].local_counts.table("age").tolist() == pytest.approx([0, 0.5])
    run.send([fhir.deleted(visit)], 36)
    run.learn_all()
    assert run.updater.version.learned["sepsis:4h"].local_counts.values.max() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("events", "now", "status", "reason"),
    [
        ([patient(born="2007-01-01"), *admitted(3)[1:]], 3, "not_at_risk", "under 18"),
        ([patient(born="2006-03-02"), *admitted(3)[1:]], 3, "not_at_risk", "under 18"),
        ([patient(born="2006-03-01"), *admitted(3)[1:]], 3, "ok", None),
        ([*admitted(3), sepsis(-5, 1)], 3, "not_at_risk", "sepsis was present when the episode began"),
        ([*admitted(3), sepsis(-24 * 60)], 3, "ok", None),
        ([*admitted(3), sepsis(-100, abatementDateTime=fhir.stamp(-20))], 3, "ok", None),
        ([*admitted(3), sepsis(2)], 3, "not_at_risk", "sepsis began at 2024-03-01T02:00:00Z"),
        ([*admitted(3), fhir.without(sepsis(2), "onsetDateTime")], 3, "not_at_risk", "no time of onset"),
        ([*admitted(3), stay(end=3)], 3, "not_at_risk", "ended at"),
        ([patient(), *vitals(3)], 3, "not_at_risk", "No episode"),
        (admitted(3)[1:], 3, "insufficient", "birth_date"),
        (admitted(0), 3, "insufficient", "heart_rate"),
        (admitted(3), 6.5, "ok", None),
        (admitted(3), 6.6, "stale", "in the last 4h"),
        ([*admitted(3), measured("lactate", 2, 9)], 9, "stale", "in the last 4h"),
        (admitted(3), 200, "stale", "censored"),
        ([*admitted(3), *vitals(2, start=720)], 722, "stale", "censored"),
        ([*admitted(3), stay(end=100)], 100, "not_at_risk", "has ended"),
        ([*admitted(3), stay(start=1, end=2, id="bed")], 3, "ok", None),
        ([*admitted(3), stay(end=2, id="bed")], 3, "ok", None),
        ([patient(), *vitals(3), *(fhir.without(stay(end=e), "id") for e in (None, 3))], 3, "not_at_risk", "ended"),
        (
            [*admitted(3), sepsis(-20), sepsis(-20, id="shock", abatementDateTime=fhir.stamp(-5))],
            3,
            "not_at_risk",
            "present",
        ),
        ([patient(born="1800-01-01"), *admitted(3)[1:]], 3, "insufficient", "no single plausible value"),
        ([patient(born="2300-01-01"), *admitted(3)[1:]], 3, "insufficient", "no single plausible value"),
    ],
)
def test_no_probability_is_shown_unless_the_status_is_ok(pipeline, events, now, status, reason):
    run = pipeline()
    run.send(events, now)
    answer = run.risk()
    assert answer.status == status
    assert reason in answer.reason if reason else answer.reason is None
    assert [p is not None for p in run.probabilities()] == [status == "ok"] * 2


@pytest.mark.parametrize(
    "events",
    [
        [patient(born="2010-01-01"), *admitted(9)[1:]],
        admitted(9)[1:],
        [*admitted(9), sepsis(-1)],
        [*admitted(9), fhir.without(sepsis(60), "onsetDateTime")],
    ],
    ids=["a child", "age unknown", "septic on admission", "an undated diagnosis after discharge"],
)
def test_a_stay_whose_labels_or_eligibility_are_in_doubt_teaches_nothing(pipeline, events):
    run = pipeline()
    run.send([*events, stay(end=9), *admitted(2, "other"), stay("other", end=2)], 90)
    assert {key[0] for key in run.lessons()} == {"other"}


def test_a_bed_move_continues_an_episode_and_a_readmission_starts_afresh(pipeline):
    run = pipeline()
    run.send([*admitted(9), measured("lactate", 9, 1), stay(end=4), stay(start=4.03, end=9, id="moved")])
    assert run.slices()["p", at(8)].number == 8
    run.send([stay(start=50, id="again"), *vitals(3, start=50)])
    assert (run.slices()["p", at(52)].number, run.state("lactate", 52)) == (2, "missing")
    assert [episode.start for episode in run.risk_service.find_risk("p").episodes] == [at(0), at(50)]


def test_a_lost_discharge_is_censored_at_the_last_sign_of_life(pipeline):
    run = pipeline()
    run.send(admitted(10), 60)
    assert max(time for _, time in run.findings()) == at(59)
    run.send([measured("heart_rate", 80, 499)])  # from a ward
    run.send([stay(start=500, id="again"), *vitals(2, start=500)])
    assert (run.risk().status, run.slices()["p", at(501)].number) == ("ok", 1)
    shares = {(time - at(0)) // HOUR: w for (_, time, interval, *_), w in run.lessons().items() if interval == 0}
    assert shares == pytest.approx({hour: min(1, (9.5 - hour) / 6) for hour in range(1, 10)}, abs=1e-6)


def test_a_revision_rescores_patients_in_care_under_the_new_version(pipeline):
    run = pipeline()
    run.send([*admitted(47, "stays"), *admitted(8, values=ILL), sepsis(8.2), stay(end=9)], 47)
    before = run.risk("stays")
    first = run.updater.version
    run.tick(48.2)
    assert (before.model_version, run.risk("stays").model_version) == (1, 2)
    inherited = run.updater.version.learned["sepsis:6h"].inherited_counts.values
    assert inherited == pytest.approx(0.1 * first.learned["sepsis:6h"].inherited_counts.values)


def test_under_the_wall_clock_slices_missed_during_downtime_have_no_recorded_risk(pipeline):
    run = pipeline(wall_clock=True)
    run.send(admitted(1), 0.99)
    run.tick(1.01)
    run.tick(7.01)
    run.send([patient("q"), stay("q", 7)], 7.02)  # an admission is always heard of a little late
    assert list(run.records()) == [("p", at(1)), ("p", at(7)), ("q", at(7))]


def test_only_a_version_written_since_undoes_a_deletion(pipeline):
    run = pipeline(wall_clock=True)
    lactate = measured("lactate", 3, 1, meta={"lastUpdated": fhir.stamp(2.1)})  # from a clock that runs fast
    assert run.send([lactate, fhir.deleted(lactate), lactate], 2) == [True, True, False]
    assert run.send([lactate | {"meta": {"lastUpdated": fhir.stamp(3)}}], 3) == [True]


def test_first_limits_what_is_recorded_and_learned_but_not_what_labels_it(pipeline):
    run = pipeline(max_elapsed=4 * HOUR)
    run.send([*admitted(9), sepsis(9.5), stay(end=10)], 60)
    assert max(time for _, time in run.records()) == at(4)
    labels = {(time - at(0)) // HOUR: label for _, time, interval, _, label in run.lessons() if interval == 0}
    assert labels == {1: 0, 2: 0, 3: 0, 4: 1}


@pytest.mark.parametrize(
    "step",
    ["feeds.dead_letters.save", "records.patients.save", "registry.versions.publish", "registry.models.advance_clock"],
)
def test_a_failure_at_any_step_of_the_commit_leaves_nothing_behind(pipeline, monkeypatch, step):
    failed = pipeline()
    whole = pipeline()
    events = [*admitted(20, values=ILL), sepsis(20)]
    for run in (failed, whole):
        run.send(events[:30])
    before = failed.slices(), failed.risk(), failed.updater.clock
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        module, name = step.rsplit(".", 1)
        patch.setattr(importlib.import_module(f"wardcast.store.{module}"), name, lambda *_: 1 / 0)
        failed.send(events[30:], 49)
    assert (failed.slices(), failed.risk(), failed.updater.clock) == before
    for run in (failed, whole):
        run.send(events[30:], 49)
    assert (failed.slices(), failed.lessons(), failed.risk()) == (whole.slices(), whole.lessons(), whole.risk())
    assert failed.updater.version.number == 2


@pytest.mark.parametrize("delay", [0, 2], ids=["on time", "two hours behind the clock"])
def test_an_in_order_event_costs_the_same_work_on_day_3_and_day_12(pipeline, delay):
    run = pipeline(frozen=True)
    run.send(admitted(0))
    steps = []
    event.listen(run.store._writer, "checkout", lambda raw, *_: raw.set_progress_handler(lambda: steps.append(1), 10))

    def work(hour):
        for earlier in range(done[0], hour, 6):
            run.send(vitals(6, start=earlier), earlier + 6 + delay)
        done[0] = hour
        steps.clear()
        run.send([measured("heart_rate", 90, hour + 0.1)], hour + 0.2 + delay)
        return len(steps), len(run.updater._processor.patient_cache._active["p"].fact_window.facts)

    done = [0]
    early_steps, early_facts = work(72)
    late_steps, late_facts = work(288)
    assert late_facts <= early_facts + 2 * 3  # two facts in each 72 hours show that there was no silence
    assert 0 < late_steps <= 1.1 * early_steps


def test_a_slice_is_recorded_with_the_status_that_it_had_at_its_end(pipeline):
    run = pipeline()
    read = []
    for hour in range(9):
        run.send(vitals(1, start=1) if hour == 2 else [patient(), stay()], hour)
        read.append(run.risk().status)
    run.tick(8.5)
    assert read == ["insufficient"] * 2 + ["ok"] * 4 + ["stale"] * 3
    assert [record.status for record in run.records().values()] == read


def test_deleting_one_resource_of_a_batch_keeps_the_others(pipeline):
    run = pipeline()
    lactates = [measured("lactate", 1 + i / 100, 1 + i / 1000) for i in range(plain_blocks.MAX_BLOCK_RESOURCES + 20)]
    run.send([*admitted(3), *lactates])
    before = run.values("lactate")
    run.send([fhir.deleted(lactates[0]), fhir.deleted(lactates[-1])])
    run.send(lactates[1:-1])
    run.restart()
    assert (run.risk().status, run.values("lactate")) == ("ok", before[1:-1])


def test_a_bed_occupied_at_go_live_gets_a_risk_and_teaches_nothing(pipeline):
    run = pipeline()
    run.send([patient(), stay(), *vitals(9, start=240)])
    assert run.risk().status == "ok"
    run.send([stay(end=250)], 300)
    assert not run.lessons()


@pytest.mark.parametrize("lag", ["36h", "2h"])
def test_changing_the_label_lag_releases_each_lesson_once(pipeline, lag):
    run = pipeline()
    run.send([*admitted(30), stay(end=30)], 45)
    run.restart(edited("icu-sepsis", ("label_lag: 12h", f"label_lag: {lag}")))
    for hour in range(46, 90):
        run.tick(hour)
    assert [(row.weight, row.served) for row in run.lesson_rows()] == [(1, True)] * 2 * 29
