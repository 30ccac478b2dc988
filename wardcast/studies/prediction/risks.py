"""Predicts risks for the rows of a cohort's table, for `wardcast predict`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask
from wardcast.distinct_rows import DistinctRows, find_distinct_rows
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch
from wardcast.predictors.paired_risks import PairedRiskTotals, compare_risks
from wardcast.predictors.recent_risks import reuse_risks
from wardcast.progress import report_progress
from wardcast.reasoning.curves import compute_batch_curves, compute_curve_points, linearise_curve, name_curve_points
from wardcast.reasoning.subject import Subject, check_outcomes_estimable, find_horizon_column
from wardcast.reasoning.treatments import TreatedSubject, check_treatments
from wardcast.records.horizons import format_horizon
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_Answer = TypeVar("_Answer")


@dataclass(frozen=True, eq=False)
class OutcomeRisks:
    """The rows' risks of one outcome. A number is NaN in a row that has no risk, or if it was not asked for.

    Attributes:
        outcome: Its name.
        points: The times ahead by which risks are given, such as "5y".
        is_horizon: Whether each of those is one of the model's horizons, and not only a step of a curve.
        risks: Row x point.
        bounds: Row x point x (low, high).
        cautions: What must be shown with each row's risks, such as that they are only the rate in the patient's group.
        unsupported: Why the data cannot support the treatments that were set for each row, if it cannot.
        comparisons: Row x point x (the comparator's risk, the difference from it, and that difference's two bounds).
        totals: By point, the risks with treatments set and their comparators, added up over the rows.

    """

    outcome: str
    points: list[str]
    is_horizon: Mask
    risks: Floats
    bounds: Floats
    cautions: list[str]
    unsupported: list[str]
    comparisons: Floats
    totals: dict[str, PairedRiskTotals]


class RiskRequest(NamedTuple):
    """What to predict for every row."""

    do: Mapping[str, str]  # the treatments to set
    versus: Mapping[str, str] | None = None  # those to compare them with. By default, each row's own
    every_step: bool = False  # whether to give a curve, and not only the horizons
    intervals: bool = True


def predict(version: ModelVersion, features: FeatureBatch, has_risk: Mask, request: RiskRequest) -> list[OutcomeRisks]:
    """Return each outcome's risks, for the rows in `has_risk`. Rows that the model cannot tell apart are done once."""
    check_treatments(version.model, request.do)
    if request.versus and request.versus.keys() != request.do.keys():
        raise WardcastError("To compare two options, set the same treatments in each: --do rx=new --versus rx=old.")
    rows = np.flatnonzero(has_risk)
    distinct = find_distinct_rows(len(rows), _list_distinguishing_columns(version.model, features, rows))
    return [_predict_outcome(version, name, features, rows, distinct, request) for name in version.model.spec.outcomes]


@reuse_risks()
def answer_for_rows(
    version: ModelVersion,
    features: FeatureBatch,
    reasons: Sequence[str],
    horizon_column: int,
    answer: Callable[[Subject], _Answer],
    stage: str,
    *,
    shows_values: bool,
) -> list[_Answer | None]:
    """Return the answer to a question about each row, or None where it has one of the `reasons` for no risk.

    Rows that the model cannot tell apart share one answer. If that `shows_values`, their measurements must be equal
    too. `stage` is shown as the progress.
    """
    rows = np.flatnonzero([not reason for reason in reasons])
    columns = list(_list_distinguishing_columns(version.model, features, rows))
    if shows_values:
        columns += list(features.values[rows].T)
    distinct = find_distinct_rows(len(rows), columns)
    answers: list[_Answer | None] = [None] * len(reasons)
    for done, members in enumerate(distinct.list_members()):
        report_progress(stage, done, len(distinct.examples))
        shared_answer = answer(_build_row_subject(version, features, int(rows[members[0]]), horizon_column))
        for row in rows[members].tolist():
            answers[row] = shared_answer
    return answers


