"""What a validation finds, and what its reader must be warned of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wardcast.scoring.alert_burden import AlertBurdenReport
from wardcast.studies.exclusions import UNDATED_OUTCOME
from wardcast.studies.metrics import MetricEstimate, ValidationMetrics

MIN_EVENTS = 100
MIN_NON_EVENTS = 20


@dataclass(frozen=True)
class HorizonResult:
    outcome: str
    horizon: str
    model: ValidationMetrics
    others: dict[str, ValidationMetrics]  # always cross-validated in this cohort
    auc_gains: dict[str, MetricEstimate | None]  # the model's AUC less each other's
    subgroups: dict[str, ValidationMetrics]
    treat_all: list[float]
    without_event: int  # episodes that are known not to have had the outcome by the horizon


@dataclass(frozen=True)
class RoutingAccuracy:
    classifier: str
    oversampled: bool
    patients: int  # whose class is known
    accuracy: float
    majority: float  # the accuracy of always guessing the commonest class


@dataclass(frozen=True)
class ValidationReport:
    model: str
    title: str
    design: str  # "external" or "cross-validation"
    folds: int
    resamples: int
    landmark: str
    patients: int
    episodes: int
    left_out: int  # patients with no eligible episode at risk at the landmark
    left_out_reasons: dict[str, int]  # all that was read and not judged
    overlap: int | None  # episodes that the model was fitted on; None if that cannot be told
    missing: dict[str, float]  # the share of episodes with no value, by node
    thresholds: list[float]
    results: list[HorizonResult]
    routing: RoutingAccuracy | None
    warnings: list[str]
    alerts: list[AlertBurdenReport]


def generate_warnings(
    results: list[HorizonResult], seen: int | None, episodes: int, absent: list[str], left_out: Mapping[str, int]
) -> Iterator[str]:
    if seen:
        yield (
            f"{seen:,} of these {episodes:,} episodes were in the training data, so the figures are too good. "
            f"Use --folds, or other patients."
        )
    if seen is None:
        yield "This fit keeps no record of its patients. Make sure that none of these were in its training data."
    if undated := left_out.get(UNDATED_OUTCOME):
        yield (
            f"Episodes whose outcome has no time of onset: {undated:,}. The dated ones are weighted to stand for them, "
            "except in the fit of a Cox model and in the figures on alerts. Send the times of onset."
        )
    for one in results:
        if one.model.auc is None:
            yield (
                f"{one.outcome} at {one.horizon} cannot be judged: too few were followed that long, or had the outcome."
            )
        elif one.model.events < MIN_EVENTS:
            yield (
                f"{one.outcome} at {one.horizon} has only {one.model.events} events. "
                f"About {MIN_EVENTS} are needed to judge calibration."
            )
        if one.model.auc and one.without_event < MIN_NON_EVENTS:
            yield (
                f"{one.outcome} at {one.horizon} rests on too few who were followed that long without it: "
                f"{one.without_event}. Do not rely on its figures."
            )
    if absent:
        yield f"No patient has any record of: {', '.join(absent)}. If the data has them, check their headings or codes."
