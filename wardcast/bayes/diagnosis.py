"""Ranks what could explain the evidence: joint posteriors, a differential diagnosis, the most probable explanation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import exp, prod
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes.core.averaged import AveragedNetwork
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.bayes.inference.circuit import MAX_CELLS, CircuitTooLargeError
from wardcast.bayes.inference.elimination import NO_VARIABLE, elimination_order
from wardcast.errors import WardcastError

MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class StateCombination:
    """The states of one or more nodes, with their joint posterior probability."""

    states: dict[str, str]
    probability: float


class _LogFactor(NamedTuple):
    """A table of log probabilities, with an axis for each node in its scope."""

    scope: tuple[int, ...]
    values: Floats


def joint(
    network: Network | AveragedNetwork, targets: Sequence[str], evidence: Evidence | None = None
) -> list[StateCombination]:
    """Return every combination of the targets' states, likeliest first."""
    structure = network.structure
    names = list(dict.fromkeys(targets))
    states = [structure.nodes[structure.index(name)].states for name in names]
    if prod(map(len, states)) > MAX_COMBINATIONS:
        raise WardcastError(f"These nodes have over {MAX_COMBINATIONS:,} combinations of states. Name fewer.")
    [case], likelihoods = encode_evidence(structure, [evidence or {}])
    probabilities = network.joint(names, case, likelihoods).ravel().tolist()
    combinations = [
        StateCombination(dict(zip(names, combination, strict=True)), probability)
        for combination, probability in zip(product(*states), probabilities, strict=True)
    ]
    return _likeliest_first(combinations)


def differential(
    network: Network | AveragedNetwork, diagnoses: Sequence[str], evidence: Evidence | None = None
) -> list[StateCombination]:
    """Return each diagnosis with its own posterior, likeliest first.

    A diagnosis is `node=state`, or a node. That means its state such as yes or present or, if it has none, each state.
    """
    structure = network.structure
    candidates = list[tuple[int, int]]()
    for diagnosis in diagnoses:
        try:
            candidates.append(resolve_target(structure, diagnosis))
        except WardcastError:
            if diagnosis not in structure.names:
                raise
            node = structure.index(diagnosis)
            candidates += [(node, state) for state in range(structure.sizes[node])]
    named = [(structure.names[node], structure.nodes[node].states[state]) for node, state in dict.fromkeys(candidates)]
    posteriors = network.query(list(dict.fromkeys(name for name, _ in named)), evidence)
    return _likeliest_first([StateCombination({name: state}, posteriors[name][state]) for name, state in named])


def _likeliest_first(combinations: list[StateCombination]) -> list[StateCombination]:
    return sorted(combinations, key=lambda combination: -combination.probability)


def most_probable(network: Network, evidence: Evidence | None = None) -> StateCombination:
    """Return the likeliest states of all unobserved nodes together, by max-product elimination (Dechter 1999)."""
    structure = network.structure
    cases, likelihoods = encode_evidence(structure, [evidence or {}])
    [log_evidence] = network.run([], cases, likelihoods).log_evidence
    states = cases[0].tolist()
    order = _order_unobserved_nodes(structure, cases[0])
    ranks = {node: rank for rank, node in enumerate(order)}
    # A factor waits in the bucket of its first node to be eliminated. The last bucket takes those that have none.
    buckets: list[list[_LogFactor]] = [[] for _ in range(len(order) + 1)]

    def put_in_bucket(factor: _LogFactor) -> None:
        buckets[min((ranks[member] for member in factor.scope), default=-1)].append(factor)

    for factor in _condition_tables(network, states, likelihoods):
        put_in_bucket(factor)

    # Maximise each node out in turn, and record its best state for every combination of its remaining neighbours.
    best_state_tables = []
    cells = 0
    for node, bucket in zip(order, buckets, strict=False):
        neighbours = sorted({member for factor in bucket for member in factor.scope} - {node})
        cells += prod(structure.sizes[member] for member in (node, *neighbours))
        if cells > MAX_CELLS:
            raise CircuitTooLargeError
        total = reduce(np.add, (_align_axes(factor, [node, *neighbours]) for factor in bucket))
        put_in_bucket(_LogFactor(tuple(neighbours), total.max(axis=0)))
        best_state_tables.append((node, neighbours, total.argmax(axis=0)))
    # Then go back, so that each node's neighbours are decided before it.
    for node, neighbours, best_states in reversed(best_state_tables):
        states[node] = int(best_states[tuple(states[neighbour] for neighbour in neighbours)])

    log_joint = sum(float(factor.values) for factor in buckets[-1])
    return StateCombination(
        states={structure.names[node]: structure.nodes[node].states[states[node]] for node in sorted(order)},
        probability=min(1.0, exp(log_joint - log_evidence)),
    )


def _condition_tables(network: Network, states: list[int], likelihoods: Floats | None) -> list[_LogFactor]:
    """Return each node's table in logs, times any soft evidence on it, without the axes of the observed nodes."""
    structure = network.structure
    factors = []
    for node, family in enumerate(structure.families):
        table = network.table(structure.names[node])
        if likelihoods is not None:
            table = table * likelihoods[0, structure.state_slice(node)]
        selection = tuple(slice(None) if states[member] == UNOBSERVED else states[member] for member in family)
        scope = tuple(member for member in family if states[member] == UNOBSERVED)
        with np.errstate(divide="ignore"):
            factors.append(_LogFactor(scope, np.log(table[selection])))
    return factors


def _order_unobserved_nodes(structure: Structure, case: States) -> list[int]:
    """Return all the unobserved nodes, in a good order to eliminate them."""
    family_starts = np.cumsum([0, *map(len, structure.families)])
    lengths = np.where(case == UNOBSERVED, structure.lengths, 1)
    order, _ = elimination_order(np.arange(len(case)), structure.members, family_starts, lengths, NO_VARIABLE)
    with_one_state = [node for node, size in enumerate(structure.sizes) if size == 1 and case[node] == UNOBSERVED]
    return [*order.tolist(), *with_one_state]


def _align_axes(factor: _LogFactor, nodes: Sequence[int]) -> Floats:
    """Return a factor's values with an axis for each of `nodes`, in that order, ready to broadcast."""
    ordered = factor.values.transpose(np.argsort([nodes.index(node) for node in factor.scope]))
    return np.expand_dims(ordered, [axis for axis, node in enumerate(nodes) if node not in factor.scope])
