"""Judges risks where follow-up is censored: censoring weights, Harrell's C, and decision curves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, compiled

CENSORED, EVENT, COMPETING = range(3)
"""How follow-up ended: with the patient still at risk, with the event, or with another that rules it out."""


@dataclass(frozen=True, eq=False)
class FollowUp:
    """How long each patient was followed, and how that ended. Times and horizons share any one unit."""

    times: Floats
    endings: Ints  # CENSORED, EVENT or COMPETING
    event_weight: float = 1.0  # the sample weight of each event: over 1 to stand in for those left out as undated

    def select(self, rows: Ints | Mask) -> Self:
        """Return the follow-up of some of the patients."""
        return type(self)(self.times[rows], self.endings[rows], self.event_weight)

    def labels_and_weights_at(self, horizon: float) -> tuple[Floats, Floats]:
        """Return who had the event by the horizon, and each patient's inverse-probability-of-censoring weight.

        That is one over the Kaplan-Meier chance of being followed so long. Those who were censored before the
        horizon weigh nothing (Uno 2007).

        >>> follow_up = FollowUp(np.array([1.0, 2, 3, 9]), np.array([EVENT, CENSORED, EVENT, CENSORED]))
        >>> follow_up.labels_and_weights_at(5)[1].round(9).tolist()
        [1.0, 0.0, 1.5, 1.5]
        """
        distinct_times, time_ranks = np.unique(self.times, return_inverse=True)
        censored = np.bincount(time_ranks, self.endings == CENSORED)
        ended = np.bincount(time_ranks)
        at_risk_of_censoring = len(time_ranks) - ended.cumsum() + censored  # at one moment, events come first
        uncensored_curve = np.concatenate([[1.0], np.cumprod(1 - censored / np.maximum(at_risk_of_censoring, 1))])
        uncensored_chances = uncensored_curve[distinct_times.searchsorted(np.minimum(self.times, horizon))]

        is_known = (self.endings != CENSORED) | (self.times >= horizon)
        had_event = self.endings == EVENT
        labels = (had_event & (self.times <= horizon)).astype(np.float64)
        weights = is_known * np.where(had_event, self.event_weight, 1.0) / np.maximum(uncensored_chances, 1e-300)
        return labels, weights

    def covers_horizon(self, horizon: float) -> bool:
        """Say whether risks at a horizon can be judged. They cannot if censoring has left nobody by then."""
        if (self.times >= horizon).any():
            return True
        # The weights add up to the number of patients, unless the last to be followed were censored.
        _, weights = FollowUp(self.times, self.endings).labels_and_weights_at(horizon)
        return bool(len(weights) and weights.sum() >= 0.999 * len(weights))

    def concordance(self, risks: Floats, horizon: float = np.inf) -> float | None:
        """Return Harrell's C over the events up to the horizon, or None if no pair of patients can be compared.

        A patient who had a competing event counts as never having this one.
        """
        times = np.where(self.endings == COMPETING, np.inf, self.times)
        is_event = (self.endings == EVENT) & (times <= horizon)
        _, risk_ranks = np.unique(risks, return_inverse=True)
        order = np.lexsort((is_event, -times))
        concordant, pairs = _count_pairs(times[order], is_event[order], risk_ranks[order], np.zeros(len(risks) + 2))
        return concordant / pairs if pairs else None


@compiled
def _count_pairs(times: Floats, is_event: Mask, risk_ranks: Ints, tree: Floats) -> tuple[float, float]:
    """Return the number of concordant pairs, and of comparable ones. The patients come longest follow-up first.

    `tree` starts as zeros. It is a Fenwick tree that counts, by rank of risk, those who outlasted the event in hand.
    """
    concordant = pairs = 0.0
    outlasting = 0
    for patient in range(len(times)):
        if is_event[patient]:
            while outlasting < patient and (times[outlasting] > times[patient] or not is_event[outlasting]):
                position = risk_ranks[outlasting] + 1
                while position < len(tree):
                    tree[position] += 1
                    position += position & -position
                outlasting += 1
            # Average the counts of lower risks and of lower or equal ones, so that a tie counts half.
            for position in (risk_ranks[patient], risk_ranks[patient] + 1):
                while position > 0:
                    concordant += tree[position] / 2
                    position -= position & -position
            pairs += outlasting
    return concordant, pairs


def net_benefits(risks: Floats, labels: Floats, weights: Floats, thresholds: Floats) -> Floats:
    """Return a decision curve: the net benefit of treating at each threshold of risk (Vickers and Elkin 2006).

    That is the true positives per patient, less the false positives times the threshold's odds.
    """
    totals = []
    for threshold in thresholds:
        treated = (risks >= threshold) * weights
        benefits = labels - (1 - labels) * threshold / (1 - threshold)
        totals.append(treated @ benefits)
    curve: Floats = np.array(totals) / max(weights.sum(), 1e-300)
    return curve
