"""Turns a patient's facts into *lanes*: one row of the timeline for each measurement and treatment.

A *fact* is one timed value, and `facts` is as `facts_to_array` gives it. Times are ms since the epoch, until they are
written into a lane.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats, Ints
from wardcast.bayes.explanation import format_percent
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Readings
from wardcast.features.soft_evidence import average_probabilities
from wardcast.reasoning.wording import add_unit, format_value
from wardcast.records.facts import DATED, VARIABLE
from wardcast.records.times import ALWAYS, SECOND, format_instant
from wardcast.serving.patient.thinning import thin_series
from wardcast.shipped.value_sets import collect_value_sets
from wardcast.spec.display import format_unit, name_variable
from wardcast.spec.variable_schema import VariableSpec
from wardcast.versions.model import Model

LaneKind = Literal["number", "category", "event", "dose", "rate", "running"]
"""A `rate` or `running` holds its value until the next point. An `event` has no value."""


class TimelinePeriod(NamedTuple):
    """The stretch of time that a timeline shows."""

    start: int
    end: int


class LatestValue(Struct):
    """A lane's last value in the episode, which may be from before the period shown."""

    time: str | None  # None for an event whose time is not known
    text: str  # with its unit
    flag: Literal["high", "low"] | None = None  # if it is outside the normal range
    counted_as: str | None = None  # what the risk took for it, if not this: dense readings count by their median


class Lane(Struct):
    """One variable over time."""

    variable: str
    display: str
    kind: LaneKind
    is_treatment: bool
    unit: str  # as a clinician writes it
    normal: tuple[float, float] | None
    points: list[tuple[str, float | str | None]]  # (time, value), oldest first
    is_thinned: bool  # whether only each short period's lowest and highest are among the points
    latest: LatestValue | None  # None for a therapy that is not recorded


def build_lanes(
    model: Model, facts: Floats, period: TimelinePeriod, counts_from: int, counted_values: Mapping[str, float]
) -> list[Lane]:
    """Return a lane for each variable with something to show, and for every therapy, in the model file's order.

    Args:
        model: The model whose facts these are.
        facts: One patient's. Measurements from before the period are needed only if it has none.
        period: The time that the points cover.
        counts_from: The time before which facts belong to an earlier episode, unless a score still reads them.
        counted_values: Each variable's latest value as the present risk has it.

    """
    scores = PatientScores(model.layout, facts)
    present_numbers = set(np.unique(facts[:, VARIABLE]).tolist())
    lanes = []
    for name, variable in model.spec.variables.items():
        kind = _choose_kind(variable)
        number = model.layout.variable_numbers[name]
        if kind is None or not (number in present_numbers or variable.reads or variable.treatment):
            continue
        readings = _read_drug_class(model, scores, name) if kind == "running" else scores.find_readings(name)
        earliest = min(counts_from, period.end - model.layout.score_lookbacks[number])
        readings = _select_readings(readings, kind, earliest, period.end)
        if len(readings.values) or variable.treatment:
            lanes.append(_build_lane(model, name, kind, readings, period, counted_values.get(name)))
    return lanes


def _choose_kind(variable: VariableSpec) -> LaneKind | None:
    """Return how a variable is drawn, or None if it is no measurement or treatment."""
    if variable.reads:
        return variable.reads
    if variable.is_measurement:
        return "category" if variable.categories else "number"
    is_act = variable.resource not in ("Patient", "Condition", "Encounter", "DiagnosticReport")
    return "event" if is_act or variable.treatment else None


def _select_readings(readings: Readings, kind: LaneKind, earliest: float, latest: int) -> Readings:
    """Return the readings between two times. An infusion or a support also keeps the one that was then in force."""
    first = int(readings.effective.searchsorted(earliest))
    stop = int(readings.effective.searchsorted(latest, "right"))
    if kind not in ("rate", "running"):
        return Readings(*(column[first:stop] for column in readings))
    if first and readings.values[first - 1] > 0:
        first -= 1
    rows = np.arange(first, stop)
    rows = rows[np.diff(readings.effective[rows], append=np.inf) > 0]  # of simultaneous ones, the last stands
    rows = rows[np.diff(readings.values[rows], prepend=0) != 0]
    return Readings(*(column[rows] for column in readings))


