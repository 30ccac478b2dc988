"""Dirichlet counts for every table of a network: what it has learned from data, in a form that adds and subtracts.

A *case* is one row of data, as state numbers. A *cell* is one entry of a node's table.
"""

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
    """The weighted number of cases in each cell, kept apart from any prior (Spiegelhalter and Lauritzen 1990).

    Every method leaves these counts as they are, and returns new ones.

    >>> from wardcast.bayes import Node
    >>> structure = Structure([Node("coin", ("heads", "tails"))])
    >>> counts = Counts.zeros(structure).add([[0], [0], [0], [1]]).add([[0]], weights=-1)
    >>> counts.network(prior=1.0).table("coin").tolist()
    [0.6, 0.4]
    """

    structure: Structure
    values: Floats  # every table's counts, end to end in one flat array
    # Optional counts of a node with too many parents for a full table. `structure` leaves those arcs out.
    sparse: SparseCounts | None = None

    @classmethod
    def zeros(cls, structure: Structure, sparse_family: tuple[int, ...] = ()) -> Self:
        """Return the counts of no cases. `sparse_family` numbers the parents and node of a `sparse` table, if any."""
        return cls(structure, np.zeros(structure.size), SparseCounts.zeros(sparse_family) if sparse_family else None)

    def table(self, name: str) -> Floats:
        """Return a view of one node's counts, with an axis for each parent and then one for the node."""
        return self.structure.table(self.values, name)

    def by_state(self, name: str) -> Floats:
        """Return how many cases were counted in each of one node's states, whatever its parents'."""
        return self.structure.sum_over_parents(self.values, name)

    def add(self, cases: ArrayLike, weights: ArrayLike = 1.0) -> "Counts":
        """Count each case in every table whose node and parents it observes. A negative weight takes it back."""
        structure = self.structure
        rows = structure.validate_cases(cases)
        case_weights = np.empty(len(rows))
        case_weights[...] = weights
        values = self.values.astype(np.float64)  # a copy, which `find_cells` adds to
        find_cells(rows, structure.members, structure.lengths, structure.offsets, _NO_CELLS, case_weights, values)
        only_adds = isinstance(weights, float) and weights >= 0
        if not only_adds:
            values = clip_rounding_errors(values)
        return Counts(structure, values, self.sparse.add(rows, case_weights) if self.sparse else None)

    def plus(self, other: "Counts") -> "Counts":
        """Add other counts of the same structure. Sparse counts are kept only if both have them."""
        sparse = self.sparse.plus(other.sparse) if self.sparse and other.sparse else None
        return Counts(self.structure, clip_rounding_errors(self.values + other.values), sparse)

    def add_expected(self, expected: Floats) -> "Counts":
        """Add flat counts, such as a network's `expected_counts`."""
        return Counts(self.structure, clip_rounding_errors(self.values + expected), self.sparse)

    def fade(self, factor: float) -> "Counts":
        """Multiply every count by a forgetting factor. To take a case back afterwards, use its faded weight."""
        if not 0 <= factor <= 1:
            raise WardcastError(f"A fading factor lies between 0 and 1, not {factor}.")
        return Counts(self.structure, self.values * factor, self.sparse.fade(factor) if self.sparse else None)

    def network(self, prior: Floats | float) -> Network:
        """Return the posterior mean network, given `prior` pseudo-counts: a flat array, or one number for all cells."""
        return Network(self.structure, self.values + prior)
