"""Risks for the rows of a cohort's table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from wardcast.arrays import Floats, States
from wardcast.features.discretisation import INELIGIBLE
from wardcast.features.slice_runs import SliceRun
from wardcast.predictors.forecast import FeatureBatch
from wardcast.reasoning.curves import RiskCurvePoint, compute_curve_points
from wardcast.reasoning.subject import Subject, find_horizon_column
from wardcast.reasoning.treatments import TreatedSubject, check_treatments
from wardcast.records.facts import EFFECTIVE, KNOWN, VARIABLE
from wardcast.records.times import format_duration
from wardcast.scoring.status import RiskStatusCode, check_required_inputs
from wardcast.studies.cohort import compute_feature_values, mark_unobserved
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion


class TableVisit(NamedTuple):
    where: str
    facts: Floats  # all of its patient's
    time: int | None  # None for the start of the episode
    unanswered_variables: Collection[str] = ()  # the occurrences of which the row says neither yes nor no
    refusal: str | None = None  # why the row could not be read


class RowPrediction(NamedTuple):
    row: int
    outcome: str
    horizon: str
    point: RiskCurvePoint | None  # None for one whom the model does not cover
    unsupported: str
    reason: str = ""  # why there is no point


def build_visit_features(
    version: ModelVersion, visits: Sequence[TableVisit], absent: Collection[str]
) -> tuple[FeatureBatch, list[str]]:
    """Return what each row knew by its time, and the reason that it has no risk, which is empty if it has one.

    To an exact model, a column that is `absent` is unknown. It does not say "no", or "not ordered".
    """
    model = version.model
    runs = [_run(model, visit) for visit in visits]
    nothing = SliceRun(visits[0].facts[:0], 0, range(0), 0)
    values = compute_feature_values(model, [run or nothing for run in runs])
    findings = model.discretiser.discretise(values.nodes)
    reasons = [
        visit.refusal or _reason_for_no_risk(model, run, values.nodes[row], findings[row], values.required[row])
        for row, (visit, run) in enumerate(zip(visits, runs, strict=True))
    ]
    for case, visit in zip(findings, visits, strict=True):
        mark_unobserved(model, case, {*absent, *visit.unanswered_variables})
    return FeatureBatch(findings, values.elapsed, values.soft_evidence), reasons


def _run(model: Model, visit: TableVisit) -> SliceRun | None:
    """Return a visit's current slice, or None if no episode has begun by then."""
    facts = visit.facts
    starts = facts[facts[:, VARIABLE] == model.layout.variable_numbers[model.spec.episode.starts], EFFECTIVE]
    if visit.time is not None:
        starts = starts[starts <= visit.time]
    if not len(starts):
        return None
    start = int(starts.max())
    time = start if visit.time is None else visit.time
    number = -((start - time) // model.layout.step)
    return SliceRun(facts[facts[:, KNOWN] <= time], start, range(number, number), time)


def _reason_for_no_risk(model: Model, run: SliceRun | None, values: Floats, findings: States, required: Floats) -> str:
    """Return why the model in service would give a slice no risk; nothing if it would give one."""
    if run is None or run.as_of is None:
        return f"No episode has begun. Give its date in a column {model.spec.episode.starts}."
    obstacle = model.discretiser.find_failed_rule(values[None], findings[None])
    if obstacle and obstacle[0] == INELIGIBLE:
        return obstacle[1].reason
    if run.closed.stop * model.layout.step > model.layout.longest_episode:
        return f"The model covers only the first {format_duration(model.layout.longest_episode)} of an episode."
    status, reason = check_required_inputs(model.spec, required).status_at(run.as_of)
    return "" if status == RiskStatusCode.OK else reason or str(status)


def predict(
    version: ModelVersion,
    visits: Sequence[TableVisit],
    absent: Collection[str],
    do: Mapping[str, str],
    *,
    every_step: bool = False,
) -> Iterator[RowPrediction]:
    model = version.model
    check_treatments(model, do)
    moments, reasons = build_visit_features(version, visits, absent)
    for row, own in enumerate(zip(*moments, strict=True)):
        for name, outcome in model.spec.outcomes.items():
            horizons = list(map(format_duration, outcome.horizons))
            if reasons[row]:
                yield from (RowPrediction(row, name, horizon, None, "", reasons[row]) for horizon in horizons)
                continue
            subject = Subject(version, find_horizon_column(model, name) + len(horizons) - 1, *own)
            if do:
                treated = TreatedSubject.from_treatments(subject, do)
                found = compute_curve_points(treated.subject, treated.readouts, every_step=every_step)
                gaps = " ".join(treated.find_unsupported_reasons())
            else:
                found, gaps = compute_curve_points(subject, subject.readouts, every_step=every_step), ""
            yield from (RowPrediction(row, name, point.after, point, gaps) for point in found)
