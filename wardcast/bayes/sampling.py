"""Draws cases from a network."""

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.network import Network


def sample(network: Network, count: int, seed: int | np.random.Generator = 0) -> States:
    """Return a row of state numbers for each case.

    >>> from wardcast.bayes import Node, Structure
    >>> coin = Network(Structure([Node("coin", ("heads", "tails"))]), [0.25, 0.75])
    >>> round(float(sample(coin, 10_000).mean()), 1)
    0.7
    """
    nothing = np.full(len(network.structure.nodes), UNOBSERVED, np.int8)
    return weighted_sample(network, count, np.random.default_rng(seed), nothing)[0]


def weighted_sample(
    network: Network, count: int, random: np.random.Generator, case: States, likelihoods: Floats | None = None
) -> tuple[States, Floats]:
    """Draw cases that hold `case`'s states fixed. Also return the log likelihood of the evidence in each."""
    structure = network.structure
    cases, logs = np.empty((len(structure.nodes), count), np.int8), np.zeros(count)
    for node in structure.order:
        parents, size = structure.families[node][:-1], structure.sizes[node]
        rows = np.broadcast_to(network.table(structure.names[node])[tuple(cases[list(parents)])], (count, size))
        if case[node] != UNOBSERVED or likelihoods is not None:
            rows = rows * (1 if likelihoods is None else likelihoods[structure.state_slice(node)])
            rows *= 1 if case[node] == UNOBSERVED else np.arange(size) == case[node]
        sums = rows.cumsum(axis=1)
        with np.errstate(divide="ignore"):
            logs += np.log(sums[:, -1])
        drawn = (sums <= (random.random(count) * sums[:, -1])[:, None]).sum(axis=1)
        cases[node] = np.minimum(drawn, size - 1) if case[node] == UNOBSERVED else case[node]
    return np.ascontiguousarray(cases.T), logs
