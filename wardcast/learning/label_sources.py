"""Chooses where an outcome's labels come from, by what a feed sends.

An outcome has its own *source* of labels, such as a diagnosis, and may list better ones under `preferred_labels`, each
with the variables that it *needs*. One source labels every patient of a feed. Were it chosen for each patient, having a
culture would itself decide how, and how late, a patient is labelled.

A *fact* is one timed value of a variable, and an *episode* is a period in which a patient is at risk.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from wardcast.errors import WardcastError, suggest_choice
from wardcast.phrases import phrase_count
from wardcast.records.facts import UNDATED, Fact, base_variable_name, list_fact_names
from wardcast.records.times import format_duration
from wardcast.spec.display import name_label_source, name_outcome
from wardcast.spec.outcome_schema import OutcomeSpec
from wardcast.spec.schema import ModelSpec

_LEAST_SHARE = 1 / 20
"""A feed sends a variable only if it has it for this share of the patients who have an episode."""
_MOST_STRAYS = 2
"""And it must have it for more patients than this, unless they are `_SMALL_FEED_SHARE` of all."""
_SMALL_FEED_SHARE = 1 / 10
_MAX_SURVEYED_PATIENTS = 2000


@dataclass
class FeedSurvey:
    """How many of a feed's patients have an episode, and how many of those have each variable."""

    patient_count: int = 0
    patients_by_variable: Counter[str] = field(default_factory=Counter)

    def sends(self, variable: str) -> bool:
        """Return whether the feed sends a variable as a matter of course, and not just in a stray record or two.

        >>> [FeedSurvey(total, Counter(culture=2)).sends("culture") for total in (10, 30, 100)]
        [True, False, False]
        """
        count = self.patients_by_variable[variable]
        least_share = _LEAST_SHARE if count > _MOST_STRAYS else _SMALL_FEED_SHARE
        return count > 0 and count / self.patient_count >= least_share

    def list_unmet_needs(self, outcome: OutcomeSpec, source_name: str) -> list[str]:
        """Return the variables that one of an outcome's sources needs, and that the feed does not send."""
        source = outcome.preferred_labels.get(source_name)
        return [variable for variable in source.needs if not self.sends(variable)] if source else []

    def find_best_source(self, outcome: OutcomeSpec) -> str:
        """Return the name of an outcome's first source whose needs the feed meets. Its own has none."""
        return next(name for name in outcome.label_sources if not self.list_unmet_needs(outcome, name))

    def find_better_source(self, outcome: OutcomeSpec) -> str | None:
        """Return the name of the best source that the feed allows, if that ranks above the one in use."""
        best = self.find_best_source(outcome)
        return best if best in outcome.better_source_names else None

    def describe_counts(self, variables: Iterable[str]) -> str:
        """Return a phrase such as "culture (1 of 80 patients), antibiotic (0 of 80 patients)"."""
        return ", ".join(
            f"{name} ({self.patients_by_variable[name]:,} of {phrase_count(self.patient_count, 'patient')})"
            for name in variables
        )


@dataclass(frozen=True)
class LabelReport:
    """Where one outcome's labels come from, as users see it."""

    outcome: str
    source: str  # as `--labels` takes it
    display: str
    label_lag: str
    better: str | None  # a preferred source whose needs the feed meets, and that is not in use
    text: str  # all of this, in a sentence or two


def survey_feed(spec: ModelSpec, facts_by_patient: Iterable[Sequence[Fact]]) -> FeedSurvey:
    """Count who has each variable, among the first 2,000 patients who have what starts an episode.

    An occurrence with no time, such as a billing code, does not count, since no rule can use it. The facts are not
    read at all if no outcome has a choice of sources.
    """
    if not any(outcome.preferred_labels for outcome in spec.outcomes.values()):
        return FeedSurvey()
    needs_time = {name for name, variable in spec.variables.items() if variable.is_occurrence} - {spec.episode.starts}
    survey = FeedSurvey()
    for facts in facts_by_patient:
        fact_names = (list_fact_names(facts) - needs_time) | list_fact_names(facts, without_value=UNDATED)
        if spec.episode.starts in fact_names:
            survey.patient_count += 1
            survey.patients_by_variable.update(set(map(base_variable_name, fact_names)))
        if survey.patient_count == _MAX_SURVEYED_PATIENTS:
            break
    return survey


def pick_sources(spec: ModelSpec, survey: FeedSurvey, requested: str | None) -> dict[str, str]:
    """Return each outcome's source: the `requested` one if it has that, and else the best that the feed allows."""
    best = {name: survey.find_best_source(outcome) for name, outcome in spec.outcomes.items()}
    return best | match_requested_source(spec, requested)


def match_requested_source(spec: ModelSpec, requested: str | None) -> dict[str, str]:
    """Return, by outcome, the source that a user has named. An outcome that has none of that name is left out."""
    return {
        outcome_name: source_name
        for outcome_name, outcome in spec.outcomes.items()
        for source_name in outcome.label_sources
        if requested and source_name.casefold() == requested.casefold()
    }


def check_requested_source(specs: Sequence[ModelSpec], requested: str | None) -> None:
    """Raise if a user has named a source of labels that none of the models has."""
    if requested and not any(match_requested_source(spec, requested) for spec in specs):
        names = [name for spec in specs for outcome in spec.outcomes.values() for name in outcome.label_sources]
        models = " or ".join(spec.name for spec in specs)
        suggestion = suggest_choice(requested, list(dict.fromkeys(names)))
        raise WardcastError(f'"{requested}" is not a source of labels of {models}. {suggestion}')


def report_labels(spec: ModelSpec, outcome_name: str, better: str | None = None, note: str = "") -> LabelReport:
    """Say which source labels an outcome. `better` names one that could, and `note` is a further sentence."""
    outcome = spec.outcomes[outcome_name]
    display = name_label_source(spec, outcome_name, outcome.source_name)
    lag = format_duration(outcome.label_lag)
    sentences = [f"The labels of {name_outcome(spec, outcome_name)} come from {display}, with a lag of {lag}."]
    if better:
        sentences.append(f"The feed has all that {name_label_source(spec, outcome_name, better)} needs.")
    text = " ".join([*sentences, note]).rstrip()
    return LabelReport(outcome_name, outcome.source_name, display, lag, better, text)


def report_choices(spec: ModelSpec) -> list[LabelReport]:
    """Say which source labels each outcome that has more than one."""
    return [report_labels(spec, name) for name, outcome in spec.outcomes.items() if outcome.preferred_labels]
