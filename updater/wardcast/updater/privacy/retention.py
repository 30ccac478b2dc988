"""Deletes ended episodes and old versions, a few patients to a transaction. The counts keep what they taught."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from sqlalchemy import Connection

from wardcast.records.times import ALWAYS, DAY, NEVER, wall_clock_time
from wardcast.spec.schema import OutcomeRuleSpec
from wardcast.store.alerting import alerts
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters
from wardcast.store.learning import jobs
from wardcast.store.privacy import removal
from wardcast.store.records import aliases, patients, resources
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import ModelRole, StoredModel
from wardcast.store.sql import locks
from wardcast.versions.model import Model

_PATIENTS, _PARCELS = 100, 500
_PAUSE = 0.15
"""Seconds between transactions: longer than SQLite lets a waiting writer sleep."""
_LOOK_AGAIN = 7 * DAY
"""At a patient who is still heard of, but has no episode."""


def effective_retention_period(model: Model, period: int) -> int:
    """An episode must have taught all that it can before it goes."""
    least = max(one.release_delay for one in model.intervals) + model.spec.learning.revise_every
    return max(period, -(-least // DAY) * DAY)


def describe_extended_retention(held: Iterable[Model], period: int) -> list[str]:
    """Return a sentence for each model that keeps its episodes for longer than was asked."""
    longer = {
        one.name: effective_retention_period(one, period)
        for one in held
        if effective_retention_period(one, period) > period
    }
    return [f"{name} keeps an ended episode for {own // DAY:,} days, to learn from it." for name, own in longer.items()]


def apply_retention(store: Store, name: str, period: int) -> None:
    """A model that has been out of service for the whole period keeps only its last version."""
    with store.read() as connection:
        serving, candidate = models.load_by_name(connection, name), models.find_candidate_id(connection, name)
        if (clock := models.load_progress(connection, serving.id).clock) == ALWAYS:
            return
        running = [serving, *([] if candidate is None else [models.load(connection, candidate)])]
        retired = [
            *models.load_lineage(connection, name)[:-1],
            *models.load_lineage(connection, name, ModelRole.DROPPED),
        ]
        retired = [own for own in retired if models.load_progress(connection, own).clock < clock - period]
    for own in retired:
        _repeat(store, partial(removal.purge_retired_model_batch, model=own))
    for stored in running:
        _repeat(store, partial(_step, stored=stored, period=(own := effective_retention_period(stored.model, period))))
        with store.write() as connection:
            _old_versions(connection, stored, clock - own)
            dead_letters.discard_before(connection, stored.id, wall_clock_time() - period)
            alerts.remove_cleared(connection, name, clock - period)


def _repeat(store: Store, step: Callable[[Connection], bool]) -> None:
    while True:
        with store.write() as connection:
            if not step(connection):
                return
        time.sleep(_PAUSE)


def _step(connection: Connection, stored: StoredModel, period: int) -> bool:
    """`kept_from` moves with the deletion, or a worker would take back the lessons of an episode that it has passed."""
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
    cutoff = (clock := models.load_progress(connection, stored.id).clock) - period
    before = patients.retention_batch_cutoff(connection, stored.id, cutoff, _PATIENTS)
    patients.postpone_retention_of_unprocessed(connection, stored.id, before, cutoff, clock)
    resources.date_tombstones(connection, stored.id, clock)
    names = patients.list_due_for_retention(connection, stored.id, before)
    kept_from = max(before, models.load_progress(connection, stored.id).kept_from)
    for patient, last in patients.lock(connection, stored.id, names).items():
        _review(connection, stored, patient, last.clock, kept_from)
    models.set_kept_from(connection, stored.id, kept_from)
    return resources.remove_tombstones(connection, stored.id, cutoff, _PARCELS) or before < cutoff


def _review(connection: Connection, stored: StoredModel, patient: str, touched: int, cutoff: int) -> None:
    own, layout = stored.id, stored.model.layout
    found = patients.find(connection, own, patient)
    kept = [one for one in (found.risk.episodes if found else ()) if one.end >= cutoff]
    names = list(aliases.load_for_patients(connection, own, [patient])) or [patient]
    if touched < cutoff and not kept:
        removal.remove_history(connection, own, names, NEVER)
        if aliases.find(connection, own, [patient]):  # their facts now belong to the one who survived a merge
            removal.remove_patient_row(connection, own, patient)
        else:
            removal.remove_patient(connection, own, names, cutoff)
        return
    removal.remove_history(connection, own, [patient], start := min([cutoff, *(one.start for one in kept)]))
    unused = {name for name, number in layout.variable_numbers.items() if not layout.is_marker[number]}
    until = start - _reach(stored.model)
    old = [
        found
        for found in resources.load_for_patients(connection, own, names)
        if (one := found.resource).facts
        and not one.deferred
        and all(fact.variable in unused and fact.known < until for fact in one.facts)
    ]
    resources.remove(connection, own, old)
    review = kept[0].end if kept else max(cutoff, min(touched, cutoff + _LOOK_AGAIN))
    patients.mark_reviewed(connection, own, patient, review)


def _reach(model: Model) -> int:
    """Return how long before an episode a measurement can bear on it."""

    def span(rule: OutcomeRuleSpec) -> int:
        return (rule.within or 0) + max(map(span, rule.any + rule.all), default=0)

    rules = (span(one.rule) + (one.recurs_after or 0) for one in model.spec.outcomes.values() if one.rule)
    return max([model.spec.episode.lookback, *rules])


def _old_versions(connection: Connection, stored: StoredModel, cutoff: int) -> None:
    """The frozen copy stays, and so does all that a challenger in hand has yet to learn."""
    models.lock_clock(connection, stored.id)
    if (job := jobs.find_active(connection, stored.id)) and job.trial.began:
        cutoff = min(cutoff, job.trial.began)
    passed = versions.remove_before(connection, stored.id, cutoff, models.load_progress(connection, stored.id).baseline)
    removal.remove_anonymised_lessons(connection, stored.id, passed)
