"""The pieces of a logistic regression by Newton's method."""

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats
from wardcast.log_odds import expit

_MAX_LOG_ODDS_CHANGE = 3.0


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
