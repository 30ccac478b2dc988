"""Judges whether a feed can teach an outcome, when some of its diagnoses come with no time of onset.

To *teach* is to give *lessons*, which are labelled training examples. An episode (a period at risk) with such an
*undated* diagnosis gives none, while every episode without the outcome does. So the dated onsets are weighted to stand
for the undated ones too, by the inverse of the share that are dated. That is right if whether a diagnosis is dated says
nothing about the patient.

An undated diagnosis may also be one that the patient arrived with, and so no onset at all. Where the feed dates many
such, the weight depends on which kind the undated ones are. Nothing says which, so past a point the feed cannot teach.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod, sqrt

from wardcast.features.episodes import Episode
from wardcast.phrases import phrase_count
from wardcast.predictors.registry import find_predictor_type
from wardcast.records.times import NEVER
from wardcast.spec.schema import ModelSpec

_MIN_REPRESENTATIVE_SHARE = 1 / 3
"""Fewer dated onsets than this share cannot be trusted to stand for the rest, however they are weighted."""
_MIN_UNDATED_TO_JUDGE = 8
_MAX_WEIGHT_RATIO = 1.15**2
"""The limit on the most that a dated onset's weight could be, over the least. It keeps `onset_weight` within 15%."""


@dataclass(frozen=True)
class DiagnosisCounts:
    """How many of some episodes had one outcome, with its time of onset and without."""

    outcome: str
    dated: int  # with an onset during the episode
    undated: int
    present: int = 0  # with an onset by the episode's start

    @property
    def onset_weight(self) -> float:
        """How many onsets each dated one stands for: the geometric mean of the least and the most that it could."""
        return sqrt(prod(self._weight_range(self.dated))) if self.dated else 1.0

    @property
    def is_representative(self) -> bool:
        """Whether the dated onsets, once weighted, can be trusted to stand for all."""
        if not self.undated:
            return True
        has_enough_dated = self.dated >= _MIN_REPRESENTATIVE_SHARE * (self.dated + self.undated)
        return has_enough_dated and not self._is_weight_in_doubt(self.dated)

    def can_teach(self, spec: ModelSpec) -> bool:
        """Return whether enough are dated for the outcome's predictor to learn from its lessons."""
        return self.is_representative and self._dated_shortfall(spec) <= 0

    def is_clearly_short(self, spec: ModelSpec) -> bool:
        """Return whether too few are dated by more than chance explains, which is two standard errors."""
        if self.undated < _MIN_UNDATED_TO_JUDGE:
            return False
        needed_share = self._needed_share(spec)
        standard_error = sqrt((self.dated + self.undated) * needed_share * (1 - needed_share))
        most_dated_by_chance = self.dated + 2 * sqrt(self.dated + 1)
        return self._dated_shortfall(spec) >= 2 * standard_error or self._is_weight_in_doubt(most_dated_by_chance)

    def advice(self, spec: ModelSpec) -> str | None:
        """Say what the undated diagnoses mean for learning, and what to send. Return None if there are none."""
        if not self.undated:
            return None
        total = self.dated + self.undated + self.present
        verb = "has" if self.undated == 1 else "have"
        problem = f"{self.undated:,} of {phrase_count(total, 'episode')} with {self.outcome} {verb} no time of onset"
        if self.can_teach(spec):
            dated_ones = phrase_count(self.dated, "dated one stands", "dated ones stand")
            if self.undated == 1:
                return f"{problem}, so it teaches nothing, and the {dated_ones} for it."
            return f"{problem}, so they teach nothing, and the {dated_ones} for them."
        doubt = ""
        if self.present:
            others = phrase_count(self.present, "other")
            doubt = f" {others} had it at the start, and nothing says how many of these did."
        return (
            f"This feed cannot teach {self.outcome}: {problem}, as billing codes have none.{doubt} Send each "
            f"{spec.outcomes[self.outcome].variable} with the time that it began (onsetDateTime in FHIR, DG1-5 in "
            "HL7 v2), or define the outcome by a rule over measurements."
        )

    def _weight_range(self, dated: float) -> tuple[float, float]:
        """Return the weight if undated diagnoses are as often present at the start as dated ones, and if none is."""
        return 1 + self.undated / (dated + self.present), 1 + self.undated / dated

    def _is_weight_in_doubt(self, dated: float) -> bool:
        least, most = self._weight_range(dated)
        return most > _MAX_WEIGHT_RATIO * least

    def _needed_share(self, spec: ModelSpec) -> float:
        return find_predictor_type(spec, self.outcome).traits.min_dated_share

    def _dated_shortfall(self, spec: ModelSpec) -> float:
        return self._needed_share(spec) * (self.dated + self.undated) - self.dated


def count_diagnoses(spec: ModelSpec, episodes: Iterable[Episode]) -> list[DiagnosisCounts]:
    """Count the episodes that had each of the model's outcomes, in the model's order."""
    dated = [0] * len(spec.outcomes)
    undated = [0] * len(spec.outcomes)
    present = [0] * len(spec.outcomes)
    for episode in episodes:
        for outcome, onset in enumerate(episode.onsets):
            if not episode.labelled[outcome]:
                undated[outcome] += 1
            elif onset <= episode.start:
                present[outcome] += 1
            elif onset != NEVER:
                dated[outcome] += 1
    return [DiagnosisCounts(*counts) for counts in zip(spec.outcomes, dated, undated, present, strict=True)]


def explain_missing_label(episode: Episode, outcome: int) -> str | None:
    """Say why no time step of an episode has a label for one outcome, or return None if some may."""
    if not episode.labelled[outcome]:
        return "its outcome has no time of onset"
    if episode.risk_ends[outcome] <= episode.start:
        return "its outcome was present at the start"
    if not episode.start_known:
        return "its start is unknown"
    if not episode.fully_observed:
        return "its data began late"
    if episode.discharge_time(outcome) == NEVER:
        return "its discharge from hospital is not recorded"
    return None
