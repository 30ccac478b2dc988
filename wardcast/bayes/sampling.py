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
    return np.ascontiguousarray(cases)


def weighted_sample(
    network: Network, count: int, random: np.random.Generator, case: States, likelihoods: Floats | None = None
) -> tuple[States, Floats]:
    """Draw cases that agree with the evidence, and return them with the log weight that each has in an estimate.

    The hard evidence is `case`, one row of state numbers. The soft evidence is `likelihoods`, of shape (state_count,).
    Each node uses up `count` random numbers, observed or not, so no node's numbers depend on what else is observed.
    """
    structure = network.structure
    known_states = case.tolist()
    states = np.empty((len(structure.nodes), count), np.int8)
    states[:] = case[:, None]
    log_weights = np.zeros(count)
    shared_log_weight = 0.0
    skipped_count = 0
    for node in structure.order:
        parents = structure.families[node][:-1]
        drawn_parents = [parent for parent in parents if known_states[parent] == UNOBSERVED]
        known_axes = (slice(None) if parent in drawn_parents else known_states[parent] for parent in parents)
        table = network.table(structure.names[node])[tuple(known_axes)]
        if likelihoods is not None:
            table = table * likelihoods[structure.state_slice(node)]
        rows = np.ravel_multi_index(tuple(states[drawn_parents]), table.shape[:-1]) if drawn_parents else 0
        by_state = table.reshape(-1, table.shape[-1]).T

        # `totals` is, for each row, the likelihood of this node's evidence given its parents.
        if known_states[node] == UNOBSERVED:
            *cumulative, totals = by_state.cumsum(axis=0)
            _skip_random_numbers(random, skipped_count)
            skipped_count = 0
            points = random.random(count) * totals[rows]
            states[node] = 0
            for bounds in cumulative:
                states[node] += bounds[rows] <= points
        else:
            totals = by_state[known_states[node]]
            skipped_count += count
        with np.errstate(divide="ignore"):
            if drawn_parents:
                log_weights += np.log(totals)[rows]
            else:
                shared_log_weight += np.log(totals[0])
    _skip_random_numbers(random, skipped_count)
    return states.T, log_weights + shared_log_weight


def _skip_random_numbers(random: np.random.Generator, count: int) -> None:
    """Leave a generator as `random.random(count)` would. NumPy's default one can jump there at once."""
    if not count:
        return
    bits = random.bit_generator
    if isinstance(bits, np.random.PCG64) and not bits.state["has_uint32"]:  # a jump would drop that spare half
        bits.advance(count)
    else:
        random.random(count)
