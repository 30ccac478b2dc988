"""Puts a patient's latest episode on one time axis: the risk, hidden states, measurements and treatments.

An *episode* is a period at risk, and a *slice* is one time step of it. A risk *as served* is the one given at the time.
"""

from math import isnan

import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats
from wardcast.errors import WardcastError
from wardcast.reasoning.node_roles import find_node_roles, read_nodes
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import phrase_duration
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.records.times import ALWAYS, DAY, HOUR, format_duration, format_instant, parse_duration, parse_instant
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.patient.lanes import Lane, TimelinePeriod, build_lanes
from wardcast.serving.patient.thinning import thin_series
from wardcast.serving.risks.live_patient import LivePatient
from wardcast.serving.risks.risk_service import require_patient
from wardcast.serving.risks.trajectory import StateProbabilities, TrajectoryResponse, load_trajectory
from wardcast.spec.display import name_hidden_node
from wardcast.versions.model import Model

WHOLE_EPISODE = "all"
_SPANS = (6 * HOUR, DAY, 3 * DAY, 7 * DAY)
_USUAL_SPAN = DAY
_LEAST_SLICES_IN_SPAN = 6


class SpanChoice(Struct):
    """A length of time that is worth offering for this episode."""

    span: str
    label: str


class RiskPoint(Struct, array_like=True):
    """A risk as it was served, with its 90% interval. The numbers are null where none was."""

    time: str
    probability: float | None = None
    low: float | None = None
    high: float | None = None
    model_version: int | None = None


class StatePoint(Struct, array_like=True):
    """A hidden node's likeliest state at one time. It is null where measurements were too old or too few for a risk."""

    time: str
    state: str | None = None
    probability: float | None = None


class HiddenLane(Struct):
    """A hidden node, such as an organ, over time. `latest` and `forecast` are null unless there is a risk to show."""

    name: str
    display: str
    states: list[str]
    points: list[StatePoint]
    latest: StatePoint | None
    forecast: StatePoint | None  # at the model's last horizon, by how such a state usually changes


class Timeline(Struct):
    """All that is drawn on the time axis, from `start` to `end`."""

    start: str
    end: str
    span: str
    spans: list[SpanChoice]
    risk: list[RiskPoint]  # the last is the present risk, if there is one
    hidden: list[HiddenLane]
    lanes: list[Lane]


def parse_span(text: str | None) -> int | None:
    """Return a span's length in ms, which is 0 for the whole episode, or None if none was asked for."""
    if text is None:
        return None
    if text == WHOLE_EPISODE:
        return 0
    if length := parse_duration(text):
        return length
    raise WardcastError(f'A span is a length of time, such as 24h, or "{WHOLE_EPISODE}".')


def find_first_drawn_time(model: Model, risk: CurrentRisk, now: int, span: int | None) -> int:
    """Return the time from which a timeline needs every fact, or `ALWAYS` if older ones could alter it.

    They can if it shows the whole episode, or if its choice of spans hangs on when the first measurement came.
    """
    if not (risk.in_care and risk.episodes):
        return ALWAYS
    start = risk.episodes[-1].start
    end = max(start, risk.as_of or start, now)
    lengths = _list_spans(model, end - start)
    if span is None:
        span = _USUAL_SPAN if _USUAL_SPAN in lengths else 0
    are_spans_sure = lengths == _list_spans(model, end - start + model.spec.episode.lookback)
    return end - span if are_spans_sure and 0 < span < end - start else ALWAYS


def _list_spans(model: Model, whole_length: int) -> list[int]:
    """Return the lengths of time that are worth offering."""
    step = model.spec.step
    return [length for length in _SPANS if step and _LEAST_SLICES_IN_SPAN * step <= length < whole_length]


