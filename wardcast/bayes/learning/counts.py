"""Dirichlet counts for every table of a network."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure, find_cells
from wardcast.bayes.learning.sparse_counts import SparseCounts, clip_rounding_errors
from wardcast.errors import WardcastError

_NO_CELLS = np.empty((0, 0), np.int64)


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
        structure = self.structure
        rows = structure.validate_cases(cases)
        each, values = np.empty(len(rows)), self.values.astype(np.float64)
        each[...] = weights
        find_cells(rows, structure.members, structure.lengths, structure.offsets, _NO_CELLS, each, values)
        values = values if isinstance(weights, float) and weights >= 0 else clip_rounding_errors(values)
        return Counts(structure, values, self.sparse and self.sparse.add(rows, each))

    def plus(self, other: "Counts") -> "Counts":
        sparse = self.sparse.plus(other.sparse) if self.sparse and other.sparse else None
        return Counts(self.structure, clip_rounding_errors(self.values + other.values), sparse)

    def add_expected(self, expected: Floats) -> "Counts":
        """Add flat counts, such as a network's `expected_counts`."""
        return Counts(self.structure, clip_rounding_errors(self.values + expected), self.sparse)

    def fade(self, factor: float) -> "Counts":
        """Keep `factor` of every count. A faded case is taken back at its faded weight."""
        if not 0 <= factor <= 1:
            raise WardcastError(f"A fading factor lies between 0 and 1, not {factor}.")
        return Counts(self.structure, self.values * factor, self.sparse and self.sparse.fade(factor))

    def network(self, prior: Floats | float) -> Network:
        """Return the posterior mean under the pseudo-counts `prior`."""
        return Network(self.structure, self.values + prior)
