"""What would have been, worked out on a twin network. It means something only if the arcs are causes."""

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
_MOST_CELLS = 2**24


@dataclass(frozen=True)
class Counterfactual:
    target: str
    probability: float  # under the assumption, if it is not identified
    identified: bool
    bounds: tuple[float, float]  # under any mechanisms that give these tables
    unsupported: list[str]
    assumption: str


def counterfactual(
    network: Network, target: str, do: Actions, evidence: Evidence, counts: Floats | None = None
) -> Counterfactual:
    """Given what was seen, how likely would the target have been had some nodes been set? (Balke and Pearl 1994)"""
    structure, (node, state) = network.structure, resolve_target(network.structure, target)
    name, own = structure.names[node], structure.nodes[node].states[state]
    changed = [structure.index(action) for action, value in do.items() if evidence.get(action) != value]
    affected = descendants(structure, changed)
    twin, copy = _twin(network, do, affected & structure.ancestry([node])), _other(name) if node in affected else name
    probability = twin.query([copy], evidence)[copy][own]

    # Only what the change could have altered ties the two worlds by more than the tables can tell.
    roots = {structure.names[i] for i in changed if not affected.intersection(structure.families[i][:-1])}
    later = [seen for seen in evidence if structure.index(seen) in affected and seen not in roots]
    earlier, bounds = drop_evidence(evidence, *later), (probability, probability)
    if later and node in affected and name not in do:
        alone = twin.query([copy], earlier)[copy][own]
        logs = network.run([], *encode_evidence(structure, [evidence, earlier])).log_evidence
        likely = max(float(np.exp(logs[0] - logs[1])), 1e-300)
        bounds = min(probability, max(0.0, 1 - (1 - alone) / likely)), max(probability, min(1.0, alone / likely))
    identified = bounds[1] - bounds[0] < 1e-12
    gaps = find_positivity_violations(network, name, do, drop_evidence(earlier, *do), counts)
    return Counterfactual(
        f"{name}={own}",
        probability,
        identified,
        bounds,
        gaps,
        CAUSAL_CAVEAT + f" {MONOTONICITY_CAVEAT}" * (not identified),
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
