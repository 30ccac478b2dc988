"""Discrimination and calibration of predicted risks against binary outcomes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats, Ints
from wardcast.evaluation.logistic import damp_newton_step, gradient_and_hessian
from wardcast.log_odds import logit

_MAX_NEWTON_STEPS = 200
_CONVERGED_STEP = 1e-8


class MetricEstimate(NamedTuple):
    """A figure, with the bounds of its 95% interval."""

    value: float
    low: float
    high: float

    def describe(self) -> str:
        """Return it as in "0.81 (95% interval 0.78 to 0.84)"."""
        return f"{self.value:.2f} (95% interval {self.low:.2f} to {self.high:.2f})"


class CalibrationLine(NamedTuple):
    """A logistic regression of labels on their risks' log odds."""

    design_matrix: Floats  # for each row, its centred log odds and a 1
    coefficients: Floats  # the slope, then the intercept

    @property
    def slope(self) -> float:
        """The calibration slope."""
        return float(self.coefficients[0])


@dataclass(frozen=True)
class PerformanceMetrics:
    """The standard figures for a set of predictions. One is None where the data cannot support it."""

    slices: int  # how many predictions were judged; a slice is one time step of one patient
    positives: int
    auroc: float | None
    slope: float | None  # the calibration slope: 1 is ideal, and less means that the risks are too extreme
    observed_expected: float | None  # positives over the sum of the risks
    brier: float | None


def measure_performance(risks: ArrayLike, labels: ArrayLike, sample_weights: ArrayLike = 1.0) -> PerformanceMetrics:
    """Measure discrimination and calibration, given a label of 0 or 1 for each risk.

    The sample weights let a censored negative count by the share of its window that was observed.

    >>> measure_performance([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]).auroc
    0.75
    """
    predicted = np.asarray(risks, np.float64)
    observed = np.asarray(labels, np.float64)
    weights = np.full(len(observed), sample_weights, np.float64)
    positives = int(observed.sum())
    has_both_classes = 0 < positives < len(observed)
    line = fit_calibration_line(logit(predicted), observed, weights) if has_both_classes else None
    return PerformanceMetrics(
        slices=len(observed),
        positives=positives,
        auroc=_auroc(predicted, observed, weights) if has_both_classes else None,
        slope=line.slope if line else None,
        observed_expected=float(weights @ observed / (weights @ predicted)) if predicted.any() else None,
        brier=float(np.average((predicted - observed) ** 2, weights=weights)) if len(observed) else None,
    )


def _auroc(risks: Floats, labels: Floats, weights: Floats) -> float:
    """Return the weighted chance that a positive has a higher risk than a negative. A tie counts half."""
    return compute_auroc_from_ranks(np.unique(risks, return_inverse=True)[1], labels, weights)


def compute_auroc_from_ranks(ranks: Ints, labels: Floats, weights: Floats) -> float:
    """Return the weighted AUROC, given each risk's place among the distinct ones. A bootstrap so sorts only once."""
    positives = np.bincount(ranks, weights * labels)
    negatives = np.bincount(ranks, weights * (1 - labels))
    negatives_below = negatives.cumsum() - negatives / 2
    return float(positives @ negatives_below / (positives.sum() * negatives.sum()))


def fit_calibration_line(log_odds: Floats, labels: Floats, weights: Floats) -> CalibrationLine | None:
    """Regress the labels on the risks' log odds (Cox 1958). There is no line if the classes do not overlap."""
    negatives = log_odds[labels == 0]
    positives = log_odds[labels == 1]
    if negatives.max() <= positives.min() or positives.max() <= negatives.min():
        return None
    design_matrix = np.column_stack([log_odds - log_odds.mean(), np.ones(len(log_odds))])
    coefficients: Floats = np.array([0.0, logit(labels.mean(keepdims=True))[0]])
    for _ in range(_MAX_NEWTON_STEPS):
        gradient, hessian = gradient_and_hessian(design_matrix, labels, weights, coefficients)
        step = np.linalg.lstsq(hessian, gradient)[0]
        coefficients += damp_newton_step(step, design_matrix)
        if np.abs(step).max() < _CONVERGED_STEP:
            return CalibrationLine(design_matrix, coefficients)
    return None


def reliability_curve(risks: Floats, labels: Floats, sample_weights: Floats, bins: int) -> list[tuple[float, float]]:
    """Return the mean risk and the observed rate in each of some equally full bins, from the lowest risks up.

    Both are weighted by the sample weights. With fewer risks than bins, the curve is empty.

    >>> reliability_curve(np.array([0.5, 0.1, 0.5, 0.1]), np.array([1, 0, 0, 0]), np.ones(4), bins=2)
    [(0.1, 0.0), (0.5, 0.5)]
    """
    if len(risks) < bins:
        return []
    curve = []
    # Equal risks stay in the order that they came, which says nothing of their labels.
    for rows in np.array_split(risks.argsort(kind="stable"), bins):
        mean_risk = float(np.average(risks[rows], weights=sample_weights[rows]))
        observed_rate = float(np.average(labels[rows], weights=sample_weights[rows]))
        curve.append((mean_risk, observed_rate))
    return curve
