"""Finds where the training data clearly contradicts a model file's `worse`.

A read-out (the predictor) keeps the stated order whatever the data shows, so a mistyped direction flattens a variable's
effect without a sign. A *node* is one feature, its *cuts* are its bin edges, and its *states* are the bins. A *lesson*
is a labelled training example, of which one patient may give many. Each node is judged alone and with no model: by the
odds ratio between the lessons on the two sides of each cut.
"""

from math import exp, log
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.ordering import find_normal_state, list_ordered_nodes, order_node
from wardcast.spec.clinical import LEVEL_KINDS, find_worse_direction

_LEAST_CONTRARY_LOG_ODDS = log(2)
"""A sound order may meet a milder reversal on the far side of normal, as a low base excess does in alkalosis."""
_CONTRARY_STANDARD_ERRORS = 4.0
"""So many, because every cut of every ordered node is tried."""
_AGREEING_STANDARD_ERRORS = 3.0
"""If any cut agrees with the order this surely, the risk is U-shaped, and the order is no slip."""


class _LabelledRows(NamedTuple):
    """The lessons of one label."""

    findings: States
    weights: Floats
    patients: Ints  # numbered from 0


class _Contradiction(NamedTuple):
    """A cut whose worse side has the lower risk."""

    cut_number: int
    odds_ratio: float  # of the states above the cut, against those below


def describe_contradicted_orders(interval: OutcomeInterval, lessons: LessonBatch) -> list[str]:
    """Return a warning for each variable whose `worse` an interval's lessons clearly contradict."""
    nodes = _list_judged_nodes(interval)
    if not nodes:
        return []
    columns = [list(interval.spec.nodes).index(node) for node in nodes]
    rows_by_label = []
    for label in (0, 1):
        rows = lessons.labels == label
        _, patients = np.unique(lessons.patient_checksums[rows], return_inverse=True)
        rows_by_label.append(_LabelledRows(lessons.findings[:, columns][rows], lessons.weights[rows], patients))
    return [
        _describe_contradiction(interval, node, contradiction)
        for column, node in enumerate(nodes)
        if (contradiction := _find_contradiction(interval, node, column, rows_by_label))
    ]


def _list_judged_nodes(interval: OutcomeInterval) -> list[str]:
    """Return one ordered node for each variable: its latest value, or failing that another on its own scale.

    A trend or a change is no ground, since a sick patient's values swing both ways. A ratio is judged only if it states
    a direction of its own.
    """
    specs = interval.spec.nodes
    node_by_variables: dict[tuple[str, ...], str] = {}
    for name in sorted(list_ordered_nodes(interval), key=lambda name: specs[name].kind != "last"):
        node = specs[name]
        if node.kind in LEVEL_KINDS or node.has or (node.ratio and node.worse):
            node_by_variables.setdefault(node.variables, name)
    return list(node_by_variables.values())


def _find_contradiction(
    interval: OutcomeInterval, node: str, column: int, rows_by_label: list[_LabelledRows]
) -> _Contradiction | None:
    """Return the cut that most surely contradicts a node's order, if any does so clearly and none clearly agrees."""
    state_count = len(interval.discretiser.cuts[node]) + 1
    states = rows_by_label[0].findings[:, column]
    state_counts = np.bincount(states[states >= 0], minlength=state_count).astype(np.float64)
    order = order_node(interval, node, find_normal_state(interval, node, state_counts))
    assert order is not None  # only ordered nodes are judged
    for sign in np.unique(order.signs).tolist():  # each side of a two-sided node is judged apart
        cut_numbers = np.flatnonzero(order.signs == sign)
        side_states = range(cut_numbers[0], cut_numbers[-1] + 2)
        (negative_log_odds, negative_variances), (onset_log_odds, onset_variances) = (
            _compare_across_cuts(rows, column, side_states) for rows in rows_by_label
        )
        log_ratios = onset_log_odds - negative_log_odds
        agreement = sign * log_ratios / np.sqrt(onset_variances + negative_variances)  # in standard errors
        is_contrary = (agreement <= -_CONTRARY_STANDARD_ERRORS) & (np.abs(log_ratios) >= _LEAST_CONTRARY_LOG_ODDS)
        if is_contrary.any() and agreement.max() < _AGREEING_STANDARD_ERRORS:
            surest = np.where(is_contrary, agreement, 0).argmin()
            return _Contradiction(int(cut_numbers[surest]), exp(log_ratios[surest]))
    return None


def _compare_across_cuts(rows: _LabelledRows, column: int, states: range) -> tuple[Floats, Floats]:
    """Return, for each cut between some states, the log odds that a lesson is above it, and their variance.

    The variance is Woolf's, but counts the patients on each side and not their lessons. Each side gains half a patient,
    so that an empty one gives a finite answer.
    """
    findings = rows.findings[:, column]
    is_included = (findings >= states.start) & (findings < states.stop)
    state_numbers = findings[is_included].astype(np.int64) - states.start
    patients = rows.patients[is_included]
    lowest = np.full(patients.max(initial=0) + 1, len(states))
    highest = np.full(len(lowest), -1)
    np.minimum.at(lowest, patients, state_numbers)
    np.maximum.at(highest, patients, state_numbers)
    has_value = highest >= 0
    patients_below, _ = _sum_each_side(np.bincount(lowest[has_value], minlength=len(states)))
    _, patients_above = _sum_each_side(np.bincount(highest[has_value], minlength=len(states)))

    weights = np.bincount(state_numbers, rows.weights[is_included], minlength=len(states))
    weight_below, weight_above = _sum_each_side(weights)
    half_patient = 0.5 * weights.sum() / has_value.sum() if has_value.any() else 0.5
    log_odds = np.log((weight_above + half_patient) / (weight_below + half_patient))
    return log_odds, 1 / (patients_below + 0.5) + 1 / (patients_above + 0.5)


def _sum_each_side(by_state: Floats | Ints) -> tuple[Floats, Floats]:
    """Return the totals below and above each cut."""
    below = np.cumsum(by_state, dtype=np.float64)[:-1]
    return below, by_state.sum() - below


def _describe_contradiction(interval: OutcomeInterval, node: str, contradiction: _Contradiction) -> str:
    number = contradiction.cut_number
    if interval.spec.nodes[node].cuts is None:
        higher = f"from {interval.discretiser.states[node][number + 1]} on"
    else:
        higher = f"above {interval.discretiser.cuts[node][number]:g}"
    return (
        f'The data contradicts "worse: {find_worse_direction(interval.spec, node)}" for {node}: {higher}, the odds of '
        f"{interval.outcome_name} are {contradiction.odds_ratio:.2f} times those below. The model keeps the stated "
        'order, so it cannot learn this. Check the direction, and correct or remove "worse".'
    )
