"""What to measure next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.errors import WardcastError, suggest_choice


@dataclass(frozen=True)
class InformationValue:
    name: str
    bits: float  # mutual information with the target
    gain: float  # in expected utility, from acting on its result
    cost: float
    net_gain: float


def net_benefit(threshold: float) -> Floats:
    """Return the utilities of one who treats above a `threshold` of probability, in true positives (Vickers 2006)."""
    if not 0 < threshold < 1:
        raise WardcastError("A threshold is a probability between 0 and 1.")
    return np.array([[0, 0], [-threshold / (1 - threshold), 1]])


def rank_tests(
    names: Sequence[str], joint: Floats, sizes: Sequence[int], utilities: Floats, costs: Mapping[str, float]
) -> list[InformationValue]:
    """Rank by information or, given costs, by net gain. `joint` has the target's states by all the tests' results."""
    if not names:
        return []
    starts, prior = np.cumsum([0, *sizes[:-1]]), joint[:, : sizes[0]].sum(axis=1)
    apart = prior[:, None] * joint.sum(axis=0)
    terms = joint * np.log2(np.divide(joint, apart, out=np.ones_like(joint), where=(joint > 0) & (apart > 0)))
    bits = np.add.reduceat(terms.sum(axis=0), starts).clip(0)
    gains = (np.add.reduceat((utilities @ joint).max(axis=0), starts) - (utilities @ prior).max()).clip(0).round(14)
    rows = zip(names, bits.tolist(), gains.tolist(), (costs.get(name, 0.0) for name in names), strict=True)
    found = [InformationValue(name, own, gain, cost, gain - cost) for name, own, gain, cost in rows]
    return sorted(found, key=lambda one: (-one.net_gain if costs else 0, -one.bits))


def check_costs(costs: Mapping[str, float], names: Sequence[str]) -> None:
    for name, cost in costs.items():
        if name not in names:
            raise WardcastError(f'There is no test "{name[:100]}". {suggest_choice(name, names)}')
        if not 0 <= cost < np.inf:
            raise WardcastError(f"The cost of {name} must be a number of 0 or more.")


def target_classes(structure: Structure, target: str, *, one_state: bool) -> tuple[int, Floats]:
    """Return the target's node, and which states make each class. A state that is named stands against the rest."""
    if target in structure.names and not one_state:
        return structure.index(target), np.eye(structure.sizes[structure.index(target)])
    node, state = resolve_target(structure, target)
    named = np.eye(structure.sizes[node])[state]
    return node, np.array([1 - named, named])


def value_of_information(
    network: Network,
    target: str,
    evidence: Evidence | None = None,
    tests: Sequence[str] | None = None,
    *,
    costs: Mapping[str, float] | None = None,
    threshold: float | None = None,
    utilities: ArrayLike | None = None,
) -> list[InformationValue]:
    """Rank the unobserved nodes, with one pass for each state of the target (Howard 1966).

    `utilities` has a row for each action, and a column for each of the target's states, or for the rest and then
    the one that is named. By default a right call is worth 1.
    """
    structure, evidence = network.structure, evidence or {}
    node, classes = target_classes(structure, target, one_state=threshold is not None)
    name, states = structure.names[node], structure.nodes[node].states
    check_costs(costs or {}, structure.names)
    if threshold is not None:
        utilities = net_benefit(threshold)
    table = np.eye(len(classes)) if utilities is None else np.asarray(utilities, np.float64)
    if table.ndim != 2 or table.shape[1] != len(classes):
        raise WardcastError(f"Utilities need a row for each action, and {len(classes)} columns.")
    nodes = sorted(
        {
            structure.index(own)
            for own in tests or structure.names
            if own != name and not isinstance(evidence.get(own), str)
        }
    )
    prior = np.array(list(network.query([name], evidence)[name].values()))
    possible = np.flatnonzero(prior)
    marginals = network.run(
        nodes, *encode_evidence(structure, [{**evidence, name: states[i]} for i in possible])
    ).marginals
    joint = np.zeros((len(states), marginals.shape[1]))
    joint[possible] = marginals * prior[possible, None]
    columns = np.repeat(np.isin(np.arange(len(structure.nodes)), nodes), structure.sizes)
    names, sizes = [structure.names[node] for node in nodes], [structure.sizes[node] for node in nodes]
    return rank_tests(names, classes @ joint[:, columns], sizes, table, costs or {})
