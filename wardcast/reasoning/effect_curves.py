"""Describes what a model has learned of each variable: its odds ratio against normal, across its values.

A variable may have several *nodes* (features), such as its latest, highest and lowest values. A curve moves all of
those together, as in a patient whose value has been steady, and holds everything else as in `typical_patient.py`.
Treatments and the rest of the pattern of care have no curves. A part of a curve may be *stated* and not learned: the
model file's `least_effects` set a floor that holds whatever the data shows, and its `starting_effects` are only scaled.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp, log, nan

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.explanation import NOTABLE_LOG_ODDS
from wardcast.phrases import join_phrases
from wardcast.reasoning.node_roles import NodeRole
from wardcast.reasoning.typical_patient import TypicalPatient, list_usual_values, read_value, round_within
from wardcast.reasoning.wording import format_odds_ratio
from wardcast.spec.clinical import LEVEL_KINDS

SMALLEST_LISTED_CHANGE = log(1.01)
"""Between two versions, a smaller move in log odds is not listed."""
_CURVE_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True)
class CurvePoint:
    """A variable's odds ratio at one value."""

    value: float  # in the model's unit; for a category, its number
    text: str  # the value with its unit or, where the whole bin has this odds ratio, the bin
    odds_ratio: float
    stated_odds_ratio: float  # the part of it that rests on the model file's effects; 1 if it is all learned


@dataclass(frozen=True)
class EffectCurve:
    """One variable's odds ratios against its normal value."""

    name: str
    display: str
    is_number: bool  # and not a category
    unit: str | None
    normal: tuple[float, float] | None
    reference: CurvePoint  # the middle of its normal range, or else its median or commonest value
    points: list[CurvePoint]  # at least one in each state of its latest value, from the lowest up
    spread: float  # the highest odds ratio over the lowest
    text: str


@dataclass(frozen=True)
class CurveChange:
    """How one variable's curve differs from an earlier version's, at the same values."""

    name: str
    display: str
    points: list[CurvePoint]
    odds_ratios_before: list[float] | None  # None if the earlier version has no such curve
    change: float  # the largest move at any point, in log odds
    text: str


def list_effect_curves(patient: TypicalPatient) -> list[EffectCurve]:
    """Return the curve of each of the patient's own variables, the one that spreads furthest first."""
    curves = (_trace_curve(patient, name, nodes) for name, nodes in _group_moving_nodes(patient).items())
    return sorted(curves, key=lambda curve: -curve.spread)


def compare_effect_curves(old: TypicalPatient, new: TypicalPatient) -> list[CurveChange]:
    """Return the new version's curves that differ from the old one's, the one that moved most first.

    The old version is asked at the new one's values, so the two need not have the same cuts.
    """
    curve_changes = [_compare_curve(curve, before) for curve, before in pair_effect_curves(old, new)]
    listed = [change for change in curve_changes if change.change >= SMALLEST_LISTED_CHANGE]
    return sorted(listed, key=lambda change: -change.change)


def pair_effect_curves(old: TypicalPatient | None, new: TypicalPatient) -> list[tuple[EffectCurve, Floats | None]]:
    """Return each of the new version's curves, with the old one's log odds ratios at its points, if it has any."""
    old_groups = _group_moving_nodes(old) if old else {}
    new_groups = _group_moving_nodes(new)
    pairs = []
    for curve in list_effect_curves(new):
        old_nodes = old_groups.get(curve.name)
        before = None
        if old and old_nodes and _describe_scale(old, old_nodes[0]) == _describe_scale(new, new_groups[curve.name][0]):
            before = _predict_log_ratios(old, old_nodes, curve.reference.value, [point.value for point in curve.points])
        pairs.append((curve, before))
    return pairs


def _group_moving_nodes(patient: TypicalPatient) -> dict[str, list[NodeRole]]:
    """Return the nodes that each curve moves, the latest value first. With none on the variable's scale, it is one."""
    nodes_by_quantity = defaultdict[str, list[NodeRole]](list)
    for role in sorted(patient.roles.values(), key=lambda role: (role.kind != "last", not role.is_latest)):
        if (role.cuts or role.is_continuous) and not role.is_care:
            nodes_by_quantity[role.quantity].append(role)
    return {
        quantity: [role for role in nodes if role.kind in LEVEL_KINDS] or nodes[:1]
        for quantity, nodes in nodes_by_quantity.items()
    }


def _describe_scale(patient: TypicalPatient, role: NodeRole) -> object:
    """Return what a curve's values mean: a unit, or a list of categories."""
    wording = patient.wordings[role.name]
    return role.kind in LEVEL_KINDS or role.kind, wording.unit if wording.is_number else role.states


def _predict_log_ratios(
    patient: TypicalPatient, nodes: Sequence[NodeRole], reference: float, values: Sequence[float]
) -> Floats:
    """Return the log odds with the nodes at each value, less those at the reference."""
    measured = patient.read_as_measured([role.name for role in nodes])
    variants = [measured | {role.name: read_value(role, value) for role in nodes} for value in (reference, *values)]
    log_odds = patient.predict_log_odds(variants)
    log_ratios: Floats = log_odds[1:] - log_odds[0]
    return log_ratios


def _choose_reference_value(patient: TypicalPatient, role: NodeRole) -> float:
    """Return a round value in a node's normal state, near the middle of its normal range if it has one."""
    if role.is_continuous and not role.normal:
        [median] = list_usual_values(patient.predictor, role, [0.5])
        return median
    normal_state = patient.states.measured[role.name]
    if not role.normal:
        return patient.read_state(role.name, normal_state).value
    above, at_most = role.find_bounds(normal_state)
    low, high = role.normal
    return round_within((low + high) / 2, max(above, low), min(at_most, high))


