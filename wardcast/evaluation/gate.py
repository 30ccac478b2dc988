"""Decides whether a challenger has proved better than the champion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats

MIN_Z_SCORE = 2.5
MIN_OUTCOMES = 20
OBSERVED_EXPECTED_RANGE = (0.67, 1.5)


@dataclass(frozen=True)
class ChallengerScore:
    episodes: int
    outcomes: int
    gain: float  # the champion's log loss less the challenger's, for the mean episode
    z: float
    observed_expected: float | None

    @property
    def passes(self) -> bool:
        low, high = OBSERVED_EXPECTED_RANGE
        return self.z >= MIN_Z_SCORE and self.outcomes >= MIN_OUTCOMES and low <= (self.observed_expected or 0) <= high

    @property
    def is_hopeless(self) -> bool:
        """As clearly worse as it would have to be better. Ending its trial can only make passing rarer."""
        return self.z <= -MIN_Z_SCORE


def compute_contributions(labels: ArrayLike, shares: ArrayLike, champion: Floats, challenger: Floats) -> Floats:
    """Return each lesson's gain, observed onsets and expected onsets. They add up within an episode."""
    y, w = np.asarray(labels, np.float64), np.asarray(shares, np.float64)

    old, new = (np.log(np.clip(np.where(y > 0, risks, 1 - risks), 1e-12, 1)) for risks in (champion, challenger))
    return np.column_stack([w * (new - old), w * y, w * challenger])


def score_challenger(episodes: Floats) -> ChallengerScore:
    """Take each episode's summed `contributions`. Slices of one stay are correlated, so the episode is the unit."""
    gains, observed, expected = episodes.T
    spread = float(gains.std(ddof=1)) if len(gains) > 1 else 0.0
    return ChallengerScore(
        len(gains),
        int((observed > 0).sum()),
        float(gains.mean()),
        float(gains.mean() / spread * np.sqrt(len(gains))) if spread else 0.0,
        float(observed.sum() / expected.sum()) if expected.any() else None,
    )


def pick_winner(scores: Sequence[ChallengerScore]) -> int | None:
    """Return which challenger passes with the greatest gain."""
    return max((i for i, one in enumerate(scores) if one.passes), key=lambda i: scores[i].gain, default=None)