def build_timeline(live: LivePatient, risk: CurrentRisk, facts: Floats, column: int, span: int | None) -> Timeline:
    """Return the last `span` of a patient's episode, with the risk at one of the model's horizons."""
    service = live.risk_service
    model = service.stored_model.model
    counts_from, whole = _find_whole_period(model, risk, facts, service.now())
    lengths = _list_spans(model, whole.end - whole.start)
    if span is None:
        span = _USUAL_SPAN if _USUAL_SPAN in lengths else 0
    is_whole = not 0 < span < whole.end - whole.start
    period = whole if is_whole else TimelinePeriod(whole.end - span, whole.end)

    trajectory = require_patient(load_trajectory(service, live.patient_risk.patient, since=period.start))
    has_risk = live.subject is not None
    counted_values = _list_counted_values(live.subject) if live.subject else {}
    choices = [SpanChoice(format_duration(length), _label_span(length)) for length in lengths]
    return Timeline(
        start=format_instant(period.start),
        end=format_instant(period.end),
        span=WHOLE_EPISODE if is_whole else format_duration(span),
        spans=[*choices, SpanChoice(WHOLE_EPISODE, "All")],
        risk=_list_risk_points(trajectory, live, column),
        hidden=[_build_hidden_lane(model, name, trajectory, has_risk=has_risk) for name in model.spec.hidden],
        lanes=build_lanes(model, facts, period, counts_from, counted_values),
    )


def _label_span(length: int) -> str:
    return "24 h" if length == DAY else phrase_duration(length)


def _find_whole_period(model: Model, risk: CurrentRisk, facts: Floats, now: int) -> tuple[int, TimelinePeriod]:
    """Return the time from which facts count towards the latest episode, and the period that shows all of it.

    That ends at the present for a patient in care, so that a silence shows as one.
    """
    is_measured = model.layout.is_measurement[facts[:, VARIABLE].astype(np.intp)]
    times = facts[is_measured, EFFECTIVE]
    start = risk.episodes[-1].start if risk.episodes else int(times.min(initial=now))
    counts_from = start - model.spec.episode.lookback
    end = max(start, risk.as_of or start, now if risk.in_care else int(times.max(initial=start)))
    return counts_from, TimelinePeriod(int(times[times >= counts_from].min(initial=start)), end)


def _list_counted_values(subject: Subject) -> dict[str, float]:
    """Return the latest value of each numeric variable, as a risk's inputs have it."""
    roles = find_node_roles(subject.model)
    return {
        roles[node].variables[0]: reading.value
        for node, reading in read_nodes(subject).items()
        if roles[node].kind == "last" and reading.has_value and not isnan(reading.value)
    }


def _list_risk_points(trajectory: TrajectoryResponse, live: LivePatient, column: int) -> list[RiskPoint]:
    served = [(past.time, past.risks[column], past.model_version) for past in trajectory.slices]
    present = live.patient_risk
    if live.subject and present.as_of:
        served.append((present.as_of, present.risks[column], present.model_version))
    points = [
        RiskPoint(time, risk.probability, *risk.interval, version) if risk.interval else RiskPoint(time)
        for time, risk, version in served
    ]
    times = np.array([parse_instant(point.time) for point in points], np.float64)
    probabilities = np.array([point.probability for point in points], np.float64)  # None becomes NaN
    return [points[row] for row in thin_series(times, probabilities)]


def _build_hidden_lane(model: Model, name: str, trajectory: TrajectoryResponse, *, has_risk: bool) -> HiddenLane:
    def find_likeliest(time: str, states: StateProbabilities) -> StatePoint:
        state = max(states[name], key=states[name].__getitem__)
        return StatePoint(time, state.replace("_", " "), round(states[name][state], 4))

    points = [
        find_likeliest(past.time, past.states) if past.status in (None, RiskStatusCode.OK) else StatePoint(past.time)
        for past in trajectory.slices
        if name in past.states
    ]
    latest = None
    forecast = None
    if has_risk and trajectory.states and trajectory.as_of:
        latest = find_likeliest(trajectory.as_of, trajectory.states)
        points.append(latest)
        if trajectory.forecast:
            forecast = find_likeliest(trajectory.forecast[-1].time, trajectory.forecast[-1].states)
    state_names = [state.replace("_", " ") for state in model.spec.hidden[name].states]
    return HiddenLane(name, name_hidden_node(model.spec, name), state_names, points, latest, forecast)
