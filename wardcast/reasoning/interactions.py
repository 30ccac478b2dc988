"""Describes a model's strongest interactions: where one finding counts for more beside another.

A *node* is one feature, and a *finding* is its state. The predictor says which pairs of nodes interact. Each pair's
odds ratios are then those of the patient in `typical_patient.py`, with just those two nodes varied.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log
from typing import NamedTuple

from wardcast.bayes.explanation import NOTABLE_LOG_ODDS
from wardcast.features.discretisation import MISSING
from wardcast.predictors.abilities import AdditiveLogOdds
from wardcast.reasoning.effect_curves import SMALLEST_LISTED_CHANGE
from wardcast.reasoning.typical_patient import TypicalPatient
from wardcast.reasoning.wording import format_odds_ratio
from wardcast.spec.clinical import DIFFERENCE_KINDS
from wardcast.spec.display import uncapitalise

_CANDIDATE_PAIRS = 100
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
        interactions.append(Interaction(*contrast, odds_ratios, _phrase_contrast(patient, contrast, odds_ratios)))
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
            text = f"{_phrase_contrast(new, contrast, after)} It was {_phrase_odds_ratios(before)}."
            interaction_changes.append(InteractionChange(*contrast, after, text, before))
    return sorted(
        interaction_changes,
        key=lambda change: -abs(_find_strength(change.odds_ratios) - _find_strength(change.odds_ratios_before)),
    )


def _list_strongest_contrasts(patient: TypicalPatient) -> list[_Contrast]:
    """Return the contrasts that interact most in this patient: those of their own values, and then a few of care."""
    if not isinstance(patient.predictor, AdditiveLogOdds):
        return []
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
        if odds_ratios and abs(_find_strength(odds_ratios)) >= NOTABLE_LOG_ODDS:
            strengths[_orient(contrast, odds_ratios)] = abs(_find_strength(odds_ratios))

    strongest_first = sorted(strengths, key=lambda contrast: -strengths[contrast])
    of_values = [contrast for contrast in strongest_first if _compares_own_values(patient, contrast)]
    of_care = [contrast for contrast in strongest_first if contrast not in of_values]
    return _keep_varied(patient, of_values)[:_MAX_OF_VALUES] + _keep_varied(patient, of_care)[:_MAX_OF_CARE]


def _compares_own_values(patient: TypicalPatient, contrast: _Contrast) -> bool:
    return not patient.roles[contrast.node].is_care and MISSING not in contrast.states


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
    """Return a sentence which says that a finding counts for more in one context than another."""
    finding, comparator = _phrase_states(patient, contrast.node, contrast.states)
    context, other_context = _phrase_states(patient, contrast.context, contrast.context_states)
    strength = _find_strength(odds_ratios)
    extent, link = ("for more" if strength > 0 else "for less"), "than"
    if abs(strength) < SMALLEST_LISTED_CHANGE:
        extent, link = "as much", "as"
    return (
        f"{finding} counts {extent} with {uncapitalise(context)} {link} with {other_context}: "
        f"odds {_phrase_odds_ratios(odds_ratios)}, compared with {comparator}."
    )


def _phrase_states(patient: TypicalPatient, node: str, states: tuple[str, str]) -> tuple[str, str]:
    """Return the second of a node's states in full, and then the first as briefly as is clear after that."""
    wording = patient.wordings[node]
    first, second = (wording.role.read_state(wording.role.states.index(state)) for state in states)
    is_brief = first.has_value and second.has_value and wording.role.kind not in ("since", "count", *DIFFERENCE_KINDS)
    brief = wording.phrase_amount(first) if is_brief else uncapitalise(wording.phrase(first, with_range=False))
    return wording.phrase(second, with_range=False), brief


def _phrase_odds_ratios(odds_ratios: tuple[float, float]) -> str:
    return f"{format_odds_ratio(odds_ratios[1])} against {format_odds_ratio(odds_ratios[0])}"
