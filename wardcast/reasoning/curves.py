"""A patient's risk by each step ahead, as things are and under each combination of treatments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import MISSING
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import IntervalForecast, predict_horizons
from wardcast.predictors.paired_risks import LinearisedRisk, compare_risks, linearise_risks
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.treatments import TreatedSubject, treatment_nodes
from wardcast.records.horizons import format_horizon

MAX_THERAPY_COMBINATIONS = 64


@dataclass(frozen=True)
class RiskCurvePoint:
    """The cumulative risk of an onset within the time `after`, such as `2y`, with its 90% credible interval."""

    after: str
    probability: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class RiskCurve:
    """The risk by each step ahead under one therapy, which is a state for each treatment."""

    therapy: dict[str, str]  # empty for the patient as they are
    points: list[RiskCurvePoint]
    unsupported: list[str]  # why the data cannot support this therapy's curve, if it cannot
    # The risk at the horizon less that under the recorded therapy, and its 90% credible interval. None for the
    # patient's own curve, or if the data cannot support either therapy.
    difference: float | None = None
    difference_interval: tuple[float, float] | None = None


def curves(subject: Subject) -> list[RiskCurve]:
    """Return the patient's own curve up to the horizon, then the therapies' from the lowest risk up.

    Those that no data supports come last. The order ranks the therapies only if the model is causal.
    """
    options = {
        tuple(therapy.items()): TreatedSubject.from_treatments(subject, therapy) for therapy in list_therapies(subject)
    }
    recorded_risk = None
    if options:
        recorded = next(iter(options.values())).with_real_treatments()  # the same for all, which set the same nodes
        recorded_risk = None if recorded.find_unsupported_reasons() else recorded.linearise_risk()
    therapy_curves = []
    for therapy, treated in options.items():
        points = compute_curve_points(treated.subject, treated.forecasts)
        curve = RiskCurve(dict(therapy), points, treated.find_unsupported_reasons())
        if recorded_risk and not curve.unsupported:
            comparison = compare_risks(treated.linearise_risk(), recorded_risk)
            curve = replace(curve, difference=comparison.difference, difference_interval=comparison.interval)
        therapy_curves.append(curve)
    therapy_curves.sort(key=lambda curve: (bool(curve.unsupported), curve.points[-1].probability))
    return [RiskCurve({}, compute_curve_points(subject, subject.forecasts), []), *therapy_curves]


def compute_curve_points(
    subject: Subject, forecasts: Sequence[IntervalForecast], *, every_step: bool = True
) -> list[RiskCurvePoint]:
    """Return the subject's risk up to the horizon: at `every_step` that the forecasts have, or only at the horizons."""
    subject.check_predictable()
    features = subject.build_feature_batch()
    names = name_curve_points(forecasts, subject.horizon_length, every_step=every_step).values()
    risks, bounds = compute_batch_curves(forecasts, features, subject.horizon_length, every_step=every_step)
    return list(map(RiskCurvePoint, names, risks[0].tolist(), map(tuple, bounds[0].tolist())))


def name_curve_points(
    forecasts: Sequence[IntervalForecast], horizon_length: int, *, every_step: bool
) -> dict[int, str]:
    """Return the name of each point up to a horizon in ms, such as `2y`, by its place among those that are reported."""
    forecasts = [replace(forecast, reports_every_step=every_step) for forecast in forecasts]
    times = [forecast.interval.until * (step + 1) for forecast in forecasts for step in forecast.reported_steps]
    return {column: format_horizon(time) for column, time in enumerate(times) if time <= horizon_length}


def compute_batch_curves(
    forecasts: Sequence[IntervalForecast],
    features: FeatureBatch,
    horizon_length: int,
    *,
    every_step: bool,
    intervals: bool = True,
) -> tuple[Floats, Floats]:
    """Return the risks at the points of `name_curve_points`, as slice x point, and their bounds, with a third axis.

    Without `intervals`, which can be slow, the bounds are NaN.
    """
    columns = list(name_curve_points(forecasts, horizon_length, every_step=every_step))
    forecasts = [replace(forecast, reports_every_step=every_step) for forecast in forecasts]
    if intervals:
        _, risks, bounds = predict_with_intervals(forecasts, features)
        return risks[:, columns], bounds[:, columns]
    risks = predict_horizons(forecasts, features)[:, columns]
    return risks, np.broadcast_to(np.nan, (*risks.shape, 2))


def linearise_curve(treated: TreatedSubject, *, every_step: bool) -> list[LinearisedRisk]:
    """Return the risks of `compute_curve_points`, in the form that gives a difference its interval."""
    forecasts = [replace(forecast, reports_every_step=every_step) for forecast in treated.forecasts]
    return linearise_risks(forecasts, treated.subject.build_feature_batch())


def list_therapies(subject: Subject) -> list[dict[str, str]]:
    """Return every combination of states of the treatments that lead to the outcome, or none if there are too many."""
    interval = subject.predictor.interval
    graph = interval.graph
    ancestors = graph.ancestry([0, *map(graph.index, interval.previous_nodes.values())])  # those act in later steps
    nodes = [name for name in treatment_nodes(subject) if graph.index(name) in ancestors]
    choices = [[state for state in subject.model.discretiser.states[name] if state != MISSING] for name in nodes]
    if not nodes or prod(map(len, choices)) > MAX_THERAPY_COMBINATIONS:
        return []
    return [dict(zip(nodes, states, strict=True)) for states in product(*choices)]
