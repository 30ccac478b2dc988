"""Detects that risks have stopped being calibrated."""

from math import exp, log
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats, Ints, Mask, compiled

ALARM_THRESHOLD = 2000.0
_TOLERATED = 1.2
_MODEST, _LARGE = 1.6, 2.5
_SIGNS = ("too low", "too low", "too high", "too high", "not extreme enough", "too extreme")
_STAKES = (1 / 4, 1 / 4, 1 / 4, 1 / 4, 1 / 12, 1 / 12)
"""Chosen in simulation, so that about 3% of calibrated runs of 25,000 patients alarm."""
_BETS = len(_SIGNS)


class DriftAlarm(NamedTuple):
    row: int
    miscalibration: str  # what the risks are, by the bet that had won most
    subgroup: int | None


class DriftDetector:
    """A Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo 2024) that tolerates odds errors within 20%.

    It bets that the true odds are higher or lower by 1.6 or 2.5, that the calibration slope is a half off, and
    that a subgroup's odds are off by 2.5. Each bet is fair while the risks are right, whatever the case mix.
    Feed it predictions whose windows do not overlap.

    >>> detector = DriftDetector()
    >>> detector.update([0.1] * 5000, [1, *[0] * 9] * 500)
    []
    >>> detector.update([0.1] * 400, [1, 0, 0, 0] * 100)[0].miscalibration
    'too low'
    """

    def __init__(self, subgroups: int = 0, state: ArrayLike | None = None) -> None:
        """`state` is an earlier detector's: each bet's wealth, then the mean log odds and its weight."""
        self.subgroups = subgroups
        self.state: Floats = np.zeros(_BETS + 2 * subgroups + 2) if state is None else np.array(state, np.float64)
        # The subgroups share their stakes, so naming more of them raises no more false alarms.
        self._stakes = np.array([*_STAKES, *[0.25 / max(subgroups, 1)] * (2 * subgroups)])

    @property
    def evidence(self) -> list[float]:
        """The whole population's evidence, then each subgroup's. An alarm is raised when they add up to `ALARM_THRESHOLD`."""
        won = self.state[:-2] * self._stakes
        return [float(won[:_BETS].sum()), *won[_BETS:].reshape(-1, 2).sum(axis=1).tolist()]

    def update(self, risks: ArrayLike, labels: ArrayLike, members: Mask | None = None) -> list[DriftAlarm]:
        """Take predictions in order, with their outcomes and a column for each subgroup. An alarm resets it."""
        p, y = np.clip(np.asarray(risks, np.float64), 1e-12, 1 - 1e-12), np.asarray(labels, np.int64)
        groups = np.zeros((len(p), 0), np.bool_) if members is None else np.ascontiguousarray(members)
        if len(y) != len(p) or groups.shape != (len(p), self.subgroups):
            raise ValueError("Give a label and a row of memberships for each risk.")
        winners = np.full(len(p), -1, np.int64)
        _bet(p, y, groups, self._stakes, self.state, winners)
        return [
            DriftAlarm(row, _SIGNS[bet], None)
            if bet < _BETS
            else DriftAlarm(row, _SIGNS[1 + bet % 2], (bet - _BETS) // 2)
            for row in np.flatnonzero(winners >= 0).tolist()
            for bet in [int(winners[row])]
        ]


@compiled
def _bet(risks: Floats, labels: Ints, members: Mask, stakes: Floats, state: Floats, winners: Ints) -> None:
    for row in range(len(risks)):
        p = risks[row]
        log_odds = log(p / (1 - p))
        state[-1] += p * (1 - p)
        state[-2] += (log_odds - state[-2]) * p * (1 - p) / state[-1]
        tilt = exp((log_odds - state[-2]) / 2)
        ratios = (_MODEST, _LARGE, 1 / _MODEST, 1 / _LARGE, tilt, 1 / tilt)
        total, best = 0.0, 0
        for bet in range(len(stakes)):
            if bet < _BETS or members[row, (bet - _BETS) // 2]:
                ratio = ratios[bet] if bet < _BETS else ratios[1 + 2 * (bet % 2)]
                edge = min(max(ratio, 1 / _TOLERATED), _TOLERATED)
                payoff = (ratio / edge if labels[row] else 1.0) * (1 - p + p * edge) / (1 - p + p * ratio)
                state[bet] = (state[bet] + p) * payoff
            total += state[bet] * stakes[bet]
            if state[bet] * stakes[bet] > state[best] * stakes[best]:
                best = bet
        if total >= ALARM_THRESHOLD:
            winners[row] = best
            state[:-2] = 0.0
