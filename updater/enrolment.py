"""Matches the model that a user names with the one in the store."""

import logging
from dataclasses import replace
from hashlib import blake2b

from sqlalchemy import Connection

from updater import candidates
from wardcast.errors import WardcastError
from wardcast.model.facts import end_of
from wardcast.model.inheritance import inherit, inherited_cuts
from wardcast.model.model import Model
from wardcast.model.times import ALWAYS, MINUTE, format_instant, wall_time
from wardcast.model.version import ModelVersion
from wardcast.shipped import Source
from wardcast.store import (
    aliases,
    audit,
    budgets,
    dead_letters,
    holds,
    jobs,
    locks,
    models,
    outages,
    partitions,
    patients,
    resources,
    versions,
)
from wardcast.store.database import Store
from wardcast.store.decisions import WARDCAST, Kind
from wardcast.store.models import Role, StoredModel

OPERATOR = "whoever started the service"
_CANDIDATES_FROM = 10_000
"""A candidate's versions start this far ahead, so that no number names two."""

log = logging.getLogger("wardcast")


def enrol(store: Store, source: Source, *, wall: bool | None = None, candidate: bool = False) -> StoredModel:
    """Return the stored model to run: the one already there, its successor, or a first one. Or else its `candidate`.

    The services of one model must agree on it, and on whether they follow the `wall` clock.
    """
    with store.write() as connection:
        locks.take(connection, locks.Lock.ENROLMENT)
        alone = store.join(locks.Lock.MODEL, source.spec.name)
        if candidate:
            alone = store.join(locks.Lock.CANDIDATE, source.spec.name)
        stored = (_candidate if candidate else _matched)(connection, source, alone)
        if wall is not None and wall != models.follows_wall(connection, stored.id):
            if not alone:
                raise WardcastError(
                    f"The running services of {stored.model.name} follow the {'events' if wall else 'wall'} clock. "
                    "Give every service the same WARDCAST_CLOCK."
                )
            models.follow(connection, stored.id, wall=wall)
        if wall and (clock := models.reached(connection, stored.id).clock) > wall_time() + MINUTE:
            raise WardcastError(
                f"The store's clock reads {format_instant(clock)}, which is in the future, so every risk "
                "would be for the wrong time. Check this machine's time, or use a new store or --clock events."
            )
        return stored


def enrol_alone(
    store: Store, source: Source, candidate: Source | None = None, *, wall: bool | None = None
) -> list[StoredModel]:
    """For a process that has the store to itself. Return the model in service, then any candidate beside it."""
    name = source.spec.name
    with store.write() as connection:
        if not candidate:
            candidates.drop(connection, name, WARDCAST, "The model ran without it, so it has missed events.")
        promoted = candidate and models.lineage(connection, name) and _runs(candidate, models.choose(connection, name))
    if candidate and promoted:  # a restart with the same arguments must not undo the promotion
        return [enrol(store, candidate, wall=wall)]
    return [
        enrol(store, source, wall=wall),
        *([enrol(store, candidate, wall=wall, candidate=True)] if candidate else []),
    ]


def agree_on_freezing(store: Store, stored: StoredModel, frozen: bool) -> None:
    """One updater that learns would revise a model that the others' operator believes to be frozen."""
    mine, other = (locks.Lock.FROZEN, locks.Lock.LEARNING)[:: 1 if frozen else -1]
    with store.write() as connection:
        locks.take(connection, locks.Lock.ENROLMENT)
        if not store.join(mine, stored.model.name, unless=other):
            raise WardcastError(
                f"The running updaters of {stored.model.name} are {'not ' * frozen}frozen. "
                "Give them all the same WARDCAST_FROZEN. To change it, stop them all first."
            )


def is_new_model(source: Source, old: StoredModel) -> bool:
    """Whether `source` would take over from the store's model."""
    if source.shipped:
        return False  # an upgrade of Wardcast never swaps a model that is in service
    refitted = source.fitted and _digest(source.fitted.version) != old.fit_digest
    return bool(refitted) or _compiled(source, old).fingerprint != old.model.fingerprint


def _runs(source: Source, stored: StoredModel) -> bool:
    return not is_new_model(replace(source, shipped=False), stored)


def _compiled(source: Source, old: StoredModel) -> Model:
    cuts = source.fitted.version.model.cuts if source.fitted else inherited_cuts(source.spec, old.model)
    return Model(source.text, source.name, cuts, source.spec)


