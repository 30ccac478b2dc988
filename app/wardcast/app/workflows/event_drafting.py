"""Drafts a model file from recorded events, for `wardcast model init`.

The events are read once for every shared definition. They are read again if the outcome, or any frequent number, has a
code of the feed's own. An *episode* is a period in which a patient is at risk, and a *spool* is a temporary copy of
what was read.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from wardcast import shipped
from wardcast.app.workflows.input_files import spool_files, warn_of_refusals
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.layout import Layout
from wardcast.ingest.drafts.coverage import Coverage, measure_coverage
from wardcast.ingest.drafts.local_measurements import LocalMeasurements
from wardcast.ingest.drafts.model_text import EventDraft
from wardcast.ingest.drafts.outcomes import (
    DraftOutcome,
    find_outcome_in_feed,
    find_shipped_outcome,
    list_shipped_outcome_names,
)
from wardcast.ingest.drafts.trial_models import (
    DEATH,
    STAYS,
    Section,
    build_survey_model,
    build_trial_model,
    list_shared_names,
)
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.input_files import are_all_tables, find_files
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.mapping.site_file import read_site
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.learning.label_sources import pick_sources, survey_feed
from wardcast.records.facts import Fact
from wardcast.records.times import HOUR, format_duration
from wardcast.spec.loading import parse_spec
from wardcast.spec.schema import ModelSpec
from wardcast.studies.exclusions import compute_onset_weights
from wardcast.studies.fit import compile_before_fitting

_MIN_SHARE_OF_ONSETS = 0.5
"""The most preferred kind of stay is chosen that has this share of the onsets of the kind with the most."""
_SILENT_STEPS = 72


@dataclass(frozen=True)
class EventDraftOptions:
    """The options of `wardcast model init` for events."""

    outcomes: Sequence[str]  # exactly one is needed
    horizons: Sequence[int] = ()  # in ms, shortest first
    step: int = HOUR
    episode: str | None = None  # the stay that begins one
    ignored: Sequence[str] = field(default_factory=list)  # variables, by name
    site_file: Path | None = None


def draft_from_events(
    paths: Sequence[DataSource],
    options: EventDraftOptions,
    model_name: str,
    encoding: str | None,
) -> tuple[str, list[str]]:
    """Return the text of a model file that `wardcast fit` takes with the same events, and notes on what was chosen."""
    _check_options(options)
    [outcome_text] = options.outcomes
    outcome = find_shipped_outcome(outcome_text)
    outcome = outcome and outcome.with_horizons(options.horizons, options.step)
    spec = _build_trial(outcome, options, {}) if outcome else build_survey_model(options.step)
    site = read_site(options.site_file, spec)

    with ExitStack() as stack:

        def read_events(spec: ModelSpec) -> tuple[Spool, MappingSurvey]:
            stack.close()  # discards the reading before
            survey = MappingSurvey()
            reader = EventReader(Layout(spec), site, survey)
            return stack.enter_context(spool_files(reader, paths, encoding)), survey

        spool, survey = read_events(spec)
        warn_of_refusals(spool)  # only now, since a second reading tries codes that may not be numbers
        is_outcome_read = outcome is not None
        if outcome is None:
            is_from_tables = are_all_tables(find_files(paths))
            outcome = find_outcome_in_feed(outcome_text, spec, site, survey, is_from_tables=is_from_tables)
            outcome = outcome.with_horizons(options.horizons, options.step)
        outcome_codes = [code for variable in outcome.variables.values() for code in variable["codes"]]
        taken_names = {*list_shared_names(), *outcome.variables, outcome.name}
        local = LocalMeasurements(survey, taken_names, outcome_codes)
        if local.trial_variables or not is_outcome_read:
            spec = _build_trial(outcome, options, local.trial_variables)
            spool, survey = read_events(spec)
            outcome = outcome.with_other_results(survey)
        for name in options.ignored:
            if name not in spec.variables:
                raise WardcastError(f'There is no variable "{name}" to ignore. {suggest_choice(name, spec.variables)}')
        local_variables = local.settle_ranges(_iter_facts(spool, spec))
        episode, coverage = _choose_episode(outcome, options, local.trial_variables, spool)

    unusable = local.trial_variables.keys() - local_variables.keys()
    draft = EventDraft(outcome, episode, coverage, local_variables, {*options.ignored, *unusable})
    text = draft.render(model_name)
    full_text = shipped.add_included_definitions(text, Path(model_name))
    compile_before_fitting(full_text, "the draft", parse_spec(full_text, "the draft"))
    return text, draft.notes


def _check_options(options: EventDraftOptions) -> None:
    if len(options.outcomes) != 1:
        raise WardcastError(
            f"For events, give one --outcome: {', '.join(list_shipped_outcome_names())}, "
            "a shared definition such as ventilation, or a code or a name in the events."
        )
    if options.episode and options.episode not in STAYS:
        raise WardcastError(
            f'There is no kind of episode "{options.episode}". {suggest_choice(options.episode, STAYS)}'
        )
    if any(horizon % options.step for horizon in options.horizons):
        raise WardcastError(f"Each --horizon must be a whole number of steps of {format_duration(options.step)}.")


def _iter_facts(spool: Spool, spec: ModelSpec) -> Iterator[Sequence[Fact]]:
    return (facts for _, facts in spool.facts_by_patient(spec))


def _build_trial(
    outcome: DraftOutcome, options: EventDraftOptions, local_variables: Section, stay: str | None = None
) -> ModelSpec:
    """Return the model for which the events are read or counted."""
    episode = _write_episode(outcome, stay or options.episode or outcome.stays[0], options.step)
    return build_trial_model(options.step, outcome.variables | local_variables, outcome.section, episode)


def _write_episode(outcome: DraftOutcome, stay: str, step: int) -> Section:
    """Return the section `episode`. Only intensive care is charted so steadily that a silence means a lost feed."""
    episode = {
        "starts": stay,
        "ends": DEATH,
        "end": "negative",
        "lookback": format_duration(6 * step),
        "rejoin": "3min",
    }
    if stay == STAYS[0]:
        episode["silence"] = format_duration(_SILENT_STEPS * step)
    return episode | outcome.episode


def _choose_episode(
    outcome: DraftOutcome, options: EventDraftOptions, local_variables: Section, spool: Spool
) -> tuple[Section, Coverage]:
    """Return the episode in which the events can teach the outcome, with its counts. Raise if there is none."""
    coverages = []
    for stay in [options.episode] if options.episode else outcome.stays:
        spec = _build_trial(outcome, options, local_variables, stay)
        spec = spec.with_labels(pick_sources(spec, survey_feed(spec, _iter_facts(spool, spec)), None))
        coverages.append(measure_coverage(spec, _iter_facts(spool, spec), spool.last_known + 1))
    most_onsets = max(coverage.onset_count for coverage in coverages)
    if most_onsets:
        coverage = next(tried for tried in coverages if tried.onset_count >= _MIN_SHARE_OF_ONSETS * most_onsets)
    else:
        coverage = max(coverages, key=lambda tried: (tried.measured_count, len(tried.episodes)))
    compute_onset_weights(coverage.spec, coverage.episodes)  # raises, as `fit` would, if too few onsets have a time
    if not most_onsets:
        raise WardcastError(_explain_no_onsets(outcome, coverage))
    return _write_episode(outcome, coverage.spec.episode.starts, options.step), coverage


def _explain_no_onsets(outcome: DraftOutcome, coverage: Coverage) -> str:
    stay = coverage.spec.episode.starts
    if not coverage.episodes:
        cause = f"The events hold no stay to follow ({' or '.join(outcome.stays)}). Send admissions with their times."
    elif not coverage.measured_count:
        cause = f"No {stay} of the {len(coverage.episodes):,} has a measurement while the patient is at risk."
    else:
        cause = f"In no stay that has measurements does {outcome.name} begin at a known time after the start."
        if "discharge" in outcome.section:
            cause += " It is followed to discharge from hospital: send those, or give a --horizon."
    return f"{cause} `wardcast check` shows what is read, and --site maps local codes and places."
