"""The rules for what time it is, and where a replay or a Kafka worker stops for a revision."""

import random

import pytest

from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.records.times import ALWAYS, DAY, HOUR, MINUTE, NEVER, SECOND
from wardcast.updater.engine.clock import EventTimeClock, ProcessingTimeClock, RevisionSchedule, replay_clock_limit
from wardcast.updater.runners import replay
from wardcast.updater.runners.replay import cut_into_batches

EVERY_100 = RevisionSchedule(100)
NOON = 12 * HOUR
EVENT_TIME = EventTimeClock(EVERY_100)
PROCESSING_TIME = ProcessingTimeClock(lambda: NOON)


def result(known):
    return Resource(str(known), ResourceVersion(None, None, None, 0), "p", (Fact("lactate", 2, known, known),))


@pytest.mark.parametrize(("time", "after", "rounded"), [(199, 200, 200), (200, 300, 200), (-150, -100, -100)])
def test_boundaries_are_multiples_of_the_period(time, after, rounded):
    assert (EVERY_100.boundary_after(time), EVERY_100.round_up(time)) == (after, rounded)


@pytest.mark.parametrize(
    ("start", "end", "stops"), [(100, 199, []), (150, 200, [200]), (150, 299, [200]), (150, 950, [200, 900])]
)
def test_a_gap_between_events_has_a_stop_at_its_first_and_last_boundary(start, end, stops):
    assert EVERY_100.list_stops(start, end) == stops


def test_event_time_follows_the_latest_fact_and_stands_still_without_one():
    assert EVENT_TIME.time_after_batch([result(30), result(70), result(50)], NOON) == 70
    assert EVENT_TIME.time_after_batch([], EVENT_TIME.read_processing_time()) == ALWAYS


def test_processing_time_ignores_the_times_in_the_events():
    assert PROCESSING_TIME.time_after_batch([result(DAY)], PROCESSING_TIME.read_processing_time()) == NOON


def test_only_processing_time_minds_a_store_that_is_over_a_minute_ahead():
    assert not PROCESSING_TIME.is_in_future(NOON + MINUTE)
    assert PROCESSING_TIME.is_in_future(NOON + MINUTE + 1)
    assert not EVENT_TIME.is_in_future(NEVER)


def test_slices_that_ended_during_downtime_were_not_served():
    assert PROCESSING_TIME.serving_cutoffs(9 * HOUR, NOON) == (NOON - 5 * MINUTE, NOON - 5 * MINUTE)
    assert PROCESSING_TIME.serving_cutoffs(NOON - SECOND, NOON) == (NOON - SECOND, NOON - 5 * MINUTE)
    assert EVENT_TIME.serving_cutoffs(9 * HOUR, NOON) == (9 * HOUR, NEVER)


def test_only_processing_time_revises_early_and_at_most_once_a_minute():
    assert PROCESSING_TIME.may_revise_early(NOON - SECOND, NOON)
    assert not PROCESSING_TIME.may_revise_early(NOON, NOON + 59 * SECOND)
    assert not EVENT_TIME.may_revise_early(0, NOON)


@pytest.mark.parametrize(
    ("clock", "target", "furthest_worker", "first_work", "stop"),
    [
        pytest.param(110, 190, 110, 120, NEVER, id="no boundary on the way"),
        pytest.param(110, 950, 110, 120, 200, id="the next boundary"),
        pytest.param(110, 950, 110, 640, 700, id="idle periods are skipped"),
        pytest.param(110, 950, 110, 20, 200, id="a late fact does not turn the clock back"),
        pytest.param(110, 950, 300, 640, 300, id="another worker has chosen the stop"),
        pytest.param(ALWAYS, 950, ALWAYS, 120, 120, id="the clock starts at the first fact"),
    ],
)
def test_a_worker_stops_for_revisions_only_under_event_time(clock, target, furthest_worker, first_work, stop):
    assert EVENT_TIME.next_stop(clock, target, furthest_worker, lambda: first_work) == stop
    assert PROCESSING_TIME.next_stop(clock, target, furthest_worker, lambda: first_work) == NEVER


def test_a_replay_passes_the_present_only_if_its_dates_are_shifted():
    assert replay_clock_limit(NOON + 27 * HOUR, NOON) == NOON
    assert replay_clock_limit(NOON + 28 * HOUR, NOON) == NEVER


def cut(times, clock, corrections=(), part_size=100):
    resources = ResourceBatch.from_resources(map(result, times))
    stream = [resources[start : start + part_size] for start in range(0, len(times), part_size)]
    batches = cut_into_batches(stream, corrections, clock, times[-1], EVERY_100)
    return [(batch.resources.rows["known"].tolist(), batch.now) for batch in batches]


@pytest.mark.parametrize("seed", range(5))
def test_a_replays_batches_do_not_depend_on_how_its_stream_is_cut(seed, monkeypatch):
    monkeypatch.setattr(replay, "REPLAY_BATCH_SIZE", 7)
    rng = random.Random(seed)
    times = sorted([ALWAYS] * 3 + [rng.randrange(0, 900, 10) for _ in range(60)])
    corrections = sorted(rng.sample(times, 4))
    clock = rng.choice([ALWAYS, 250])
    batches = cut(times, clock, corrections)
    assert batches == cut(times, clock, corrections, part_size=1) == cut(times, clock, corrections, part_size=9)
    assert [known for known_times, _ in batches for known in known_times] == times
    assert max(len(known_times) for known_times, _ in batches) <= 7


def test_a_replay_starts_the_clock_and_then_stops_at_revisions():
    assert cut([10, 20, 350], ALWAYS) == [([10, 20], 20), ([], 100), ([], 300), ([350], 351)]


def test_a_replay_closes_the_slices_before_a_correction_without_it():
    assert cut([10, 20, 30], 5, corrections=[20]) == [([10], 20), ([20, 30], 31)]
