"""Sets of arcs, and the limits within which a search may choose them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from math import prod

from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.reshaping import with_parents
from wardcast.errors import WardcastError

ArcPair = tuple[str, str]


def list_arcs(structure: Structure) -> set[ArcPair]:
    return {(parent, node.name) for node in structure.nodes for parent in node.parents}


def with_arcs(structure: Structure, arcs: Collection[ArcPair]) -> Structure:
    """Among a node's parents, node 0 comes first, and the rest stay in their order."""
    orders = {
        node.name: dict.fromkeys([*structure.names[:1], *node.parents, *structure.names]) for node in structure.nodes
    }
    return with_parents(
        structure, {name: tuple(p for p in order if (p, name) in arcs) for name, order in orders.items()}
    )


def arcs_allowed_by_tiers(
    names: Sequence[str], tiers: Sequence[Collection[str]], *, within: bool = True
) -> set[ArcPair]:
    """Return the arcs that run to no earlier tier. Nodes that are in none come last."""
    rank = dict.fromkeys(names, len(tiers)) | {name: i for i, tier in enumerate(tiers) for name in tier}
    return {(a, b) for a, b in permutations(names, 2) if rank[a] < rank[b] or (rank[a] == rank[b] and within)}


@dataclass(frozen=True)
class SearchLimits:
    allowed: Collection[ArcPair]
    required: Collection[ArcPair] = ()
    most_parents: int = 3
    most_cells: int = 1_000_000

    def admit(self, structure: Structure, proposed: Iterable[ArcPair]) -> Structure:
        """Take the required arcs, then each proposed one that fits, turned round if only that is allowed."""
        parents: dict[str, set[str]] = {name: {a for a, b in self.required if b == name} for name in structure.names}
        if not _is_acyclic(parents):
            raise WardcastError("The required arcs form a cycle. Remove one.")
        for arc in proposed:
            for a, b in (arc, arc[::-1]):
                more = parents | {b: parents[b] | {a}}
                cells = prod(structure.sizes[structure.index(name)] for name in (b, *more[b]))
                fits = len(more[b]) <= self.most_parents and cells <= self.most_cells
                if a in parents[b] or ((a, b) in self.allowed and fits and _is_acyclic(more)):
                    parents = more
                    break
        return with_arcs(structure, {(a, b) for b, own in parents.items() for a in own})


def _is_acyclic(parents: dict[str, set[str]]) -> bool:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError:
        return False
    return True
