"""A revision that would make recent predictions clearly worse is stopped, and one that follows real change is not."""

import shutil
from dataclasses import fields, replace

import numpy as np
import pytest

from tests.support.feeds.fhir import at, sepsis
from tests.support.pipeline import Pipeline
from tests.support.triage_ward import build_model, run_day
from wardcast.learning.revision import revise
from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift import build_drift_report
from wardcast.monitoring.metric_families import ModelMetrics
from wardcast.records.times import ALWAYS
from wardcast.store.learning import holds, lessons
from wardcast.store.registry import decisions
from wardcast.updater.engine import revision_drafts
from wardcast.updater.guards.recent_lessons import RecentLessonCache

HEALTHY_DAYS = 6


@pytest.fixture(scope="module")
def healthy_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "healthy.db"
    with Pipeline(path, build_model()) as run:
        for day in range(HEALTHY_DAYS):
            run_day(run, day)
        assert (run.updater.version.number, run.holds()) == (HEALTHY_DAYS + 1, [])
    return path


@pytest.fixture
def run(healthy_store, tmp_path):
    with Pipeline(shutil.copy(healthy_store, tmp_path / "copy.db"), build_model()) as run:
        yield run


def decide(run, decision):
    with run.store.write() as connection:
        return holds.release_or_discard(connection, run.stored, decision, "the committee", None)


def read_log(run):
    with run.store.read() as connection:
        return [describe_decision(entry) for entry in decisions.list_for_models(connection, [run.stored.id])]


def count_lessons(run):
    with run.store.read() as connection:
        return lessons.count_by_state(connection, run.stored.id)


def test_a_mislabelled_day_is_stopped_and_reported_and_learning_goes_on_after_a_discard(run, caplog):
    learned_before = count_lessons(run)["learned"]
    run_day(run, 6, share_mislabelled=1.0)
    run.restart()
    run_day(run, 7)
    assert run.updater.version.number == HEALTHY_DAYS + 1
    assert count_lessons(run)["learned"] == learned_before
    [sentence] = read_log(run)
    assert "clearly worse" in sentence
    assert sentence in caplog.text
    with run.store.read() as connection:
        [hold] = build_drift_report(connection, run.stored).holds
        gauges = {family.name: family.samples for family in ModelMetrics(connection, run.stored).collect_feeds()}
    assert (hold["kind"], hold["reason"]) == ("revision", sentence)
    assert [sample.value for sample in gauges["wardcast_revision_stopped"]] == [1]

    assert decide(run, "discard") == 2 * 96
    for day in (8, 9):
        run_day(run, day)
    assert (run.updater.version.number, run.holds()) == (HEALTHY_DAYS + 3, [])
    assert read_log(run)[1:] == ["The stopped revision's lessons of sepsis were discarded by the committee."]


def test_released_lessons_are_all_learned_and_are_not_stopped_again(run):
    run_day(run, 6, share_mislabelled=1.0)
    assert decide(run, "release") == 96
    for day in (7, 8):
        run_day(run, day, share_mislabelled=1.0)
    assert (run.updater.version.number, run.holds()) == (HEALTHY_DAYS + 3, [])
    assert count_lessons(run) == {"pending": 0, "released": 0, "discarded": 0, "learned": len(run.lesson_rows())}


def test_slow_poisoning_is_stopped_though_no_one_day_is_enough_and_a_recovery_is_not(run):
    day = HEALTHY_DAYS
    while not run.holds() and day < HEALTHY_DAYS + 7:
        run_day(run, day, share_mislabelled=0.35)
        day += 1
    assert run.holds()
    stopped_at = run.updater.version.number
    assert stopped_at > HEALTHY_DAYS + 1

    run_day(run, day)
    decide(run, "discard")
    run_day(run, day + 1)
    assert (run.updater.version.number, run.holds()) == (stopped_at + 1, [])


@pytest.mark.parametrize("change", [{"share_reversed": 0.5}, {"share_ill": 0.45}, {"share_ill": 0.08}], ids=str)
def test_real_change_is_learned(run, change):
    for day in range(6, 11):
        run_day(run, day, **change)
    assert (run.updater.version.number, run.holds()) == (12, [])


def test_the_test_can_be_turned_off(run):
    run.restart(build_model(("half_life: 4d", "half_life: 4d, hold: {worse_by: null}")))
    run_day(run, 6, share_mislabelled=1.0)
    assert (run.updater.version.number, run.holds()) == (HEALTHY_DAYS + 2, [])


def leave_undefined_counts(*arguments):
    version = revise(*arguments)
    [predictor] = version.predictors
    counts = replace(predictor.local_counts, values=predictor.local_counts.values * np.nan)
    return version.with_networks([replace(predictor, local_counts=counts)])


def solve_singular_matrix(*_):
    return np.linalg.solve(np.zeros((2, 2)), np.ones(2))


@pytest.mark.parametrize("failure", [leave_undefined_counts, solve_singular_matrix])
def test_failed_arithmetic_is_never_published_even_after_a_release_and_loses_no_lesson(run, monkeypatch, failure):
    with monkeypatch.context() as patch:
        patch.setattr(revision_drafts, "revise", failure)
        run_day(run, 6)
        decide(run, "release")
        run_day(run, 7)
    assert run.updater.version.number == HEALTHY_DAYS + 1
    assert (len(run.holds()), count_lessons(run)["pending"]) == (1, 2 * 96)
    decide(run, "release")
    run_day(run, 8)
    assert count_lessons(run)["learned"] == len(run.lesson_rows())


def test_what_is_kept_in_memory_equals_a_fresh_read_after_corrections_and_discards(run):
    kept = RecentLessonCache()

    def count_onsets(first_day):
        span = range(at(24 * first_day) if first_day else ALWAYS, run.updater.clock)
        with run.store.read() as connection:
            cached, fresh = (cache.load(connection, run.stored, 0, span, []) for cache in (kept, RecentLessonCache()))
        for column in fields(fresh):
            np.testing.assert_array_equal(getattr(cached, column.name), getattr(fresh, column.name))
        return fresh.labels.sum()

    onsets_before = count_onsets(0)
    well = next(row for row in run.lesson_rows() if not row.label)
    run.send([sepsis((well.time - at(0)) / 3_600_000 + 1, who=well.patient)])
    assert count_onsets(0) == onsets_before + 1
    run_day(run, 6, share_mislabelled=1.0)
    with_bad_day = count_onsets(2)
    decide(run, "discard")
    assert count_onsets(2) < with_bad_day
