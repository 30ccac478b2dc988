"""Learns a network's tables from cases."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, States
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.counts import Counts
from wardcast.bayes.learning.sparse_counts import merge_duplicate_cases

EstimationMethod = Literal["mle", "bayes", "em"]
_MOST_PASSES, _SETTLED = 200, 1e-6


def estimate(
    structure: Structure,
    cases: ArrayLike,
    method: EstimationMethod = "bayes",
    weights: ArrayLike = 1.0,
    row_size: float = 1.0,
) -> Network:
    """`mle` and `bayes` count each case in the tables whose family it shows. `em` also uses the rest (Lauritzen 1995).

    `bayes` and `em` start each row with `row_size` cases, spread evenly. Under `mle`, a row that has none is uniform.

    >>> from wardcast.bayes import Node
    >>> estimate(Structure([Node("coin", ("heads", "tails"))]), [[0], [0], [0], [1]], "mle").tables.tolist()
    [0.75, 0.25]
    """
    counts, rows = Counts.zeros(structure).add(cases, weights), structure.rows
    if method == "mle":
        return counts.network((np.bincount(rows, counts.values)[rows] == 0).astype(np.float64))
    network = counts.network(prior := row_size / np.bincount(rows)[rows])
    if method == "em":
        different, shares = merge_duplicate_cases(
            given := structure.validate_cases(cases), np.full(len(given), weights, np.float64)
        )
        for _ in range(_MOST_PASSES):
            before, network = network, Network(structure, network.expected_counts(different, shares) + prior)
            if np.abs(network.tables - before.tables).max() < _SETTLED:
                break
    return network


def impute_missing(network: Network, cases: States, random: np.random.Generator) -> States:
    """Return the cases with each unobserved node drawn from its posterior."""
    cases, structure = cases.copy(), network.structure
    for node in np.flatnonzero((cases == UNOBSERVED).any(axis=0)).tolist():
        rows = np.flatnonzero(cases[:, node] == UNOBSERVED)
        sums = network.run([node], cases[rows]).marginals[:, structure.state_slice(node)].cumsum(axis=1)
        cases[rows, node] = (sums[:, :-1] <= random.random((len(rows), 1))).sum(axis=1)
    return cases
