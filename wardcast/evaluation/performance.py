"""How well risks match what happened."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.evaluation.logistic import damp_newton_step, gradient_and_hessian, logit


@dataclass(frozen=True)
class PerformanceMetrics:
    """A figure is None where the data cannot support it, as AUROC with no onsets."""

    slices: int
    positives: int
    auroc: float | None
    slope: float | None
    observed_expected: float | None
    brier: float | None


def measure_performance(risks: ArrayLike, labels: ArrayLike, sample_weights: ArrayLike = 1.0) -> PerformanceMetrics:
    """Measure discrimination and calibration. A censored negative counts by the share that was observed.

    >>> measure_performance([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]).auroc
    0.75
    """
    p, y = np.asarray(risks, np.float64), np.asarray(labels, np.float64)
    w = np.full(len(y), sample_weights, np.float64)
    positives = int(y.sum())
    both = 0 < positives < len(y)
    return PerformanceMetrics(
        slices=len(y),
        positives=positives,
        auroc=_auroc(p, y, w) if both else None,
        slope=_slope(p, y, w) if both else None,
        observed_expected=float(w @ y / (w @ p)) if p.any() else None,
        brier=float(np.average((p - y) ** 2, weights=w)) if len(y) else None,
    )


def _auroc(p: Floats, y: Floats, w: Floats) -> float:
    rank = np.unique(p, return_inverse=True)[1]
    positives, negatives = np.bincount(rank, w * y), np.bincount(rank, w * (1 - y))
    return float(positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum()))


def _slope(p: Floats, y: Floats, w: Floats) -> float | None:
    """Regress the labels on the risks' log odds (Cox 1958). There is no slope if the classes do not overlap."""
    x = logit(p)
    if x[y == 0].max() <= x[y == 1].min() or x[y == 1].max() <= x[y == 0].min():
        return None
    terms = np.column_stack([x - x.mean(), np.ones(len(x))])
    weights: Floats = np.array([0.0, logit(y.mean(keepdims=True))[0]])
    for _ in range(200):
        gradient, hessian = gradient_and_hessian(terms, y, w, weights)
        step = np.linalg.lstsq(hessian, gradient)[0]
        weights += damp_newton_step(step, terms)
        if np.abs(step).max() < 1e-8:
            return float(weights[0])
    return None


def reliability_curve(risks: Floats, labels: Floats, shares: Floats, bins: int) -> list[tuple[float, float]]:
    """Return the mean risk and the observed rate in each of some equally full bins, from the lowest risks up.

    >>> reliability_curve(np.array([0.5, 0.1, 0.5, 0.1]), np.array([1, 0, 0, 0]), np.ones(4), bins=2)
    [(0.1, 0.0), (0.5, 0.5)]
    """
    # Equal risks stay in the order that they came, which says nothing of their labels.
    parts = np.array_split(risks.argsort(kind="stable"), bins) if len(risks) >= bins else []
    return [
        (float(np.average(risks[rows], weights=shares[rows])), float(np.average(labels[rows], weights=shares[rows])))
        for rows in parts
    ]
