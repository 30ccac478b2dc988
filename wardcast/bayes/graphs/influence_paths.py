"""Finds the paths along which a finding (an observed node) influences a target, for `explanation` to show."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from wardcast.bayes.core.network import Network
from wardcast.bayes.graphs.algorithms import requisite_nodes

_MAX_SEARCH_STEPS = 5000  # a dense network has too many paths to try them all


@dataclass(frozen=True)
class InfluencePath:
    """A path that evidence can flow along. It is as strong as its weakest arc."""

    nodes: list[str]  # from the finding to the target
    weakest: tuple[str, str]  # parent, child
    strength: float


def arc_strength(network: Network, parent: int, child: int) -> float:
    """Return how far a parent can move its child's distribution, from 0 to 1.

    That is the largest total variation distance between two of the parent's states, averaged over the other
    parents' states.
    """
    structure = network.structure
    table = np.moveaxis(network.table(structure.names[child]), structure.families[child].index(parent), 0)
    farthest_from_state = [np.abs(table - given_state).sum(axis=-1).max(axis=0) for given_state in table]
    return float(np.max(farthest_from_state, axis=0).mean() / 2)


class InfluencePathFinder:
    """Searches for active (d-connecting) paths to one target, given the nodes with hard and with `soft` evidence."""

    def __init__(self, network: Network, target: int, observed: Collection[int], soft: Collection[int] = ()) -> None:
        self._structure = network.structure
        self._target = target
        self._observed = observed
        self._soft = soft
        self._strength = cache(lambda parent, child: arc_strength(network, parent, child))
        # A path can start only in the family of a node whose table can move the target.
        requisite = requisite_nodes(self._structure, target, observed, soft)
        self._connected = {member for node in requisite for member in self._structure.families[node]}

    def strongest(self, finding: int, most: int = 3) -> list[InfluencePath]:
        """Return up to `most` paths that the other findings leave open, strongest first and then shortest."""
        if finding not in self._connected:
            return []
        open_colliders = self._structure.ancestry({*self._observed, *self._soft} - {finding})
        relevant = open_colliders | self._structure.ancestry([self._target, finding])  # any other node is a dead end
        paths = list[InfluencePath]()
        # A best-first search. An entry has a partial path's negated strength, its length, its nodes, and whether its
        # last step went from parent to child.
        heap: list[tuple[float, int, tuple[int, ...], bool]] = [(-1.0, 0, (finding,), False)]
        for _ in range(_MAX_SEARCH_STEPS):
            if not heap or len(paths) == most:
                break
            negated_strength, length, nodes, came_from_parent = heapq.heappop(heap)
            node = nodes[-1]
            if node == self._target:
                if length:
                    paths.append(self._describe(nodes))
                continue
            # An observed node blocks a path, unless both arcs point into it. Such a collider blocks the path unless
            # it, or a descendant, has evidence.
            is_unblocked = not length or node not in self._observed
            may_go_to_parents = node in open_colliders if came_from_parent else is_unblocked
            steps = []
            if may_go_to_parents:
                steps += [(parent, False) for parent in self._structure.families[node][:-1]]
            if is_unblocked:
                steps += [(child, True) for child in self._structure.children[node]]
            for following, is_child in steps:
                strength = self._strength(node, following) if is_child else self._strength(following, node)
                if following not in nodes and strength > 0 and following in relevant:
                    heapq.heappush(heap, (max(negated_strength, -strength), length + 1, (*nodes, following), is_child))
        return paths

    def _describe(self, nodes: tuple[int, ...]) -> InfluencePath:
        names = self._structure.names
        families = self._structure.families
        arcs = [(start, end) if start in families[end] else (end, start) for start, end in pairwise(nodes)]
        parent, child = min(arcs, key=lambda arc: self._strength(*arc))
        return InfluencePath(
            nodes=[names[node] for node in nodes],
            weakest=(names[parent], names[child]),
            strength=self._strength(parent, child),
        )