def _build_row_subject(version: ModelVersion, features: FeatureBatch, row: int, horizon_column: int) -> Subject:
    """Return one row as the subject of a question about one of the model's horizons."""
    return Subject(
        version,
        horizon_column,
        findings=features.findings[row],
        elapsed=features.elapsed[row],
        soft_evidence=features.soft_evidence[row],
        values=features.values[row],
        history=None if features.histories is None else features.histories[row],
    )


def _list_distinguishing_columns(model: Model, features: FeatureBatch, rows: Ints) -> Iterator[NDArray[Any]]:
    """Yield columns for some rows, such that two rows which are equal in all of them get the same risks."""
    if model.keeps_values or features.histories is not None:
        yield rows
        return
    yield from np.ascontiguousarray(features.findings[rows].T)
    yield features.elapsed[rows].astype(np.int32)
    if any(features.soft_evidence):
        yield np.array([row if features.soft_evidence[row] else -1 for row in rows.tolist()])


def _predict_outcome(
    version: ModelVersion,
    outcome: str,
    features: FeatureBatch,
    rows: Ints,
    distinct: DistinctRows,
    request: RiskRequest,
) -> OutcomeRisks:
    horizons = version.model.spec.outcomes[outcome].horizons
    forecasts = [forecast for forecast in version.forecasts if forecast.interval.outcome_name == outcome]
    points = list(name_curve_points(forecasts, horizons[-1], every_step=request.every_step).values())
    shape = len(features), len(points)
    result = OutcomeRisks(
        outcome=outcome,
        points=points,
        is_horizon=np.isin(points, list(map(format_horizon, horizons))),
        risks=np.full(shape, np.nan),
        bounds=np.full((*shape, 2), np.nan) if request.intervals else np.broadcast_to(np.nan, (*shape, 2)),
        cautions=[""] * len(features),
        unsupported=[""] * len(features),
        comparisons=np.full((*shape, 4), np.nan) if request.do else np.broadcast_to(np.nan, (*shape, 4)),
        totals=defaultdict(PairedRiskTotals),
    )
    if request.do:
        last_column = find_horizon_column(version.model, outcome) + len(horizons) - 1
        for done, members in enumerate(distinct.list_members()):
            report_progress("Setting treatments", done, len(distinct.examples))
            subject = _build_row_subject(version, features, int(rows[members[0]]), last_column)
            _fill_treated_rows(result, rows[members].tolist(), subject, request)
    elif len(rows):
        report_progress("Predicting")
        check_outcomes_estimable(version, outcome)
        examples = features.select(rows[distinct.examples])
        risks, bounds = compute_batch_curves(
            forecasts, examples, horizons[-1], every_step=request.every_step, intervals=request.intervals
        )
        result.risks[rows] = risks[distinct.groups]
        if request.intervals:
            result.bounds[rows] = bounds[distinct.groups]
        if any(cautions := version.list_cautions(examples, outcome)):
            for row, group in zip(rows.tolist(), distinct.groups.tolist(), strict=True):
                result.cautions[row] = cautions[group]
    return result


def _fill_treated_rows(result: OutcomeRisks, rows: Sequence[int], subject: Subject, request: RiskRequest) -> None:
    """Write into `result` the risks of some equal rows with treatments set, each compared with its comparator."""
    versus = request.versus
    treated = TreatedSubject.from_treatments(subject, request.do)
    comparator = TreatedSubject.from_treatments(subject, versus) if versus else treated.with_real_treatments()
    reasons = [*treated.find_unsupported_reasons(), *(comparator.find_unsupported_reasons() if versus else ())]
    points = compute_curve_points(treated.subject, treated.forecasts, every_step=request.every_step)
    risks = linearise_curve(treated, every_step=request.every_step)
    comparator_risks = linearise_curve(comparator, every_step=request.every_step)
    for column, (point, risk, comparator_risk) in enumerate(zip(points, risks, comparator_risks, strict=True)):
        comparison = compare_risks(risk, comparator_risk)
        result.risks[rows, column] = point.probability
        result.comparisons[rows, column] = comparison.comparator, comparison.difference, *comparison.interval
        if request.intervals:
            result.bounds[rows, column] = point.interval
        result.totals[point.after].add(risk, comparator_risk, len(rows))
    for row in rows:
        result.unsupported[row] = " ".join(dict.fromkeys(reasons))
