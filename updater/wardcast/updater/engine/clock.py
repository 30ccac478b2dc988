"""Every rule for what time it is. The engine and all three runners ask here, and nothing here does I/O.

Each model in a store has one *clock*: the time up to which its patients have been brought. Only `wardcast clock rewind`
sets it back. As it moves it closes *slices* (patients' time steps), releases *lessons* (training examples) and makes
revisions (the model's incremental updates) fall due. It follows one of two things:

- **event time** (`--clock events`): the times in the events themselves, as in a replay of history;
- **processing time** (`--clock wall`): the computer's time when the events are received, as in live service.

`ClockPolicy` lists all that differs between the two. Times are ms since the epoch, and `ALWAYS` and `NEVER` are minus
and plus infinity. A clock that reads `ALWAYS` has not started. A slice is *served* if it closes in time for its risk to
be recorded as given, and *back-filled* if not.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, DAY, HOUR, MINUTE, NEVER, YEAR, wall_clock_time
from wardcast.service.background.pipeline_lag import MAX_CLOCK_LEAD

_MAX_SERVING_DELAY = 5 * MINUTE
"""Under processing time, a slice that closes longer than this after its end is not served, as after downtime."""
_MAX_EVENT_LEAD = 27 * HOUR
"""How far ahead a real event may be stamped: by a fast clock, or as a bare date in another time zone."""


@dataclass(frozen=True, slots=True)
class RevisionSchedule:
    """The times at which revisions are due: the multiples of `every` ms since the epoch, called *boundaries*."""

    every: int

    def period_number(self, time: int) -> int:
        """Return which period between two boundaries a time is in. A boundary belongs to the period that it starts."""
        return time // self.every

    def boundary_after(self, time: int) -> int:
        """Return the first boundary that is later than `time`."""
        return (self.period_number(time) + 1) * self.every

    def round_up(self, time: int) -> int:
        """Return `time` if it is a boundary, or else the next one."""
        return self.boundary_after(time - 1)

    def is_crossed(self, start: int, end: int) -> bool:
        """Return whether a clock that moves from `start` to `end` reaches a boundary."""
        return end >= self.boundary_after(start)

    def list_stops(self, start: int, end: int) -> list[int]:
        """Return the boundaries at which a replay stops between two events: the first and the last, if it has any."""
        if not self.is_crossed(start, end):
            return []
        first = self.boundary_after(start)
        last = self.period_number(end) * self.every
        return [first, last] if last > first else [first]


class ServingCutoffs(NamedTuple):
    """Slices that ended before these times are back-filled: they get no recorded risk. See `SliceScope`."""

    served_from: int
    first_slice_served_from: int  # for slice 0, which ends at the admission itself, and so always comes late


class ClockPolicy(Protocol):
    """What differs between event time and processing time. A `clock` argument is the store's, before the batch."""

    dates_deletions: ClassVar[bool]
    """Whether a deletion that states no time is dated when it was received."""

    def read_processing_time(self) -> int:
        """Return the computer's time, or `ALWAYS` if the clock takes no notice of it."""

    def time_after_batch(self, resources: Iterable[Resource], processing_time: int) -> int:
        """Return where a live batch moves the clock to, given `read_processing_time()` from when it was gathered."""

    def is_in_future(self, clock: int) -> bool:
        """Return whether the store's clock is ahead of the present, so that every risk is for the wrong time."""

    def serving_cutoffs(self, clock: int, now: int) -> ServingCutoffs:
        """Return which of the slices that close at `now` count as having been served."""

    def latest_version_time(self, now: int) -> int:
        """Return the latest time at which a sender can really have written a version of a resource."""

    def may_revise_early(self, clock: int, now: int) -> bool:
        """Return whether to check, on moving to `now`, if enough lessons wait for a revision ahead of the schedule."""

    def next_stop(self, clock: int, target: int, furthest_worker: int, find_first_work: Callable[[], int]) -> int:
        """Return the time at which a Kafka worker must wait for a revision on its way to `target`, or `NEVER`.

        Args:
            clock: The store's clock.
            target: How far the watermarks let it move: the time up to which every partition's messages are complete.
            furthest_worker: The latest time up to which any worker has processed its patients.
            find_first_work: Returns when a timer or a new fact first changes a patient. Called only if needed.

        """


