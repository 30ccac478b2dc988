"""Builds the design matrix of the `weighted` read-out: the terms that its weights multiply.

Each node's log likelihood ratio is split in two, so that the ordering of a test cannot swamp its result. The columns
are, in order:

- the intercept's 1;
- for each node, the ratio of its *value*, given that it was measured. Where the model file says which way is worse,
  neighbouring states are pooled until these ratios are in that order. The counts themselves are never changed;
- for each node that has the state `missing`, the ratio of whether it was *measured*.

An unobserved node's terms are 0. The weights are a logistic regression's coefficients. Each row is a *case*: one time
step of a patient, with a state for each node. A *cell* is one entry of a node's probability table, and a *row* of that
table is the cells for one combination of its parents' states.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, States, kernel
from wardcast.bayes import Network, Structure
from wardcast.features.discretisation import MISSING
from wardcast.predictors.regression.isotonic import fit_isotonic
from wardcast.predictors.weighted.pooled_priors import pair_cells


@lru_cache(maxsize=64)
def list_optional_nodes(structure: Structure) -> Ints:
    """Return the numbers of the nodes that have the state `missing`, and so have a second term."""
    return np.flatnonzero([node.states[-1] == MISSING for node in structure.nodes])


def list_term_nodes(structure: Structure) -> Ints:
    """Return the node that each column belongs to. The outcome, node 0, stands for the intercept."""
    return np.concatenate([np.arange(len(structure.nodes)), list_optional_nodes(structure)])


@lru_cache(maxsize=64)
def find_missing_cells(structure: Structure) -> Mask:
    """Return whether each cell of the tables is that of the state `missing`."""
    is_missing = np.zeros(structure.size, np.bool_)
    for node in list_optional_nodes(structure):
        size = structure.sizes[node]
        is_missing[structure.offsets[node] + size - 1 : structure.offsets[node + 1] : size] = True
    return is_missing


class _LogRatios(NamedTuple):
    """The two terms of each cell for no onset, and then a 0 for a table whose family is not all observed."""

    value: Floats
    measured: Floats


@dataclass(frozen=True, eq=False)
class DesignMatrixBuilder:
    """Turns cases into terms, under one set of tables. `signs` is the order of each node, as in `NetworkOrder`."""

    network: Network
    signs: States

    @cached_property
    def _ordered_ratios(self) -> Floats:
        """The likelihood ratio of each cell for no onset, after pooling."""
        structure = self.network.structure
        tables = self.network.tables
        negative_cells, onset_cells = pair_cells(structure).cells
        ratios = np.ones(structure.size)
        ratios[negative_cells] = tables[onset_cells] / tables[negative_cells]
        if self.signs.any():
            pairs, row_starts = _list_ordered_pairs(structure, self.signs.tobytes())
            ratios = fit_isotonic(ratios, np.maximum(tables, 1e-9), pairs, row_starts)
        return ratios

    @cached_property
    def _pools(self) -> Ints:
        """For each cell for no onset, a number that it shares with just the neighbours that it is pooled with."""
        structure = self.network.structure
        pairs, _ = _list_ordered_pairs(structure, self.signs.tobytes())
        better_ratios, worse_ratios = self._ordered_ratios[pairs.T]
        is_pooled = np.isclose(better_ratios, worse_ratios, rtol=1e-12, atol=0)
        starts_pool = np.ones(structure.size, np.bool_)
        starts_pool[pairs[is_pooled].max(axis=1)] = False
        return np.cumsum(starts_pool)

    @cached_property
    def log_ratios(self) -> _LogRatios:
        """Each cell's two terms."""
        structure = self.network.structure
        negative_cells, onset_cells = pair_cells(structure).cells
        measured_shares = self.measured_shares
        measured_ratios = np.ones(structure.size)
        measured_ratios[negative_cells] = measured_shares[onset_cells] / measured_shares[negative_cells]
        value = np.append(np.log(self._ordered_ratios / measured_ratios), 0.0)
        value[: structure.offsets[1]] = 1.0  # the outcome's own column is the intercept
        return _LogRatios(value, np.append(np.log(measured_ratios), 0.0))

    @cached_property
    def measured_shares(self) -> Floats:
        """For each cell, the probability in its row of being measured, or for the state `missing` of not being."""
        shares = np.bincount(self._row_halves, self.network.tables)[self._row_halves]
        structure = self.network.structure
        has_two_terms = np.bincount(self._optional, minlength=len(structure.nodes)) > 0
        return np.where(has_two_terms[structure.cell_nodes], shares, 1.0)

    @cached_property
    def _row_halves(self) -> Ints:
        """For each cell, a number for its part of its row: the measured states have one, and `missing` another."""
        structure = self.network.structure
        return 2 * structure.rows + find_missing_cells(structure)

    @cached_property
    def _optional(self) -> Ints:
        return list_optional_nodes(self.network.structure)

    def build(self, cases: States) -> Floats:
        """Return the design matrix of cases whose outcome, node 0, is set to no onset."""
        return self.build_from_cells(self.network.structure.cells(cases))

    def build_from_cells(self, cells: Ints) -> Floats:
        """Return the design matrix, given each case's cell in each node's table."""
        design = np.empty((len(cells), cells.shape[1] + len(self._optional)))
        _look_up_terms(cells, self._optional, self.log_ratios.value, self.log_ratios.measured, design)
        return design

    def spread_weights(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weight on each cell's value term and on its measured term, with a 0 after each as in the terms."""
        structure = self.network.structure
        node_count = len(structure.nodes)
        measured_weights = np.zeros(node_count)
        measured_weights[self._optional] = weights[node_count:]
        return np.append(weights[structure.cell_nodes], 0.0), np.append(measured_weights[structure.cell_nodes], 0.0)

    def weigh_cells(self, weights: Floats) -> Floats:
        """Return what each cell adds to the log odds, given the weights."""
        value_weights, measured_weights = self.spread_weights(weights)
        return value_weights * self.log_ratios.value + measured_weights * self.log_ratios.measured

    def differentiate(self, case: States, weights: Floats) -> Floats:
        """Return the gradient of one case's log odds in each cell of the tables.

        The ratio of some pooled states is that of their summed probabilities, so all their cells bear on it alike.
        """
        structure = self.network.structure
        value_weights, measured_weights = self.spread_weights(weights)
        halves = self._row_halves
        gradient = np.zeros(structure.size)
        cells_by_label = structure.cells(np.array([[label, *case[1:]] for label in range(2)], np.int8))
        for sign, cells in zip((-1, 1), cells_by_label, strict=True):
            for node in structure.children[0]:
                if (cell := cells[node]) >= 0:
                    negative_cell = cells_by_label[0, node]
                    pool = np.flatnonzero(self._pools == self._pools[negative_cell]) + (cell - negative_cell)
                    gradient[pool] += sign * value_weights[cell] / self.network.tables[pool].sum()
                    if node in self._optional:
                        extra_weight = measured_weights[cell] - value_weights[cell]
                        gradient[halves == halves[cell]] += sign * extra_weight / self.measured_shares[cell]
        return gradient


def sum_over_cells(cell_values: Floats, cells: Ints) -> Floats:
    """Return the sum of each case's cells' values, given cells as case x node. The last value is that of no cell."""
    sums = np.zeros(len(cells))
    _add_cell_values(cell_values, cells, sums)
    return sums


@kernel
def _add_cell_values(cell_values: Floats, cells: Ints, sums: Floats) -> None:
    for row in range(len(cells)):
        total = 0.0
        for node in range(cells.shape[1]):
            total += cell_values[cells[row, node]]
        sums[row] = total


@kernel
def _look_up_terms(cells: Ints, optional_nodes: Ints, value: Floats, measured: Floats, design: Floats) -> None:
    node_count = cells.shape[1]
    for row in range(len(cells)):
        for node in range(node_count):
            design[row, node] = value[cells[row, node]]
        measured_terms = design[row, node_count:]
        for place in range(len(optional_nodes)):
            measured_terms[place] = measured[cells[row, np.uint64(optional_nodes[place])]]


@lru_cache(maxsize=64)
def _list_ordered_pairs(structure: Structure, packed_signs: bytes) -> tuple[Ints, Ints]:
    """Return each ordered pair of cells for no onset as (better, worse), and the pair at which each row's start."""
    signs = np.frombuffer(packed_signs, np.int8).reshape(len(structure.nodes), -1)
    cells, _ = pair_cells(structure)
    lower_cells = cells[0]
    nodes = structure.cell_nodes[lower_cells]
    states = (lower_cells - structure.offsets[nodes]) % np.asarray(structure.sizes)[nodes]
    step_signs = signs[nodes, states]
    lower_cells = lower_cells[step_signs != 0]
    rises = step_signs[step_signs != 0] > 0
    pairs = np.column_stack([lower_cells + ~rises, lower_cells + rises])
    _, row_starts = np.unique(structure.rows[lower_cells], return_index=True)
    return pairs, np.append(row_starts, len(pairs))
