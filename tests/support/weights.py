"""Sets the weights of a `weighted` predictor by hand, as if it had learned them."""

from dataclasses import replace

import numpy as np


def with_weights(predictor, weight_vector):
    """Return the predictor with another mean for its weights. The first is the intercept."""
    weights = replace(predictor.parameters.weights, mean=np.asarray(weight_vector, np.float64))
    return replace(predictor, parameters=replace(predictor.parameters, weights=weights))