@dataclass(frozen=True)
class EventTimeClock:
    """A `ClockPolicy` that follows the times in the events, so that the same events always teach the same."""

    schedule: RevisionSchedule
    dates_deletions: ClassVar[bool] = False

    def read_processing_time(self) -> int:
        """Return `ALWAYS`, so that time stands still between events."""
        return ALWAYS

    def time_after_batch(self, resources: Iterable[Resource], processing_time: int) -> int:
        """Return when the batch's latest fact became known."""
        return max((resource.known_time_range()[1] for resource in resources), default=ALWAYS)

    def is_in_future(self, clock: int) -> bool:
        """Return False, since de-identified data often has its dates shifted into the future."""
        return False

    def serving_cutoffs(self, clock: int, now: int) -> ServingCutoffs:
        """Count every slice as served, unless the clock had passed its end before its facts came."""
        return ServingCutoffs(served_from=clock, first_slice_served_from=NEVER)

    def latest_version_time(self, now: int) -> int:
        """Allow a year. The events may be far behind or, in shifted data, far ahead of the computer's time."""
        return max(now, wall_clock_time()) + YEAR

    def may_revise_early(self, clock: int, now: int) -> bool:
        """Return False, since what is learned must not depend on where batches end."""
        return False

    def next_stop(self, clock: int, target: int, furthest_worker: int, find_first_work: Callable[[], int]) -> int:
        """Stop at each boundary that follows some work, as a replay does, so that both learn the same."""
        if self.schedule.period_number(target) == self.schedule.period_number(clock):
            return NEVER
        if self.schedule.is_crossed(clock, furthest_worker):
            return furthest_worker  # another worker has chosen the stop, and none leaves it until the revision is made
        first_work = find_first_work()
        if clock == ALWAYS:
            return first_work  # the clock must start before it can cross a boundary
        return self.schedule.boundary_after(max(first_work, clock))


@dataclass(frozen=True)
class ProcessingTimeClock:
    """A `ClockPolicy` that follows the computer's time, so that risks age and slices close when no events come."""

    read_time: Callable[[], int] = wall_clock_time
    dates_deletions: ClassVar[bool] = True

    def read_processing_time(self) -> int:
        """Return the computer's time."""
        return self.read_time()

    def time_after_batch(self, resources: Iterable[Resource], processing_time: int) -> int:
        """Return when the batch was gathered, whatever times its events bear."""
        return processing_time

    def is_in_future(self, clock: int) -> bool:
        """Return whether the store's clock is more than a minute ahead of the computer's."""
        return clock > self.read_time() + MAX_CLOCK_LEAD

    def serving_cutoffs(self, clock: int, now: int) -> ServingCutoffs:
        """Count a slice as served only if it closes within five minutes of its end."""
        earliest_end = now - _MAX_SERVING_DELAY
        return ServingCutoffs(served_from=max(clock, earliest_end), first_slice_served_from=earliest_end)

    def latest_version_time(self, now: int) -> int:
        """Allow two days, for a sender whose clock or time zone is wrong."""
        return max(now, self.read_time()) + 2 * DAY

    def may_revise_early(self, clock: int, now: int) -> bool:
        """Check once a minute. A revision should come early rather than grow large."""
        return now // MINUTE > clock // MINUTE

    def next_stop(self, clock: int, target: int, furthest_worker: int, find_first_work: Callable[[], int]) -> int:
        """Return `NEVER`, since live risks wait for no revision."""
        return NEVER


def latest_real_event_time(present: int) -> int:
    """Return the latest time that a real event can bear at `present`. A later one is mistyped, or was shifted."""
    return present + _MAX_EVENT_LEAD


def replay_clock_limit(last_event_time: int, present: int) -> int:
    """Return how far a replay may move the clock: up to the present if its dates are real, or else `NEVER`.

    An event that is stamped a little ahead then waits for its time, as it does when it is sent live, so the store can
    be served at once.
    """
    return present if last_event_time <= latest_real_event_time(present) else NEVER
