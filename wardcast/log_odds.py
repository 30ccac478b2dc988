"""Converts between probabilities and log odds. SciPy has both functions, but takes a second to import."""

import numpy as np

from wardcast.arrays import Floats


def expit(log_odds: Floats) -> Floats:
    """Turn log odds into probabilities."""
    with np.errstate(over="ignore"):  # infinite odds against give 0, as they should
        probabilities: Floats = 1 / (1 + np.exp(-log_odds))
    return probabilities


def logit(probabilities: Floats) -> Floats:
    """Turn probabilities into log odds. They are kept 1e-12 away from 0 and 1, so the result is finite."""
    clipped = np.clip(probabilities, 1e-12, 1 - 1e-12)
    return np.log(clipped / (1 - clipped))
