"""A service on the wall clock drafts each revision in a thread, and publishes it only if its premises still hold."""

from threading import Event

import numpy as np
import pytest

from tests.support.feeds.fhir import admitted, at, measured, sepsis
from wardcast.features.outages import Outage
from wardcast.learning.revision import revise
from wardcast.records.times import SECOND
from wardcast.store.caching.cache import LocalCache
from wardcast.store.feeds import outages
from wardcast.store.learning import holds, lessons, revision_leases
from wardcast.store.registry import models, versions
from wardcast.updater.engine import revising, revision_drafts
from wardcast.updater.engine.core import Updater
from wardcast.updater.engine.partition_assignment import PartitionAssignment
from wardcast.updater.lifecycle.promotion import roll_back
from wardcast.updater.privacy.erasure import erase_patient

WARD = [f"p{number}" for number in range(5)]
REVISION_HOUR = 12


def fill(run):
    """Admit a ward of which one falls ill, and stop just short of a revision."""
    run.tick(6.5)
    stays = [event for who in [*WARD, "ill"] for event in admitted(6, who)]
    run.send([*stays, sepsis(5, who="ill")], 11.9)
    return run


@pytest.fixture
def run(pipeline, monkeypatch):
    monkeypatch.setattr(revising, "BLOCKS_CLAIMED_PER_BATCH", 2)
    return fill(pipeline("pulse", wall_clock=True, revises_in_background=True))


def wait_for_draft(updater):
    attempt = updater._reviser._attempt
    if attempt:
        attempt.drafting.exception(timeout=30)


def settle(updater, hour):
    """Apply empty batches, a millisecond apart, for long enough to end a revision and to make it again."""
    for number in range(12):
        updater.apply_and_rescore((), at(hour) + number)
        wait_for_draft(updater)


def draft_and_claim_some(run):
    run.tick(REVISION_HOUR)
    wait_for_draft(run.updater)
    run.tick(REVISION_HOUR)
    assert run.updater.is_rescoring


def counted_weight(run):
    with run.store.read() as connection:
        [predictor] = versions.load(connection, run.stored.id, run.model).predictors
    return predictor.local_counts.table("sepsis").sum()


def assert_counts_match_lessons(run):
    measured_rows = [row for row in run.lesson_rows() if row.time > at(0)]  # no pulse is known at admission
    assert counted_weight(run) == sum(row.weight for row in measured_rows if row.revision)
    with run.store.read() as connection:
        assert revision_leases.find(connection, run.stored.id) is None


def test_it_learns_what_a_revision_within_the_batch_does(run, pipeline):
    inline = fill(pipeline("pulse", wall_clock=True))
    inline.tick(REVISION_HOUR)
    settle(run.updater, REVISION_HOUR)
    assert (run.updater.version.number, run.risk("p0").model_version) == (2, 2)
    assert run.updater.version.time == inline.updater.version.time
    counts = [ward.updater.version.predictors[0].local_counts.values for ward in (run, inline)]
    assert counts[0].any() and np.array_equal(*counts)
    assert [row for row in run.lesson_rows() if row.revision] == inline.lesson_rows()
    assert_counts_match_lessons(run)


def test_events_commit_while_the_arithmetic_runs_and_a_correction_waits_for_the_next_revision(run, monkeypatch):
    has_begun = Event()
    may_finish = Event()

    def revise_slowly(*arguments):
        has_begun.set()
        assert may_finish.wait(30)
        return revise(*arguments)

    monkeypatch.setattr(revision_drafts, "revise", revise_slowly)
    run.tick(REVISION_HOUR)
    assert has_begun.wait(30)
    assert run.send([sepsis(3.5, who="p0"), measured("heart_rate", 130, 12, "p1")], 12.01) == [True, True]
    assert run.updater.version.number == 1
    may_finish.set()
    settle(run.updater, 12.02)
    assert {row.revision for row in run.lesson_rows() if row.weight < 0} == {None}
    assert_counts_match_lessons(run)
    settle(run.updater, 18)
    assert {row.revision for row in run.lesson_rows() if row.weight < 0} == {2}
    assert_counts_match_lessons(run)


def test_a_claim_that_is_under_way_shows_nowhere(run):
    draft_and_claim_some(run)
    with run.store.read() as connection:
        assert lessons.count_claimed(connection, run.stored.id, 1) > 0
        assert lessons.count_by_state(connection, run.stored.id)["pending"] == len(run.lesson_rows())
    assert counted_weight(run) == 0


@pytest.mark.parametrize("batch_count", [1, 2, 3])
def test_a_revision_that_was_cut_short_is_made_once_its_lease_has_expired(run, batch_count):
    for _ in range(batch_count):
        run.tick(REVISION_HOUR)
        wait_for_draft(run.updater)
    run.restart()
    settle(run.updater, 12.02)
    assert run.updater.version.number == 1
    settle(run.updater, 12.1)
    assert run.updater.version.number == 2
    assert_counts_match_lessons(run)


