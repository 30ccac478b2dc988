"""Erases a patient from every model in a store, and takes back their lessons."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.model.revision import unlearned
from wardcast.store import (
    alerts,
    aliases,
    audit,
    dead_letters,
    decisions,
    erased,
    jobs,
    lesson_columns,
    locks,
    models,
    patients,
    removal,
    versions,
)
from wardcast.store.alerts import Alert
from wardcast.store.cache import Cache
from wardcast.store.database import Store
from wardcast.store.decisions import Kind
from wardcast.store.jobs import Stage, Trial
from wardcast.store.models import StoredModel


class Erasure(NamedTuple):
    names: int
    lessons: int
    versions: int
    dead_letters: int


def erase(store: Store, cache: Cache, name: str, by: str, *, unseen: bool = False) -> Erasure:
    """All or nothing, while every worker waits. A patient who is `unseen` so far can be barred too."""
    if not (name and name.isprintable()):
        raise WardcastError("A patient's id is plain text.")
    with store.write() as connection:
        held = _stopped(connection)
        names = aliases.all_names(connection, name)
        is_known = len(names) > 1 or any(patients.find(connection, one.id, name) for one in held)
        if not (is_known or unseen):
            aliases.refuse_near_miss(connection, name, patients.c.patient, aliases.c.name)
        letters = dead_letters.discard_naming(connection, names)
        if not (is_known or letters or unseen):
            raise WardcastError("The store holds nothing under that id. Check it, and its letter case.")
        taught = [_take_back(connection, one, names, by) for one in held]
        for one in held:
            removal.remove_lessons(connection, one.id, names)
            removal.remove_patient(connection, one.id, names, models.reached(connection, one.id).clock)
        alerts.lock(connection)
        _end_alerts(connection, {one.model.name for one in held}, names, by)
        erased.add(connection, names)
        audit.add_erasure(connection, by, names)
    for one in held:
        cache.forget(one.token, names)
    store.flush_log()
    return Erasure(len(names), sum(count for count, _ in taught), sum(count for _, count in taught), letters)


def allow_again(store: Store, name: str, by: str) -> None:
    with store.write() as connection:
        _stopped(connection)
        if not erased.lift(connection, name):
            raise WardcastError("No patient has been erased under that id.")
        audit.add(connection, by, audit.Action.ERASE, "allowed again", patient=name)


def _end_alerts(connection: Connection, held: Collection[str], names: Collection[str], by: str) -> None:
    """Whoever was sent an alert is told that it has ended, in a message that names nobody."""
    standing = [
        one for name in sorted(held) for one in alerts.of_patients(connection, name, names) if one.state != "cleared"
    ]
    alerts.remove_patient(connection, names)
    for one in standing:
        alerts.record(
            connection,
            Alert(one.id, one.model, one.kind, one.raised, "The patient was erased.", one.unit),
            "cleared",
            by,
        )


def _stopped(connection: Connection) -> list[StoredModel]:
    """Stop every model's work until the commit. Each worker then forgets what it had in memory."""
    locks.take(connection, locks.Lock.ENROLMENT)
    held = [models.load(connection, own) for own in models.every(connection)]
    for one in held:
        locks.take(connection, locks.Lock.BATCHES, one.id)
        models.wait_for_clock(connection, one.id)
        models.set_flags(connection, one.id, erasures=models.reached(connection, one.id).erasures + 1)
    return held


def _take_back(connection: Connection, stored: StoredModel, names: Collection[str], by: str) -> tuple[int, int]:
    """Take the lessons out of every version, so that no rollback brings them back. Return how many of each."""
    lessons, claimed = lesson_columns.learned_from(connection, stored, names)
    entries = versions.entries(connection, stored.id) if len(claimed) else []
    changed = 0
    for entry in entries:
        held = [
            n for n in {*claimed.tolist(), *lessons.origins.tolist()} if any(a <= n <= b for a, b in entry.revisions)
        ]
        if len((own := lessons.where(np.isin(claimed, held)).within(held)).labels):
            version = unlearned(versions.load(connection, stored.id, stored.model, entry.number), own)
            versions.rewrite(connection, stored.id, version)
            changed += 1
            if entry is entries[-1] and stored.id == models.choose(connection, stored.model.name).id:
                holding = versions.holding(connection, stored.id)
                versions.add(connection, stored.id, replace(version, number=version.number + 1), holding)
    if len(claimed) and (job := jobs.in_hand(connection, stored.id, lock=True)):
        jobs.save(connection, job._replace(stage=Stage.FITTING, lease=0, trial=Trial()), {})
    elif job := jobs.in_hand(connection, stored.id, lock=True):
        kept = {key: sums for key, sums in job.trial.episodes.items() if key.rpartition(" ")[0] not in names}
        if len(kept) < len(job.trial.episodes):
            jobs.save(connection, job._replace(trial=structs.replace(job.trial, episodes=kept)))
    if changed:
        decisions.add(connection, stored.id, Kind.ERASED, by, lessons=len(claimed))
    return len(claimed), changed
