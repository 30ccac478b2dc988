"""Describes a model's strongest interactions: where one finding counts for more beside another.

A *node* is one feature, and a *finding* is its state. The predictor says which pairs of nodes interact. Each pair's
odds ratios are then those of the patient in `typical_patient.py`, with just those two nodes varied.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from typing import NamedTuple

from wardcast.predictors.abilities import AdditiveLogOdds
from wardcast.reasoning.effect_curves import SMALLEST_LISTED_CHANGE
from wardcast.reasoning.node_roles import ContributionKind
from wardcast.reasoning.typical_patient import TypicalPatient
from wardcast.reasoning.wording import format_odds_ratio
from wardcast.spec.display import uncapitalise

_CANDIDATE_PAIRS = 100
_LEAST_STRENGTH = log(1.1)
_CHANCE_STRENGTH = 6.0
"""A fit finds interactions in pure noise, of up to about this much in log odds over the root of its onsets."""
_LEAST_SHARE_OF_STRONGEST = 0.1
"""Tables that learn a strong interaction leave small traces of it on the other nodes that they test."""
_MAX_OF_VALUES = 7
_MAX_OF_CARE = 3
_MAX_OF_ONE_VARIABLE = 3
"""Otherwise the time in care, which interacts with nearly everything, would fill the list."""


@dataclass(frozen=True)
class Interaction:
    """The odds ratio between two states of one node, in each of two states of another, its context."""

    node: str
    states: tuple[str, str]  # the one that is compared with, and then the riskier
    context: str
    context_states: tuple[str, str]  # the one in which the odds ratio is smaller, and then the other
    odds_ratios: tuple[float, float]  # in each of those
    kind: ContributionKind  # "patient" if all four states are the patient's own values, and otherwise "care"
    text: str


@dataclass(frozen=True)
class InteractionChange(Interaction):
    """An interaction that has grown or faded since an earlier version."""

    odds_ratios_before: tuple[float, float]


class _Contrast(NamedTuple):
    """The four findings that an `Interaction` compares, in its order."""

    node: str
    states: tuple[str, str]
    context: str
    context_states: tuple[str, str]


def list_interactions(patient: TypicalPatient) -> list[Interaction]:
    """Return the strongest interactions between different variables. Only a read-out that learns them lists any."""
    interactions = []
    for contrast in _list_strongest_contrasts(patient):
        odds_ratios = _measure_odds_ratios(patient, contrast)
        assert odds_ratios is not None  # it was measured to be listed
        text = _phrase_contrast(patient, contrast, odds_ratios)
        interactions.append(Interaction(*contrast, odds_ratios, _find_kind(patient, contrast), text))
    return interactions


def compare_interactions(old: TypicalPatient, new: TypicalPatient) -> list[InteractionChange]:
    """Return those of either version's strongest interactions that differ in the other, the most changed first."""
    contrasts = {
        frozenset((contrast.node, contrast.context)): contrast
        for patient in (old, new)
        for contrast in _list_strongest_contrasts(patient)
    }
    interaction_changes = []
    for contrast in contrasts.values():
        before = _measure_odds_ratios(old, contrast)
        after = _measure_odds_ratios(new, contrast)
        if before and after and abs(_find_strength(after) - _find_strength(before)) >= SMALLEST_LISTED_CHANGE:
            earlier = " and ".join(map(format_odds_ratio, reversed(before)))
            text = f"{_phrase_contrast(new, contrast, after)} They were {earlier}."
            interaction_changes.append(InteractionChange(*contrast, after, _find_kind(new, contrast), text, before))
    return sorted(
        interaction_changes,
        key=lambda change: -abs(_find_strength(change.odds_ratios) - _find_strength(change.odds_ratios_before)),
    )


def _list_strongest_contrasts(patient: TypicalPatient) -> list[_Contrast]:
    """Return the contrasts that interact most in this patient: those of their own values, and then a few of care."""
    if not isinstance(patient.predictor, AdditiveLogOdds):
        return []
    least_strength = _find_least_strength(patient)
    strengths = {}
    for pair in patient.predictor.list_interacting_nodes(_CANDIDATE_PAIRS):
        sides = [(patient.roles[pair.first], pair.first_states), (patient.roles[pair.second], pair.second_states)]
        # A value of the patient's own is the subject of the sentence, and the pattern of care its context.
        sides.sort(key=lambda side: side[0].is_care or side[0].missing_state in side[1])
        (role, states), (context, context_states) = sides
        contrast = _Contrast(
            node=role.name,
            states=(role.states[states[0]], role.states[states[1]]),
            context=context.name,
            context_states=(context.states[context_states[0]], context.states[context_states[1]]),
        )
        is_possible = all(map(role.is_possible, states)) and all(map(context.is_possible, context_states))
        if role.quantity == context.quantity or not is_possible:
            continue
        odds_ratios = _measure_odds_ratios(patient, contrast)
        if odds_ratios and abs(_find_strength(odds_ratios)) >= least_strength:
            strengths[_orient(contrast, odds_ratios)] = abs(_find_strength(odds_ratios))

    trace_strength = _LEAST_SHARE_OF_STRONGEST * max(strengths.values(), default=0)
    real_contrasts = (contrast for contrast, strength in strengths.items() if strength >= trace_strength)
    strongest_first = sorted(real_contrasts, key=lambda contrast: -strengths[contrast])
    of_values = [contrast for contrast in strongest_first if _find_kind(patient, contrast) == "patient"]
    of_care = [contrast for contrast in strongest_first if contrast not in of_values]
    return _keep_varied(patient, of_values)[:_MAX_OF_VALUES] + _keep_varied(patient, of_care)[:_MAX_OF_CARE]