def test_a_worker_whose_revision_was_taken_over_publishes_nothing(run):
    draft_and_claim_some(run)
    other = Updater(run.store, run.stored, run.updater.mode)
    other.apply((), at(12.1))
    settle(run.updater, 12.1)
    assert run.updater.version.number == 1
    settle(other, 12.11)
    settle(run.updater, 12.12)
    assert run.updater.version.number == 2
    assert_counts_match_lessons(run)


def test_workers_in_a_backlog_do_not_keep_taking_a_revision_from_each_other(run):
    workers = [run.updater, Updater(run.store, run.stored, run.updater.mode)]
    for batch_number in range(16):  # each takes a second, and moves the clock by six minutes
        worker = workers[batch_number % 2]
        assignment = PartitionAssignment(processing_time=at(40) + batch_number * SECOND)
        worker.apply((), at(REVISION_HOUR + batch_number / 10), assignment=assignment)
        wait_for_draft(worker)
    assert run.updater.version.number == 2
    assert_counts_match_lessons(run)


def test_a_lease_from_a_computer_whose_time_was_far_ahead_is_taken_over(run):
    run.updater.apply((), at(REVISION_HOUR), assignment=PartitionAssignment(processing_time=at(9000)))
    wait_for_draft(run.updater)
    run.restart()
    settle(run.updater, 12.02)
    assert run.updater.version.number == 2
    assert_counts_match_lessons(run)


def test_a_correction_is_not_learned_before_a_lesson_that_came_too_late_to_be_split_from_held_ones(run):
    with run.store.write() as connection:
        outages.add(connection, run.stored.id, Outage("heart_rate", "silent", at(1), at(2), [], until=at(2)))
    may_draft = Event()
    run.updater._reviser._executor.submit(may_draft.wait, 30)  # as an abandoned draft would hold the thread
    run.tick(REVISION_HOUR)
    run.send(admitted(6, "late"), 12.001)
    run.send([measured("heart_rate", 130, 5.9, "late")], 12.002)
    may_draft.set()
    settle(run.updater, 12.003)
    settle(run.updater, 18)
    assert {row.revision for row in run.lesson_rows() if row.weight < 0} == {2}
    assert_counts_match_lessons(run)


def test_an_erased_patient_is_in_no_version(run):
    draft_and_claim_some(run)
    erase_patient(run.store, LocalCache(), "p4", "test")
    settle(run.updater, 12.001)
    assert run.updater.version.number == 2
    assert "p4" not in {row.patient for row in run.lesson_rows()}
    assert_counts_match_lessons(run)


def test_after_a_rollback_the_revision_starts_from_the_restored_version(run):
    draft_and_claim_some(run)
    roll_back(run.store, run.stored, "test", 1)
    settle(run.updater, 12.001)
    with run.store.read() as connection:
        assert (run.updater.version.number, versions.load_provenance(connection, run.stored.id).base_version) == (3, 2)
    assert_counts_match_lessons(run)


def test_lessons_that_are_held_meanwhile_are_not_learned(run):
    draft_and_claim_some(run)
    with run.store.write() as connection:
        holds.add(connection, run.stored.id, holds.LessonHold("sepsis", "Events may be lost.", at(12)))
    settle(run.updater, 12.001)
    assert run.updater.version.number == 1
    assert_counts_match_lessons(run)


def test_lessons_that_are_discarded_meanwhile_are_not_learned(run):
    draft_and_claim_some(run)
    with run.store.write() as connection:
        models.set_paused(connection, run.stored.id, paused=True)
        assert holds.release_or_discard(connection, run.stored, "discard", "test", None) == len(run.lesson_rows())
        models.set_paused(connection, run.stored.id, paused=False)
    settle(run.updater, 12.001)
    assert {row.time for row in run.lesson_rows() if row.revision} == {at(10)}  # released since
    assert_counts_match_lessons(run)


def test_a_draft_that_fails_stops_no_event_and_is_tried_again(run, monkeypatch, caplog):
    def run_out_of_memory(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(revision_drafts, "revise", run_out_of_memory)
        settle(run.updater, REVISION_HOUR)
    assert (run.updater.version.number, caplog.text.count("A revision failed")) == (1, 1)
    settle(run.updater, 12.02)
    assert run.updater.version.number == 2
    assert_counts_match_lessons(run)


def test_a_revision_that_falls_due_during_another_follows_it(run):
    run.tick(REVISION_HOUR)
    wait_for_draft(run.updater)
    settle(run.updater, 18)
    assert run.updater.version.number == 3
    assert_counts_match_lessons(run)
