"""Parameter learning: estimates a network's tables from cases, given its arcs. `search` learns the arcs."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import UNOBSERVED, States
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.counts import Counts
from wardcast.bayes.learning.sparse_counts import merge_duplicate_cases

EstimationMethod = Literal["mle", "bayes", "em"]
_MAX_EM_PASSES = 200
_CONVERGED_CHANGE = 1e-6


def estimate(
    structure: Structure,
    cases: ArrayLike,
    method: EstimationMethod = "bayes",
    weights: ArrayLike = 1.0,
    row_size: float = 1.0,
) -> Network:
    """Return a network with tables estimated from weighted cases, which are rows of state numbers.

    - `mle` is maximum likelihood. A case counts in each table whose node and parents it observes, and a row with
      no cases is uniform.
    - `bayes` counts in the same way, but starts each row with `row_size` cases, spread evenly.
    - `em` goes on from there by expectation-maximisation, and so also uses partly observed families (Lauritzen 1995).

    >>> from wardcast.bayes import Node
    >>> estimate(Structure([Node("coin", ("heads", "tails"))]), [[0], [0], [0], [1]], "mle").tables.tolist()
    [0.75, 0.25]
    """
    counts = Counts.zeros(structure).add(cases, weights)
    rows = structure.rows
    if method == "mle":
        is_in_empty_row = np.bincount(rows, counts.values)[rows] == 0
        return counts.network(prior=is_in_empty_row.astype(np.float64))
    prior = row_size / np.bincount(rows)[rows]
    network = counts.network(prior)
    if method == "em":
        valid_cases = structure.validate_cases(cases)
        distinct_cases, totals = merge_duplicate_cases(valid_cases, np.full(len(valid_cases), weights, np.float64))
        for _ in range(_MAX_EM_PASSES):
            previous = network
            network = Network(structure, previous.expected_counts(distinct_cases, totals) + prior)
            if np.abs(network.tables - previous.tables).max() < _CONVERGED_CHANGE:
                break
    return network


def impute_missing(network: Network, cases: States, random: np.random.Generator) -> States:
    """Return the cases with each unobserved node drawn from its posterior, given the states known or drawn so far."""
    cases = cases.copy()
    for node in np.flatnonzero((cases == UNOBSERVED).any(axis=0)).tolist():
        rows = np.flatnonzero(cases[:, node] == UNOBSERVED)
        posteriors = network.run([node], cases[rows]).marginals[:, network.structure.state_slice(node)]
        cumulative = posteriors.cumsum(axis=1)
        cases[rows, node] = (cumulative[:, :-1] <= random.random((len(rows), 1))).sum(axis=1)
    return cases
