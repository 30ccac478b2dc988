"""A patient's risk by each step ahead, as things are and under each combination of therapy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from wardcast.features.discretisation import MISSING
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import Readout, Stepwise
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.treatments import TreatedSubject, treatment_nodes
from wardcast.records.times import format_duration

MAX_THERAPY_COMBINATIONS = 64


@dataclass(frozen=True)
class RiskCurvePoint:
    after: str
    probability: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class RiskCurve:
    therapy: dict[str, str]  # empty for the patient as they are
    points: list[RiskCurvePoint]
    unsupported: list[str]


def compute_risk_curves(subject: Subject) -> list[RiskCurve]:
    """Return the patient's own curve up to the horizon, then the therapies from the lowest risk up.

    Those that no data supports come last. The order ranks the therapies only if the model is causal.
    """
    graph, states = subject.readouts[0].interval.graph, subject.model.discretiser.states
    nodes = [name for name in treatment_nodes(subject) if graph.index(name) in graph.ancestry([0])]
    choices, therapies = [[state for state in states[name] if state != MISSING] for name in nodes], []
    for own in product(*choices) if nodes and prod(map(len, choices)) <= MAX_THERAPY_COMBINATIONS else ():
        treated = TreatedSubject.from_treatments(subject, therapy := dict(zip(nodes, own, strict=True)))
        therapies.append(
            RiskCurve(
                therapy, compute_curve_points(treated.subject, treated.readouts), treated.find_unsupported_reasons()
            )
        )
    therapies.sort(key=lambda one: (bool(one.unsupported), one.points[-1].probability))
    return [RiskCurve({}, compute_curve_points(subject, subject.readouts), []), *therapies]


def compute_curve_points(
    subject: Subject, readouts: Sequence[Readout], *, every_step: bool = True
) -> list[RiskCurvePoint]:
    subject.check_predictable()
    readouts = [replace(one, every_step=True) if every_step and isinstance(one, Stepwise) else one for one in readouts]
    _, risks, intervals = predict_with_intervals(readouts, subject.build_feature_batch())
    ends = intervals[0].tolist()
    times = [one.interval.until * (step + 1) for one in readouts for step in one.reached]
    rows = zip(times, risks[0].tolist(), ends, strict=True)
    last = subject.model.horizons[subject.horizon_column][1]
    return [
        RiskCurvePoint(format_duration(time), risk, (low, high)) for time, risk, (low, high) in rows if time <= last
    ]