def _read_drug_class(model: Model, scores: PatientScores, name: str) -> Readings:
    """Return when a `running` variable ran, or nothing if its drugs' own lanes say all of that.

    A class, such as vasopressors, reads 0 once any of its drugs stops, though another may still be running.
    """
    own = scores.find_readings(name)
    members = [scores.find_readings(member) for member in _list_class_members(model, name)]
    if not members or not len(own.values):
        return own
    member_starts = np.concatenate([member.effective[member.values > 0] for member in members])
    if np.isin(own.effective[own.values > 0], member_starts).all():
        return Readings(*(column[:0] for column in own))
    times = np.unique(np.concatenate([readings.effective for readings in (own, *members)]))

    def find_running(readings: Readings) -> Floats:
        in_force: Floats = np.concatenate([[0], readings.values])[readings.effective.searchsorted(times, "right")]
        return (in_force > 0).astype(np.float64)

    return Readings(np.max([find_running(readings) for readings in (own, *members)], axis=0), times, times)


@lru_cache(maxsize=256)
def _list_class_members(model: Model, name: str) -> list[str]:
    """Return the infusions whose value sets are all among those of a variable, which has more."""
    spec = model.spec
    set_names = {
        other: set(collect_value_sets(variable.value_sets, spec.value_set_copies))
        for other, variable in spec.variables.items()
        if variable.reads in ("rate", "running")
    }
    return [other for other, names in set_names.items() if names and names < set_names[name]]


def _build_lane(
    model: Model, name: str, kind: LaneKind, readings: Readings, period: TimelinePeriod, counted_value: float | None
) -> Lane:
    variable = model.spec.variables[name]
    first = int(readings.effective.searchsorted(period.start))
    if kind in ("rate", "running") and first and readings.values[first - 1] > 0:
        first -= 1
    rows = first + thin_series(readings.effective[first:], readings.values[first:])
    is_thinned = len(rows) < len(readings.values) - first
    if kind == "event":
        rows = rows[readings.values[rows] == DATED]
    times = _format_times(readings.effective[rows])
    points = dict.fromkeys(zip(times, _list_point_values(variable, kind, readings, rows), strict=True))
    display = name_variable(model.spec, name)
    return Lane(
        variable=name,
        display=display if variable.display else display[0].upper() + display[1:],
        kind=kind,
        is_treatment=variable.treatment or variable.resource != "Observation",
        unit=format_unit(variable.unit),
        normal=variable.normal,
        points=list(points),
        is_thinned=is_thinned,
        latest=_describe_latest(variable, kind, readings, counted_value) if len(readings.values) else None,
    )


def _format_times(times: Floats) -> list[str]:
    """Do as `format_instant`, to each of many times."""
    instants = times.astype(np.int64)
    if (instants % SECOND).any() or (instants == ALWAYS).any():
        return list(map(format_instant, instants.tolist()))
    texts: list[str] = np.datetime_as_string(instants.astype("datetime64[ms]"), "s", "UTC").tolist()
    return texts


def _list_point_values(
    variable: VariableSpec, kind: LaneKind, readings: Readings, rows: Ints
) -> list[float | str | None]:
    if kind == "event":
        return [None] * len(rows)
    if kind == "category":
        return [_name_category(variable, readings, row) for row in rows.tolist()]
    values = readings.values[rows].tolist()
    rounded = {value: float(format_value(value, variable.normal)) for value in set(values)}
    return [rounded[value] for value in values]


def _name_category(variable: VariableSpec, readings: Readings, row: int) -> str:
    """Return the category at one reading's time or, if none is sure, a classifier's probabilities in words."""
    time = readings.effective[row]
    values = readings.values[readings.effective.searchsorted(time) : readings.effective.searchsorted(time, "right")]
    is_sure = values % 1 == 0
    if is_sure.any():
        return list(variable.categories)[int(values[is_sure][-1])].replace("_", " ")
    probabilities = average_probabilities(variable, values.tolist())
    return ", ".join(f"{name.replace('_', ' ')} {format_percent(share)}" for name, share in probabilities.items())


def _describe_latest(
    variable: VariableSpec, kind: LaneKind, readings: Readings, counted_value: float | None
) -> LatestValue:
    value = float(readings.values[-1])
    time = format_instant(int(readings.effective[-1]))
    if kind == "event":
        return LatestValue(time if value == DATED else None, "Recorded")
    if kind == "category":
        return LatestValue(time, _name_category(variable, readings, -1))
    if kind == "running" or (kind == "rate" and not value):
        return LatestValue(time, "Running" if value else "Stopped")

    def phrase(number: float) -> str:
        return add_unit(format_value(number, variable.normal), format_unit(variable.unit))

    latest = LatestValue(time, phrase(value))
    if variable.normal and not variable.normal[0] <= value <= variable.normal[1]:
        latest.flag = "high" if value > variable.normal[1] else "low"
    if counted_value is not None and phrase(counted_value) != latest.text:
        latest.counted_as = phrase(counted_value)
    return latest
