"""Erases a patient from every model in a store, and takes back their lessons."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.learning.revision import unlearn
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import Alert
from wardcast.store.caching.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters
from wardcast.store.learning import jobs, lesson_arrays
from wardcast.store.learning.jobs import ChallengerTrial, RelearningStage
from wardcast.store.privacy import audit, erased_patients, removal
from wardcast.store.records import aliases, patients
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import locks


class ErasureSummary(NamedTuple):
    names: int
    lessons: int
    versions: int
    dead_letters: int


def erase_patient(store: Store, cache: RiskCache, name: str, by: str, *, allow_unseen: bool = False) -> ErasureSummary:
    """All or nothing, while every worker waits. A patient who is `unseen` so far can be barred too."""
    if not (name and name.isprintable()):
        raise WardcastError("A patient's id is plain text.")
    with store.write() as connection:
        held = _stopped(connection)
        names = aliases.find_all_patient_ids(connection, name)
        is_known = len(names) > 1 or any(patients.find(connection, one.id, name) for one in held)
        if not (is_known or allow_unseen):
            aliases.raise_if_similar_id_exists(connection, name, patients.c.patient, aliases.c.name)
        letters = dead_letters.discard_mentioning(connection, names)
        if not (is_known or letters or allow_unseen):
            raise WardcastError("The store holds nothing under that id. Check it, and its letter case.")
        taught = [_take_back(connection, one, names, by) for one in held]
        for one in held:
            removal.remove_lessons(connection, one.id, names)
            removal.remove_patient(connection, one.id, names, models.load_progress(connection, one.id).clock)
        alerts.lock(connection)
        _end_alerts(connection, {one.model.name for one in held}, names, by)
        erased_patients.add(connection, names)
        audit.add_erasure(connection, by, names)
    for one in held:
        cache.evict_risks(one.token, names)
    store.truncate_wal()
    return ErasureSummary(len(names), sum(count for count, _ in taught), sum(count for _, count in taught), letters)


def lift_erasure_block(store: Store, name: str, by: str) -> None:
    with store.write() as connection:
        _stopped(connection)
        if not erased_patients.readmit_patient(connection, name):
            raise WardcastError("No patient has been erased under that id.")
        audit.add(connection, by, audit.AuditAction.ERASE, "allowed again", patient=name)


def _end_alerts(connection: Connection, held: Collection[str], names: Collection[str], by: str) -> None:
    """Whoever was sent an alert is told that it has ended, in a message that names nobody."""
    standing = [
        one
        for name in sorted(held)
        for one in alerts.list_for_patients(connection, name, names)
        if one.state != "cleared"
    ]
    alerts.remove_patient(connection, names)
    for one in standing:
        alerts.record_change(
            connection,
            Alert(one.id, one.model, one.kind, one.raised, "The patient was erased.", one.unit),
            "cleared",
            by,
        )


def _stopped(connection: Connection) -> list[StoredModel]:
    """Stop every model's work until the commit. Each worker then forgets what it had in memory."""
    locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
    held = [models.load(connection, own) for own in models.list_ids(connection)]
    for one in held:
        locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, one.id)
        models.lock_clock(connection, one.id)
        models.count_erasure(connection, one.id)
    return held


def _take_back(connection: Connection, stored: StoredModel, names: Collection[str], by: str) -> tuple[int, int]:
    """Take the lessons out of every version, so that no rollback brings them back. Return how many of each."""
    lessons, claimed = lesson_arrays.load_learned_lessons(connection, stored, names)
    entries = versions.list_summaries(connection, stored.id) if len(claimed) else []
    changed = 0
    for entry in entries:
        held = [
            n
            for n in {*claimed.tolist(), *lessons.origin_revisions.tolist()}
            if any(a <= n <= b for a, b in entry.revisions)
        ]
        if len((own := lessons.select(np.isin(claimed, held)).from_revisions(held)).labels):
            version = unlearn(versions.load(connection, stored.id, stored.model, entry.number), own)
            versions.rewrite(connection, stored.id, version)
            changed += 1
            if entry is entries[-1] and stored.id == models.load_by_name(connection, stored.model.name).id:
                holding = versions.load_provenance(connection, stored.id)
                versions.add(connection, stored.id, replace(version, number=version.number + 1), holding)
    if len(claimed) and (job := jobs.find_active(connection, stored.id, lock=True)):
        jobs.save(connection, job._replace(stage=RelearningStage.FITTING, lease=0, trial=ChallengerTrial()), {})
    elif job := jobs.find_active(connection, stored.id, lock=True):
        kept = {key: sums for key, sums in job.trial.episodes.items() if key.rpartition(" ")[0] not in names}
        if len(kept) < len(job.trial.episodes):
            jobs.save(connection, job._replace(trial=structs.replace(job.trial, episodes=kept)))
    if changed:
        decisions.add(connection, stored.id, DecisionKind.ERASED, by, lessons=len(claimed))
    return len(claimed), changed
