"""Many runs of slices as columns, so that one pass works out the features of all their patients.

A *slice* is one time step of an episode, and a *run* is consecutive slices of one patient, as `slice_runs.py` chooses
them. A *row* is one slice of one run, counted through all the runs in order. Times are in ms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, overload

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.slice_runs import SliceRun
from wardcast.records.facts import KNOWN, NO_FACTS
from wardcast.records.times import NEVER

SLICES_IN_A_GROUP = 4096
_FACTS_FOR_A_SLICE = 64
"""About how many facts take as much memory as the features of one slice."""


@dataclass(frozen=True, eq=False)
class RunBatch(Sequence[SliceRun]):
    """Runs of slices. Every array but `facts` has an entry for each run, and all are contiguous.

    It is also a sequence of `SliceRun`, each of which is built when it is asked for.

    Attributes:
        facts: All the patients' facts, of shape (facts, 4), each patient's as `facts_to_array` gives them.
        first_facts: The first row of `facts` that is the run's patient's. Runs may share rows.
        stop_facts: The row after their last.
        starts: When the episode began, even if the run begins later.
        first_slices: The number of the run's first slice.
        closed_counts: How many closed slices it has.
        as_of: The time at which the current slice that follows those is read, or NEVER if it has none.
        start_known: False if the patient was only ever seen to be there already.

    """

    facts: Floats
    first_facts: Ints
    stop_facts: Ints
    starts: Ints
    first_slices: Ints
    closed_counts: Ints
    as_of: Ints
    start_known: Mask

    @classmethod
    def from_runs(cls, runs: Sequence[SliceRun]) -> "RunBatch":
        """Return some runs as a batch, or as they are if they are one."""
        if isinstance(runs, RunBatch):
            return runs
        rows = [
            (len(facts), start, closed.start, len(closed), NEVER if as_of is None else as_of, start_known)
            for facts, start, closed, as_of, start_known in runs
        ]
        columns = np.array(rows, np.int64).reshape(-1, 6).T.copy()
        fact_counts, starts, first_slices, closed_counts, as_of, start_known = columns
        parts = [run.facts for run in runs] or [NO_FACTS]
        facts = np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)
        stops = fact_counts.cumsum()
        return cls(facts, stops - fact_counts, stops, starts, first_slices, closed_counts, as_of, start_known != 0)

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> SliceRun: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> SliceRun | Self:
        if isinstance(index, slice):
            return self.select(index)
        first_slice = self.first_slices.item(index)
        as_of = self.as_of.item(index)
        return SliceRun(
            facts=self.facts[self.first_facts.item(index) : self.stop_facts.item(index)],
            start=self.starts.item(index),
            closed=range(first_slice, first_slice + self.closed_counts.item(index)),
            as_of=None if as_of == NEVER else as_of,
            start_known=self.start_known.item(index),
        )

    def select(self, runs: slice | Ints | Mask) -> Self:
        """Return some of the runs. They share this batch's facts."""
        return type(self)(
            facts=self.facts,
            first_facts=self.first_facts[runs],
            stop_facts=self.stop_facts[runs],
            starts=self.starts[runs],
            first_slices=self.first_slices[runs],
            closed_counts=self.closed_counts[runs],
            as_of=self.as_of[runs],
            start_known=self.start_known[runs],
        )

    def keep_facts_known_by(self, times: Ints) -> Self:
        """Return the runs, each with a copy of only those of its facts that were known by its entry in `times`."""
        counts = self.stop_facts - self.first_facts
        runs_of_facts = np.arange(len(self)).repeat(counts)
        rows = np.arange(len(runs_of_facts)) + (self.stop_facts - counts.cumsum()).repeat(counts)
        is_known = self.facts[rows, KNOWN] <= times[runs_of_facts]
        kept_counts = np.bincount(runs_of_facts[is_known], minlength=len(self))
        stops = kept_counts.cumsum()
        facts = self.facts.take(rows[is_known], axis=0)
        return replace(self, facts=facts, first_facts=stops - kept_counts, stop_facts=stops)

    @cached_property
    def slice_counts(self) -> Ints:
        """How many slices each run has, including a current one."""
        slice_counts: Ints = self.closed_counts + (self.as_of != NEVER)
        return slice_counts

    @cached_property
    def row_offsets(self) -> Ints:
        """Each run's first row, and then the number of rows."""
        offsets = np.zeros(len(self) + 1, np.int64)
        self.slice_counts.cumsum(out=offsets[1:])
        return offsets

    @cached_property
    def most_facts(self) -> int:
        """The most facts that any run has."""
        return int((self.stop_facts - self.first_facts).max(initial=0))

    @cached_property
    def slice_numbers(self) -> Ints:
        """Each row's place in its episode."""
        offsets = self.row_offsets
        numbers: Ints = np.arange(offsets[-1]) + (self.first_slices - offsets[:-1]).repeat(self.slice_counts)
        return numbers

    @cached_property
    def is_closed(self) -> Mask:
        """Whether each row's slice is a closed one."""
        return self.slice_numbers < (self.first_slices + self.closed_counts).repeat(self.slice_counts)

    @cached_property
    def row_starts(self) -> Ints:
        """When each row's episode began."""
        return self.starts.repeat(self.slice_counts)

    def find_slice_ends(self, step: int) -> Ints:
        """Return when each row's slice ends."""
        return self.row_starts + step * self.slice_numbers

    def find_read_times(self, step: int) -> Ints:
        """Return the time at which each row's slice is read: its end or, for a current one, its run's `as_of`."""
        return np.where(self.is_closed, self.find_slice_ends(step), self.as_of.repeat(self.slice_counts))


def group_runs(runs: Sequence[SliceRun]) -> Iterator[Sequence[SliceRun]]:
    """Split runs into consecutive groups of a few thousand slices, or of fewer if they have very many facts."""
    if isinstance(runs, RunBatch):
        sizes = runs.closed_counts + 1 + (runs.stop_facts - runs.first_facts) // _FACTS_FOR_A_SLICE
    else:
        sizes = np.array([len(run.closed) + 1 + len(run.facts) // _FACTS_FOR_A_SLICE for run in runs], np.int64)
    sizes_so_far = sizes.cumsum()
    first = 0
    while first < len(runs):
        stop = int(sizes_so_far.searchsorted(sizes_so_far[first] - sizes[first] + SLICES_IN_A_GROUP)) + 1
        yield runs[first:stop]
        first = stop
