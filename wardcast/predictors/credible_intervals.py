"""Gives each risk a 90% credible interval.

An interval covers what the counts and the unobserved inputs leave unknown. It does not cover a model that is wrong.

"Interval" has a second sense here: the stretch of time between two horizons, such as 6 to 12 hours ahead, which has its
own `IntervalForecast`. So the credible interval's ends are called *bounds*. A *slice* is one time step of a patient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch
from wardcast.predictors.forecast import IntervalForecast, UncertainRisks, chain_intervals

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

    hazard: Floats  # slice x 1
    margins: Floats  # slice x 2: from the hazard to its low bound, which is negative, and to its high bound
    input_share: Floats  # slice x 1: the share of the variance that comes from unobserved inputs

    def followed_by(self, later: "_HazardEstimate", parameter_correlation: float) -> "_HazardEstimate":
        """Add a later stretch, by the method of variance estimates recovery (Zou and Donner 2008).

        Margins add as standard deviations do, so their sum is at most the two end to end. The low bound thus rises by
        at least the later stretch's low bound, and no bound falls. An unknown input moves both stretches together.
        """
        correlation = np.sqrt(self.input_share * later.input_share)
        correlation += parameter_correlation * np.sqrt((1 - self.input_share) * (1 - later.input_share))
        squared_margins = self.margins**2 + later.margins**2 + 2 * correlation * self.margins * later.margins
        hazard = self.hazard + later.hazard
        input_share = (self.input_share * self.hazard + later.input_share * later.hazard) / np.maximum(hazard, _TINY)
        return _HazardEstimate(hazard, np.sqrt(squared_margins) * [-1, 1], input_share.clip(max=1))

    def risk_bounds(self) -> Floats:
        """Return the low and high bounds as probabilities."""
        return -np.expm1(-np.maximum(self.hazard + self.margins, 0))


def predict_with_intervals(forecasts: Sequence[IntervalForecast], features: FeatureBatch) -> BatchPrediction:
    """Return each slice's risks at every horizon that the forecasts cover, with their credible intervals."""
    interval_risks = []
    horizon_bounds = []
    so_far = None
    for forecast in forecasts:
        uncertain_risks = forecast.predict_with_variances(features)
        interval_risks.append(uncertain_risks.risks)
        estimates = _estimate_hazards(forecast, uncertain_risks)
        if so_far is not None and forecast.interval.after > 0:
            correlation = _INTERVAL_CORRELATION if forecast.interval.spec.step else 0.0
            estimates = [so_far.followed_by(estimate, correlation) for estimate in estimates]
        horizon_bounds += [estimate.risk_bounds() for estimate in estimates]
        so_far = estimates[-1]
    return BatchPrediction(
        hazards=np.column_stack([risks[:, 0] for risks in interval_risks]),
        risks=chain_intervals(forecasts, interval_risks),
        bounds=np.stack(horizon_bounds, axis=1),
    )


def _estimate_hazards(forecast: IntervalForecast, uncertain_risks: UncertainRisks) -> list[_HazardEstimate]:
    """Return an estimate for each step that one interval reports, as if no interval came before it."""
    risks = uncertain_risks.risks[:, forecast.reported_steps]
    variances = uncertain_risks.parameter_variances + uncertain_risks.input_variances
    # Every curve that the posterior allows rises with time, so a bound at one horizon holds at each later one.
    bounds = np.maximum.accumulate(forecast.predictor.credible_bounds(risks, variances), axis=1)
    hazards = _cumulative_hazard(risks)[..., None]
    margins = _cumulative_hazard(bounds) - hazards
    input_shares = (uncertain_risks.input_variances / np.maximum(variances, 1e-300))[..., None]
    return [
        _HazardEstimate(hazards[:, column], margins[:, column], input_shares[:, column])
        for column in range(risks.shape[1])
    ]


def _cumulative_hazard(risks: Floats) -> Floats:
    return -np.log1p(-np.minimum(risks, 1 - _TINY))
