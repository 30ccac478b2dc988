"""Counterfactuals: given what happened to a patient, what would have happened under another action.

They are worked out on a *twin network* (Balke and Pearl 1994), which adds a copy of each node that the action could
have changed. They mean something only if the arcs are causes. Even then, the tables do not say how a node and its
copy are related, so the answer assumes monotonicity, and comes with bounds that hold without it.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.causal import CAUSAL_CAVEAT, Actions, find_positivity_violations
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.evidence import Evidence, drop_evidence, encode_evidence, resolve_target
from wardcast.bayes.graphs.algorithms import descendants
from wardcast.errors import WardcastError

MONOTONICITY_CAVEAT = "Each node keeps its rank in its own distribution, with its states in their listed order."
_MAX_TWIN_TABLE_CELLS = 2**24


@dataclass(frozen=True)
class Counterfactual:
    """How likely the target would have been, and how far that depends on assuming monotonicity."""

    target: str
    probability: float  # under the assumption, if it is not identified
    identified: bool  # whether the tables alone decide it, so that the bounds meet
    bounds: tuple[float, float]  # under any mechanisms that give these tables
    unsupported: list[str]  # a sentence for each way in which the data cannot support the answer
    assumption: str


def counterfactual(
    network: Network, target: str, do: Actions, evidence: Evidence, counts: Floats | None = None
) -> Counterfactual:
    """Return how likely the target would have been had the nodes in `do` been set, given the evidence that was seen.

    Given the `counts` that the tables were learned from, all in one flat array, it also warns where those are too few.
    """
    structure = network.structure
    node, state = resolve_target(structure, target)
    name = structure.names[node]
    changed = [structure.index(action) for action, value in do.items() if evidence.get(action) != value]
    affected = descendants(structure, changed)
    twin = _build_twin_network(network, do, copied=affected & structure.ancestry([node]))
    twin_node = twin.structure.index(_twin_name(name)) if node in affected else node
    probability = twin.state_probability(twin_node, state, evidence)

    # Only evidence that the change could have altered ties the two worlds by more than the tables can tell.
    first_changes = {action for action in changed if not affected.intersection(structure.families[action][:-1])}
    consequences = affected - first_changes
    later_findings = [finding for finding in evidence if structure.index(finding) in consequences]
    earlier_evidence = drop_evidence(evidence, *later_findings)
    low = high = probability
    if later_findings and node in affected and name not in do:
        # Fréchet bounds, from the probabilities of the target and of the later findings, given the earlier evidence.
        target_probability = twin.state_probability(twin_node, state, earlier_evidence)
        log_all, log_earlier = network.run([], *encode_evidence(structure, [evidence, earlier_evidence])).log_evidence
        later_probability = max(float(np.exp(log_all - log_earlier)), 1e-300)
        low = min(probability, max(0.0, 1 - (1 - target_probability) / later_probability))
        high = max(probability, min(1.0, target_probability / later_probability))
    identified = high - low < 1e-12
    return Counterfactual(
        target=structure.label(node, state),
        probability=probability,
        identified=identified,
        bounds=(low, high),
        unsupported=find_positivity_violations(network, name, do, drop_evidence(earlier_evidence, *do), counts),
        assumption=CAUSAL_CAVEAT if identified else f"{CAUSAL_CAVEAT} {MONOTONICITY_CAVEAT}",
    )


def _twin_name(name: str) -> str:
    return f"{name} (otherwise)"


def _build_twin_network(network: Network, do: Actions, copied: set[int]) -> Network:
    """Return the network with a twin for each of the `copied` nodes: its value in the world where `do` is set."""
    structure = network.structure
    nodes = list(structure.nodes)
    tables = {name: network.table(name) for name in structure.names}
    for index in sorted(copied):
        node = structure.nodes[index]
        twin_name = _twin_name(node.name)
        if node.name in do:
            nodes.append(Node(twin_name, node.states))
            tables[twin_name] = np.eye(len(node.states))[structure.state(index, do[node.name])]
        else:
            copied_parents = [parent for parent in structure.families[index][:-1] if parent in copied]
            parents_twins = [_twin_name(structure.names[parent]) for parent in copied_parents]
            nodes.append(Node(twin_name, node.states, parents=(*node.parents, *parents_twins, node.name)))
            tables[twin_name] = _build_twin_table(network, index, copied_parents)
    return Network.from_tables(Structure(nodes), tables)


def _build_twin_table(network: Network, node: int, copied_parents: list[int]) -> Floats:
    """Return a twin's table, unnormalised. Its axes are the node's parents, their twins, the node, and its twin.

    In both worlds, the same uniform draw picks the node's state. Each state owns an interval of that draw, so a
    pair of states is as likely as their intervals' overlap is long.
    """
    structure = network.structure
    name = structure.names[node]
    parents = structure.families[node][:-1]
    parent_sizes = [structure.sizes[parent] for parent in (*parents, *copied_parents)]
    if prod(parent_sizes) * structure.sizes[node] ** 2 > _MAX_TWIN_TABLE_CELLS:
        raise WardcastError(
            f"The twin of {name} would need over {_MAX_TWIN_TABLE_CELLS:,} cells. Ask for an intervention."
        )
    grid = np.ix_(*map(range, parent_sizes))
    factual_states = dict(zip(parents, grid[: len(parents)], strict=True))
    twin_states = factual_states | dict(zip(copied_parents, grid[len(parents) :], strict=True))
    factual = network.table(name)[tuple(factual_states.values())][..., :, None]
    twin = network.table(name)[tuple(twin_states.values())][..., None, :]

    factual_ends = factual.cumsum(axis=-2)
    twin_ends = twin.cumsum(axis=-1)
    overlap = np.minimum(factual_ends, twin_ends) - np.maximum(factual_ends - factual, twin_ends - twin)
    overlap = overlap.round(15).clip(0)
    # An impossible factual state overlaps nothing, but its row must still be a distribution.
    return np.where(overlap.any(axis=-1, keepdims=True), overlap, twin)
