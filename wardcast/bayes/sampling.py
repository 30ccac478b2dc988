"""Draws cases from a network by forward sampling: each node in turn, given its parents."""

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.network import Network


def sample(network: Network, count: int, seed: int | np.random.Generator = 0) -> States:
    """Draw `count` cases, and return their state numbers, of shape (count, nodes).

    >>> from wardcast.bayes import Node, Structure
    >>> coin = Network(Structure([Node("coin", ("heads", "tails"))]), [0.25, 0.75])
    >>> round(float(sample(coin, 10_000).mean()), 1)
    0.7
    """
    no_evidence = np.full(len(network.structure.nodes), UNOBSERVED, np.int8)
    cases, _ = weighted_sample(network, count, np.random.default_rng(seed), no_evidence)
    return cases


def weighted_sample(
    network: Network, count: int, random: np.random.Generator, case: States, likelihoods: Floats | None = None
) -> tuple[States, Floats]:
    """Draw cases that agree with the evidence, and return them with the log weight that each has in an estimate.

    The hard evidence is `case`, one row of state numbers. The soft evidence is `likelihoods`, of shape (state_count,).
    """
    structure = network.structure
    states = np.empty((len(structure.nodes), count), np.int8)
    log_weights = np.zeros(count)
    for node in structure.order:
        size = structure.sizes[node]
        is_observed = case[node] != UNOBSERVED
        parent_states = tuple(states[list(structure.families[node][:-1])])
        rows = np.broadcast_to(network.table(structure.names[node])[parent_states], (count, size))
        if likelihoods is not None:
            rows = rows * likelihoods[structure.state_slice(node)]
        if is_observed:
            rows = rows * (np.arange(size) == case[node])
        cumulative = rows.cumsum(axis=1)
        totals = cumulative[:, -1]  # the likelihood of this node's evidence, given its parents
        with np.errstate(divide="ignore"):
            log_weights += np.log(totals)
        drawn = (cumulative <= (random.random(count) * totals)[:, None]).sum(axis=1)
        states[node] = case[node] if is_observed else np.minimum(drawn, size - 1)
    return np.ascontiguousarray(states.T), log_weights
