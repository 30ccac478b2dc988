"""Hill climbing over arcs. A climb often points a few arcs the wrong way, so each peak is shaken and climbed again."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.learning.arcs import ArcPair, SearchLimits, list_arcs, with_arcs

_LEAST_GAIN, _UNFIT = 1e-4, -1e18

FamilyScoreFunction = Callable[[str, tuple[str, ...]], float]
"""How well some parents explain a node."""


def hill_climb(start: Structure, score: FamilyScoreFunction, limits: SearchLimits) -> Structure:
    """Climb from `start`, whose arcs stay unless others score better.

    Then turn each node's arcs all outwards, and all inwards, climb again, and keep any higher peak.
    """
    hill = _Hill(start, score, limits)
    arcs = hill.required | (_matrix(start, list_arcs(start)) & hill.allowed)
    if _paths(arcs).diagonal().any():
        arcs = _matrix(start, list_arcs(limits.admit(start, sorted(list_arcs(start)))))
    best = hill.peak(arcs)
    for node in range(len(best)):
        for outwards in (True, False):
            if (shaken := hill.turned(best, node, outwards)) is not None:
                other = hill.peak(shaken)
                if (hill.scores(other) - hill.scores(best)).sum() > _LEAST_GAIN:
                    best = other
    return with_arcs(start, {(start.names[a], start.names[b]) for a, b in np.argwhere(best)})


class _Hill:
    """A graph is a matrix with a row for each parent and a column for each child."""

    def __init__(self, structure: Structure, score: FamilyScoreFunction, limits: SearchLimits) -> None:
        self.required, self.allowed = _matrix(structure, limits.required), _matrix(structure, limits.allowed)
        self._names, self._scorer, self._most_parents = structure.names, score, limits.most_parents
        self._score, self._gains = cache(self._family_score), cache(self._family_gains)

    def scores(self, arcs: Mask) -> Floats:
        return np.array([self._score(child, parents.tobytes()) for child, parents in enumerate(arcs.T)])

    def peak(self, arcs: Mask) -> Mask:
        """Add, remove or reverse the arc that gains most, until none does."""
        arcs = arcs.copy()
        gains = np.array([self._gains(child, parents.tobytes()) for child, parents in enumerate(arcs.T)]).T
        while True:
            paths = _paths(arcs)
            has_detour = arcs.astype(np.float32) @ paths > 0
            moves = np.where([~paths.T, arcs & ~has_detour], [gains, gains + gains.T], -np.inf)
            # Rounded, so that rounding errors do not choose between equals.
            reverses, a, b = move = np.unravel_index(moves.round(6).argmax(), moves.shape)
            if moves[move] < _LEAST_GAIN:
                return arcs
            arcs[a, b], arcs[b, a] = not arcs[a, b], reverses
            for child in (a, b):
                gains[:, child] = self._gains(child, arcs[:, child].tobytes())

    def turned(self, arcs: Mask, node: int, outwards: bool) -> Mask | None:
        """Reverse the arcs into or out of a node. Return None if the limits let none of them, or a cycle follows."""
        chosen = np.zeros_like(arcs)
        (chosen.T if outwards else chosen)[node] = True
        chosen &= arcs & self.allowed.T & ~self.required
        after: Mask = (arcs & ~chosen) | chosen.T
        is_crowded = (after.sum(axis=0) > np.maximum(arcs.sum(axis=0), self._most_parents)).any()
        return after if chosen.any() and not is_crowded and not _paths(after).diagonal().any() else None

    def _family_score(self, child: int, parents: bytes) -> float:
        names = tuple(name for name, is_parent in zip(self._names, parents, strict=True) if is_parent)
        return max(self._scorer(self._names[child], names), _UNFIT)

    def _family_gains(self, child: int, parents: bytes) -> Floats:
        """Return what the child gains if each arc into it is added or, being there, removed."""
        gains, now, has_room = (
            np.full(len(parents), -np.inf),
            self._score(child, parents),
            sum(parents) < self._most_parents,
        )
        for other in np.flatnonzero(self.allowed[:, child] & ~self.required[:, child]).tolist():
            if has_room or parents[other]:
                toggled = parents[:other] + bytes([not parents[other]]) + parents[other + 1 :]
                gains[other] = self._score(child, toggled) - now
        return gains


def _paths(arcs: Mask) -> Mask:
    """Say whether each node leads to each other one."""
    paths = arcs
    while ((longer := paths | (paths.astype(np.float32) @ paths > 0)) != paths).any():
        paths = longer
    return paths


def _matrix(structure: Structure, arcs: Collection[ArcPair]) -> Mask:
    return np.array([[a != b and (a, b) in arcs for b in structure.names] for a in structure.names])
