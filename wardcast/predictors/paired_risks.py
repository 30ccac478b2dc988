"""Gives the difference between two risks a credible interval that allows for the parameters which they share.

Two risks of one patient, under two treatments, rise and fall together with the baseline hazard. So their difference is
far better known than their own intervals suggest. By the delta method, each risk is a linear function of independent
standard normal factors, and its *loadings* are the coefficients. The covariance of two risks is then the dot product of
their loadings, and a mean of risks has the mean of their loadings.

A *lone* risk is an outcome's risk if nothing competed. An *interval* of a forecast is a stretch of time.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.uncertainty import CREDIBLE_LEVEL
from wardcast.features.batches import FeatureBatch
from wardcast.log_odds import expit, logit
from wardcast.predictors.abilities import Intervenable, RiskLoadings
from wardcast.predictors.forecast import IntervalForecast, chain_intervals

_NUDGE = 1e-7
"""The step of the numerical derivative of a risk in the lone risks that it is made from."""
_MIN_RISK = 1e-12
_LATTICE_SIZE, _LATTICE_STRIDE = 2584, 1597  # successive Fibonacci numbers, which spread points evenly over a square


@dataclass(frozen=True)
class LinearisedRisk:
    """A risk, with how it would move under other parameters that the posterior allows."""

    probability: float
    loadings: RiskLoadings

    def covariance(self, other: "LinearisedRisk") -> float:
        """Return the posterior covariance of the two risks."""
        return float(
            sum(values @ other.loadings[block] for block, values in self.loadings.items() if block in other.loadings)
        )


@dataclass(frozen=True)
class RiskDifference:
    """A risk less the `comparator` risk, with the 90% credible interval of that difference."""

    comparator: float
    difference: float
    interval: tuple[float, float]


class SelfLinearising(ABC):
    """A forecast whose risks are not made from its predictors' lone risks, and which gives its own loadings."""

    @abstractmethod
    def linearise_risks(self, features: FeatureBatch) -> list[LinearisedRisk]:
        """Return the first row's risk at each reported step."""


def compare_risks(risk: LinearisedRisk, comparator: LinearisedRisk) -> RiskDifference:
    """Return the first risk less the second, with its interval.

    Their log odds are taken to be jointly normal. That keeps each risk between 0 and 1, and gives the difference of two
    small risks its skew.

    >>> shared = {"baseline": np.array([0.05])}
    >>> [round(end, 2) for end in compare_risks(LinearisedRisk(0.3, shared), LinearisedRisk(0.7, shared)).interval]
    [-0.4, -0.38]
    """
    pair = (risk, comparator)
    probabilities = np.clip([risk.probability, comparator.probability], _MIN_RISK, 1 - _MIN_RISK)
    slopes = 1 / (probabilities * (1 - probabilities))
    covariance = np.array([[first.covariance(second) for second in pair] for first in pair]) * np.outer(slopes, slopes)
    variances, axes = np.linalg.eigh(covariance)
    draws = expit(logit(probabilities) + _normal_lattice() @ (axes * np.sqrt(variances.clip(0))).T)
    tail = (1 - CREDIBLE_LEVEL) / 2
    low, high = np.quantile(draws[:, 0] - draws[:, 1], [tail, 1 - tail]).round(7).tolist()
    difference = risk.probability - comparator.probability
    return RiskDifference(comparator.probability, difference, (min(low, difference), max(high, difference)))


class PairedRiskTotals:
    """Adds up patients' pairs of risks, for the difference between their means. It keeps no patient's loadings."""

    def __init__(self) -> None:
        self._count = 0
        self._probabilities = [0.0, 0.0]
        self._loadings: list[dict[Hashable, Floats]] = [{}, {}]

    def add(self, risk: LinearisedRisk, comparator: LinearisedRisk, count: int) -> None:
        """Count some patients who have the same pair of risks."""
        self._count += count
        for side, term in enumerate((risk, comparator)):
            self._probabilities[side] += count * term.probability
            add_loadings(self._loadings[side], term.loadings, count)

    def compare_means(self) -> RiskDifference:
        """Return the mean risk less the comparators' mean."""
        means = []
        for probability, loadings in zip(self._probabilities, self._loadings, strict=True):
            mean_loadings = {block: values / self._count for block, values in loadings.items()}
            means.append(LinearisedRisk(probability / self._count, mean_loadings))
        return compare_risks(*means)


def linearise_risks(forecasts: Sequence[IntervalForecast], features: FeatureBatch) -> list[LinearisedRisk]:
    """Return the first row's risk at each step that one outcome's forecasts report.

    The predictors of different outcomes, and of different intervals, have independent parameters.
    """
    if isinstance(forecasts[0], SelfLinearising):
        return forecasts[0].linearise_risks(features)
    members = [
        (predictor, forecast.reported_steps[-1] + 1)
        for forecast in forecasts
        for predictor in (forecast.predictor, *forecast.competitors)
    ]
    lone_risks = np.concatenate([predictor.predict(features, step_count)[0] for predictor, step_count in members])
    sources = [(predictor, step) for predictor, step_count in members for step in range(step_count)]

    # Row 0 has the lone risks as they are, and each later row has one of them nudged.
    nudged = lone_risks - _NUDGE * np.eye(len(lone_risks) + 1, len(lone_risks), k=-1)
    curves = iter(np.split(nudged, np.cumsum([step_count for _, step_count in members]), axis=1))
    interval_risks = [
        forecast.combine_lone_risks([next(curves) for _ in range(1 + len(forecast.competitors))])
        for forecast in forecasts
    ]
    risks = chain_intervals(forecasts, interval_risks)
    derivatives = (risks[0] - risks[1:]) / _NUDGE  # lone risk x reported step

    totals: list[dict[Hashable, Floats]] = [{} for _ in risks[0]]
    for (predictor, step), weights in zip(sources, derivatives, strict=True):
        if weights.any() and isinstance(predictor, Intervenable):
            owner = (predictor.interval.outcome, predictor.interval.after)
            loadings = predictor.find_risk_loadings(features, step)
            owned_loadings: RiskLoadings = {(owner, block): values for block, values in loadings.items()}
            for column in np.flatnonzero(weights):
                add_loadings(totals[column], owned_loadings, weights[column])
    return list(map(LinearisedRisk, risks[0].tolist(), totals))


def add_loadings(total: dict[Hashable, Floats], loadings: RiskLoadings, weight: float) -> None:
    """Add a risk's loadings, times a weight, to a total."""
    for block, values in loadings.items():
        total[block] = total.get(block, 0.0) + weight * values


@cache
def _normal_lattice() -> Floats:
    """Return evenly spread points of the standard normal in two dimensions, as point x 2. They stand in for draws."""
    numbers = np.arange(_LATTICE_SIZE)
    cells = np.column_stack([numbers, numbers * _LATTICE_STRIDE % _LATTICE_SIZE])
    quantiles = np.array([NormalDist().inv_cdf((number + 0.5) / _LATTICE_SIZE) for number in range(_LATTICE_SIZE)])
    points: Floats = quantiles[cells]
    return points
