"""Gives each risk a 90% credible interval.

An interval covers what the counts and the unobserved inputs leave unknown. It does not cover a model that is wrong.

"Interval" has a second sense here: the stretch of time between two horizons, such as 6 to 12 hours ahead, which has its
own `IntervalForecast`. So the credible interval's ends are called *bounds*. A *slice* is one time step of a patient.
"""

from collections.abc import Sequence
from math import expm1, log1p, sqrt
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, inlined, kernel
from wardcast.features.batches import FeatureBatch
from wardcast.predictors.forecast import IntervalForecast, chain_intervals

_TINY = 1e-12
_INTERVAL_CORRELATION = 0.5
"""Between the errors of a dynamic model's intervals, which learn the same onsets from different slices."""


class BatchPrediction(NamedTuple):
    """All that a model predicts for a batch of slices. Each slice has a row."""

    hazards: Floats  # slice x interval: the probability of an onset in it, given none before
    risks: Floats  # slice x horizon
    bounds: Floats  # slice x horizon x (low, high)


class _HazardEstimate(NamedTuple):
    """A risk and its bounds as a cumulative hazard, which adds up over successive stretches of time."""

    hazard: float
    low_margin: float  # from the hazard to its low bound, which is negative
    high_margin: float
    input_share: float  # the share of the variance that comes from unobserved inputs


def predict_with_intervals(forecasts: Sequence[IntervalForecast], features: FeatureBatch) -> BatchPrediction:
    """Return each slice's risks at every horizon that the forecasts cover, with their credible intervals."""
    interval_risks: list[Floats] = []
    horizon_bounds = []
    so_far = np.zeros((len(features), len(_HazardEstimate._fields)))
    for forecast in forecasts:
        steps = forecast.reported_steps
        risks, parameter_variances, input_variances = forecast.predict_with_variances(features)
        reported_risks = risks.take(steps, axis=1)
        variances = parameter_variances + input_variances
        bounds = np.array(forecast.predictor.credible_bounds(reported_risks, variances), np.float64, order="C")
        input_shares = np.ascontiguousarray(input_variances / np.maximum(variances, 1e-300))
        follows_another = bool(interval_risks) and forecast.interval.after > 0
        correlation = _INTERVAL_CORRELATION if forecast.interval.spec.step else 0.0
        _chain_bounds(reported_risks, bounds, input_shares, follows_another, correlation, so_far)
        interval_risks.append(risks)
        horizon_bounds.append(bounds)
    return BatchPrediction(
        hazards=np.column_stack([risks[:, 0] for risks in interval_risks]),
        risks=chain_intervals(forecasts, interval_risks),
        bounds=np.concatenate(horizon_bounds, axis=1),
    )


@kernel
def _chain_bounds(
    risks: Floats, bounds: Floats, input_shares: Floats, follows_another: bool, correlation: float, so_far: Floats
) -> None:
    """Turn one interval's `bounds`, as slice x step x (low, high), into those of the risk since the slice, in place.

    `so_far` has a `_HazardEstimate` for each slice. It is read if the interval `follows_another`, and is left with the
    estimate at this one's last step.
    """
    for row in range(len(risks)):
        earlier = _HazardEstimate(so_far[row, 0], so_far[row, 1], so_far[row, 2], so_far[row, 3])
        low = high = -np.inf
        for step in range(risks.shape[1]):
            # Every curve that the posterior allows rises with time, so a bound at one horizon holds at each later one.
            low = np.maximum(low, bounds[row, step, 0])
            high = np.maximum(high, bounds[row, step, 1])
            hazard = _cumulative_hazard(risks[row, step])
            low_margin = _cumulative_hazard(low) - hazard
            high_margin = _cumulative_hazard(high) - hazard
            estimate = _HazardEstimate(hazard, low_margin, high_margin, input_shares[row, step])
            if follows_another:
                estimate = _join_estimates(earlier, estimate, correlation)
            bounds[row, step, 0] = -expm1(-np.maximum(estimate.hazard + estimate.low_margin, 0.0))
            bounds[row, step, 1] = -expm1(-np.maximum(estimate.hazard + estimate.high_margin, 0.0))
            for place, figure in enumerate(estimate):
                so_far[row, place] = figure


@inlined
def _join_estimates(earlier: _HazardEstimate, later: _HazardEstimate, parameter_correlation: float) -> _HazardEstimate:
    """Add a later stretch, by the method of variance estimates recovery (Zou and Donner 2008).

    Margins add as standard deviations do, so their sum is at most the two end to end. The low bound thus rises by
    at least the later stretch's low bound, and no bound falls. An unknown input moves both stretches together.
    """
    correlation = sqrt(earlier.input_share * later.input_share)
    correlation += parameter_correlation * sqrt((1 - earlier.input_share) * (1 - later.input_share))
    hazard = earlier.hazard + later.hazard
    input_hazard = earlier.input_share * earlier.hazard + later.input_share * later.hazard
    return _HazardEstimate(
        hazard,
        -_add_margins(earlier.low_margin, later.low_margin, correlation),
        _add_margins(earlier.high_margin, later.high_margin, correlation),
        min(input_hazard / max(hazard, _TINY), 1.0),
    )


@inlined
def _add_margins(first: float, second: float, correlation: float) -> float:
    return sqrt(first**2 + second**2 + 2 * correlation * first * second)


@inlined
def _cumulative_hazard(risk: float) -> float:
    return -log1p(-np.minimum(risk, 1 - _TINY))
