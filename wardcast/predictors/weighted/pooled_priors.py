"""Empirical-Bayes Dirichlet priors for the probability tables of the outcome's children in the Bayesian network.

A *cell* is one entry of a table.
The *classes* are the outcome's two states, no onset and onset, and a *pair* is a cell for no onset with its twin for an
onset. A *row* here is the pairs for one combination of the states of a child's other parents. Onsets are rare, so each
row shrinks towards its states' likelihood ratios over all rows.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.bayes import Counts, Structure
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.priors import stated_pseudo_counts

_PRIOR_RATIO_VARIANCE = np.pi**2 / 6
"""The variance of the logarithm of a Gamma(1, 1) variable."""


class CellPairs(NamedTuple):
    """All the pairs in the tables of the outcome's children."""

    cells: Ints  # class x pair: places in the network's flat array of cells
    states: Ints  # for each pair, the place of its child's state among all nodes' states


@lru_cache(maxsize=64)
def pair_cells(structure: Structure) -> CellPairs:
    """Return a network's pairs. The outcome is node 0, and a child whose first parent is another node is skipped."""
    cells = [np.empty((2, 0), np.int64)]
    states = [np.empty(0, np.int64)]
    for child in structure.children[0]:
        if structure.families[child][0] == 0:
            child_cells = np.arange(structure.offsets[child], structure.offsets[child + 1]).reshape(2, -1)
            cells.append(child_cells)
            states.append(structure.state_offsets[child] + np.arange(child_cells.shape[1]) % structure.sizes[child])
    return CellPairs(np.concatenate(cells, axis=1), np.concatenate(states))


def sum_by_group(counts: Floats, groups: Ints, group_count: int = 0) -> Floats:
    """Add up counts that are class x pair into class x group, given each pair's group."""
    return np.array([np.bincount(groups, class_counts, group_count) for class_counts in counts], np.float64)


def state_likelihood_ratios(structure: Structure, state_counts: Floats) -> Floats:
    """Return each state's likelihood ratio for an onset, smoothed by one onset, from class x all nodes' states."""
    class_sizes = np.maximum(np.add.reduceat(state_counts, structure.state_offsets[:-1], axis=1), 1)  # class x node
    onset_odds = np.repeat(class_sizes[1] / class_sizes[0], structure.sizes)
    ratios: Floats = (state_counts[1] + 1) / (state_counts[0] * onset_odds + 1)
    return ratios


def log_ratio_variances(log_probability_variances: Floats) -> Floats:
    """Return the variance of each pair's log ratio, given those of its log probabilities as class x pair.

    A state that was never seen has almost no pseudo-counts, so either class's probability could be anything. Their
    ratio could not: it starts from a prior that is worth one onset, whose precision adds to the counts'.
    """
    from_counts: Floats = log_probability_variances.sum(axis=0)
    return from_counts / (1 + from_counts / _PRIOR_RATIO_VARIANCE)


def pool_rows(counts: Floats, rows: Ints, ratios: Floats, strength: float) -> Floats:
    """Return pseudo-counts as class x pair, given each pair's counts, its row and its state's likelihood ratio.

    A row's prior is worth `strength` onsets. Each class gets pseudo-counts in proportion to its size: equal ones would
    make a state that was never seen look like evidence for the rarer class.
    """
    no_onset_shape = counts[0] + 0.5
    shapes = np.stack([no_onset_shape, no_onset_shape * ratios])
    class_sizes = np.maximum(sum_by_group(counts, rows), 1)  # class x row
    scales = strength * class_sizes / class_sizes[1] / np.maximum(sum_by_group(shapes, rows), 1e-300)
    pseudo_counts: Floats = shapes * scales.take(rows, axis=1)
    return pseudo_counts


def compute_pseudo_counts(interval: OutcomeInterval, counts: Counts) -> Floats:
    """Return every cell's Dirichlet prior: the stated ones, and a pooled one for each child that states none."""
    structure = interval.structure
    cells, states = pair_cells(structure)
    pair_counts = counts.values[cells]
    ratios = state_likelihood_ratios(structure, sum_by_group(pair_counts, states, structure.state_count))
    stated = stated_pseudo_counts(interval.spec, interval.prior_means, counts)
    pseudo_counts = stated.copy()
    pooling = interval.outcome_spec.weights.pooling
    pseudo_counts[cells] = pool_rows(pair_counts, structure.rows[cells[0]], ratios[states], pooling)
    for name in interval.spec.priors.keys() & structure.names:
        structure.table(pseudo_counts, name)[:] = structure.table(stated, name)
    return pseudo_counts
