"""The routes by which a finding reaches a target, and the weakest arc on each."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from wardcast.bayes.core.network import Network

_MOST_STEPS = 5000


@dataclass(frozen=True)
class InfluencePath:
    nodes: list[str]  # from the finding to the target
    weakest: tuple[str, str]  # parent, child
    strength: float


def arc_strength(network: Network, parent: int, child: int) -> float:
    """How far the parent can move the child's distribution, from 0 to 1, averaged over the other parents' states."""
    structure = network.structure
    table = np.moveaxis(network.table(structure.names[child]), structure.families[child].index(parent), 0)
    return float(np.max([np.abs(table - row).sum(axis=-1).max(axis=0) for row in table], axis=0).mean() / 2)


class InfluencePathFinder:
    def __init__(self, network: Network, target: int, observed: Collection[int], soft: Collection[int] = ()) -> None:
        self._structure, self._target, self._observed, self._soft = network.structure, target, observed, soft
        self._strength = cache(lambda parent, child: arc_strength(network, parent, child))

    def strongest(self, finding: int, most: int = 3) -> list[InfluencePath]:
        """Return the paths that the other findings leave open, strongest first and then shortest."""
        structure, found = self._structure, list[InfluencePath]()
        opened = structure.ancestry({*self._observed, *self._soft} - {finding})
        leading = opened | structure.ancestry([self._target, finding])  # any other node is a dead end
        # Each entry also says whether the path came to its last node along an arc's direction.
        waiting: list[tuple[float, int, tuple[int, ...], bool]] = [(-1.0, 0, (finding,), False)]
        for _ in range(_MOST_STEPS):
            if not waiting or len(found) == most:
                break
            weakness, length, nodes, came_down = heapq.heappop(waiting)
            if (node := nodes[-1]) == self._target:
                found += [self._path(nodes)] if length else []
                continue
            passes = not length or node not in self._observed
            ups = structure.families[node][:-1] if (node in opened if came_down else passes) else ()
            for following, down in [
                *((up, False) for up in ups),
                *((c, True) for c in structure.children[node] if passes),
            ]:
                strength = self._strength(node, following) if down else self._strength(following, node)
                if following not in nodes and strength > 0 and following in leading:
                    heapq.heappush(waiting, (max(weakness, -strength), length + 1, (*nodes, following), down))
        return found

    def _path(self, nodes: tuple[int, ...]) -> InfluencePath:
        names, families = self._structure.names, self._structure.families
        arcs = [(a, b) if a in families[b] else (b, a) for a, b in pairwise(nodes)]
        parent, child = min(arcs, key=lambda arc: self._strength(*arc))
        return InfluencePath(
            [names[node] for node in nodes], (names[parent], names[child]), self._strength(parent, child)
        )
