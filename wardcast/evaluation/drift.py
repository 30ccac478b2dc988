"""Detects that risks have stopped being calibrated."""

from math import exp, log

_TOLERATED = 1.2
_ODDS_RATIOS = (1.6, 2.5, 1 / 1.6, 1 / 2.5)
THRESHOLD = 2000.0


class DriftDetector:
    """A Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo 2024) that tolerates odds errors within 20%.

    It bets on six alternatives: the true odds are higher or lower by 1.6 or 2.5, or the calibration
    slope is a half off. Each bet is fair while the risks are right, whatever the case mix. Feed it
    predictions whose windows do not overlap.

    >>> detector = DriftDetector()
    >>> any(detector.update(risk=0.1, label=int(i % 10 == 0)) for i in range(5000))
    False
    >>> any(detector.update(risk=0.1, label=int(i % 4 == 0)) for i in range(500))
    True
    """

    def __init__(self) -> None:
        self._wealth = [0.0] * (len(_ODDS_RATIOS) + 2)
        self._centre = self._information = 0.0

    @property
    def evidence(self) -> float:
        # Half of the threshold's budget is spent here; the other half is left for subgroups.
        return sum(self._wealth) / (2 * len(self._wealth))

    def update(self, risk: float, label: int) -> bool:
        """Take one prediction with its outcome. Return whether it raises an alarm, which resets the evidence."""
        p = min(max(risk, 1e-12), 1 - 1e-12)
        log_odds = log(p / (1 - p))
        self._information += p * (1 - p)
        self._centre += (log_odds - self._centre) * p * (1 - p) / self._information
        tilt = exp((log_odds - self._centre) / 2)
        for i, ratio in enumerate((*_ODDS_RATIOS, tilt, 1 / tilt)):
            edge = min(max(ratio, 1 / _TOLERATED), _TOLERATED)
            payoff = (ratio / edge) ** label * (1 - p + p * edge) / (1 - p + p * ratio)
            self._wealth[i] = (self._wealth[i] + p) * payoff
        if alarm := self.evidence >= THRESHOLD:
            self._wealth = [0.0] * len(self._wealth)
        return alarm
