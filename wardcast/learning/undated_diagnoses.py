"""Whether episodes can teach an outcome, and how the diagnoses that have no time of onset are made up for.

A stay whose diagnosis is undated, such as a billing code, has no labels. Leaving it at that would drop ill patients and
keep the well ones, and every risk would fall. So the dated onsets stand for the undated ones too: each is weighted by
the inverse of the share that are dated. That is right if whether a diagnosis is dated says nothing about the patient.

An undated diagnosis may also be one that the patient arrived with, and so no onset at all. Where the feed dates many
such, the weight depends on which kind the undated ones are. Nothing says which, so past a point the feed cannot teach.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod, sqrt

from wardcast.features.episodes import Episode
from wardcast.records.times import NEVER
from wardcast.spec.schema import ModelSpec

_LEAST_DATED_SHARE = {"weighted": 1 / 3, "exact": 0.85}
"""By read-out. Fewer dated onsets than a third cannot be trusted to stand for the rest. An exact read-out has only its
counts, which must stay the plain sum of its lessons, so it can bear only a bias that is too small to matter."""
_FEWEST_UNDATED = 8
_MOST_DOUBT = 1.15**2
"""The ratio of the two weights that the counts allow, at which the one midway may be 15% from the right one."""


@dataclass(frozen=True)
class DiagnosisCounts:
    """How many of some episodes had one outcome, with its time of onset and without."""

    outcome: str
    dated: int  # with an onset in the episode
    undated: int
    present: int = 0  # with an onset by the episode's start

    @property
    def onset_weight(self) -> float:
        """How many onsets each dated one stands for."""
        if not self.dated:
            return 1.0
        return sqrt(prod(self._weights(self.dated)))

    def _weights(self, dated: float) -> tuple[float, float]:
        """Return the weight if undated diagnoses are as often present at the start as dated ones, and if none is."""
        return 1 + self.undated / (dated + self.present), 1 + self.undated / dated

    def _is_in_doubt(self, dated: float) -> bool:
        least, most = self._weights(dated)
        return most > _MOST_DOUBT * least

    @property
    def is_representative(self) -> bool:
        """Whether the dated onsets, once weighted, can be trusted to stand for all."""
        if not self.undated:
            return True
        is_enough = self.dated >= _LEAST_DATED_SHARE["weighted"] * (self.dated + self.undated)
        return is_enough and not self._is_in_doubt(self.dated)

    def can_teach(self, spec: ModelSpec) -> bool:
        """Whether enough are dated for the outcome's lessons to be learned."""
        return self.is_representative and self._shortfall(spec) <= 0

    def is_clearly_short(self, spec: ModelSpec) -> bool:
        """Whether too few are dated by more than chance explains, which is two standard errors."""
        if self.undated < _FEWEST_UNDATED:
            return False
        least = _LEAST_DATED_SHARE[spec.outcomes[self.outcome].readout]
        error = sqrt((self.dated + self.undated) * least * (1 - least))
        return self._shortfall(spec) >= 2 * error or self._is_in_doubt(self.dated + 2 * sqrt(self.dated + 1))

    def _shortfall(self, spec: ModelSpec) -> float:
        return _LEAST_DATED_SHARE[spec.outcomes[self.outcome].readout] * (self.dated + self.undated) - self.dated

    def advice(self, spec: ModelSpec) -> str | None:
        """Say what the undated diagnoses mean for learning, and what to send. Return None if there are none."""
        if not self.undated:
            return None
        total = self.dated + self.undated + self.present
        counted = f"{self.undated:,} of {total:,} episodes with {self.outcome} have no time of onset"
        if self.can_teach(spec):
            return f"{counted}, so they teach nothing, and the {self.dated:,} dated ones stand for them."
        doubt = ""
        if self.present:
            doubt = f" {self.present:,} others had it at the start, and nothing says how many of these did."
        return (
            f"This feed cannot teach {self.outcome}: {counted}, as billing codes have none.{doubt} Send each "
            f"{spec.outcomes[self.outcome].variable} with the time that it began (onsetDateTime in FHIR, DG1-5 in "
            "HL7 v2), or define the outcome by a rule over measurements."
        )


def count_diagnoses(spec: ModelSpec, episodes: Iterable[Episode]) -> list[DiagnosisCounts]:
    """Count the episodes that had each of the model's outcomes, in the model's order."""
    dated, undated, present = ([0] * len(spec.outcomes) for _ in range(3))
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
    """Say why no slice of an episode has a label for one outcome, or return None if some may."""
    if not episode.labelled[outcome]:
        return "its outcome has no time of onset"
    if episode.onsets[outcome] <= episode.start:
        return "its outcome was present at the start"
    if not episode.start_known:
        return "its start is unknown"
    if not episode.fully_observed:
        return "its data began late"
    return None
