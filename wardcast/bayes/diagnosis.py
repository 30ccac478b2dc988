"""Joint posteriors, a ranked differential, and the most probable explanation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import exp, prod

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.bayes.inference.circuit import MAX_CELLS, CircuitTooLargeError
from wardcast.bayes.inference.elimination import elimination_order
from wardcast.errors import WardcastError

MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class StateCombination:
    states: dict[str, str]
    probability: float


def joint(network: Network, targets: Sequence[str], evidence: Evidence | None = None) -> list[StateCombination]:
    """Return every combination of the targets' states, likeliest first."""
    structure, names = network.structure, list(dict.fromkeys(targets))
    states = [structure.nodes[structure.index(name)].states for name in names]
    if prod(map(len, states)) > MAX_COMBINATIONS:
        raise WardcastError(f"These nodes have over {MAX_COMBINATIONS:,} combinations of states. Name fewer.")
    [case], likelihoods = encode_evidence(structure, [evidence or {}])
    pairs = zip(product(*states), network.joint(names, case, likelihoods).ravel().tolist(), strict=True)
    return _ranked([StateCombination(dict(zip(names, own, strict=True)), probability) for own, probability in pairs])


def differential(
    network: Network, diagnoses: Sequence[str], evidence: Evidence | None = None
) -> list[StateCombination]:
    """Rank diagnoses, each `node=state` or a node. A node with no state such as yes or present gives all of its own."""
    structure, pairs = network.structure, list[tuple[int, int]]()
    for diagnosis in diagnoses:
        try:
            pairs.append(resolve_target(structure, diagnosis))
        except WardcastError:
            if diagnosis not in structure.names:
                raise
            node = structure.index(diagnosis)
            pairs += [(node, state) for state in range(structure.sizes[node])]
    named = [(structure.names[node], structure.nodes[node].states[state]) for node, state in dict.fromkeys(pairs)]
    posteriors = network.query(list(dict(named)), evidence)
    return _ranked([StateCombination({name: state}, posteriors[name][state]) for name, state in named])


def _ranked(found: list[StateCombination]) -> list[StateCombination]:
    return sorted(found, key=lambda one: -one.probability)


def most_probable(network: Network, evidence: Evidence | None = None) -> StateCombination:
    """Return the likeliest states of all unobserved nodes together, by max-product elimination (Dechter 1999)."""
    structure, (cases, likelihoods) = network.structure, encode_evidence(network.structure, [evidence or {}])
    log_evidence, case = network.run([], cases, likelihoods).log_evidence[0], cases[0].tolist()
    factors: list[tuple[tuple[int, ...], Floats]] = []
    for node, family in enumerate(structure.families):
        table = network.table(structure.names[node]) * (
            1 if likelihoods is None else likelihoods[0, structure.state_slice(node)]
        )
        with np.errstate(divide="ignore"):
            logs = np.log(table[tuple(slice(None) if case[i] == UNOBSERVED else case[i] for i in family)])
        factors.append((tuple(i for i in family if case[i] == UNOBSERVED), logs))

    choices, cells, starts = [], 0, np.cumsum([0, *map(len, structure.families)])
    lengths = np.where(cases[0] == UNOBSERVED, structure.lengths, 1)
    order, _ = elimination_order(np.arange(len(case)), structure.members, starts, lengths, -1)
    for node in [
        *order.tolist(),
        *(i for i, size in enumerate(structure.sizes) if size == 1 and case[i] == UNOBSERVED),
    ]:
        bucket, factors = [f for f in factors if node in f[0]], [f for f in factors if node not in f[0]]
        rest = sorted({i for scope, _ in bucket for i in scope} - {node})
        if (cells := cells + prod(structure.sizes[i] for i in (node, *rest))) > MAX_CELLS:
            raise CircuitTooLargeError
        total = reduce(np.add, (_aligned(*factor, [node, *rest]) for factor in bucket))
        factors.append((tuple(rest), total.max(axis=0)))
        choices.append((node, rest, total.argmax(axis=0)))
    for node, rest, best in reversed(choices):
        case[node] = int(best[tuple(case[i] for i in rest)])
    states = {
        structure.names[node]: structure.nodes[node].states[case[node]] for node in sorted(n for n, *_ in choices)
    }
    return StateCombination(states, min(1.0, exp(sum(float(logs) for _, logs in factors) - log_evidence)))


def _aligned(scope: Sequence[int], values: Floats, axes: Sequence[int]) -> Floats:
    moved = values.transpose(np.argsort([axes.index(i) for i in scope]))
    return np.expand_dims(moved, [axis for axis, i in enumerate(axes) if i not in scope])
