"""Judging risks where follow-up is censored, and a Cox model to judge them against."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, compiled
from wardcast.evaluation.logistic import damped

CENSORED, EVENT, COMPETING = range(3)


@dataclass(frozen=True, eq=False)
class FollowUp:
    times: Floats
    endings: Ints  # CENSORED, EVENT or COMPETING

    def where(self, rows: Ints | Mask) -> Self:
        return type(self)(self.times[rows], self.endings[rows])

    def at(self, horizon: float) -> tuple[Floats, Floats]:
        """Return who had the event by the horizon, and each one's weight: one over the chance of being seen that long.

        Those who were censored before it weigh nothing (Uno 2007).

        >>> FollowUp(np.array([1.0, 2, 3, 9]), np.array([EVENT, CENSORED, EVENT, CENSORED])).at(5)[1].round(9).tolist()
        [1.0, 0.0, 1.5, 1.5]
        """
        times, places = np.unique(self.times, return_inverse=True)
        lost, ended = np.bincount(places, self.endings == CENSORED), np.bincount(places)
        watched = len(places) - ended.cumsum() + lost  # at one moment, events come first
        seen = np.concatenate([[1.0], np.cumprod(1 - lost / np.maximum(watched, 1))])
        known = (self.endings != CENSORED) | (self.times >= horizon)
        chances = seen[times.searchsorted(np.minimum(self.times, horizon))]
        return ((self.endings == EVENT) & (self.times <= horizon)).astype(np.float64), known / np.maximum(
            chances, 1e-300
        )

    def concordance(self, risks: Floats, horizon: float = np.inf) -> float | None:
        """Harrell's C, over events up to the horizon. One who had a competing event never has this one."""
        times = np.where(self.endings == COMPETING, np.inf, self.times)
        events, ranks = (self.endings == EVENT) & (times <= horizon), np.unique(risks, return_inverse=True)[1]
        order = np.lexsort((events, -times))
        agreeing, pairs = _pairs(times[order], events[order], ranks[order], np.zeros(len(risks) + 2))
        return agreeing / pairs if pairs else None


@compiled
def _pairs(times: Floats, events: Mask, ranks: Ints, tree: Floats) -> tuple[float, float]:
    """Go from the last time back, with the ranks of those who outlasted each event in a Fenwick tree."""
    agreeing = pairs = 0.0
    added = 0
    for i in range(len(times)):
        if events[i]:
            while added < i and (times[added] > times[i] or not events[added]):
                place = ranks[added] + 1
                while place < len(tree):
                    tree[place] += 1
                    place += place & -place
                added += 1
            for place in (ranks[i], ranks[i] + 1):  # a tie counts half
                while place > 0:
                    agreeing += tree[place] / 2
                    place -= place & -place
            pairs += added
    return agreeing, pairs


def net_benefits(risks: Floats, labels: Floats, weights: Floats, thresholds: Floats) -> Floats:
    """True positives per patient, less false ones at the odds of each threshold (Vickers and Elkin 2006)."""
    gains = np.array([((risks >= t) * weights) @ (labels - (1 - labels) * t / (1 - t)) for t in thresholds])
    found: Floats = gains / max(weights.sum(), 1e-300)
    return found


@dataclass(frozen=True, eq=False)
class Cox:
    """Proportional hazards (Cox 1972), with Breslow's handling of ties and a light ridge."""

    coefficients: Floats
    times: Floats
    cumulative_hazard: Floats

    @classmethod
    def fitted(cls, inputs: Floats, follow_up: FollowUp, ridge: float = 1.0) -> "Cox":
        order = np.argsort(-follow_up.times, kind="stable")
        x, times, events = inputs[order], follow_up.times[order], follow_up.endings[order] == EVENT
        last, beta = (-times).searchsorted(-times, "right")[events] - 1, np.zeros(x.shape[1])
        for _ in range(100):
            hazards = np.exp(x @ beta)
            totals = hazards.cumsum()[last]
            means = (hazards[:, None] * x).cumsum(axis=0)[last] / totals[:, None]
            exposure = hazards * np.bincount(last, 1 / totals, len(x))[::-1].cumsum()[::-1]
            information = (x.T * exposure) @ x - means.T @ means + ridge * np.eye(len(beta))
            step = np.linalg.solve(information, (x[events] - means).sum(axis=0) - ridge * beta)
            if not np.abs(step).max(initial=0) > 1e-9:
                break
            beta += damped(step, x)
        return cls(beta, times[events][::-1], np.concatenate([[0], (1 / totals)[::-1].cumsum()]))

    def risks(self, inputs: Floats, horizon: float) -> Floats:
        found: Floats = -np.expm1(
            -self.cumulative_hazard[self.times.searchsorted(horizon, "right")] * np.exp(inputs @ self.coefficients)
        )
        return found
