"""The pieces of a logistic regression by Newton's method. SciPy has the first two, but takes a second to import."""

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats

_MAX_LOG_ODDS_CHANGE = 3.0


def expit(log_odds: Floats) -> Floats:
    """Turn log odds into probabilities."""
    with np.errstate(over="ignore"):  # infinite odds against give 0, as they should
        probabilities: Floats = 1 / (1 + np.exp(-log_odds))
    return probabilities


def logit(probabilities: Floats) -> Floats:
    """Turn probabilities into log odds. They are kept 1e-12 away from 0 and 1, so the result is finite."""
    clipped = np.clip(probabilities, 1e-12, 1 - 1e-12)
    return np.log(clipped / (1 - clipped))


def gradient_and_hessian(
    design_matrix: Floats,
    labels: NDArray[np.number],
    sample_weights: Floats,
    coefficients: Floats,
    offsets: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Return the log likelihood's gradient in the coefficients, and its negated Hessian.

    The arguments are the design matrix, of shape (rows, coefficients); each row's label; each row's sample weight;
    the coefficients; and what is added to each row's log odds.
    """
    risks = expit(design_matrix @ coefficients + offsets)
    scaled = design_matrix * np.sqrt(sample_weights * risks * (1 - risks))[:, None]
    return (sample_weights * (labels - risks)) @ design_matrix, scaled.T @ scaled


def damp_newton_step(step: NDArray[np.floating], design_matrix: NDArray[np.floating]) -> Floats:
    """Shorten a step in the coefficients so that no row of the design matrix moves by more than 3 in log odds."""
    largest_change = float(np.abs(design_matrix @ step).max())
    return step.astype(np.float64) / max(1.0, largest_change / _MAX_LOG_ODDS_CHANGE)
