"""Puts the cross-validation of a fit into the figures and sentences that `wardcast fit` prints and keeps.

An *interval* is a stretch ahead for which one network predicts one outcome, and is named as in `sepsis:6h`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wardcast.evaluation.fit_check import (
    MIN_PATIENTS_PER_CLASS,
    FitCheck,
    FitVerdict,
    check_held_out_risks,
    is_far_from_one,
)
from wardcast.evaluation.performance import MetricEstimate
from wardcast.predictors.held_out import HeldOutRisks

_DIGITS_KEPT = 4


def check_fit(held_out: HeldOutRisks) -> FitCheck:
    """Judge the risks that a predictor's cross-validation gave."""
    lessons = held_out.lessons
    labels = lessons.labels.astype(np.float64)
    return check_held_out_risks(
        held_out.risks, labels, lessons.weights, lessons.patient_checksums, lessons.slice_numbers
    )


def report_checks(check_by_interval: Mapping[str, FitCheck], order_warnings: Sequence[str]) -> dict[str, Any]:
    """Return the entries `cross_validation` and `warnings` of a fit's origin, as plain JSON."""
    figures = {
        interval: {
            "auroc": _as_json(check.auroc),
            "slope": _as_json(check.slope),
            "observed_expected": _as_json(check.observed_expected),
            "verdict": check.verdict.value,
        }
        for interval, check in check_by_interval.items()
    }
    warnings = [describe_fault(interval, check) for interval, check in check_by_interval.items()]
    return {"cross_validation": figures, "warnings": [*filter(None, warnings), *order_warnings]}


def describe_fault(subject: str, check: FitCheck) -> str | None:
    """Return what is wrong with the risks of `subject`, and the cure, or None if nothing is."""
    if check.auroc is None:
        return (
            f"Too few patients to check the risk of {subject}: that takes at least {MIN_PATIENTS_PER_CLASS} with the "
            "outcome, and as many without. Do not rely on it until it has been validated on more."
        )
    auroc = f"its cross-validated AUROC is {_format_estimate(check.auroc)}"
    if check.verdict == FitVerdict.TOO_FEW_PATIENTS:
        return (
            f"Too few patients to tell whether the risk of {subject} beats chance: {auroc}. "
            "Do not rely on it until it has been validated on more."
        )
    if check.verdict == FitVerdict.NO_BETTER_THAN_CHANCE:
        return (
            f"The risk of {subject} is {'no' if check.auroc.low <= 0.5 else 'hardly'} better than chance: {auroc}, and "
            "chance is 0.5. Do not use it to tell patients apart. Check the outcome, or add patients or better inputs."
        )
    if check.slope and is_far_from_one(check.slope):
        fault = (
            'too extreme. Use "readout: weighted", or fewer nodes or states'
            if check.slope.value < 1
            else "too close to the average. Weaken the priors"
        )
        return (
            f"The risk of {subject} is badly calibrated: its cross-validated slope is {_format_estimate(check.slope)}, "
            f"and should be 1. Its risks are {fault}."
        )
    if check.observed_expected and is_far_from_one(check.observed_expected):
        return (
            f"The risk of {subject} is badly calibrated: in cross-validation, there were "
            f"{_format_estimate(check.observed_expected)} onsets for each that it expected. Check the priors, and use "
            "fewer nodes or states."
        )
    return None


def _as_json(estimate: MetricEstimate | None) -> dict[str, float] | None:
    return None if estimate is None else {key: round(part, _DIGITS_KEPT) for key, part in estimate._asdict().items()}


def _format_estimate(estimate: MetricEstimate) -> str:
    return f"{estimate.value:.2f} (95% interval {estimate.low:.2f} to {estimate.high:.2f})"
