"""Chooses which of a patient's slices to work out, as runs of consecutive ones.

A slice is one time step of an episode. Slice k ends k steps after the episode's start, so slice 0 is the start itself.
It is *closed* once its end has passed. A patient who is still at risk also has a *current* slice, which is unfinished.

An *episode* is a period in which the patient is at risk, and its `at_risk_until` is `NEVER` while that goes on. Times
are in ms.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wardcast.arrays import Floats
from wardcast.features.episodes import Episode
from wardcast.features.layout import Layout
from wardcast.features.stays import last_activity_time
from wardcast.records.times import NEVER


class SliceRun(NamedTuple):
    """Consecutive slices of one episode: the `closed` ones and then, if there is an `as_of`, the current one."""

    facts: Floats  # all the patient's timed values, as `facts_to_array` gives them
    start: int  # when the episode began, even if the run begins later
    closed: range  # the closed slices' numbers
    as_of: int | None = None  # the time within the current slice at which it is read
    start_known: bool = True  # false if the patient was only ever seen to be there already

    @property
    def slice_numbers(self) -> range:
        """The numbers of all its slices, including the current one."""
        return range(self.closed.start, self.closed.stop + (self.as_of is not None))


def closed_slice_numbers(layout: Layout, episode: Episode, since: int, now: int) -> range:
    """Return the numbers of an episode's at-risk slices that end in [since, now)."""
    # This is called several times for each patient of a batch, and `min` and `max` would double its cost.
    at_risk_until = episode.at_risk_until
    until = now if now < at_risk_until else at_risk_until
    start = episode.start
    # `-(-a // b)` is a / b, rounded up: the number of the first slice that ends at or after a time.
    stop = -((start - until) // layout.step) if until > start else 0
    first = -((start - since) // layout.step) if since > start else 0
    return range(first if first < stop else stop, stop)


def find_slice_runs(layout: Layout, facts: Floats, episodes: Sequence[Episode], since: int, now: int) -> list[SliceRun]:
    """Return the at-risk slices that end in [since, now), and the current slice of a patient who is at risk.

    The current slice is read as of the patient's latest fact in it, so time passing does not move its risk.
    """
    runs = []
    for episode in episodes:
        closed = closed_slice_numbers(layout, episode, since, now)
        as_of = None
        if episode.at_risk_until == NEVER:
            slice_end = episode.start + closed.stop * layout.step
            slice_start = slice_end - layout.step
            as_of = now if now == slice_end else min(slice_end, max(slice_start, last_activity_time(layout, facts)))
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
