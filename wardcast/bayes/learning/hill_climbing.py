"""Structure search by hill climbing: add, remove or reverse whichever arc raises the score most.

A climb often ends with a few arcs the wrong way round, so each local optimum is perturbed and climbed again.
Here a graph is a Boolean adjacency matrix, with a row for each parent and a column for each child.
"""

from collections.abc import Callable, Collection
from functools import cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Mask, inlined, kernel
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, list_arcs, with_arcs
from wardcast.bayes.learning.structure_scores import FamilyScorer
from wardcast.method_names import StructureScoreName

_MIN_GAIN = 1e-4
_GAIN_STEPS_IN_A_NAT = 1e6
"""Gains are compared in whole steps, so that rounding errors do not choose between equals."""
_WORST_SCORE = -1e18  # in place of minus infinity, so that scores can be subtracted

FamilyScoreFunction = Callable[[str, tuple[str, ...]], float]
"""Scores how well some parents explain a node. Higher is better, and a graph's score is the sum over its nodes."""


def hill_climb(kind: StructureScoreName, start: Structure, scorer: FamilyScorer, limits: SearchLimits) -> Structure:
    """Return the best structure found by climbing from `start`, whose arcs stay unless others score better.

    After the first climb, it turns each node's arcs all outwards, and all inwards, climbs again, and keeps any gain.
    """
    climber = _Climber(kind, start, scorer, limits)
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
            if climber.measure_gain(best, candidate) > _MIN_GAIN:
                best = candidate
    return with_arcs(start, {(start.names[parent], start.names[child]) for parent, child in np.argwhere(best)})


class _Climber:
    """Climbs within the limits, and caches the scores. A set of parents is keyed by the bytes of its column."""

    def __init__(
        self, kind: StructureScoreName, structure: Structure, scorer: FamilyScorer, limits: SearchLimits
    ) -> None:
        self.required = _adjacency_matrix(structure, limits.required)
        self.allowed = _adjacency_matrix(structure, limits.allowed)
        self._names = structure.names
        self._kind = kind
        self._scorer = scorer
        self._is_optional = self.allowed & ~self.required
        self._is_reversible = self.allowed.T & ~self.required
        self._max_parents = limits.most_parents
        self._score = cache(self._compute_score)
        self._gains = cache(self._compute_gains)
        # Where the last climb ended. At first every arc is there, which no graph has, so all the gains are found.
        self._last_arcs = np.ones_like(self.allowed)
        # Child x parent: what each arc gains there if it is toggled, which is added or, being there, removed.
        self._last_gains = np.empty(self.allowed.shape)

    def measure_gain(self, arcs: Mask, other_arcs: Mask) -> float:
        """Return how much more the second graph scores than the first."""
        return sum(
            self._score(child, other_arcs[:, child].tobytes()) - self._score(child, arcs[:, child].tobytes())
            for child in np.flatnonzero((arcs != other_arcs).any(axis=0)).tolist()
        )

    def climb(self, arcs: Mask) -> Mask:
        """Add, remove or reverse the arc that gains most, until none does. Return that local optimum."""
        arcs = arcs.copy()
        gains = self._last_gains
        changed_children = np.flatnonzero((arcs != self._last_arcs).any(axis=0)).tolist()
        while True:
            for node in changed_children:
                gains[node] = self._gains(node, arcs[:, node].tobytes())
            gain, is_reversal, parent, child = _find_best_move(arcs, _transitive_closure(arcs), gains)
            if gain < _MIN_GAIN:
                self._last_arcs = arcs
                return arcs
            arcs[parent, child] = not arcs[parent, child]
            arcs[child, parent] = is_reversal
            changed_children = [parent, child]

    def reverse_arcs_at(self, arcs: Mask, node: int, outwards: bool) -> Mask | None:
        """Return the graph with a node's arcs all pointing outwards, or all inwards, as far as the limits allow.

        Return None if no arc can be reversed, or the result has a cycle or a node with too many parents.
        """
        to_reverse = np.zeros_like(arcs)
        if outwards:
            to_reverse[:, node] = True
        else:
            to_reverse[node, :] = True
        to_reverse &= arcs & self._is_reversible
        parents, children = np.nonzero(to_reverse)
        result = arcs & ~to_reverse
        result[children, parents] = True
        has_too_many_parents = (result[:, parents].sum(axis=0) > self._max_parents).any()
        if not len(parents) or has_too_many_parents or _has_cycle(result):
            return None
        return result

    def _compute_score(self, child: int, parents: bytes) -> float:
        score = self._scorer.score(self._kind, self._names[child], tuple(compress(self._names, parents)))
        return max(score, _WORST_SCORE)

    def _compute_gains(self, child: int, parents: bytes) -> Floats:
        """Return what the child gains if each arc into it is toggled, or minus infinity where that is not allowed."""
        is_parent = np.frombuffer(parents, np.bool_)
        is_optional = self._is_optional[:, child]
        parent_names = tuple(compress(self._names, parents))
        additions = np.flatnonzero(is_optional & ~is_parent & (len(parent_names) < self._max_parents))
        scores = self._scorer.score_additions(self._kind, self._names[child], parent_names, additions)
        scores[additions] = np.maximum(scores[additions], _WORST_SCORE)
        for parent in np.flatnonzero(is_optional & is_parent).tolist():
            scores[parent] = self._score(child, parents[:parent] + b"\0" + parents[parent + 1 :])
        return scores - self._score(child, parents)


