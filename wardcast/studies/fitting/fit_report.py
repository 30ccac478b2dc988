"""Puts the cross-validation of a fit into the figures and sentences that `wardcast fit` prints and keeps.

An *interval* is a stretch ahead for which one network predicts one outcome, and is named as in `sepsis:6h`.
"""

from collections import Counter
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
from wardcast.versions.version import ModelVersion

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


def report_standings(version: ModelVersion) -> list[dict[str, Any]]:
    """Return the entry `groups` of a fit's origin: each group's cross-validated AUROC, and what it is given."""
    return [
        {
            "outcome": predictor.interval.outcome_name,
            "group": standing.group,
            "auroc": _as_json(standing.auroc),
            "falls_back": standing.falls_back,
        }
        for predictor in version.predictors
        for standing in predictor.list_standings()
    ]


def describe_fallbacks(*versions: ModelVersion) -> list[str]:
    """Return a sentence for each group that is given its own rate: by one version, or by some of the folds' fits."""
    fallback_counts = Counter(
        (predictor.interval.outcome_name, standing.group)
        for version in versions
        for predictor in version.predictors
        for standing in predictor.list_standings()
        if standing.falls_back
    )
    sentences = []
    for (outcome, group), count in fallback_counts.items():
        groups = versions[0].model.spec.outcomes[outcome].groups
        whose = (
            f"every patient with {groups.by}={group} is given that group's" if groups else "every patient is given the"
        )
        folds = f" in {count} of {len(versions)} folds" if len(versions) > 1 else ""
        sentences.append(
            f"For {outcome}, {whose} average risk{folds}: the model has not been shown to tell them apart better than "
            "chance. That lasts until it does so in service, or in a fit on more patients."
        )
    return sentences


def describe_fault(subject: str, check: FitCheck) -> str | None:
    """Return what is wrong with the risks of `subject`, and the cure, or None if nothing is."""
    if check.auroc is None:
        return (
            f"Too few patients to check the risk of {subject}: that takes at least {MIN_PATIENTS_PER_CLASS} with the "
            "outcome, and as many without. Do not rely on it until it has been validated on more."
        )
    auroc = f"its cross-validated AUROC is {check.auroc.describe()}"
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
            'too extreme. Use fewer nodes or states, or "readout: weighted" or, with continuous nodes, "hazard"'
            if check.slope.value < 1
            else "too close to the average. Weaken the priors"
        )
        return (
            f"The risk of {subject} is badly calibrated: its cross-validated slope is {check.slope.describe()}, "
            f"and should be 1. Its risks are {fault}."
        )
    if check.observed_expected and is_far_from_one(check.observed_expected):
        return (
            f"The risk of {subject} is badly calibrated: in cross-validation, there were "
            f"{check.observed_expected.describe()} onsets for each that it expected. Check the priors, and use "
            "fewer nodes or states."
        )
    return None


def _as_json(estimate: MetricEstimate | None) -> dict[str, float] | None:
    return None if estimate is None else {key: round(part, _DIGITS_KEPT) for key, part in estimate._asdict().items()}