def _matched(connection: Connection, source: Source, alone: bool) -> StoredModel:
    if not (lineage := models.lineage(connection, source.spec.name)):
        fitted = source.fitted
        origin, digest = (fitted.origin, _digest(fitted.version)) if fitted else ({}, "")
        return models.add(connection, source.first_version(), origin, digest)
    old = models.load(connection, lineage[-1])
    if source.shipped:
        return old
    if not is_new_model(source, old):
        if source.text != old.model.text:
            audit.add(connection, OPERATOR, audit.Action.CHANGE, "the model file's settings changed", old.model.name)
        models.replace_text(connection, old.id, source.text)
        return replace(old, model=_compiled(source, old))
    if not alone:
        raise WardcastError(
            f"{source.name} is not the {old.model.name} that other services are running. "
            "Give them all the same WARDCAST_MODEL. To change the model, stop them all first."
        )
    return _successor(connection, source, old)


def _successor(connection: Connection, source: Source, old: StoredModel) -> StoredModel:
    locks.take(connection, locks.Lock.BATCHES, old.id)
    candidates.drop(connection, old.model.name, WARDCAST, "Another model has taken over.")
    last, clock = versions.load(connection, old.id, old.model), models.reached(connection, old.id).clock
    new = _descendant(connection, source, old, last.number + 1, Role.SERVICE)
    log.warning(
        "%s differs from the store's copy, so a new model takes over at version %d, starting from %s.",
        source.name,
        last.number + 1,
        "that fit" if source.fitted else "the counts of every unchanged table",
    )
    if job := jobs.in_hand(connection, old.id):
        jobs.end(connection, old.id, job, Kind.ABANDONED, WARDCAST, reason="Another model has taken over.")
    models.hand_over_alerts(connection, old.id, new.id)
    audit.add(
        connection,
        OPERATOR,
        audit.Action.CHANGE,
        f"a changed model took over, as version {last.number + 1}",
        old.model.name,
    )
    dead_letters.carry_over(connection, old.id, new.id)
    outages.carry_over(connection, old.id, new.id, clock)
    partitions.carry_over(connection, old.id, new.id)
    return new


def _candidate(connection: Connection, source: Source, alone: bool) -> StoredModel:
    if not (lineage := models.lineage(connection, name := source.spec.name)):
        raise WardcastError(f"The store has no {name} in service for this to run beside.")
    own, old = models.candidate(connection, name), models.load(connection, lineage[-1])
    for stored in (old, *([] if own is None else [models.load(connection, own)])):
        if _runs(source, stored):
            models.replace_text(connection, stored.id, source.text)
            return replace(stored, model=_compiled(source, stored))
    if not alone:
        raise WardcastError(f"{source.name} is not the candidate that other services are running. Stop them first.")
    candidates.drop(connection, name, WARDCAST, "Another candidate has taken its place.")
    number = (models.highest_version(connection, name) // _CANDIDATES_FROM + 1) * _CANDIDATES_FROM + 1
    log.info("%s runs beside the model in service, from version %d.", source.name, number)
    return _descendant(connection, source, old, number, Role.CANDIDATE)


def _descendant(connection: Connection, source: Source, old: StoredModel, number: int, role: Role) -> StoredModel:
    """Add a model that starts from the old one's facts and clock, and from its own fit or else the old one's counts."""
    last, reached = versions.load(connection, old.id, old.model), models.reached(connection, old.id)
    if fitted := source.fitted:
        new = models.add(
            connection,
            replace(fitted.version, number=number),
            fitted.origin,
            _digest(fitted.version),
            reached.clock,
            role,
        )
    else:
        taught = max(old.teaches_from, last.time or ALWAYS, holds.discarded_until(connection, old.id))
        first = replace(inherit(_compiled(source, old), last), number=number)
        new = models.add(connection, first, old.origin, old.fit_digest, taught, role)
        for hold in holds.standing(connection, old.id):
            if hold.outcome in new.model.spec.outcomes:
                holds.add(connection, new.id, hold)
    models.advance(connection, new.id, reached.clock, ALWAYS)
    models.set_flags(connection, new.id, paused=reached.paused, kept_from=reached.kept_from)
    budgets.carry_over(connection, old.id, new.id)
    _carry_facts(connection, old, new)
    return new


def _digest(version: ModelVersion) -> str:
    digest = blake2b(digest_size=16)
    for part in version.model.parts:
        digest.update((total := version.learned[part.name].total).values.tobytes())
        digest.update(total.sparse.states.tobytes() + total.sparse.weights.tobytes() if total.sparse else b"")
    return digest.hexdigest()


def _carry_facts(connection: Connection, old: StoredModel, new: StoredModel) -> None:
    """Copy the facts that mean the same under the new model, so patients in care keep their history."""
    shared = old.model.spec.variables.keys() & new.model.spec.variables.keys()
    kept = {name for name in shared if old.model.variable_meaning(name) == new.model.variable_meaning(name)}
    kept |= set(map(end_of, kept))
    resources.carry_over(connection, old.id, new.id, kept)
    aliases.carry_over(connection, old.id, new.id)
    patients.carry_over(connection, old.id, new.id)
