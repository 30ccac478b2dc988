"""The pieces of a logistic regression. SciPy has the first two, but takes a second to import."""

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats

_LARGEST_MOVE = 3.0
"""The most that one Newton step may change any row's log odds."""


def expit(log_odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -log_odds))


def logit(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, 1e-12, 1 - 1e-12)
    return np.log(clipped / (1 - clipped))


def gradient_and_hessian(
    terms: Floats, labels: NDArray[np.number], shares: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the log likelihood's gradient, and its negated Hessian."""
    p = expit(terms @ weights)
    scaled = terms * np.sqrt(shares * p * (1 - p))[:, None]
    return (shares * (labels - p)) @ terms, scaled.T @ scaled


def damp_newton_step(step: NDArray[np.floating], terms: NDArray[np.floating]) -> Floats:
    return step.astype(np.float64) / max(1.0, float(np.abs(terms @ step).max()) / _LARGEST_MOVE)
