"""Deletes data that is older than the retention period: ended episodes, old versions, kept events and cleared alerts.

An *episode* is a patient's period at risk, and a *dead letter* is a refused event. The model keeps what it has learned
from the deleted episodes. A transaction takes only some of the patients, so that it can run beside a live updater.
Each patient's row says when it next needs a look, so most are never read.

Periods are in ms, and ages are measured on the store's *clock*, the time to which its patients have been processed. A
*cutoff* is that clock less the period. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial

from sqlalchemy import Connection

from wardcast.phrases import phrase_count
from wardcast.records.times import ALWAYS, DAY, NEVER, wall_clock_time
from wardcast.store.alerting import alerts, rollouts, silent_alerts
from wardcast.store.database import Store
from wardcast.store.delivery import chart_rows
from wardcast.store.feeds import dead_letters, unmapped_events
from wardcast.store.learning import jobs
from wardcast.store.privacy import removal
from wardcast.store.records import patients, resources
from wardcast.store.registry import models, versions
from wardcast.store.registry.models import ModelRole, StoredModel
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched
from wardcast.updater.privacy.patient_expiry import expire_patients
from wardcast.versions.model import Model

_PATIENTS_PER_TRANSACTION = 250
_TOMBSTONE_BLOCKS_PER_TRANSACTION = 500  # a tombstone records that a resource was deleted
_PAUSE_SECONDS = 0.15
"""Between transactions. It is longer than SQLite lets a waiting writer sleep, so the updater gets its turn."""


def effective_retention_period(model: Model, period: int) -> int:
    """Return `period`, or if that is too short for an ended episode to teach all it can, the whole days that takes."""
    time_to_learn = max(interval.release_delay for interval in model.intervals) + model.spec.learning.revise_every
    days_to_learn = -(-time_to_learn // DAY)  # rounded up
    return max(period, days_to_learn * DAY)


def describe_extended_retention(running_models: Iterable[Model], period: int) -> list[str]:
    """Return a sentence for each model that keeps its episodes for longer than the `period` that was asked for."""
    days_by_name = {}
    for model in running_models:
        effective_period = effective_retention_period(model, period)
        if effective_period > period:
            days_by_name[model.name] = effective_period // DAY
    return [
        f"{name} keeps an ended episode for {phrase_count(days, 'day')}, to learn from it."
        for name, days in days_by_name.items()
    ]


def apply_retention(store: Store, name: str, period: int) -> None:
    """Delete what is older than `period` from the model `name`, from its candidate, and from those it has replaced.

    A model that has been out of service for the whole period keeps only its last version. Old events that are kept for
    unmapped codes go too, though they belong to no one model.
    """
    _repeat_until_done(store, partial(unmapped_events.discard_before, time=wall_clock_time() - period))
    with store.read() as connection:
        serving = models.load_by_name(connection, name)
        clock = models.load_progress(connection, serving.id).clock
        if clock == ALWAYS:  # it has not started, so nothing has an age
            return
        running = [serving]
        candidate_id = models.find_candidate_id(connection, name)
        if candidate_id is not None:
            running.append(models.load(connection, candidate_id))
        replaced_ids = models.load_lineage(connection, name)[:-1]
        dropped_ids = models.load_lineage(connection, name, ModelRole.DROPPED)
        expired_ids = [
            model_id
            for model_id in (*replaced_ids, *dropped_ids)
            if models.load_progress(connection, model_id).clock < clock - period
        ]

    for model_id in expired_ids:
        _repeat_until_done(store, partial(_purge_retired_model, model_id=model_id))
    for stored in running:
        effective_period = effective_retention_period(stored.model, period)
        _repeat_until_done(store, partial(_expire_some_patients, stored=stored, period=effective_period))
        with store.write() as connection:
            last_removed_revision = _remove_old_versions(connection, stored, clock - effective_period)
            dead_letters.discard_before(connection, stored.id, wall_clock_time() - period)  # dated by their receipt
            alerts.remove_cleared(connection, name, clock - period)
            chart_rows.remove_expired(connection, name, clock - period)
            silent_alerts.remove_outside(connection, name, clock - period, NEVER)
            rollouts.remove_enrolments_outside(connection, name, clock - period, NEVER)
        _remove_anonymised_lessons(store, stored.id, last_removed_revision)


def _repeat_until_done(store: Store, step: Callable[[Connection], bool]) -> None:
    """Run `step` in one transaction after another, for as long as it returns that there may be more to do."""
    while True:
        with store.write() as connection:
            if not step(connection):
                return
        time.sleep(_PAUSE_SECONDS)


def _purge_retired_model(connection: Connection, model_id: int) -> bool:
    """Delete some of a retired model's data. Return whether there may be more to do."""
    return removal.purge_retired_model_batch(connection, model_id)


def _expire_some_patients(connection: Connection, stored: StoredModel, period: int) -> bool:
    """Delete the old data of the patients who are longest overdue. Return whether there may be more to do."""
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
    progress = models.load_progress(connection, stored.id)
    cutoff = progress.clock - period
    batch_cutoff = patients.retention_batch_cutoff(connection, stored.id, cutoff, _PATIENTS_PER_TRANSACTION)
    patients.postpone_retention_of_unprocessed(connection, stored.id, batch_cutoff, cutoff, progress.clock)
    resources.date_tombstones(connection, stored.id, progress.clock)
    due_ids = patients.list_due_for_retention(connection, stored.id, batch_cutoff)
    kept_from = max(batch_cutoff, progress.kept_from)
    for patient_ids in batched(due_ids):
        expire_patients(connection, stored, patient_ids, kept_from, cutoff)
    # Workers ignore episodes that ended before `kept_from`. It moves in the same commit as the deletion, or one of them
    # would see that an episode had gone, and take back its lessons (training examples).
    models.set_kept_from(connection, stored.id, kept_from)
    has_more_tombstones = resources.remove_tombstones(connection, stored.id, cutoff, _TOMBSTONE_BLOCKS_PER_TRANSACTION)
    return has_more_tombstones or batch_cutoff < cutoff


def _remove_old_versions(connection: Connection, stored: StoredModel, cutoff: int) -> int:
    """Delete the versions and revisions from before `cutoff`, and return the number up to which revisions are gone.

    The baseline version, against which drift is judged, stays. So does all that a challenger on trial has yet to learn.
    """
    models.lock_clock(connection, stored.id)
    job = jobs.find_active(connection, stored.id)
    if job and job.trial.began:
        cutoff = min(cutoff, job.trial.began)
    baseline = models.load_progress(connection, stored.id).baseline_version
    return versions.remove_before(connection, stored.id, cutoff, baseline)


def _remove_anonymised_lessons(store: Store, model_id: int, last_removed_revision: int) -> None:
    """Delete the anonymised lessons that no rollback can need. That never changes, so the search takes no lock."""
    with store.read() as connection:
        unneeded_ids = removal.list_unneeded_anonymous_ids(connection, model_id, last_removed_revision)
    for anonymous_ids in batched(unneeded_ids):
        with store.write() as connection:
            removal.remove_lessons(connection, model_id, anonymous_ids)
