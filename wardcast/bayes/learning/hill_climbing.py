"""Structure search by hill climbing: add, remove or reverse whichever arc raises the score most.

A climb often ends with a few arcs the wrong way round, so each local optimum is perturbed and climbed again.
Here a graph is a Boolean adjacency matrix, with a row for each parent and a column for each child.
"""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, list_arcs, with_arcs

_MIN_GAIN = 1e-4
_WORST_SCORE = -1e18  # in place of minus infinity, so that scores can be subtracted

FamilyScoreFunction = Callable[[str, tuple[str, ...]], float]
"""Scores how well some parents explain a node. Higher is better, and a graph's score is the sum over its nodes."""


def hill_climb(start: Structure, score: FamilyScoreFunction, limits: SearchLimits) -> Structure:
    """Return the best structure found by climbing from `start`, whose arcs stay unless others score better.

    After the first climb, it turns each node's arcs all outwards, and all inwards, climbs again, and keeps any gain.
    """
    climber = _Climber(start, score, limits)
    start_arcs = list_arcs(start)
    arcs = climber.required | (_adjacency_matrix(start, start_arcs) & climber.allowed)
    if _has_cycle(arcs):  # a required arc runs against those of `start`
        arcs = _adjacency_matrix(start, list_arcs(limits.admit(start, sorted(start_arcs))))
    best = climber.climb(arcs)
    for node in range(len(best)):
        for outwards in (True, False):
            perturbed = climber.reverse_arcs_at(best, node, outwards)
            if perturbed is None:
                continue
            candidate = climber.climb(perturbed)
            if (climber.score_nodes(candidate) - climber.score_nodes(best)).sum() > _MIN_GAIN:
                best = candidate
    return with_arcs(start, {(start.names[parent], start.names[child]) for parent, child in np.argwhere(best)})


class _Climber:
    """Climbs within the limits, and caches the scores. A set of parents is keyed by the bytes of its column."""

    def __init__(self, structure: Structure, score: FamilyScoreFunction, limits: SearchLimits) -> None:
        self.required = _adjacency_matrix(structure, limits.required)
        self.allowed = _adjacency_matrix(structure, limits.allowed)
        self._names = structure.names
        self._score_function = score
        self._max_parents = limits.most_parents
        self._score = cache(self._compute_score)
        self._gains = cache(self._compute_gains)

    def score_nodes(self, arcs: Mask) -> Floats:
        """Return each node's score, given its parents in a graph."""
        return np.array([self._score(child, parents.tobytes()) for child, parents in enumerate(arcs.T)])

    def climb(self, arcs: Mask) -> Mask:
        """Add, remove or reverse the arc that gains most, until none does. Return that local optimum."""
        arcs = arcs.copy()
        # What each arc gains if it is toggled: added or, being there, removed.
        gains = np.array([self._gains(child, parents.tobytes()) for child, parents in enumerate(arcs.T)]).T
        while True:
            # Adding an arc makes a cycle if the child leads to the parent. Reversing one does if a longer path runs
            # beside it.
            reachable = _transitive_closure(arcs)
            has_detour = arcs.astype(np.float32) @ reachable > 0
            can_toggle = ~reachable.T
            can_reverse = arcs & ~has_detour
            move_gains = np.where([can_toggle, can_reverse], [gains, gains + gains.T], -np.inf)
            # Rounded, so that rounding errors do not choose between equals.
            best_move = np.unravel_index(move_gains.round(6).argmax(), move_gains.shape)
            if move_gains[best_move] < _MIN_GAIN:
                return arcs
            is_reversal, parent, child = best_move
            arcs[parent, child] = not arcs[parent, child]
            arcs[child, parent] = is_reversal
            for node in (parent, child):
                gains[:, node] = self._gains(node, arcs[:, node].tobytes())

    def reverse_arcs_at(self, arcs: Mask, node: int, outwards: bool) -> Mask | None:
        """Return the graph with a node's arcs all pointing outwards, or all inwards, as far as the limits allow.

        Return None if no arc can be reversed, or the result has a cycle or a node with too many parents.
        """
        to_reverse = np.zeros_like(arcs)
        if outwards:
            to_reverse[:, node] = True
        else:
            to_reverse[node, :] = True
        to_reverse &= arcs & self.allowed.T & ~self.required
        result: Mask = (arcs & ~to_reverse) | to_reverse.T
        has_too_many_parents = (result.sum(axis=0) > np.maximum(arcs.sum(axis=0), self._max_parents)).any()
        if not to_reverse.any() or has_too_many_parents or _has_cycle(result):
            return None
        return result

    def _compute_score(self, child: int, parents: bytes) -> float:
        names = tuple(name for name, is_parent in zip(self._names, parents, strict=True) if is_parent)
        return max(self._score_function(self._names[child], names), _WORST_SCORE)

    def _compute_gains(self, child: int, parents: bytes) -> Floats:
        """Return what the child gains if each arc into it is toggled, or minus infinity where that is not allowed."""
        gains = np.full(len(parents), -np.inf)
        current_score = self._score(child, parents)
        has_room = sum(parents) < self._max_parents
        for other in np.flatnonzero(self.allowed[:, child] & ~self.required[:, child]).tolist():
            if has_room or parents[other]:
                toggled = parents[:other] + bytes([not parents[other]]) + parents[other + 1 :]
                gains[other] = self._score(child, toggled) - current_score
        return gains


def _transitive_closure(arcs: Mask) -> Mask:
    """Return whether a directed path leads from each node to each other one. Each step doubles the paths' length."""
    reachable = arcs
    while True:
        extended = reachable | (reachable.astype(np.float32) @ reachable > 0)  # floats, for a fast matrix product
        if not (extended != reachable).any():
            return reachable
        reachable = extended


def _has_cycle(arcs: Mask) -> bool:
    return bool(_transitive_closure(arcs).diagonal().any())


def _adjacency_matrix(structure: Structure, arcs: Collection[ArcPair]) -> Mask:
    names = structure.names
    return np.array([[parent != child and (parent, child) in arcs for child in names] for parent in names])
