"""Suppositions and interventions. An intervention means something only if the arcs are causes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.bayes.graphs.algorithms import back_door_set, descendants
from wardcast.errors import WardcastError

CAUSAL_CAVEAT = "This is an effect only if the arcs are causes, and every common cause of two nodes is in the network."
ASSOCIATION_CAVEAT = (
    "This is the probability among those who have these findings. It does not say what changing them would do."
)
MIN_SUPPORTING_CASES = 5
_TOLERATED = 0.05

Actions = Mapping[str, str]


@dataclass(frozen=True)
class Supposition:
    target: str
    before: float
    probability: float
    assumption: str = ASSOCIATION_CAVEAT


@dataclass(frozen=True)
class Intervention:
    target: str
    probability: float
    observed: float | None  # among those who merely have those states, if any do
    adjusted_for: dict[str, list[str] | None]  # for each node that is set, beside the evidence
    unsupported: list[str]  # why no data stands behind it, if so
    assumption: str


def supposition(network: Network, target: str, changed: Evidence, evidence: Evidence | None = None) -> Supposition:
    """Return the posterior before and after some findings are changed."""
    node, state = resolve_target(network.structure, target)
    name, own = network.structure.names[node], network.structure.nodes[node].states[state]
    before, after = (network.query([name], {**(evidence or {}), **more})[name][own] for more in ({}, changed))
    return Supposition(f"{name}={own}", before, after)


def apply_intervention(network: Network, do: Actions) -> Network:
    """Return the network in which some nodes are set, whatever their parents (Pearl 2009)."""
    structure, tables = network.structure, network.tables.copy()
    for name, state in do.items():
        node = structure.index(name)
        structure.table(tables, name)[:] = np.eye(structure.sizes[node])[structure.state(node, state)]
    return Network(structure, tables)


def check_actions(do: Actions, evidence: Evidence) -> None:
    if both := sorted(do.keys() & evidence.keys()):
        raise WardcastError(f"{both[0]} is both set and observed. For what would have been, ask for a counterfactual.")


def intervention(
    network: Network, target: str, do: Actions, evidence: Evidence | None = None, counts: Floats | None = None
) -> Intervention:
    """Return P(target | do, evidence), which equals the back-door adjustment. `counts` are the tables' data."""
    structure, evidence, (node, state) = network.structure, evidence or {}, resolve_target(network.structure, target)
    check_actions(do, evidence)
    name, own = structure.names[node], structure.nodes[node].states[state]
    probability = apply_intervention(network, do).query([name], evidence)[name][own]
    try:
        observed = network.query([name], {**evidence, **do})[name][own]
    except WardcastError:
        observed = None
    sets = {
        action: back_door_set(structure, structure.index(action), node, set(map(structure.index, evidence)))
        for action in do
    }
    named = {action: None if found is None else [structure.names[i] for i in found] for action, found in sets.items()}
    gaps = find_positivity_violations(network, name, do, evidence, counts)
    return Intervention(f"{name}={own}", probability, observed, named, gaps, CAUSAL_CAVEAT)


def find_positivity_violations(
    network: Network, target: str, do: Actions, evidence: Evidence, counts: Floats | None = None
) -> list[str]:
    """Say where an intervention leads to cases that never occur or, given `counts`, that the data hardly holds."""
    structure, after, reasons = network.structure, apply_intervention(network, do), []
    [case], likelihoods = encode_evidence(structure, [evidence])

    def share(node: int, rare: Floats) -> float:
        parents = structure.nodes[node].parents
        return float((after.joint(parents, case, likelihoods) * rare).sum() if parents else rare)

    for name, state in do.items():
        node = structure.index(name)
        if (never := share(node, network.table(name)[..., structure.state(node, state)] == 0)) > 1e-9:
            reasons.append(f"{name}={state} never occurs in {never:.0%} of such cases.")
    actions = set(map(structure.index, do))
    between = (descendants(structure, actions) - actions) & structure.ancestry([structure.index(target)])
    for node in sorted(between) if counts is not None else ():
        seen = structure.table(np.asarray(counts), structure.names[node]).sum(axis=-1)
        if (thin := share(node, seen < MIN_SUPPORTING_CASES)) > _TOLERATED:
            reasons.append(
                f"In {thin:.0%} of such cases, {structure.names[node]} rests on fewer than {MIN_SUPPORTING_CASES} records, "
                "and so on its prior."
            )
    return reasons
