"""Records which source labels each of a stored model's outcomes, and changes it.

`wardcast.learning.label_sources` explains sources and their needs. A new store's outcomes *follow the feed*: each moves
to a better source once the feed meets its needs. That ends when an onset has been learned, or a person has chosen.

A change only writes the model's `LabelState`, which every process reads as it works. The updater then processes each
patient afresh, so that their *lessons* (labelled training examples) are corrected as after any late fact, and makes no
*revision* (incremental update) until all have been. Whatever changes the state must hold the lock on the model's clock.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.learning.label_sources import FeedSurvey, LabelReport, report_labels, survey_feed
from wardcast.records.facts import FactTable, join_facts, pack_facts
from wardcast.spec.display import name_label_source, name_variable, uncapitalise
from wardcast.spec.outcome_schema import OutcomeSpec
from wardcast.store.learning import holds, jobs, lessons
from wardcast.store.records import patient_records, patients
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import StoredModel

_SURVEYED_PATIENTS = 100
_SEARCHED_PATIENTS = 2000
"""How many of the latest patients are searched for those, since a hospital's feed has many with no episode."""


def survey_store(connection: Connection, stored: StoredModel) -> FeedSurvey:
    """Count who has each variable, among up to 100 patients with an episode: those in care, then the latest others."""
    spec = stored.model.spec
    latest_ids = patients.list_latest(connection, stored.id, _SEARCHED_PATIENTS)
    with_episodes = {
        state.patient for state in patients.find_all(connection, stored.id, latest_ids) if state.risk.episodes
    }
    patient_ids = [patient_id for patient_id in latest_ids if patient_id in with_episodes][:_SURVEYED_PATIENTS]

    def stream_facts() -> Iterator[FactTable]:
        numbers = stored.model.layout.variable_numbers
        derived_records = patient_records.load_derived_records(connection, stored.id, spec, patient_ids)
        for patient_id, derived in derived_records.items():
            direct_facts = patient_records.load_direct_facts(connection, stored.id, patient_id).to_array(numbers)
            yield FactTable(join_facts(direct_facts, pack_facts(derived.facts, numbers)), list(numbers))

    return survey_feed(spec, stream_facts())


def follow_feed(connection: Connection, stored: StoredModel, survey: FeedSurvey, now: int) -> StoredModel:
    """Move each outcome that follows the feed to any better source that it allows, and note those of the others.

    Return the model as it then is. `now` is the time to which its patients have been processed.
    """
    stored = models.refresh_labels(connection, stored)
    following = _list_following(connection, stored)
    outcomes = stored.model.spec.outcomes
    better = {name: source for name, outcome in outcomes.items() if (source := survey.find_better_source(outcome))}
    moves = {name: better.pop(name) for name in following if name in better}
    stored = models.save_labels(connection, stored, replace(stored.labels, following=following, better=better))
    return _change(connection, stored, moves, SYSTEM_ACTOR, now) if moves else stored


def choose(connection: Connection, stored: StoredModel, sources: Mapping[str, str], by: str) -> StoredModel:
    """Label some outcomes by the sources that a person names for them, from now on. Return the model as it then is."""
    models.lock_clock(connection, stored.id)
    stored = models.refresh_labels(connection, stored)
    following = [name for name in stored.labels.following if name not in sources]
    stored = models.save_labels(connection, stored, replace(stored.labels, following=following))
    outcomes = stored.model.spec.outcomes
    changed = {name: source for name, source in sources.items() if source != outcomes[name].source_name}
    clock = models.load_progress(connection, stored.id).clock
    return _change(connection, stored, changed, by, clock) if changed else stored


