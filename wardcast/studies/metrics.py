"""The figures of a validation, each with an interval from resampling patients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.evaluation.performance import measure_performance, reliability_curve
from wardcast.evaluation.survival import FollowUp, net_benefits

DECISION_THRESHOLDS = np.array([0.002, 0.005, 0.01, 0.02, 0.03, *np.arange(0.05, 0.91, 0.025)]).round(3)


class MetricEstimate(NamedTuple):
    value: float
    low: float  # 95%
    high: float


@dataclass(frozen=True)
class ValidationMetrics:
    """A figure is None where the data cannot support it."""

    episodes: int
    events: int
    auc: MetricEstimate | None
    c_index: MetricEstimate | None
    brier: MetricEstimate | None
    observed_expected: MetricEstimate | None
    slope: MetricEstimate | None
    calibration: list[tuple[float, float]]  # mean risk, observed share
    net_benefit: list[float]  # at each of THRESHOLDS


def draw_bootstrap_rows(patients: Ints, count: int) -> Iterator[Ints]:
    """Yield rows. The same patients give the same resamples, so two models' figures can be subtracted."""
    random, places = np.random.default_rng(0), np.unique(patients, return_inverse=True)[1]
    for _ in range(count):
        drawn = np.bincount(random.integers(places.max() + 1, size=places.max() + 1), minlength=places.max() + 1)
        yield np.repeat(np.arange(len(patients)), drawn[places])


def _measured(risks: Floats, follow_up: FollowUp, horizon: int) -> list[float | None]:
    if not follow_up.covers_horizon(horizon):
        return [None] * 5
    labels, weights = follow_up.labels_and_weights_at(horizon)
    found = measure_performance(risks[weights > 0], labels[weights > 0], weights[weights > 0])
    return [found.auroc, follow_up.concordance(risks, horizon), found.brier, found.observed_expected, found.slope]


def _figure(value: float | None, others: Floats) -> MetricEstimate | None:
    if value is None or np.isnan(value) or not len(others := others[~np.isnan(others)]):
        return None
    return MetricEstimate(value, *np.quantile(others, [0.025, 0.975]).tolist())


def bootstrap_metrics(
    risks: Floats, follow_up: FollowUp, horizon: int, patients: Ints, count: int
) -> tuple[ValidationMetrics, Floats]:
    """Also return the AUC in each resample."""
    again = np.array(
        [_measured(risks[rows], follow_up.select(rows), horizon) for rows in draw_bootstrap_rows(patients, count)],
        np.float64,
    )
    auc, c_index, brier, ratio, slope = map(_figure, _measured(risks, follow_up, horizon), again.T)
    labels, weights = follow_up.labels_and_weights_at(horizon)
    known = risks[weights > 0], labels[weights > 0], weights[weights > 0]
    curves = (
        (
            reliability_curve(*known, min(10, max(2, int(labels.sum()) // 10))),
            net_benefits(*known, DECISION_THRESHOLDS).tolist(),
        )
        if auc
        else ([], [])
    )
    return ValidationMetrics(len(risks), int(labels.sum()), auc, c_index, brier, ratio, slope, *curves), again[:, 0]


def compute_auc_difference(
    one: tuple[ValidationMetrics, Floats], other: tuple[ValidationMetrics, Floats]
) -> MetricEstimate | None:
    """Return the first's AUC less the second's."""
    first, second = one[0].auc, other[0].auc
    return _figure(first.value - second.value, one[1] - other[1]) if first and second else None
