"""Random small networks, and their answers by enumeration."""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from wardcast.bayes import Network, Node, Structure

seeds = st.integers(0, 2**32)


def random_network(seed, most=6, states=3):
    """Every cell is above zero. The nodes are n0, n1 and so on, each after its parents, with states a, b and c."""
    random, nodes = np.random.default_rng(seed), []
    for i in range(random.integers(3, most + 1)):
        parents = [str(p) for p in random.permutation([node.name for node in nodes])[: random.integers(4)]]
        nodes.append(Node(f"n{i}", tuple("abc"[: random.integers(2, states + 1)]), tuple(parents)))
    structure = Structure(nodes)
    return Network(structure, random.random(structure.size) ** 2 + 0.02)


def question(seed, most=6, *, soft=True):
    """Return a network, a target node, and evidence on some of the others."""
    network, random, evidence = random_network(seed, most), np.random.default_rng([seed, 1]), {}
    target = str(random.choice(network.structure.names))
    for node in (node for node in network.structure.nodes if node.name != target):
        if (fate := random.random()) < 0.35:
            evidence[node.name] = str(random.choice(node.states))
        elif fate < 0.5 and soft:
            evidence[node.name] = {state: random.uniform(0.1, 3) for state in node.states}
    return network, target, evidence


def worlds(network, evidence=()):
    """Return each world's probability times the evidence's likelihood, with an axis for each node."""
    structure, axes = network.structure, range(len(network.structure.nodes))
    factors = [
        part
        for name, family in zip(structure.names, structure.families, strict=True)
        for part in (network.table(name), family)
    ]
    for name, given in dict(evidence).items():
        states = structure.nodes[structure.index(name)].states
        factors += [
            np.array([given == s if isinstance(given, str) else given[s] for s in states], float),
            [structure.index(name)],
        ]
    return np.einsum(*factors, axes)


def posterior(network, names, evidence=()):
    joint = worlds(network, evidence)
    return np.einsum(joint, range(joint.ndim), list(map(network.structure.index, names))) / joint.sum()


def assignments(network, names):
    states = (network.structure.nodes[network.structure.index(name)].states for name in names)
    return [dict(zip(names, own, strict=True)) for own in product(*states)]


def nudged(network, cell, step):
    """Move one parameter. The rest of its row gives way in proportion."""
    tables, value = network.tables.copy(), network.tables[cell]
    tables[network.structure.rows == network.structure.rows[cell]] *= (1 - value - step) / (1 - value)
    tables[cell] = value + step
    return Network(network.structure, tables)


def log_odds(probability):
    return np.log(probability / (1 - probability))