@kernel
def _find_best_move(arcs: Mask, reachable: Mask, gains: Floats) -> tuple[float, bool, int, int]:
    """Return the gain of the best move that makes no cycle, whether it is a reversal, and its arc's parent and child.

    Adding an arc makes a cycle if the child leads to the parent. Reversing one does if a longer path runs beside it.
    """
    best = (-np.inf, False, 0, 0)
    best_steps = -np.inf
    for is_reversal in (False, True):
        for parent in range(len(arcs)):
            for child in range(len(arcs)):
                if is_reversal and not arcs[parent, child]:
                    continue
                gain = gains[child, parent] + (gains[parent, child] if is_reversal else 0.0)
                steps = np.rint(gain * _GAIN_STEPS_IN_A_NAT)
                if steps > best_steps:
                    makes_cycle = (
                        _has_detour(arcs, reachable, parent, child) if is_reversal else reachable[child, parent]
                    )
                    if not makes_cycle:
                        best = (gain, is_reversal, parent, child)
                        best_steps = steps
    return best


@inlined
def _has_detour(arcs: Mask, reachable: Mask, parent: int, child: int) -> bool:
    has_detour = False
    for other in range(len(arcs)):
        has_detour |= arcs[parent, other] & reachable[other, child]
    return has_detour


def _transitive_closure(arcs: Mask) -> Mask:
    """Return whether a directed path leads from each node to each other one."""
    words = np.zeros((len(arcs), len(arcs) // 64 + 1), np.uint64)  # each row as a set of bits
    row_bytes = words.view(np.uint8)
    packed_arcs = np.packbits(arcs, axis=1, bitorder="little")
    row_bytes[:, : packed_arcs.shape[1]] = packed_arcs
    _extend_paths(row_bytes, words)
    return np.unpackbits(row_bytes, axis=1, count=len(arcs), bitorder="little").view(np.bool_)


@kernel
def _extend_paths(row_bytes: NDArray[np.uint8], words: NDArray[np.uint64]) -> None:
    """Apply Warshall's algorithm in place. The two arrays are views of the same bits."""
    for through in range(len(words)):
        for source in range(len(words)):
            if row_bytes[source, through // 8] & (1 << (through % 8)):
                for word in range(words.shape[1]):
                    words[source, word] |= words[through, word]


def _has_cycle(arcs: Mask) -> bool:
    return bool(_transitive_closure(arcs).diagonal().any())


def _adjacency_matrix(structure: Structure, arcs: Collection[ArcPair]) -> Mask:
    names = structure.names
    return np.array([[parent != child and (parent, child) in arcs for child in names] for parent in names])
