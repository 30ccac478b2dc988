"""Which slices of a patient need working out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.stays import last_activity_time
from wardcast.records.times import NEVER

_SLICES_IN_A_GROUP = 4096


class SliceRun(NamedTuple):
    """Consecutive slices of one episode: the `closed` ones and then, if there is an `as_of`, the current one."""

    facts: Floats
    start: int
    closed: range
    as_of: int | None = None
    start_known: bool = True

    @property
    def slice_numbers(self) -> range:
        return range(self.closed.start, self.closed.stop + (self.as_of is not None))


def closed_slice_numbers(layout: Layout, episode: Episode, since: int, now: int) -> range:
    """Return the numbers of an episode's at-risk slices that end in [since, now)."""
    start, step = episode.start, layout.step
    stop = max(0, -((start - min(now, episode.at_risk_until)) // step))
    return range(min(stop, max(0, -((start - since) // step))), stop)


def find_slice_runs(layout: Layout, facts: Floats, episodes: Sequence[Episode], since: int, now: int) -> list[SliceRun]:
    """Return the at-risk slices that end in [since, now), and the current slice of a patient who is at risk."""
    runs = []
    for episode in episodes:
        closed, as_of = closed_slice_numbers(layout, episode, since, now), None
        if episode.at_risk_until == NEVER:
            end = episode.start + closed.stop * layout.step
            as_of = now if now == end else min(end, max(end - layout.step, last_activity_time(layout, facts)))
        if closed or as_of is not None:
            runs.append(SliceRun(facts, episode.start, closed, as_of, episode.start_known))
    return runs


def rows_of_runs(runs: Sequence[SliceRun]) -> Iterator[tuple[SliceRun, slice]]:
    """Yield each run with the rows that it takes up in an array that has a row for every slice of every run."""
    first_row = 0
    for run in runs:
        end_row = first_row + len(run.slice_numbers)
        yield run, slice(first_row, end_row)
        first_row = end_row


def group_runs(runs: Sequence[SliceRun]) -> Iterator[Sequence[SliceRun]]:
    """Split runs into consecutive groups of a few thousand slices."""
    group_start = 0
    slice_count = 0
    for group_end, run in enumerate(runs, start=1):
        slice_count += len(run.slice_numbers)
        if slice_count >= _SLICES_IN_A_GROUP or group_end == len(runs):
            yield runs[group_start:group_end]
            group_start = group_end
            slice_count = 0
