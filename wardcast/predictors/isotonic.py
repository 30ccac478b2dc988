"""Isotonic regression under any partial order: the nearest values in which each "better" one is at most its "worse".

SciPy and scikit-learn solve only a single chain. Here the order may also be a valley, or a grid with several axes.
"""

import numpy as np

from wardcast.arrays import Floats, Ints, kernel

_MAX_SWEEPS = 200
_TOLERANCE = 1e-6


def fit_isotonic(values: Floats, weights: Floats, pairs: Ints, block_starts: Ints) -> Floats:
    """Return values that keep an order exactly, and are as near as may be to `values` by weighted least squares.

    Args:
        values: One flat array.
        weights: A positive weight for each value.
        pairs: A row of (better, worse) for each constraint, as places in `values`.
        block_starts: The first row of each run of `pairs` that shares no value with another run, and then their count.
            Each run stops as soon as it has converged.

    """
    pooled = values.copy()
    _pool_violators(pooled, 1 / weights, pairs, block_starts, np.zeros(len(pairs)))
    # That converges only in the limit. Each envelope keeps the order to the last bit, and so does their mean.
    upper = pooled.copy()
    lower = pooled.copy()
    _find_envelopes(upper, lower, pairs, block_starts)
    return (upper + lower) / 2


@kernel
def _pool_violators(values: Floats, mobilities: Floats, pairs: Ints, block_starts: Ints, pushes: Floats) -> None:
    """Apply Hildreth's method in place. Each pair pushes its two values into order, and may later take that back."""
    for block in range(len(block_starts) - 1):
        for _ in range(_MAX_SWEEPS):
            largest_move = 0.0
            for pair in range(block_starts[block], block_starts[block + 1]):
                better = pairs[pair, 0]
                worse = pairs[pair, 1]
                mobility = mobilities[better] + mobilities[worse]
                push = max((values[better] - values[worse]) / mobility, -pushes[pair])
                pushes[pair] += push
                values[better] -= push * mobilities[better]
                values[worse] += push * mobilities[worse]
                largest_move = max(largest_move, abs(push) * mobility)
            if largest_move < _TOLERANCE:
                break


@kernel
def _find_envelopes(upper: Floats, lower: Floats, pairs: Ints, block_starts: Ints) -> None:
    """Raise each of `upper` to the highest of its betters, and bring each of `lower` to the lowest of its worses."""
    for block in range(len(block_starts) - 1):
        has_changed = True
        while has_changed:
            has_changed = False
            for pair in range(block_starts[block], block_starts[block + 1]):
                better = pairs[pair, 0]
                worse = pairs[pair, 1]
                if upper[worse] < upper[better] or lower[worse] < lower[better]:
                    upper[worse] = max(upper[worse], upper[better])
                    lower[better] = min(lower[worse], lower[better])
                    has_changed = True
