"""Random small Bayesian networks, and their answers by enumerating every combination of states.

Evidence maps a node to its state or, if it is soft, to a likelihood for each state.
"""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from wardcast.bayes import Network, Node, Structure

seeds = st.integers(0, 2**32)


def random_network(seed, most=6, states=3):
    """Return a network of three to `most` nodes, with up to `states` states each, and every probability above zero.

    The nodes are n0, n1 and so on, each after its parents. The states are a, b and c.
    """
    random = np.random.default_rng(seed)
    nodes = []
    for number in range(random.integers(3, most + 1)):
        candidates = random.permutation([node.name for node in nodes])
        parents = tuple(map(str, candidates[: random.integers(4)]))
        state_count = random.integers(2, states + 1)
        nodes.append(Node(f"n{number}", tuple("abc"[:state_count]), parents))
    structure = Structure(nodes)
    return Network(structure, random.random(structure.size) ** 2 + 0.02)


def question(seed, most=6, *, soft=True):
    """Return a random network, a target node, and evidence on some of the others, which may be `soft`."""
    network = random_network(seed, most)
    random = np.random.default_rng([seed, 1])
    target = str(random.choice(network.structure.names))
    evidence = {}
    for node in network.structure.nodes:
        if node.name == target:
            continue
        draw = random.random()
        if draw < 0.35:
            evidence[node.name] = str(random.choice(node.states))
        elif draw < 0.5 and soft:
            evidence[node.name] = {state: random.uniform(0.1, 3) for state in node.states}
    return network, target, evidence


def worlds(network, evidence=()):
    """Return the joint probability of all the nodes times the evidence's likelihood, with an axis for each node."""
    structure = network.structure
    operands = []  # as `einsum` takes them: each array, and then the numbers of its axes
    for name, family in zip(structure.names, structure.families, strict=True):
        operands += [network.table(name), family]
    for name, given in dict(evidence).items():
        axis = structure.index(name)
        likelihoods = [
            given == state if isinstance(given, str) else given[state] for state in _states_of(network, name)
        ]
        operands += [np.array(likelihoods, float), [axis]]
    return np.einsum(*operands, range(len(structure.nodes)))


def posterior(network, names, evidence=()):
    """Return the joint posterior of some nodes, with an axis for each in the order of `names`."""
    joint = worlds(network, evidence)
    kept_axes = [network.structure.index(name) for name in names]
    return np.einsum(joint, range(joint.ndim), kept_axes) / joint.sum()


def assignments(network, names):
    """Return every combination of some nodes' states, each as {node: state}."""
    combinations = product(*(_states_of(network, name) for name in names))
    return [dict(zip(names, states, strict=True)) for states in combinations]


def nudged(network, cell, step):
    """Return a network with `step` added to one cell of its flat tables. The rest of its row is rescaled."""
    tables = network.tables.copy()
    value = tables[cell]
    is_in_row = network.structure.rows == network.structure.rows[cell]
    tables[is_in_row] *= (1 - value - step) / (1 - value)
    tables[cell] = value + step
    return Network(network.structure, tables)


def log_odds(probability):
    """Return the natural logarithm of a probability's odds."""
    return np.log(probability / (1 - probability))


def _states_of(network, name):
    return network.structure.nodes[network.structure.index(name)].states
