"""Judging risks where follow-up is censored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, compiled

CENSORED, EVENT, COMPETING = range(3)


@dataclass(frozen=True, eq=False)
class FollowUp:
    times: Floats
    endings: Ints  # CENSORED, EVENT or COMPETING
    event_weight: float = 1.0  # how many patients each one with the event stands for

    def select(self, rows: Ints | Mask) -> Self:
        return type(self)(self.times[rows], self.endings[rows], self.event_weight)

    def labels_and_weights_at(self, horizon: float) -> tuple[Floats, Floats]:
        """Return who had the event by the horizon, and each one's weight: one over the chance of being seen that long.

        Those who were censored before it weigh nothing (Uno 2007).

        >>> FollowUp(np.array([1.0, 2, 3, 9]), np.array([EVENT, CENSORED, EVENT, CENSORED])).labels_and_weights_at(5)[1].round(9).tolist()
        [1.0, 0.0, 1.5, 1.5]
        """
        times, places = np.unique(self.times, return_inverse=True)
        lost, ended = np.bincount(places, self.endings == CENSORED), np.bincount(places)
        watched = len(places) - ended.cumsum() + lost  # at one moment, events come first
        seen = np.concatenate([[1.0], np.cumprod(1 - lost / np.maximum(watched, 1))])
        known = (self.endings != CENSORED) | (self.times >= horizon)
        chances = seen[times.searchsorted(np.minimum(self.times, horizon))]
        had_event = self.endings == EVENT
        weights = known * np.where(had_event, self.event_weight, 1.0) / np.maximum(chances, 1e-300)
        return (had_event & (self.times <= horizon)).astype(np.float64), weights

    def covers_horizon(self, horizon: float) -> bool:
        """Say whether risks at a horizon can be judged. They cannot if censoring has left nobody by then."""
        if (self.times >= horizon).any():
            return True
        weights = FollowUp(self.times, self.endings).labels_and_weights_at(horizon)[1]
        return bool(len(weights) and weights.sum() >= 0.999 * len(weights))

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