def _choose_values(patient: TypicalPatient, nodes: Sequence[NodeRole], reference: float) -> list[float]:
    """Return a value in each of the first node's states, and more at the ends if another node's cuts go further.

    A continuous node's values are instead spread over its distribution.
    """
    first, *others = nodes
    if first.is_continuous:
        return sorted({reference, *list_usual_values(patient.predictor, first, _CURVE_QUANTILES)})
    reference_state = read_value(first, reference).state
    values = [
        reference if state == reference_state else patient.read_state(first.name, state).value
        for state in range(len(first.cuts) + 1)
        if state != first.missing_state and first.is_possible(state)
    ]
    for role in others:
        if not role.cuts:
            continue
        top_state = len(role.cuts)
        if role.cuts[0] < values[0] and role.is_possible(0):
            values.insert(0, patient.read_state(role.name, 0).value)
        if role.cuts[-1] >= values[-1] and role.is_possible(top_state):
            values.append(patient.read_state(role.name, top_state).value)
    return values


def _trace_curve(patient: TypicalPatient, name: str, nodes: Sequence[NodeRole]) -> EffectCurve:
    first = nodes[0]
    wording = patient.wordings[first.name]
    reference = _choose_reference_value(patient, first)
    values = _choose_values(patient, nodes, reference)
    log_ratios = _predict_log_ratios(patient, nodes, reference, values)

    def sum_stated_effects(value: float) -> float:
        return patient.sum_stated_effects({role.name: read_value(role, value) for role in nodes})

    stated_at_reference = sum_stated_effects(reference)

    def build_point(value: float, log_ratio: float) -> CurvePoint:
        reading = read_value(first, value)
        text = wording.phrase_amount(reading if len(nodes) > 1 or first.is_continuous else reading._replace(value=nan))
        return CurvePoint(value, text, exp(log_ratio), exp(sum_stated_effects(value) - stated_at_reference))

    points = list(map(build_point, values, log_ratios.tolist()))
    reference_point = build_point(reference, 0.0)
    display = wording.display if len(nodes) > 1 else wording.title
    return EffectCurve(
        name=name,
        display=display,
        is_number=wording.is_number,
        unit=wording.unit or None,
        normal=first.normal,
        reference=reference_point,
        points=points,
        spread=exp(np.ptp(log_ratios)),
        text=_describe_curve(display, reference_point, points, is_number=wording.is_number)
        + _describe_stated_part(reference_point, points),
    )


def _describe_curve(display: str, reference: CurvePoint, points: Sequence[CurvePoint], *, is_number: bool) -> str:
    """Return a sentence with each category's odds ratio, or with a number's furthest on either side of normal."""
    notable = [point for point in points if abs(log(point.odds_ratio)) >= NOTABLE_LOG_ODDS]
    if is_number:
        notable = _find_furthest(notable, reference, lambda point: point.odds_ratio)
    if not notable:
        return f"{display} hardly changes the odds."
    ratios = join_phrases([f"{format_odds_ratio(point.odds_ratio)} for {point.text}" for point in notable])
    return f"{display}: against {reference.text}, the odds are {ratios}."


def _describe_stated_part(reference: CurvePoint, points: Sequence[CurvePoint]) -> str:
    """Return a sentence, after a space, for each side of normal on which the model file states a least effect."""
    stated_points = [point for point in points if point.stated_odds_ratio != 1]
    sentences = ""
    for point in _find_furthest(stated_points, reference, lambda point: point.stated_odds_ratio):
        whole = f"the {format_odds_ratio(point.odds_ratio)} for {point.text}"
        if abs(log(point.odds_ratio)) - abs(log(point.stated_odds_ratio)) < SMALLEST_LISTED_CHANGE:
            part = f"All of {whole}"
        else:
            part = f"Of {whole}, {format_odds_ratio(point.stated_odds_ratio)}"
        sentences += f" {part} is a least effect that the model file states, and was not learned."
    return sentences


def _find_furthest(
    points: Sequence[CurvePoint], reference: CurvePoint, read_ratio: Callable[[CurvePoint], float]
) -> list[CurvePoint]:
    """Return the point on each side of the reference whose ratio is furthest from 1. Of equals, it is the nearest."""
    below = [point for point in reversed(points) if point.value < reference.value]
    above = [point for point in points if point.value > reference.value]
    return [max(side, key=lambda point: round(abs(log(read_ratio(point))), 6)) for side in (below, above) if side]


def _compare_curve(curve: EffectCurve, log_ratios_before: Floats | None) -> CurveChange:
    log_ratios = np.log([point.odds_ratio for point in curve.points])
    if log_ratios_before is None:
        text = f"{curve.text} The earlier version has no such curve."
        return CurveChange(curve.name, curve.display, curve.points, None, float(np.abs(log_ratios).max()), text)
    moves = np.abs(log_ratios - log_ratios_before)
    place = int(moves.argmax())
    point = curve.points[place]
    before = np.exp(log_ratios_before).tolist()
    text = (
        f"{curve.display}: against {curve.reference.text}, the odds for {point.text} went from "
        f"{format_odds_ratio(before[place])} to {format_odds_ratio(point.odds_ratio)}."
    )
    return CurveChange(curve.name, curve.display, curve.points, before, float(moves[place]), text)
