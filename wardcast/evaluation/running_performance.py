"""Discrimination and calibration of any number of predictions in fixed memory, with 95% intervals by patient.

Patients are dealt into groups, and each group keeps a histogram of its log odds by label. The intervals come from the
delete-a-group jackknife, so one patient's many predictions are not taken for independent ones.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.evaluation.performance import MetricEstimate, measure_performance
from wardcast.log_odds import expit, logit

PATIENT_GROUPS = 40
_T_QUANTILE = 2.023  # Student's, at 97.5% with one degree of freedom fewer than there are groups
_LOWEST_LOG_ODDS = -14.0
_BIN_WIDTH = 0.04
_BIN_COUNT = 550
_BIN_RISKS = expit(_LOWEST_LOG_ODDS + _BIN_WIDTH * (np.arange(_BIN_COUNT) + 0.5))


class PerformanceEstimates(NamedTuple):
    """The standard figures, each with its interval. One is None where the data cannot support it."""

    auroc: MetricEstimate | None
    observed_expected: MetricEstimate | None
    slope: MetricEstimate | None
    brier: MetricEstimate | None


class RunningPerformance:
    """Takes predictions in any order and batches. AUROC and slope use log odds that are rounded to 0.04."""

    def __init__(self) -> None:
        self._weights = np.zeros((PATIENT_GROUPS, 2, _BIN_COUNT))  # group x label x bin
        self._expected = np.zeros(PATIENT_GROUPS)
        self._squared_errors = np.zeros(PATIENT_GROUPS)

    def save(self) -> bytes:
        """Return the tallies, compressed, as `load` takes them."""
        return zlib.compress(np.concatenate([self._expected, self._squared_errors, self._weights.ravel()]).tobytes(), 1)

    @classmethod
    def load(cls, saved: bytes) -> Self:
        """Carry on from what `save` returned, or start afresh from no bytes."""
        tallies = cls()
        if saved:
            numbers = np.frombuffer(zlib.decompress(saved)).copy()
            tallies._expected, tallies._squared_errors, weights = np.split(
                numbers, [PATIENT_GROUPS, 2 * PATIENT_GROUPS]
            )
            tallies._weights = weights.reshape(tallies._weights.shape)
        return tallies

    def add(self, risks: Floats, labels: Ints, sample_weights: Floats, patient_checksums: Ints) -> None:
        """Add some predictions. A patient must always come with the same checksum, which picks their group."""
        groups = patient_checksums % PATIENT_GROUPS
        bins = ((logit(risks) - _LOWEST_LOG_ODDS) // _BIN_WIDTH).clip(0, _BIN_COUNT - 1).astype(np.int64)
        np.add.at(self._weights, (groups, labels, bins), sample_weights)
        np.add.at(self._expected, groups, sample_weights * risks)
        np.add.at(self._squared_errors, groups, sample_weights * (risks - labels) ** 2)

    def estimate(self) -> PerformanceEstimates:
        """Return the figures of all that has been added."""
        groups = np.arange(PATIENT_GROUPS)
        auroc, observed_expected, slope, brier = np.array(  # each has the whole sample's, then each replicate's
            [self._measure(groups), *(self._measure(np.delete(groups, group)) for group in groups)], np.float64
        ).T
        return PerformanceEstimates(
            auroc=_add_jackknife_interval(auroc, logit, expit),
            observed_expected=_add_jackknife_interval(observed_expected, np.log, np.exp),
            slope=_add_jackknife_interval(slope, np.positive, np.positive),
            brier=_add_jackknife_interval(brier, np.log, np.exp),
        )

    def _measure(self, groups: Ints) -> tuple[float | None, ...]:
        """Return some groups' figures, in the order of `PerformanceEstimates`."""
        weights = self._weights[groups].sum(axis=0)
        expected = self._expected[groups].sum()
        if not (weights.any(axis=1).all() and expected):
            return (None,) * len(PerformanceEstimates._fields)
        labels, bins = weights.nonzero()
        binned = measure_performance(_BIN_RISKS[bins], labels, weights[labels, bins])
        brier = self._squared_errors[groups].sum() / weights.sum()
        return binned.auroc, weights[1].sum() / expected, binned.slope, brier or None


def _add_jackknife_interval(
    values: Floats, to_scale: Callable[[Floats], Floats], from_scale: Callable[[Floats], Floats]
) -> MetricEstimate | None:
    """Return the first value, with an interval from the others. It is symmetric on the scale that `to_scale` gives."""
    if np.isnan(values).any():
        return None
    scaled = to_scale(values)
    standard_error = np.sqrt((PATIENT_GROUPS - 1) * scaled[1:].var())
    low, high = from_scale(scaled[0] + _T_QUANTILE * standard_error * np.array([-1, 1])).tolist()
    return MetricEstimate(float(values[0]), low, high)