def _find_least_strength(patient: TypicalPatient) -> float:
    """Return how large an interaction must be to be listed. The fewer the onsets, the larger are those of chance."""
    interval = patient.predictor.interval
    onsets = patient.predictor.total_counts.table(interval.outcome_name)[..., 1].sum() / interval.slices_per_onset
    return max(_LEAST_STRENGTH, _CHANCE_STRENGTH / sqrt(max(onsets, 1)))


def _find_kind(patient: TypicalPatient, contrast: _Contrast) -> ContributionKind:
    """Return "care" if either side is of the pattern of care, as it is if it compares a value with having none."""
    for node, states in ((contrast.node, contrast.states), (contrast.context, contrast.context_states)):
        role = patient.roles[node]
        if role.is_care or any(role.states.index(state) == role.missing_state for state in states):
            return "care"
    return "patient"


def _keep_varied(patient: TypicalPatient, contrasts: Sequence[_Contrast]) -> list[_Contrast]:
    """Return the first contrast of each pair of variables, and only a few of any one variable."""
    kept: dict[frozenset[str], _Contrast] = {}
    for contrast in contrasts:
        quantities = frozenset(patient.roles[node].quantity for node in (contrast.node, contrast.context))
        if all(sum(quantity in pair for pair in kept) < _MAX_OF_ONE_VARIABLE for quantity in quantities):
            kept.setdefault(quantities, contrast)
    return list(kept.values())


def _orient(contrast: _Contrast, odds_ratios: tuple[float, float]) -> _Contrast:
    """Return a contrast with its riskier state last, and last the context in which that state counts for more."""
    first, second = odds_ratios
    if first * second < 1:
        contrast = contrast._replace(states=contrast.states[::-1])
        first, second = 1 / first, 1 / second
    return contrast._replace(context_states=contrast.context_states[::-1]) if second < first else contrast


def _measure_odds_ratios(patient: TypicalPatient, contrast: _Contrast) -> tuple[float, float] | None:
    """Return the odds ratio in each context, or None if this patient's model has no such nodes and states."""
    readings = []
    for node, states in ((contrast.node, contrast.states), (contrast.context, contrast.context_states)):
        if node not in patient.roles or not set(states) <= set(patient.roles[node].states):
            return None
        readings.append([{node: patient.read_state(node, patient.roles[node].states.index(state))} for state in states])
    findings, contexts = readings
    log_odds = patient.predict_log_odds([context | finding for context in contexts for finding in findings])
    return exp(log_odds[1] - log_odds[0]), exp(log_odds[3] - log_odds[2])


def _find_strength(odds_ratios: tuple[float, float]) -> float:
    return log(odds_ratios[1] / odds_ratios[0])


def _phrase_contrast(patient: TypicalPatient, contrast: _Contrast, odds_ratios: tuple[float, float]) -> str:
    """Return a sentence with a finding, what it is compared with, and its odds ratio in each context."""
    comparator, finding = _phrase_states(patient, contrast.node, contrast.states)
    other_context, context = _phrase_states(patient, contrast.context, contrast.context_states)
    other_ratio, ratio = map(format_odds_ratio, odds_ratios)
    link = "and" if ratio == other_ratio else "but"
    return (
        f"{finding}, against {uncapitalise(comparator)}: the odds are {ratio} with {uncapitalise(context)}, "
        f"{link} {other_ratio} with {uncapitalise(other_context)}."
    )


def _phrase_states(patient: TypicalPatient, node: str, states: tuple[str, str]) -> list[str]:
    """Return each of a node's states in words, with its variable's name."""
    wording = patient.wordings[node]
    readings = (wording.role.read_state(wording.role.states.index(state)) for state in states)
    return [wording.phrase(reading, with_range=False) for reading in readings]
