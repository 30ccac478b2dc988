"""Counts for a table with too many parents to write out, and two array steps that other counting code shares."""

from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.errors import WardcastError

_ROUNDING_TOLERANCE = 1e-6
_NEGLIGIBLE_WEIGHT = 1e-12


def merge_duplicate_cases(cases: States, weights: Floats) -> tuple[States, Floats]:
    """Return each different case once, with the sum of its weights."""
    rows = np.ascontiguousarray(cases, np.int8)
    row_bytes = rows.view(f"V{rows.shape[1]}").ravel()  # each row as one value, which sorts faster than by axis
    _, first_rows, groups = np.unique(row_bytes, return_index=True, return_inverse=True)
    return rows[first_rows], np.bincount(groups, weights).astype(np.float64)


def clip_rounding_errors(counts: Floats) -> Floats:
    """Return counts with 0 for any that rounding has left slightly negative. One that is clearly so is an error."""
    least = counts[counts.argmin()] if len(counts) else 0.0  # faster than `min`, and it also finds a NaN
    if not least >= -_ROUNDING_TOLERANCE:
        raise WardcastError("A count would fall below zero. Take back only cases that were added.")
    return np.maximum(counts, 0.0) if least < 0 else counts


@dataclass(frozen=True, eq=False)
class SparseCounts:
    """One table's counts, as a list of the combinations of states that were seen, with their weights.

    Unlike in `Counts`, a case counts even where some of its parents are unobserved.

    >>> SparseCounts.zeros((2, 0)).add(np.array([[1, 0, 3], [1, 1, 3]], np.int8), np.ones(2)).weights
    array([2.])
    """

    family: tuple[int, ...]  # the parents, then the node
    states: States  # a row for each combination that was seen, and a column for each of the family
    weights: Floats  # each row's count: the summed sample weights of its cases

    @classmethod
    def zeros(cls, family: tuple[int, ...]) -> "SparseCounts":
        """Return the counts of no cases."""
        return cls(family, np.empty((0, len(family)), np.int8), np.empty(0))

    def add(self, cases: States, weights: Floats) -> "SparseCounts":
        """Return the counts with more cases, which have a column for every node of the network."""
        return self.plus(SparseCounts(self.family, cases[:, self.family], weights))

    def plus(self, other: "SparseCounts") -> "SparseCounts":
        """Return the sum of two sets of counts, without the combinations whose weights cancel."""
        if not len(other.weights):
            return self
        rows, totals = merge_duplicate_cases(
            np.concatenate([self.states, other.states]), np.append(self.weights, other.weights)
        )
        kept = clip_rounding_errors(totals) > _NEGLIGIBLE_WEIGHT
        return SparseCounts(self.family, rows[kept], totals[kept])

    def fade(self, factor: float) -> "SparseCounts":
        """Return the counts multiplied by a forgetting factor."""
        return SparseCounts(self.family, self.states, self.weights * factor)
