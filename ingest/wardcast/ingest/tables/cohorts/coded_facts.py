"""Holds the facts of a table's rows without repeating those that rows share, and lays them out row by row."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.layout import Layout
from wardcast.records.facts import EFFECTIVE, KNOWN, Fact, pack_facts


class CodedFacts(NamedTuple):
    """The facts that one group of columns gives each row. Rows with the same code have the same facts."""

    facts: Floats  # (facts, 4), in the order of their codes
    counts: Ints  # how many each code has
    codes: Ints  # each row's
    times: Floats | None = None  # (rows, 2): each row's effective and known time, if they replace the facts' own

    @classmethod
    def from_lists(cls, layout: Layout, facts_by_code: Sequence[Sequence[Fact]], codes: Ints) -> Self:
        """Pack each code's facts."""
        counts = np.fromiter(map(len, facts_by_code), np.int64, len(facts_by_code))
        return cls(pack_facts(chain.from_iterable(facts_by_code), layout.variable_numbers), counts, codes)

    def select(self, rows: Ints) -> Self:
        """Return the facts of only some rows, without those that only the others use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        counts = self.counts[used]
        shifts = self.counts.cumsum()[used] - counts.cumsum()
        facts = self.facts[np.arange(counts.sum()) + shifts.repeat(counts)]
        return type(self)(facts, counts, codes, None if self.times is None else self.times[rows])

    def only_for(self, rows: Mask) -> Self:
        """Return the same facts for some rows, and none for the others."""
        if rows.all():
            return self
        return self._replace(counts=np.append(self.counts, 0), codes=np.where(rows, self.codes, len(self.counts)))


def lay_out_facts(groups: Sequence[CodedFacts]) -> tuple[Floats, Ints]:
    """Return all the rows' facts as one array of shape (facts, 4), and the offsets that divide it into rows."""
    offsets = np.concatenate([[0], np.cumsum(sum(group.counts[group.codes] for group in groups))])
    # Each fact is first only a place in the groups' joined facts, so that the large array is written once, in order.
    sources = np.empty(offsets[-1], np.int64)
    next_places = offsets[:-1].copy()
    first_source = 0
    retimings = []
    for group in groups:
        counts = group.counts[group.codes]
        starts = (first_source + np.cumsum(group.counts) - group.counts)[group.codes]
        for rank in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > rank)
            places = next_places[rows] + rank
            sources[places] = starts[rows] + rank
            if group.times is not None:
                retimings.append((places, rows, group.times))
        next_places += counts
        first_source += len(group.facts)
    facts = np.concatenate([group.facts for group in groups]).take(sources, axis=0)
    for places, rows, times in retimings:
        facts[places, EFFECTIVE : KNOWN + 1] = times[rows]
    return facts, offsets
