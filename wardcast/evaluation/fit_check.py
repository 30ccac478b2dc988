"""Judges whether cross-validated risks are better than chance, and whether they are calibrated.

One patient may have many rows, which are near-copies of each other. So every standard error is cluster-robust, with
the patient as the cluster, and a fault is reported only if noise cannot explain it.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.evaluation.logistic import gradient_and_hessian
from wardcast.evaluation.performance import MetricEstimate, fit_calibration_line
from wardcast.log_odds import expit, logit

MIN_PATIENTS_PER_CLASS = 10
"""With fewer patients who had the outcome, or fewer who had a row without it, nothing is judged."""

_Z_95 = 1.96
_LEAST_AUROC = 0.55
"""Below this, a lead over chance is of no use even if it is certain."""
_USEFUL_AUROC = 0.7
"""While the interval reaches this, a model may be a good one that has too few patients to show it."""
_TOLERATED_RATIO = 1.25
"""A slope or an observed/expected is bad if its whole interval is further than this factor from 1."""


class FitVerdict(StrEnum):
    """What a cross-validation shows of a fit."""

    OK = "ok"
    TOO_FEW_PATIENTS = "too_few_patients"
    NO_BETTER_THAN_CHANCE = "no_better_than_chance"
    BADLY_CALIBRATED = "badly_calibrated"


@dataclass(frozen=True)
class FitCheck:
    """The figures of one cross-validation, with 95% intervals. One is None where the data cannot give it."""

    auroc: MetricEstimate | None = None
    slope: MetricEstimate | None = None  # of calibration: 1 is ideal, and less means that the risks are too extreme
    observed_expected: MetricEstimate | None = None

    @property
    def verdict(self) -> FitVerdict:
        """The worst that the figures show. Risks that tell nobody apart are not also judged on calibration."""
        if self.auroc is None:
            return FitVerdict.TOO_FEW_PATIENTS
        if not beats_chance(self.auroc):
            return FitVerdict.TOO_FEW_PATIENTS if self.auroc.high >= _USEFUL_AUROC else FitVerdict.NO_BETTER_THAN_CHANCE
        if is_far_from_one(self.slope) or is_far_from_one(self.observed_expected):
            return FitVerdict.BADLY_CALIBRATED
        return FitVerdict.OK


def beats_chance(auroc: MetricEstimate) -> bool:
    """Return whether an AUROC is surely above 0.5, and far enough above it to be of use."""
    return auroc.low > 0.5 and auroc.value >= _LEAST_AUROC


def is_far_from_one(ratio: MetricEstimate | None) -> bool:
    """Return whether a calibration slope or an observed/expected is surely too far from its ideal."""
    return ratio is not None and (ratio.high < 1 / _TOLERATED_RATIO or ratio.low > _TOLERATED_RATIO)


def has_enough_patients(labels: Floats | States, patients: Ints) -> bool:
    """Return whether enough patients have a row of each label for a check to mean anything."""
    return all(len(np.unique(patients[labels == label])) >= MIN_PATIENTS_PER_CLASS for label in (0, 1))


def check_held_out_risks(risks: Floats, labels: Floats, weights: Floats, patients: Ints, time_steps: Ints) -> FitCheck:
    """Measure held-out risks. Each array has an entry for each row, and `patients` says whose row it is.

    The AUROC compares only rows with the same number in `time_steps`. Otherwise a model that knew only how the hazard
    changes with time would seem to tell patients apart.
    """
    if not has_enough_patients(labels, patients):
        return FitCheck()
    _, clusters = np.unique(patients, return_inverse=True)
    return FitCheck(
        auroc=estimate_auroc(risks, labels, weights, clusters, time_steps),
        slope=_estimate_slope(risks, labels, weights, clusters),
        observed_expected=_estimate_observed_expected(risks, labels, weights, clusters),
    )


def estimate_auroc(
    risks: Floats, labels: Floats, weights: Floats, clusters: Ints, strata: Ints, training_share: float = 1.0
) -> MetricEstimate | None:
    """Return the AUROC over the pairs within each stratum. Its variance is DeLong's, summed by cluster and widened.

    Any two folds train each other's fits, so a chance pattern that they share counts twice, which doubles the variance
    where there is no true signal. Rows that were only a `training_share` of what the fits learned add only that share.
    """
    concordant = np.zeros(len(risks))  # for each row, the weight of its pairs that are in the right order
    paired = np.zeros(len(risks))  # and that of all its pairs
    order = np.argsort(strata, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        _, ranks = np.unique(risks[rows], return_inverse=True)
        positives = np.bincount(ranks, weights[rows] * labels[rows])
        negatives = np.bincount(ranks, weights[rows] * (1 - labels[rows]))
        negatives_below = negatives.cumsum() - negatives / 2
        positives_above = positives.sum() - positives.cumsum() + positives / 2
        is_positive = labels[rows] == 1
        concordant[rows] = weights[rows] * np.where(is_positive, negatives_below[ranks], positives_above[ranks])
        paired[rows] = weights[rows] * np.where(is_positive, negatives.sum(), positives.sum())
    if not paired.any():
        return None
    auroc = float(concordant.sum() / paired.sum())
    pair_weight = paired.sum() / 2  # each pair was counted at both of its rows
    widening = (1 + training_share) ** 0.5
    estimate = _add_interval(auroc, widening * (concordant - auroc * paired) / pair_weight, clusters)
    return MetricEstimate(auroc, max(estimate.low, 0.0), min(estimate.high, 1.0))


def _estimate_slope(risks: Floats, labels: Floats, weights: Floats, clusters: Ints) -> MetricEstimate | None:
    """Return the calibration slope, with the sandwich estimate of its variance."""
    line = fit_calibration_line(logit(risks), labels, weights)
    if line is None:
        return None
    _, hessian = gradient_and_hessian(line.design_matrix, labels, weights, line.coefficients)
    residuals = weights * (labels - expit(line.design_matrix @ line.coefficients))
    return _add_interval(line.slope, residuals * (line.design_matrix @ np.linalg.pinv(hessian)[0]), clusters)


def _estimate_observed_expected(
    risks: Floats, labels: Floats, weights: Floats, clusters: Ints
) -> MetricEstimate | None:
    expected = float(weights @ risks)
    if not expected:
        return None
    ratio = float(weights @ labels) / expected
    return _add_interval(ratio, weights * (labels - ratio * risks) / expected, clusters)


def _add_interval(value: float, influences: Floats, clusters: Ints) -> MetricEstimate:
    """Return a figure with its 95% interval, given how far each row moves it."""
    margin = _Z_95 * float(np.linalg.norm(np.bincount(clusters, influences)))
    return MetricEstimate(value, value - margin, value + margin)
