"""Feeds the updater a recorded stream of events, as if it were happening. `wardcast replay` runs it.

The stream is cut into batches that never span a revision (a model update) or a correction. So the risks and the model
that come out do not depend on the size of the batches, or on whether the replay was stopped and resumed.

The *clock* is the time to which the store's patients have been processed. A resource is *known* from when it became
available, which may be after it was measured. Times are ms since the epoch, and `ALWAYS` is minus infinity.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.records.resource_batch import NO_RESOURCES, ResourceBatch
from wardcast.records.times import ALWAYS, NEVER, format_instant, wall_clock_time
from wardcast.store.registry import models
from wardcast.updater.engine.clock import RevisionSchedule, latest_real_event_time, replay_clock_limit
from wardcast.updater.engine.core import Updater

REPLAY_BATCH_SIZE = 20_000
"""A batch ends once it has this many resources."""
_COMMIT_GROWTH_DIVISOR = 8
"""A commit rewrites index pages all over the store, so commits grow with it: each adds an eighth to what is there."""
_MAX_RESOURCES_PER_COMMIT = 400_000


class ReplayBatch(NamedTuple):
    """The arguments of one call to the updater."""

    resources: ResourceBatch
    now: int  # where it moves the clock to
    is_last: bool = False


def replay_resources(
    updater: Updater,
    stream: Iterable[ResourceBatch],
    correction_times: Sequence[int],
    source: str,
    done: int,
    last_known: int,
    progress: Callable[[int], None] = lambda done: None,
) -> None:
    """Apply a stream of resources, storing with each commit how many are done, so that a later run can resume.

    Args:
        updater: The engine to feed.
        stream: The resources that are still to apply, in order of known time, cut anywhere.
        correction_times: When any of them that corrects another became known, in order.
        source: The name under which the count is stored.
        done: How many resources an earlier run applied.
        last_known: When the stream's last fact became known.
        progress: Called with the count after each batch.

    """
    present = wall_clock_time()
    clock_limit = replay_clock_limit(last_known, present)
    if not done and ALWAYS < updater.clock <= present:
        stream = _refuse_future_stream(stream, updater.clock, present)
    batches = cut_into_batches(stream, correction_times, updater.clock, last_known, updater.schedule)
    batch = next(batches, None)
    while batch:
        commit_after = done + min(done // _COMMIT_GROWTH_DIVISOR, _MAX_RESOURCES_PER_COMMIT)
        with updater.transaction() as connection:
            # A batch that only moves the clock commits with the one before, since the count cannot tell them apart.
            while batch and (done <= commit_after or not batch.resources):
                # A new version reaches the patients with the next batch, so only the last has to rescore them.
                apply = updater.apply_and_rescore if batch.is_last else updater.apply
                apply(batch.resources, min(batch.now, clock_limit))
                done += len(batch.resources)
                progress(done)
                batch = next(batches, None)
            models.save_position(connection, updater.stored_model.id, source, done)


def cut_into_batches(
    stream: Iterable[ResourceBatch],
    correction_times: Sequence[int],
    clock: int,
    last_known: int,
    schedule: RevisionSchedule,
) -> Iterator[ReplayBatch]:
    """Yield batches that take the store from `clock` to just after `last_known`, stopping at revisions on the way."""
    pending = _PendingResources()
    latest_known = clock
    next_correction = _find_next(correction_times, after=clock)
    has_clock_started = clock != ALWAYS
    for resources in stream:
        known_times = resources.rows["known"].copy()
        start = 0
        while start < len(resources):
            known = int(known_times[start])
            if latest_known != ALWAYS and schedule.is_crossed(latest_known, known):
                yield from _stop_at_revisions(pending.take_all(), latest_known, known, schedule, has_clock_started)
                has_clock_started = True
            latest_known = max(latest_known, known)
            if known >= next_correction:  # earlier risks must be recorded without the correction
                yield ReplayBatch(pending.take_all(), known)
                next_correction = _find_next(correction_times, after=known)

            # Take at once all that come before the next time at which either of those could happen.
            next_revision = ALWAYS + 1 if latest_known == ALWAYS else schedule.boundary_after(latest_known)
            stop = int(known_times.searchsorted(min(next_revision, next_correction)))
            stop = min(stop, start + REPLAY_BATCH_SIZE - pending.count)
            pending.add(resources[start:stop])
            latest_known = max(latest_known, int(known_times[stop - 1]))
            if pending.count == REPLAY_BATCH_SIZE:
                yield ReplayBatch(pending.take_all(), latest_known)
            start = stop

    # Nothing more can bear the last time, so slices (time steps) that end then may close.
    end = ALWAYS if last_known == ALWAYS else last_known + 1
    if latest_known != ALWAYS and schedule.is_crossed(latest_known, end):
        yield from _stop_at_revisions(pending.take_all(), latest_known, end, schedule, has_clock_started)
    yield ReplayBatch(pending.take_all(), end, is_last=True)


class _PendingResources:
    """The resources that wait for the next batch."""

    def __init__(self) -> None:
        self._parts: list[ResourceBatch] = []
        self.count = 0

    def add(self, resources: ResourceBatch) -> None:
        self._parts.append(resources)
        self.count += len(resources)

    def take_all(self) -> ResourceBatch:
        parts = self._parts
        self._parts = []
        self.count = 0
        return ResourceBatch.concatenate(parts)


def _find_next(sorted_times: Sequence[int], after: int) -> int:
    """Return the first of some times that is later than `after`, or `NEVER`."""
    position = bisect_right(sorted_times, after)
    return sorted_times[position] if position < len(sorted_times) else NEVER


def _stop_at_revisions(
    pending: ResourceBatch, latest_known: int, until: int, schedule: RevisionSchedule, has_clock_started: bool
) -> Iterator[ReplayBatch]:
    """Yield batches that apply the `pending` resources, and take the clock to the last revision up to `until`."""
    stops = schedule.list_stops(latest_known, until)
    if not has_clock_started:  # it must start before it can pass a revision
        stops.insert(0, latest_known)
    yield ReplayBatch(pending, stops[0])
    for stop in stops[1:]:
        yield ReplayBatch(NO_RESOURCES, stop)


def _refuse_future_stream(stream: Iterable[ResourceBatch], clock: int, present: int) -> Iterator[ResourceBatch]:
    """Return the stream unchanged, or raise if all of it lies in the future. It is for a store of real dates."""
    unread = iter(stream)
    peeked = []
    for resources in unread:
        peeked.append(resources)
        known_times = resources.rows["known"]
        known = int(known_times.min(where=known_times != ALWAYS, initial=NEVER))
        if known == NEVER:
            continue
        if known > latest_real_event_time(present):
            raise WardcastError(
                f"These events begin at {format_instant(known)}, in the future, and the store's clock reads "
                f"{format_instant(clock)}. They would move it there, so they are refused. Correct their dates or, "
                "if those are shifted on purpose, use a new store."
            )
        break
    return chain(peeked, unread)
