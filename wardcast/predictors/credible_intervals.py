"""A credible interval for each risk. It covers what the counts and the inputs leave unknown, and not a wrong model."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.uncertainty import CREDIBLE_LEVEL, beta_interval
from wardcast.evaluation.logistic import expit, logit
from wardcast.predictors.forecast import FeatureBatch, Readout, WeightedNaiveBayes, chained

_NORMAL_BOUNDS = np.array([-1, 1]) * NormalDist().inv_cdf((1 + CREDIBLE_LEVEL) / 2)
_TINY = 1e-12
_CORRELATION = 0.5
"""Between the errors of a dynamic model's intervals, which learn the same onsets from different slices."""


class _Estimate(NamedTuple):
    """A risk as a cumulative hazard, which adds up over successive stretches of time. Each slice has a row."""

    hazard: Floats  # one column
    margins: Floats  # from the hazard to its low bound, which is negative, and to its high bound
    input_share: Floats  # one column: the share of the variance that comes from unknown inputs

    def followed_by(self, later: "_Estimate", parameter_correlation: float) -> "_Estimate":
        """Add a later stretch, by the method of variance estimates recovery (Zou and Donner 2008).

        Margins add as standard deviations do, so their sum is at most the two end to end. The low bound thus rises by
        at least the later stretch's low bound, and no bound falls. An unknown input moves both stretches together.
        """
        correlation = np.sqrt(self.input_share * later.input_share)
        correlation += parameter_correlation * np.sqrt((1 - self.input_share) * (1 - later.input_share))
        squares = self.margins**2 + later.margins**2 + 2 * correlation * self.margins * later.margins
        hazard = self.hazard + later.hazard
        input_share = (self.input_share * self.hazard + later.input_share * later.hazard) / np.maximum(hazard, _TINY)
        return _Estimate(hazard, np.sqrt(squares) * [-1, 1], input_share.clip(max=1))

    def bounds(self) -> Floats:
        """Return the low and high bounds as risks."""
        return -np.expm1(-np.maximum(self.hazard + self.margins, 0))


def predict_with_intervals(readouts: Sequence[Readout], moments: FeatureBatch) -> tuple[Floats, Floats, Floats]:
    """Return what `score` does, and the intervals as slice x horizon x (low, high)."""
    steps, variances = zip(*(readout.assessed(moments) for readout in readouts), strict=True)
    hazards, risks = chained(readouts, steps)
    intervals, earlier = list[Floats](), None
    for readout, step_risks, of_parameters in zip(readouts, steps, variances, strict=True):
        estimates = _estimates(readout, step_risks[:, readout.reached], of_parameters, readout.input_variances(moments))
        if earlier is not None and readout.interval.after > 0:
            correlation = _CORRELATION if readout.model.spec.step else 0.0
            estimates = [earlier.followed_by(estimate, correlation) for estimate in estimates]
        intervals += [estimate.bounds() for estimate in estimates]
        earlier = estimates[-1]
    return hazards, risks, np.stack(intervals, axis=1)


def _estimates(readout: Readout, risks: Floats, of_parameters: Floats, of_inputs: Floats) -> list[_Estimate]:
    """Return an estimate for each of a read-out's own horizons, given its risks and variances as slice x horizon."""
    variances = of_parameters + of_inputs
    bounds = (
        _log_odds_bounds(risks, variances)
        if isinstance(readout, WeightedNaiveBayes)
        else _beta_bounds(risks, variances)
    )
    # Every curve that the posterior allows rises with time, so a bound at one horizon holds at each later one.
    bounds = np.maximum.accumulate(bounds, axis=1)
    hazards = _cumulative_hazard(risks)[..., None]
    margins = _cumulative_hazard(bounds) - hazards
    input_shares = (of_inputs / np.maximum(variances, 1e-300))[..., None]
    return [_Estimate(hazards[:, i], margins[:, i], input_shares[:, i]) for i in range(risks.shape[1])]


def _cumulative_hazard(risks: Floats) -> Floats:
    return -np.log1p(-np.minimum(risks, 1 - _TINY))


def _beta_bounds(risks: Floats, variances: Floats) -> Floats:
    pairs = zip(risks.ravel().tolist(), variances.ravel().tolist(), strict=True)
    return np.reshape([beta_interval(risk, variance) for risk, variance in pairs], (*risks.shape, 2))


def _log_odds_bounds(risks: Floats, variances: Floats) -> Floats:
    # Rounded, because the last bits of a matrix product depend on its batch.
    deviations = (np.sqrt(variances) / np.maximum(risks * (1 - risks), _TINY)).round(7)
    return expit(logit(risks)[..., None] + deviations[..., None] * _NORMAL_BOUNDS)
