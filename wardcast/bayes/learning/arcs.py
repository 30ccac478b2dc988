"""Sets of arcs, and the limits within which a structure search may choose them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from math import prod

from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.reshaping import with_parents
from wardcast.errors import WardcastError

ArcPair = tuple[str, str]
"""The names of an arc's parent and child."""


def list_arcs(structure: Structure) -> set[ArcPair]:
    """Return all of a structure's arcs."""
    return {(parent, node.name) for node in structure.nodes for parent in node.parents}


def with_arcs(structure: Structure, arcs: Collection[ArcPair]) -> Structure:
    """Return a structure with the same nodes and exactly these arcs.

    Among a node's parents, node 0 (a classifier's class) comes first, then those that it had, in their order.
    """
    parents = {}
    for node in structure.nodes:
        candidates = dict.fromkeys([*structure.names[:1], *node.parents, *structure.names])
        parents[node.name] = tuple(parent for parent in candidates if (parent, node.name) in arcs)
    return with_parents(structure, parents)


def arcs_allowed_by_tiers(
    names: Sequence[str], tiers: Sequence[Collection[str]], *, within: bool = True
) -> set[ArcPair]:
    """Return the arcs that run to a later tier, and optionally those `within` one. Nodes in no tier come last."""
    tier_of = dict.fromkeys(names, len(tiers))
    for number, tier in enumerate(tiers):
        tier_of |= dict.fromkeys(tier, number)
    return {
        (parent, child)
        for parent, child in permutations(names, 2)
        if tier_of[parent] < tier_of[child] or (within and tier_of[parent] == tier_of[child])
    }


@dataclass(frozen=True)
class SearchLimits:
    """The constraints on a structure search. A required arc is exempt from the others."""

    allowed: Collection[ArcPair]
    required: Collection[ArcPair] = ()
    most_parents: int = 3  # of any node
    most_cells: int = 1_000_000  # in any table

    def admit(self, structure: Structure, proposed: Iterable[ArcPair]) -> Structure:
        """Return a structure with the required arcs, then each proposed one that fits, reversed if only that does."""
        parents_of = {name: self.required_parents(name) for name in structure.names}
        if not _is_acyclic(parents_of):
            raise WardcastError("The required arcs form a cycle. Remove one.")
        for arc in proposed:
            for parent, child in (arc, arc[::-1]):
                if parent in parents_of[child]:
                    break
                new_parents = parents_of[child] | {parent}
                cells = prod(structure.sizes[structure.index(name)] for name in (child, *new_parents))
                fits = len(new_parents) <= self.most_parents and cells <= self.most_cells
                if (parent, child) in self.allowed and fits and _is_acyclic(parents_of | {child: new_parents}):
                    parents_of[child] = new_parents
                    break
        return with_arcs(structure, {(parent, child) for child, parents in parents_of.items() for parent in parents})

    def required_parents(self, name: str) -> set[str]:
        """Return the parents that a node must have."""
        return {parent for parent, child in self.required if child == name}

    def allows_either_way(self, first: str, second: str) -> bool:
        """Say whether an arc between two nodes is allowed in at least one direction."""
        return (first, second) in self.allowed or (second, first) in self.allowed


def _is_acyclic(parents: dict[str, set[str]]) -> bool:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError:
        return False
    return True
