"""The prior of a weighted outcome's children: each row shrinks towards its states' likelihood ratios over all rows."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.bayes import Structure

_PRIOR_RATIO_VARIANCE = np.pi**2 / 6
"""The variance of the logarithm of a Gamma(1, 1) variable."""


class Halves(NamedTuple):
    """The tables of node 0's children, with each cell for no onset paired with its twin for an onset."""

    cells: Ints  # class x pair
    states: Ints  # each pair's place among all nodes' states


@lru_cache(maxsize=64)
def halves(structure: Structure) -> Halves:
    places, cells, states = np.arange(structure.size), [np.empty((2, 0), np.int64)], [np.empty(0, np.int64)]
    for node in (child for child in structure.children[0] if structure.families[child][0] == 0):
        cells.append(own := places[structure.offsets[node] : structure.offsets[node + 1]].reshape(2, -1))
        states.append(structure.state_offsets[node] + np.arange(own.shape[1]) % structure.sizes[node])
    return Halves(np.concatenate(cells, axis=1), np.concatenate(states))


def sums(seen: Floats, groups: Ints, length: int = 0) -> Floats:
    """Add up each class's counts by group."""
    return np.array([np.bincount(groups, own, length) for own in seen], np.float64)


def state_ratios(structure: Structure, seen: Floats) -> Floats:
    """Return each state's likelihood ratio. `seen` is class x all nodes' states."""
    totals = np.maximum(np.add.reduceat(seen, structure.state_offsets[:-1], axis=1), 1)
    found: Floats = (seen[1] + 1) / (seen[0] * np.repeat(totals[1] / totals[0], structure.sizes) + 1)
    return found


def ratio_variances(log_variances: Floats) -> Floats:
    """Return the variance of each log ratio, given those of its two classes' log probabilities as class x pair.

    A state that was never seen has almost no pseudo-counts, so either class's probability could be anything. Their
    ratio could not: `state_ratios` starts it from a prior that is worth one onset, whose precision adds to the counts'.
    """
    of_counts: Floats = log_variances.sum(axis=0)
    return of_counts / (1 + of_counts / _PRIOR_RATIO_VARIANCE)


def pooled(seen: Floats, rows: Ints, ratios: Floats, strength: float) -> Floats:
    """Return pseudo-counts for `seen`, which is class x pair, given each pair's row and its state's ratio.

    Each class gets them in proportion to its size: equal ones would make a state that was never seen look like
    evidence for the rarer class.
    """
    shapes = np.stack([seen[0] + 0.5, (seen[0] + 0.5) * ratios])
    totals = np.maximum(sums(seen, rows), 1)
    found: Floats = shapes * (strength * totals / totals[1] / np.maximum(sums(shapes, rows), 1e-300)).take(rows, axis=1)
    return found


def pooled_tables(structure: Structure, counts: Floats, strength: float) -> Floats:
    """Return pseudo-counts for the cells that `halves` lists."""
    cells, states = halves(structure)
    ratios = state_ratios(structure, sums(seen := counts[cells], states, structure.state_count))
    return pooled(seen, structure.rows[cells[0]], ratios[states], strength)
