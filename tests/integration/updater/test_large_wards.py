"""With many patients in care, no one batch does all the work that a new version brings."""

import pytest

from tests.support.feeds.fhir import admitted, at, sepsis
from wardcast.updater.engine import patient_queue, revising
from wardcast.updater.engine.partition_assignment import PartitionAssignment
from wardcast.updater.lifecycle.promotion import roll_back
from wardcast.updater.runners.live_writer import LiveWriter

WARD = [*(f"p{i}" for i in range(6)), "ill"]


def versions(run):
    return sorted(run.risk(who).model_version for who in WARD)


@pytest.fixture
def ward(pipeline):
    def fill(**mode):
        run = pipeline(**mode)
        run.tick(25)
        stays = [event for who in WARD[:-1] for event in admitted(30, who)]
        run.send([*stays, *admitted(9, "ill"), sepsis(8, who="ill")], 30.1)
        return run

    return fill


def test_after_a_rollback_each_batch_scores_a_few_until_all_are_done(ward, monkeypatch):
    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 3)
    run = ward(wall_clock=True)
    seen = []
    roll_back(run.store, run.stored, "test", 1)
    for _ in range(3):
        run.updater.apply((), at(30.1))
        seen.append((versions(run).count(2), run.updater.is_rescoring))
    assert seen == [(3, True), (6, True), (7, False)]


@pytest.mark.parametrize("wall_clock", [True, False])
def test_slices_that_close_at_once_are_spread_over_batches_while_the_clock_waits(ward, monkeypatch, wall_clock):
    run = ward(wall_clock=wall_clock, frozen=True)
    run.tick(30.9)
    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 2)
    run.updater.apply((), at(31) + 1)
    seen = []
    while run.updater.is_rescoring:
        seen.append((sum(time == at(31) for _, time in run.records()), run.updater.clock <= at(31)))
        run.updater.apply((), at(30))
    assert seen[:2] == [(2, True), (4, True)]
    assert sum(time == at(31) for _, time in run.records()) == len(WARD) - 1
    assert run.updater.clock == at(31) + 1


def test_a_batch_that_left_timers_and_then_failed_does_not_move_the_clock(ward, monkeypatch):
    run = ward(frozen=True)
    run.tick(30.9)
    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 2)
    with pytest.raises(OSError, match="disk"), run.updater.transaction():
        run.updater.apply((), at(31) + 1)
        raise OSError("The disk is full.")
    run.tick(30.95)
    assert run.updater.clock == at(30.95)


def test_timers_that_are_long_overdue_all_fire_in_one_batch(ward, monkeypatch):
    run = ward(wall_clock=True, frozen=True)
    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 2)
    run.updater.apply((), at(31.01))
    assert sum(time == at(31) for _, time in run.records()) == len(WARD) - 1
    assert run.updater.clock == at(31.01)


def test_a_revision_reaches_the_patients_in_the_same_call(ward):
    run = ward(wall_clock=True)
    run.updater.apply_and_rescore((), at(30.1) + run.model.spec.learning.revise_every)
    assert (run.updater.version.number, run.risk("p0").model_version, run.updater.is_rescoring) == (2, 2, False)


def test_beside_other_workers_a_revision_leaves_the_rescoring_to_the_next_batch(ward):
    run = ward(wall_clock=True)
    now = at(30.1) + run.model.spec.learning.revise_every
    assignment = PartitionAssignment(partition_count=2, owned_partitions=frozenset({0, 1}))
    run.updater.apply_and_rescore((), now, assignment=assignment)
    assert (run.risk("p0").model_version, run.updater.is_rescoring) == (1, True)
    run.updater.apply_and_rescore((), now, assignment=assignment)
    assert (run.risk("p0").model_version, run.updater.is_rescoring) == (2, False)


def test_a_server_scores_everyone_before_it_starts(ward, monkeypatch):
    monkeypatch.setattr(patient_queue, "MAX_QUEUED_PER_BATCH", 1)
    run = ward(wall_clock=True)
    roll_back(run.store, run.stored, "test", 1)
    run.restart()
    with LiveWriter(run.updater, lambda: at(30.1), 20_000):
        assert versions(run) == [2] * 7


@pytest.mark.parametrize(("live", "spare", "number"), [(True, 0, 2), (True, 1, 1), (False, 0, 1)])
def test_under_the_wall_clock_a_revision_comes_early_once_enough_lessons_wait(ward, monkeypatch, live, spare, number):
    run = ward(wall_clock=live)
    monkeypatch.setattr(revising, "EARLY_REVISION_LESSONS", len(run.lesson_rows()) + spare)
    run.tick(30.2)
    run.tick(30.3)
    assert run.updater.version.number == number


def test_a_later_early_revision_reaches_patients_with_their_next_slice(ward, monkeypatch):
    monkeypatch.setattr(revising, "EARLY_REVISION_LESSONS", 10)
    run = ward(wall_clock=True)
    run.tick(30.2)
    run.send([*admitted(9, "also"), sepsis(8, who="also")], 31.1)
    assert (run.updater.version.number, run.risk("p0").model_version, run.updater.is_rescoring) == (3, 2, False)
    run.updater.apply((), at(32.1))
    assert run.risk("p0").model_version == 3
