"""What a patient values, and the check that a model can rank therapies by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wardcast.errors import WardcastError, suggest_choice
from wardcast.reasoning.curves import MAX_THERAPY_COMBINATIONS, list_therapies
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.therapy_choice.health_states import find_health_states, is_death
from wardcast.records.horizons import format_horizon
from wardcast.records.times import DAY, HOUR, YEAR, format_duration, parse_duration
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

MAX_DISCOUNT = 0.5
_UNIT_LENGTHS = {"years": YEAR, "days": DAY, "hours": HOUR}


@dataclass(frozen=True)
class Preferences:
    """What one patient values.

    Attributes:
        worth: For each outcome, what time after it is worth, from 0 to 1. Time before any outcome is worth 1. Death
            may be left out, and so may a model's only outcome: they are then worth 0.
        burden: By treatment and then by its state, the healthy time that the patient would give up to be spared it,
            such as `{"rx": {"chemotherapy": "60d"}}`. By default there is none.
        discount: The yearly rate at which later time counts for less, such as 0.03.
        horizon: How far ahead to count. By default, as far as every outcome is forecast.

    """

    worth: Mapping[str, float] = field(default_factory=dict)
    burden: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    discount: float = 0.0
    horizon: str | None = None


class TherapyQuestion(NamedTuple):
    """Preferences that have been checked against a model, with their defaults filled in. It serves for any patient."""

    therapies: list[dict[str, str]]  # each has a state for every treatment
    worth: dict[str, float]  # of the outcomes that count, in the order of `find_health_states`
    burdens: dict[tuple[str, str], float]  # by treatment and state, in `unit`
    discount: float
    horizon_length: int  # in ms
    unit: str  # of every utility: years, days or hours

    @property
    def unit_length(self) -> int:
        """The length of `unit`, in ms."""
        return _UNIT_LENGTHS[self.unit]


def check_causal(model: Model) -> None:
    """Raise unless the model file says that its treatments' effects are causal."""
    if not model.spec.causal:
        raise WardcastError(
            f"{model.name} is not causal, so it cannot rank therapies: its treated and untreated patients may differ "
            "in ways that it does not see. Only a model with `causal: true` can, such as one of a randomised trial."
        )


def pose_question(version: ModelVersion, preferences: Preferences) -> TherapyQuestion:
    """Return the question that some preferences ask of a model. Raise if it cannot answer, or they do not fit it."""
    model = version.model
    check_causal(model)
    if not 0 <= preferences.discount <= MAX_DISCOUNT:
        raise WardcastError(f"The discount is a yearly rate from 0 to {MAX_DISCOUNT:g}, such as 0.03.")
    worth = _read_worth(version, preferences.worth)
    subjects = [Subject.of(version, {}, outcome) for outcome in find_health_states(model.spec, worth)]
    therapies = _list_shared_therapies(subjects)
    horizon_length = _read_horizon(subjects, preferences.horizon)
    unit = _choose_unit(horizon_length)
    burdens = _read_burdens(therapies, preferences.burden)
    return TherapyQuestion(
        therapies=therapies,
        worth={subject.outcome: worth[subject.outcome] for subject in subjects},
        burdens={choice: length / _UNIT_LENGTHS[unit] for choice, length in burdens.items()},
        discount=preferences.discount,
        horizon_length=horizon_length,
        unit=unit,
    )


def _choose_unit(horizon_length: int) -> str:
    if horizon_length >= YEAR:
        return "years"
    return "days" if horizon_length > 3 * DAY else "hours"


def _read_worth(version: ModelVersion, stated: Mapping[str, float]) -> dict[str, float]:
    spec = version.model.spec
    for name, value in stated.items():
        if name not in spec.outcomes:
            raise WardcastError(f'There is no outcome "{name[:100]}". {suggest_choice(name, spec.outcomes)}')
        if not (isinstance(value, int | float) and 0 <= value <= 1):
            raise WardcastError(f"The worth of time after {name} is a number from 0, as for death, to 1, as before it.")
    for name in spec.outcomes:
        if name not in stated and len(spec.outcomes) > 1 and not is_death(spec, name):
            raise WardcastError(f"Say what time after {name} is worth to the patient, from 0 to 1: as in {name}=0.6.")
    return {name: float(stated.get(name, 0)) for name in spec.outcomes}


def _list_shared_therapies(subjects: list[Subject]) -> list[dict[str, str]]:
    """Return the therapies, which must be the same for every outcome, or a harm could go uncounted."""
    therapy_lists = [list_therapies(subject) for subject in subjects]
    treatments = {treatment for therapies in therapy_lists if therapies for treatment in therapies[0]}
    if not treatments:
        raise WardcastError(
            f"{subjects[0].model.name} has no therapies to rank. It needs a variable with `treatment: true` and an arc "
            f"that leads from it to the outcome, and at most {MAX_THERAPY_COMBINATIONS} combinations of treatments."
        )
    for subject, therapies in zip(subjects, therapy_lists, strict=True):
        if absent := sorted(treatments.difference(*therapies[:1])):
            raise WardcastError(f"The model does not say what {absent[0]} does to {subject.outcome}. Add that arc.")
    return therapy_lists[0]


def _read_horizon(subjects: list[Subject], horizon: str | None) -> int:
    spec = subjects[0].model.spec
    for subject in subjects:
        outcome = spec.outcomes[subject.outcome]
        if not (spec.step and subject.predictor.traits.repeats_one_step) or outcome.discharge or outcome.recurs_after:
            raise WardcastError(
                f"Ranking adds up the time before and after {subject.outcome}. So it needs a model with a `step`, "
                "and an `exact` outcome that has a timed horizon and does not recur."
            )
    step = subjects[0].model.layout.step
    longest = min(spec.outcomes[subject.outcome].horizons[-1] for subject in subjects)
    length = longest if horizon is None else parse_duration(horizon)
    if not 0 < length <= longest or length % step:
        raise WardcastError(f"The horizon is a multiple of {format_duration(step)}, up to {format_horizon(longest)}.")
    return length


def _read_burdens(
    therapies: list[dict[str, str]], stated: Mapping[str, Mapping[str, str]]
) -> dict[tuple[str, str], int]:
    """Return the burden of every state of every treatment, in ms."""
    burdens = {choice: 0 for therapy in therapies for choice in therapy.items()}
    for treatment, by_state in stated.items():
        states = [state for name, state in burdens if name == treatment]
        if not states:
            raise WardcastError(f'"{treatment[:100]}" is not a treatment. {suggest_choice(treatment, therapies[0])}')
        if not isinstance(by_state, Mapping):
            raise WardcastError(f'Give the burden of {treatment} by its state, as in {{"{states[-1]}": "60d"}}.')
        for state, duration in by_state.items():
            if state not in states:
                raise WardcastError(f'{treatment} has no state "{state}". {suggest_choice(str(state), states)}')
            burdens[treatment, state] = parse_duration(duration)
    return burdens
