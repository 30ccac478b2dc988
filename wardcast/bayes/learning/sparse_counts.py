"""Counts for a table that is too wide to write out. Only the rows that were seen are kept."""

from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.errors import WardcastError

_ROUNDING = 1e-6


def merge_duplicate_cases(cases: States, weights: Floats) -> tuple[States, Floats]:
    """Return each different case once, with the sum of its weights."""
    rows = np.ascontiguousarray(cases, np.int8)
    _, first, places = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return rows[first], np.bincount(places, weights).astype(np.float64)


def clip_rounding_errors(counts: Floats) -> Floats:
    """Return counts without what rounding has left below zero. Any more than that is refused."""
    least = counts[counts.argmin()] if len(counts) else 0.0  # sooner than `min`, and it also finds a NaN
    if not least >= -_ROUNDING:
        raise WardcastError("A count would fall below zero. Take back only cases that were added.")
    return np.maximum(counts, 0.0) if least < 0 else counts


@dataclass(frozen=True, eq=False)
class SparseCounts:
    """A case counts even where some of its parents are unobserved.

    >>> SparseCounts.zeros((2, 0)).add(np.array([[1, 0, 3], [1, 1, 3]], np.int8), np.ones(2)).weights
    array([2.])
    """

    family: tuple[int, ...]  # the parents, then the node
    states: States  # each different case, with a column for each of the family
    weights: Floats

    @classmethod
    def zeros(cls, family: tuple[int, ...]) -> "SparseCounts":
        return cls(family, np.empty((0, len(family)), np.int8), np.empty(0))

    def add(self, cases: States, weights: Floats) -> "SparseCounts":
        """`cases` has a column for every node of the network."""
        return self.plus(SparseCounts(self.family, cases[:, self.family], weights))

    def plus(self, other: "SparseCounts") -> "SparseCounts":
        if not len(other.weights):
            return self
        rows, totals = merge_duplicate_cases(
            np.concatenate([self.states, other.states]), np.append(self.weights, other.weights)
        )
        kept = clip_rounding_errors(totals) > 1e-12
        return SparseCounts(self.family, rows[kept], totals[kept])

    def fade(self, factor: float) -> "SparseCounts":
        return SparseCounts(self.family, self.states, self.weights * factor)
