"""What to measure next, and how few inputs will do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, prod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.bayes.evidence import Evidence, observe, resolve
from wardcast.bayes.network import Network
from wardcast.bayes.structure import Structure
from wardcast.errors import WardcastError, suggest

Measure = Literal["accuracy", "auroc"]
_MOST_SETS, _MOST_CELLS = 3000, 2**20


@dataclass(frozen=True)
class Worth:
    name: str
    bits: float  # mutual information with the target
    gain: float  # in expected utility, from acting on its result
    cost: float
    net_gain: float


@dataclass(frozen=True)
class Inputs:
    names: list[str]
    score: float
    proven: bool  # whether every smaller set was tried


def net_benefit(threshold: float) -> Floats:
    """Return the utilities of one who treats above a `threshold` of probability, in true positives (Vickers 2006)."""
    if not 0 < threshold < 1:
        raise WardcastError("A threshold is a probability between 0 and 1.")
    return np.array([[0, 0], [-threshold / (1 - threshold), 1]])


def ranked(
    names: Sequence[str], joint: Floats, sizes: Sequence[int], utilities: Floats, costs: Mapping[str, float]
) -> list[Worth]:
    """Rank by information or, given costs, by net gain. `joint` has the target's states by all the tests' results."""
    if not names:
        return []
    starts, prior = np.cumsum([0, *sizes[:-1]]), joint[:, : sizes[0]].sum(axis=1)
    apart = prior[:, None] * joint.sum(axis=0)
    terms = joint * np.log2(np.divide(joint, apart, out=np.ones_like(joint), where=(joint > 0) & (apart > 0)))
    bits = np.add.reduceat(terms.sum(axis=0), starts).clip(0)
    gains = (np.add.reduceat((utilities @ joint).max(axis=0), starts) - (utilities @ prior).max()).clip(0).round(14)
    rows = zip(names, bits.tolist(), gains.tolist(), (costs.get(name, 0.0) for name in names), strict=True)
    found = [Worth(name, own, gain, cost, gain - cost) for name, own, gain, cost in rows]
    return sorted(found, key=lambda one: (-one.net_gain if costs else 0, -one.bits))


def check_costs(costs: Mapping[str, float], names: Sequence[str]) -> None:
    for name, cost in costs.items():
        if name not in names:
            raise WardcastError(f'There is no test "{name[:100]}". {suggest(name, names)}')
        if not 0 <= cost < np.inf:
            raise WardcastError(f"The cost of {name} must be a number of 0 or more.")


def _classes(structure: Structure, target: str, *, one_state: bool) -> tuple[int, Floats]:
    """Return the target's node, and which states make each class. A state that is named stands against the rest."""
    if target in structure.names and not one_state:
        return structure.index(target), np.eye(structure.sizes[structure.index(target)])
    node, state = resolve(structure, target)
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
) -> list[Worth]:
    """Rank the unobserved nodes, with one pass for each state of the target (Howard 1966).

    `utilities` has a row for each action, and a column for each of the target's states, or for the rest and then
    the one that is named. By default a right call is worth 1.
    """
    structure, evidence = network.structure, evidence or {}
    node, classes = _classes(structure, target, one_state=threshold is not None)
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
    marginals = network.run(nodes, *observe(structure, [{**evidence, name: states[i]} for i in possible])).marginals
    joint = np.zeros((len(states), marginals.shape[1]))
    joint[possible] = marginals * prior[possible, None]
    columns = np.repeat(np.isin(np.arange(len(structure.nodes)), nodes), structure.sizes)
    names, sizes = [structure.names[node] for node in nodes], [structure.sizes[node] for node in nodes]
    return ranked(names, classes @ joint[:, columns], sizes, table, costs or {})


def smallest_inputs(
    network: Network,
    target: str,
    at_least: float,
    inputs: Sequence[str] | None = None,
    evidence: Evidence | None = None,
    measure: Measure = "accuracy",
) -> Inputs:
    """Find the fewest inputs whose accuracy or AUROC, over the network's own population, is `at_least` this.

    Each size is searched whole while that is affordable. After that, it adds the most informative input, then prunes.
    """
    structure, evidence = network.structure, evidence or {}
    node, classes = _classes(structure, target, one_state=measure == "auroc")
    name, ([case], soft) = structure.names[node], observe(structure, [evidence])
    names = [own for own in dict.fromkeys(inputs or structure.names) if own != name and own not in evidence]

    def judged(chosen: Sequence[str]) -> tuple[float, float]:
        """Return the score, and how much they tell about the target."""
        if prod(structure.sizes[structure.index(own)] for own in (name, *chosen)) > _MOST_CELLS:
            return 0.0, -1.0
        joint = classes @ network.joint([name, *chosen], case, soft).reshape(structure.sizes[node], -1)
        [worth] = ranked([""], joint, [joint.shape[1]], np.eye(len(joint)), {})
        return float(joint.max(axis=0).sum()) if measure == "accuracy" else _auroc(joint), worth.bits

    enough, tried, chosen = at_least - 1e-12, 0, list[str]()
    for size in range(len(names) + 1):
        if (tried := tried + comb(len(names), size)) > _MOST_SETS:
            break
        (score, _), chosen = max((judged(own), list(own)) for own in combinations(names, size))
        if score >= enough:
            return Inputs(chosen, score, proven=True)
    proven_from = len(chosen) + 1
    while (score := judged(chosen)[0]) < enough:
        options = [(*judged([*chosen, own])[::-1], own) for own in names if own not in chosen]
        if not options or max(options)[0] < 0:
            raise WardcastError(
                f"No set that was tried reaches that: the best {measure} is {score:.4f}, with {len(chosen)} inputs."
            )
        chosen.append(max(options)[2])
    for own in list(chosen):
        if (fewer := judged([other for other in chosen if other != own])[0]) >= enough:
            chosen.remove(own)
            score = fewer
    return Inputs(chosen, score, proven=len(chosen) == proven_from)


def _auroc(joint: Floats) -> float:
    positive, total = joint[1], joint.sum(axis=0)
    _, levels = np.unique((positive / np.maximum(total, 1e-300)).round(12), return_inverse=True)
    positives, negatives = np.bincount(levels, positive), np.bincount(levels, total - positive)
    pairs = positives.sum() * negatives.sum()
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / pairs) if pairs > 0 else 0.5
