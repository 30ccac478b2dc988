"""Dirichlet counts for every table of a network."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.bayes.network import Network
from wardcast.bayes.sparse import SparseCounts
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError

_CHUNK = 16_384
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Counts:
    """Data counts, kept apart from any prior (Spiegelhalter and Lauritzen 1990).

    >>> from wardcast.bayes import Node
    >>> structure = Structure([Node("coin", ("heads", "tails"))])
    >>> counts = Counts.zeros(structure).add([[0], [0], [0], [1]]).add([[0]], weights=-1)
    >>> counts.network(prior=1.0).table("coin").tolist()
    [0.6, 0.4]
    """

    structure: Structure
    values: Floats
    sparse: SparseCounts | None = None  # of one more table, whose arcs the structure leaves out

    @classmethod
    def zeros(cls, structure: Structure, sparse_family: tuple[int, ...] = ()) -> Self:
        return cls(structure, np.zeros(structure.size), SparseCounts.zeros(sparse_family) if sparse_family else None)

    def table(self, name: str) -> Floats:
        return self.structure.table(self.values, name)

    def add(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> "Counts":
        """Count each case in every table whose family it shows in full. A negative weight takes it back."""
        rows = np.asarray(cases)
        each = np.full(len(rows), weights, np.float64)
        change = np.zeros(self.structure.size + 1)
        for start in range(0, len(rows), _CHUNK):
            cells = self.structure.cells(rows[start : start + _CHUNK]) + 1
            spread = np.repeat(each[start : start + _CHUNK], cells.shape[1])
            change += np.bincount(cells.ravel(), spread, len(change))
        return replace(self.add_expected(change[1:]), sparse=self.sparse and self.sparse.add(rows, each))

    def plus(self, other: "Counts") -> "Counts":
        sparse = self.sparse.plus(other.sparse) if self.sparse and other.sparse else None
        return replace(self.add_expected(other.values), sparse=sparse)

    def add_expected(self, expected: Floats) -> "Counts":
        """Add flat counts, such as a network's `expected_counts`."""
        values = self.values + expected
        if not (values >= -_ROUNDING).all():
            raise WardcastError("A count would fall below zero. Take back only cases that were added.")
        return Counts(self.structure, np.maximum(values, 0.0), self.sparse)

    def fade(self, factor: float) -> "Counts":
        """Keep `factor` of every count. A faded case is taken back at its faded weight."""
        if not 0 <= factor <= 1:
            raise WardcastError(f"A fading factor lies between 0 and 1, not {factor}.")
        return Counts(self.structure, self.values * factor, self.sparse and self.sparse.fade(factor))

    def network(self, prior: Floats | float) -> Network:
        """Return the posterior mean under the pseudo-counts `prior`."""
        return Network(self.structure, self.values + prior)
