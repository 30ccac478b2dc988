"""What an audit reads beside the model's own facts: the scores that a hospital already uses, and patients' groups.

None of it reaches the model. Times and durations are in ms.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments, Readings, summarise_window
from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS, DAY, NEVER, parse_duration
from wardcast.spec.scores import has_readings
from wardcast.studies.episodes import StudyEpisode

UNKNOWN_GROUP = "Unknown"
FULL_SCALE = {"points": None, "probability": 1.0, "percent": 100.0}
"""For each scale of a score, the value that means a certainty."""

_SETTING = re.compile(r"(?P<rest>.*),\s*(?P<key>\w+)\s*=(?P<value>[^,=]*)", re.DOTALL)
_CHOICES = {"threshold": (), "worse": ("high", "low"), "holds": (), "known": (), "scale": tuple(FULL_SCALE)}
_MAX_REQUEST_LENGTH = 300


@dataclass(frozen=True)
class ScoreRequest:
    """One `--compare`: a score's column, code or name, with any settings."""

    name: str
    threshold: str | None = None  # the value at which it raises an alert today
    worse: str | None = None  # "high" or "low"
    holds: int | None = None  # how long a recorded value stands
    known: int | None = None  # how long into an episode it is first known, as a score of the first day is at 24h
    scale: str = "points"


def parse_score_request(text: str) -> ScoreRequest:
    """Parse a score's name and the settings after it.

    >>> parse_score_request("Rothman index,worse=low,threshold=40")
    ScoreRequest(name='Rothman index', threshold='40', worse='low', holds=None, known=None, scale='points')
    """
    if len(text) > _MAX_REQUEST_LENGTH:
        raise WardcastError(f"A score to compare is named in up to {_MAX_REQUEST_LENGTH} characters.")
    settings = {}
    while match := _SETTING.fullmatch(text):
        text = match["rest"]
        key = match["key"].casefold()
        value = match["value"].strip()
        if key not in _CHOICES:
            raise WardcastError(f'"{key}" is not a setting of a score to compare. {suggest_choice(key, _CHOICES)}')
        if _CHOICES[key] and value not in _CHOICES[key]:
            raise WardcastError(f'"{value}" is not a value for {key}. {suggest_choice(value, _CHOICES[key])}')
        settings[key] = value
    if not text.strip():
        raise WardcastError("Name the score to compare: a column's heading, or an Observation's code or name.")
    holds = parse_duration(settings.pop("holds")) if "holds" in settings else None
    if holds == 0:
        raise WardcastError("A score must hold for some time, such as holds=12h.")
    known = parse_duration(settings.pop("known")) if "known" in settings else None
    return ScoreRequest(text.strip(), holds=holds, known=known, **settings)


@dataclass(frozen=True, eq=False)
class ScoreInUse:
    """A score to compare, with the facts that give it.

    Attributes:
        request: What the user asked for.
        origin: Where its values come from, in words.
        layout: That of the model file, or of the audit's, in which it is defined.
        key: The name of its variable or score there.
        facts_by_patient: The facts that were read for that layout, by patient's id. One with no time is at `ALWAYS`.
        model_layout: That of the model, whose episodes it is judged in.

    """

    request: ScoreRequest
    origin: str
    layout: Layout
    key: str
    facts_by_patient: Mapping[str, Sequence[Fact]]
    model_layout: Layout

    def __post_init__(self) -> None:
        _ = self.sign, self.threshold  # so that a wrong setting is refused before any fitting

    @property
    def is_recorded(self) -> bool:
        """Whether the files give its values, and not just the measurements that they are worked out from."""
        return self.key in self.layout.spec.variables

    @property
    def categories(self) -> list[str]:
        """The names of its values in order, if it is a grade such as a stage, and not a number."""
        return list(self.layout.spec.variables[self.key].categories) if self.is_recorded else []

    @property
    def sign(self) -> int:
        """1 if a higher value is worse, and -1 if a lower one is."""
        spec = self.layout.spec
        worse = self.request.worse or (spec.variables if self.is_recorded else spec.scores)[self.key].worse
        if worse == "both" or (self.categories and not worse):
            name = self.request.name
            raise WardcastError(f'Say which way {name} is worse: --compare "{name},worse=high", or worse=low.')
        return -1 if worse == "low" else 1

    @property
    def threshold(self) -> float | None:
        """The value at which it raises an alert today, if the user said."""
        text = self.request.threshold
        if text is None:
            return None
        with suppress(ValueError):
            value = float(self.categories.index(text) if self.categories else text)
            if isfinite(value):
                return value
        wanted = f"one of: {', '.join(self.categories)}" if self.categories else "a number"
        raise WardcastError(f'The threshold of {self.request.name} is "{text}". Give {wanted}.')

    def find_hold(self, *, has_time_series: bool) -> int:
        """Return how long a recorded value stands: a day where risk changes by the hour, and otherwise `NEVER`."""
        step = self.layout.spec.step
        return self.request.holds or (DAY if has_time_series and step and step <= DAY else NEVER)

    def read_values(self, member: StudyEpisode, times: Floats, hold: int) -> Floats:
        """Return the score at some times in an episode, from only what was known by each. NaN is no value.

        A score that is worked out has no value while nothing that it reads was measured, though its formula gives 0.
        """
        scores = PatientScores(
            self.layout, facts_to_array(self.layout, self.facts_by_patient.get(member.patient_id, ()))
        )
        moments = Moments(times, times)
        if self.is_recorded:
            return summarise_window(
                self._place_readings(scores.find_readings(self.key), member, hold), "last", hold, moments
            )
        spec = self.layout.spec
        values = scores.evaluate(self.key, moments)
        if has_readings(self.key, spec.scores):
            return values
        counts = np.zeros(len(times))
        for name, window in spec.lookbacks[self.key].items():
            counts += summarise_window(
                scores.find_readings(name), "count", min(window, spec.scores[self.key].over), moments
            )
        return np.where(counts > 0, values, np.nan)

    def _place_readings(self, readings: Readings, member: StudyEpisode, hold: int) -> Readings:
        """Return the readings that can count in an episode, none known sooner than the user says.

        One with no time counts only if the patient has a single episode. One that holds for ever must date from within
        the model's `lookback`.
        """
        start = member.episode.start
        values, effective, known = readings
        if self.request.known is not None:
            first_known = start + self.request.known
            if ALWAYS in effective and len(find_episodes(self.model_layout, member.facts, NEVER - 1)) == 1:
                effective = np.where(effective == ALWAYS, first_known, effective)
            known = np.where(effective >= start, np.maximum(known, first_known), known)
        earliest = start - self.model_layout.spec.episode.lookback if hold == NEVER else ALWAYS
        order = effective.argsort(kind="stable")
        order = order[effective[order] >= earliest]
        return Readings(values[order], effective[order], known[order])


class PatientGroup(NamedTuple):
    """A group that a patient is in."""

    name: str
    is_standard: bool = True  # false for a sender's own text, which is not shown if few patients have it


GroupFinder = Callable[[StudyEpisode, int], Mapping[str, PatientGroup]]
"""Returns a patient's groups at a time in an episode, by what they are groups of, such as "sex"."""


@dataclass(frozen=True)
class AuditInputs:
    """All that an audit needs from outside the model."""

    scores: Sequence[ScoreInUse]
    find_groups: GroupFinder
