"""Fills in a case's unobserved nodes in every possible way, so that a risk can be averaged over them.

A *case* is an array with a state number for each of a network's nodes, and a *completion* is one way to fill it in.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.sampling import weighted_sample

COMPLETIONS_FOR_A_WIDTH = 1000
"""So many drawn completions give a credible interval's width within a few percent."""


def complete_case(
    network: Network, case: States, likelihoods: Floats | None, nodes: Sequence[int], limit: int
) -> tuple[States, Floats]:
    """Return a copy of the case for each way to fill in those of `nodes` that are unobserved, and its probability.

    `likelihoods` is the case's soft evidence. If there are more than `limit` ways, that many are drawn by likelihood
    weighting, always with the same seed.
    """
    structure = network.structure
    unobserved = [node for node in nodes if case[node] == UNOBSERVED]
    if not unobserved:
        return case[None], np.ones(1)
    state_counts = [int(structure.sizes[node]) for node in unobserved]
    if prod(state_counts) > limit:
        case_likelihoods = None if likelihoods is None else likelihoods[0]
        completions, log_weights = weighted_sample(network, limit, np.random.default_rng(0), case, case_likelihoods)
        weights = np.exp(log_weights - log_weights.max())
    else:
        evidence = _drop_isolated_findings(network, case) if likelihoods is None else case
        weights = network.joint([structure.names[node] for node in unobserved], evidence, likelihoods).ravel()
        completions = np.tile(case, (len(weights), 1))
        completions[:, unobserved] = np.indices(state_counts).reshape(len(state_counts), -1).T
    return completions, weights / weights.sum()


def _drop_isolated_findings(network: Network, case: States) -> States:
    """Return the case without the states of nodes that have no arc, as most of a wide regression's inputs have none.

    They bear on no other node. An impossible one stays, to be refused.
    """
    nodes = network.structure.isolated_nodes
    is_possible = network.tables[network.structure.offsets[nodes] + case[nodes]] > 0
    evidence = case.copy()
    evidence[nodes[is_possible]] = UNOBSERVED
    return evidence


def variance_between(risks: Floats, probabilities: Floats) -> Floats:
    """Return the variance of each column of `risks`, which has a row for each completion."""
    variance: Floats = probabilities @ (risks - probabilities @ risks) ** 2
    return variance
