"""Labels many slices at once, to judge the risks that they were given.

An *episode* is a period at risk, and a *slice* is one time step of it. The rules are those of `Episode`, which answers
for one slice. Most of an episode's slices get the same answer, so it is asked about only a few.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.episodes import Episode


@dataclass(frozen=True, eq=False)
class EpisodeRows:
    """Some episodes' slices, a row for each. An episode's rows are together, in order of time.

    Attributes:
        episodes: The episodes that the rows may be of.
        owners: For each row, its episode's place in `episodes`. It never falls.
        times: For each row, the end of its slice.

    """

    episodes: Sequence[Episode]
    owners: Ints
    times: Ints

    def __len__(self) -> int:
        return len(self.times)

    def select(self, is_kept: Mask) -> Self:
        """Return some of the rows."""
        return type(self)(self.episodes, self.owners[is_kept], self.times[is_kept])

    def look_up(self, describe: Callable[[Episode], Any]) -> NDArray[Any]:
        """Return for each row what a function gives for its episode."""
        return np.array([describe(episode) for episode in self.episodes])[self.owners]

    def find_leading(self, holds: Callable[[Episode, int], bool]) -> Mask:
        """Return whether `holds(episode, time)` for each row. If it does for a slice, it must for all earlier ones."""
        is_leading = np.ones(len(self), np.bool_)
        times = self.times.tolist()
        for episode, rows in self._list_rows():
            if not holds(episode, times[rows[-1]]):
                leading_count = bisect_left(rows, True, key=lambda row: not holds(episode, times[row]))
                is_leading[rows.start + leading_count : rows.stop] = False
        return is_leading

    def label(self, outcome: int, after: int, until: int) -> tuple[Ints, Floats]:
        """Return each row's label for the stretch from `after` to `until` ms past its end, and the share observed.

        The share is 0 where there is no label.
        """
        labels = np.zeros(len(self), np.int64)
        shares = np.ones(len(self))
        times = self.times.tolist()
        for episode, rows in self._list_rows():
            for place, label, share in episode.label_last_slices(outcome, times[rows.start : rows.stop], after, until):
                labels[rows[place]] = label
                shares[rows[place]] = share
        return labels, shares

    def _list_rows(self) -> Iterator[tuple[Episode, range]]:
        """Yield each episode that has rows, with their numbers."""
        edges = self.owners.searchsorted(np.arange(len(self.episodes) + 1)).tolist()
        for episode, start, stop in zip(self.episodes, edges, edges[1:], strict=False):
            if start < stop:
                yield episode, range(start, stop)
