"""Interventions and counterfactuals. They mean something only if the arcs are causes."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.evidence import Evidence, observe, resolve, without
from wardcast.bayes.graph import back_door_set, descendants
from wardcast.bayes.network import Network
from wardcast.bayes.structure import Node, Structure
from wardcast.errors import WardcastError

CAUSAL = "The arcs are causes, and every common cause of two nodes is in the network."
MONOTONE = "Each node keeps its rank in its own distribution, with its states in their listed order."
ASSOCIATION = (
    "This is the probability among those who have these findings. It does not say what changing them would do."
)
FEWEST_CASES = 5
_TOLERATED, _MOST_CELLS = 0.05, 2**24

Actions = Mapping[str, str]


@dataclass(frozen=True)
class Supposition:
    target: str
    before: float
    probability: float
    assumption: str = ASSOCIATION


@dataclass(frozen=True)
class Intervention:
    target: str
    probability: float
    observed: float | None  # among those who merely have those states, if any do
    adjusted_for: dict[str, list[str] | None]  # for each node that is set, beside the evidence
    unsupported: list[str]  # why no data stands behind it, if so
    assumption: str


@dataclass(frozen=True)
class Counterfactual:
    target: str
    probability: float  # under the assumption, if it is not identified
    identified: bool
    bounds: tuple[float, float]  # under any mechanisms that give these tables
    unsupported: list[str]
    assumption: str


def supposition(network: Network, target: str, changed: Evidence, evidence: Evidence | None = None) -> Supposition:
    """Return the posterior before and after some findings are changed."""
    node, state = resolve(network.structure, target)
    name, own = network.structure.names[node], network.structure.nodes[node].states[state]
    before, after = (network.query([name], {**(evidence or {}), **more})[name][own] for more in ({}, changed))
    return Supposition(f"{name}={own}", before, after)


def intervened(network: Network, do: Actions) -> Network:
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
    structure, evidence, (node, state) = network.structure, evidence or {}, resolve(network.structure, target)
    check_actions(do, evidence)
    name, own = structure.names[node], structure.nodes[node].states[state]
    probability = intervened(network, do).query([name], evidence)[name][own]
    try:
        observed = network.query([name], {**evidence, **do})[name][own]
    except WardcastError:
        observed = None
    sets = {
        action: back_door_set(structure, structure.index(action), node, set(map(structure.index, evidence)))
        for action in do
    }
    named = {action: None if found is None else [structure.names[i] for i in found] for action, found in sets.items()}
    gaps = unsupported(network, name, do, evidence, counts)
    return Intervention(f"{name}={own}", probability, observed, named, gaps, CAUSAL)


def unsupported(
    network: Network, target: str, do: Actions, evidence: Evidence, counts: Floats | None = None
) -> list[str]:
    """Say where an intervention leads to cases that never occur or, given `counts`, that the data hardly holds."""
    structure, after, reasons = network.structure, intervened(network, do), []
    [case], likelihoods = observe(structure, [evidence])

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
        if (thin := share(node, seen < FEWEST_CASES)) > _TOLERATED:
            reasons.append(
                f"In {thin:.0%} of such cases, {structure.names[node]} rests on fewer than {FEWEST_CASES} records, "
                "and so on its prior."
            )
    return reasons


def counterfactual(
    network: Network, target: str, do: Actions, evidence: Evidence, counts: Floats | None = None
) -> Counterfactual:
    """Given what was seen, how likely would the target have been had some nodes been set? (Balke and Pearl 1994)"""
    structure, (node, state) = network.structure, resolve(network.structure, target)
    name, own = structure.names[node], structure.nodes[node].states[state]
    changed = [structure.index(action) for action, value in do.items() if evidence.get(action) != value]
    affected = descendants(structure, changed)
    twin, copy = _twin(network, do, affected & structure.ancestry([node])), _other(name) if node in affected else name
    probability = twin.query([copy], evidence)[copy][own]

    # Only what the change could have altered ties the two worlds by more than the tables can tell.
    roots = {structure.names[i] for i in changed if not affected.intersection(structure.families[i][:-1])}
    later = [seen for seen in evidence if structure.index(seen) in affected and seen not in roots]
    earlier, bounds = without(evidence, *later), (probability, probability)
    if later and node in affected and name not in do:
        alone = twin.query([copy], earlier)[copy][own]
        logs = network.run([], *observe(structure, [evidence, earlier])).log_evidence
        likely = max(float(np.exp(logs[0] - logs[1])), 1e-300)
        bounds = min(probability, max(0.0, 1 - (1 - alone) / likely)), max(probability, min(1.0, alone / likely))
    identified = bounds[1] - bounds[0] < 1e-12
    gaps = unsupported(network, name, do, without(earlier, *do), counts)
    return Counterfactual(
        f"{name}={own}", probability, identified, bounds, gaps, CAUSAL + f" {MONOTONE}" * (not identified)
    )


def _other(name: str) -> str:
    return f"{name} (otherwise)"


def _twin(network: Network, do: Actions, copied: set[int]) -> Network:
    """Add a copy of each node that may differ. It shares its original's chance, a uniform draw that picks the state."""
    structure = network.structure
    nodes, tables = list(structure.nodes), {name: network.table(name) for name in structure.names}
    for i in sorted(copied):
        node, size, parents = structure.nodes[i], structure.sizes[i], structure.families[i][:-1]
        if node.name in do:
            nodes.append(Node(_other(node.name), node.states))
            tables[_other(node.name)] = np.eye(size)[structure.state(i, do[node.name])]
            continue
        differing = [parent for parent in parents if parent in copied]
        if prod(structure.sizes[j] for j in (*parents, *differing, i, i)) > _MOST_CELLS:
            raise WardcastError(
                f"The twin of {node.name} would need over {_MOST_CELLS:,} cells. Ask for an intervention."
            )
        own = [structure.names[j] for j in parents]
        nodes.append(
            Node(_other(node.name), node.states, (*own, *(_other(structure.names[j]) for j in differing), node.name))
        )
        grid = np.ix_(*(range(structure.sizes[j]) for j in (*parents, *differing)))
        otherwise = tuple(
            grid[len(parents) + differing.index(j)] if j in copied else grid[a] for a, j in enumerate(parents)
        )
        factual, other = (
            tables[node.name][grid[: len(parents)]][..., :, None],
            tables[node.name][otherwise][..., None, :],
        )
        tops = factual.cumsum(axis=-2), other.cumsum(axis=-1)
        overlap = (np.minimum(*tops) - np.maximum(tops[0] - factual, tops[1] - other)).round(15).clip(0)
        tables[_other(node.name)] = np.where(overlap.any(axis=-1, keepdims=True), overlap, other)
    return Network.from_tables(Structure(nodes), tables)
