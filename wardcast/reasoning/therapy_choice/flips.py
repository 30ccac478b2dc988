"""Finds how far each of a patient's preferences would have to move, alone, for another therapy to come first."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wardcast.arrays import Floats
from wardcast.reasoning.therapy_choice.health_states import is_death
from wardcast.reasoning.therapy_choice.preferences import MAX_DISCOUNT
from wardcast.reasoning.therapy_choice.utilities import TherapyForecasts
from wardcast.records.times import DAY
from wardcast.spec.schema import ModelSpec

_DISCOUNT_STEP = 0.005

FlipKind = Literal["burden", "worth", "discount"]
Direction = Literal["above", "below"]


@dataclass(frozen=True)
class PreferenceFlip:
    """A value of one preference, past which another therapy has the greatest expected utility."""

    preference: FlipKind
    of: str | None  # a burden's TREATMENT=STATE, or a worth's outcome
    direction: Direction
    value: float  # a burden is in the ranking's unit of time
    therapy: dict[str, str]  # the one that then comes first
    text: str


def name_therapy(therapy: dict[str, str]) -> str:
    """Return a therapy as `TREATMENT=STATE`, with commas between several."""
    return ", ".join(f"{treatment}={state}" for treatment, state in therapy.items())


def find_flips(forecasts: TherapyForecasts, spec: ModelSpec) -> list[PreferenceFlip]:
    """Return the nearest flips of each burden, each worth and the discount, within the values that they can take."""
    question = forecasts.question
    utilities = forecasts.compute_utilities(question.discount)
    flips = []

    def add_flip(preference: FlipKind, of: str | None, crossing: tuple[Direction, float, int], condition: str) -> None:
        direction, value, winner = crossing
        therapy = forecasts.therapies[winner]
        text = f"{name_therapy(therapy)} would come first if {condition}."
        flips.append(PreferenceFlip(preference, of, direction, value, therapy, text))

    for (treatment, state), burden in question.burdens.items():
        slopes = np.array([-float(therapy[treatment] == state) for therapy in forecasts.therapies])
        for crossing in _find_crossings(utilities, slopes, burden, np.inf):
            length = crossing[1] * question.unit_length
            amount = f"{length / DAY:,.0f} days" if question.unit == "years" else f"{crossing[1]:.3g} {question.unit}"
            choice = name_therapy({treatment: state})
            add_flip("burden", choice, crossing, f"the burden of {choice} were {crossing[0]} {amount}")

    times_after = forecasts.compute_state_times(question.discount).T[1:]
    for (outcome, worth), slopes in zip(question.worth.items(), times_after, strict=True):
        for crossing in [] if is_death(spec, outcome) else _find_crossings(utilities, slopes, worth, 1.0):
            condition = f"the worth of time after {outcome} were {crossing[0]} {crossing[1]:.2f}"
            add_flip("worth", outcome, crossing, condition)

    for crossing in _find_discount_crossings(forecasts, int(utilities.argmax())):
        add_flip("discount", None, crossing, f"the discount were {crossing[0]} {crossing[1]:.1%} a year")
    return flips


def _find_crossings(
    utilities: Floats, slopes: Floats, value: float, highest: float
) -> list[tuple[Direction, float, int]]:
    """Return where, from 0 to `highest`, a preference in which the utilities are linear first lets another overtake."""
    best = utilities.argmax()
    crossings = []
    directions: dict[Direction, int] = {"above": 1, "below": -1}
    for direction, sign in directions.items():
        closing_speeds = sign * (slopes - slopes[best])
        distances = np.full(len(utilities), np.inf)
        np.divide(utilities[best] - utilities, closing_speeds, out=distances, where=closing_speeds > 0)
        flip_value = value + sign * float(distances.min())
        if 0 < flip_value < highest:
            crossings.append((direction, flip_value, int(distances.argmin())))
    return crossings


def _find_discount_crossings(forecasts: TherapyForecasts, best: int) -> list[tuple[Direction, float, int]]:
    """Step the discount up, and then down, until another therapy leads. Interpolate within that step."""
    discount = forecasts.question.discount
    crossings = []
    limits: dict[Direction, float] = {"above": MAX_DISCOUNT, "below": 0.0}
    for direction, limit in limits.items():
        rates = np.linspace(discount, limit, 2 + int(abs(limit - discount) / _DISCOUNT_STEP))
        utilities = forecasts.compute_utilities(rates)
        is_overtaken = utilities[1:].max(axis=1) > utilities[1:, best]
        if is_overtaken.any():
            step = int(is_overtaken.argmax())
            before, after = utilities[step : step + 2]
            winner = int(after.argmax())
            lead = before[best] - before[winner]
            share = lead / (lead + after[winner] - after[best])
            crossings.append((direction, float(rates[step] + share * (rates[step + 1] - rates[step])), winner))
    return crossings