def carry_over(connection: Connection, old: StoredModel, new: StoredModel, by: str) -> StoredModel:
    """Give a model whose file has been edited the sources of the `old` one, and return it. They may share a row.

    An edit that removes or redefines a preferred source in use is a change of labels, and `by` is who made it.
    """
    models.lock_clock(connection, old.id)
    old = models.refresh_labels(connection, old)
    old_outcomes = old.model.spec.outcomes
    outcomes = new.model.spec.with_labels(old.labels.sources).outcomes
    following = [name for name in _list_following(connection, old) if name in outcomes]
    better = {
        name: source
        for name, source in old.labels.better.items()
        if name in outcomes and source in outcomes[name].better_source_names
    }
    new = models.save_labels(connection, new, replace(old.labels, following=following, better=better))
    redefined = {
        name: outcomes[name].source_name
        for name in old.labels.sources
        if name in outcomes and _define_onset(outcomes[name]) != _define_onset(old_outcomes[name])
    }
    clock = models.load_progress(connection, new.id).clock
    return _change(connection, new, redefined, by, clock) if redefined else new


def report(connection: Connection, stored: StoredModel) -> list[LabelReport]:
    """Say which source labels each outcome at present, and how it may come by a better one."""
    state = models.load_progress(connection, stored.id).labels
    spec = stored.model.spec.with_labels(state.sources)
    reports = []
    for name, outcome in spec.outcomes.items():
        better = state.better.get(name)
        note = ""
        if better:
            note = f"To change to it, see `wardcast lessons labels --model {spec.name}`."
        elif outcome.better_source_names and name in state.following and not _has_learned(connection, stored, name):
            best = outcome.better_source_names[0]
            needs = ", ".join(uncapitalise(name_variable(spec, need)) for need in outcome.preferred_labels[best].needs)
            note = (
                f"Until an onset is learned, {name_label_source(spec, name, best)} takes over if the feed has {needs}."
            )
        reports.append(report_labels(spec, name, better, note))
    return reports


def find_unripe_spans(stored: StoredModel, now: int) -> lessons.TimeSpans:
    """Return the stretch, if any, whose lessons an earlier source released, and the present one would not have yet.

    Its labels may still change, and a predictor's weights cannot take a lesson back, so revisions leave it for now.
    """
    released_until = now - max(interval.release_delay for interval in stored.model.intervals)
    return [(released_until, stored.labels.changed_at)] if released_until <= stored.labels.changed_at else []


def _change(connection: Connection, stored: StoredModel, sources: Mapping[str, str], by: str, now: int) -> StoredModel:
    """Put new sources in place for some outcomes, and end all that was judging the model by the old labels."""
    old = stored.labels
    state = replace(
        old,
        sources=stored.model.spec.with_labels({**old.sources, **sources}).preferred_sources,
        better={name: source for name, source in old.better.items() if name not in sources},
        changes=old.changes + 1,
        changed_at=now,
        learned_until=lessons.last_learned_time(connection, stored.id),
    )
    holds.end_for_new_labels(connection, stored.id, sources.keys(), by)
    if job := jobs.find_active(connection, stored.id, lock=True):
        jobs.finish(connection, stored.id, job, DecisionKind.ABANDONED, by, reason="The labels have changed.")
    models.set_baseline(connection, stored.id, models.load_progress(connection, stored.id).version)
    for outcome, source in sources.items():
        decisions.add(connection, stored.id, DecisionKind.LABELS_CHANGED, by, outcome=outcome, source=source)
    return models.save_labels(connection, stored, state)


def _list_following(connection: Connection, stored: StoredModel) -> list[str]:
    """Return the outcomes that still follow the feed."""
    return [name for name in stored.labels.following if not _has_learned(connection, stored, name)]


def _has_learned(connection: Connection, stored: StoredModel, outcome: str) -> bool:
    intervals = [number for number, interval in enumerate(stored.model.intervals) if interval.outcome_name == outcome]
    return lessons.has_learned_onset(connection, stored.id, intervals)


def _define_onset(outcome: OutcomeSpec) -> object:
    return outcome.variable, outcome.state, outcome.exits_to, outcome.rule and outcome.rule.model_dump()
