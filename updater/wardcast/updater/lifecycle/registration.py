"""Matches the model that a user names with the one in the store."""

import logging
from dataclasses import replace

from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import format_instant
from wardcast.shipped import ModelSource
from wardcast.shipped.upgrades import list_changed_settings
from wardcast.store.database import Store
from wardcast.store.privacy import audit
from wardcast.store.registry import models
from wardcast.store.registry.decisions import SYSTEM_ACTOR
from wardcast.store.registry.models import ModelRole, StoredModel
from wardcast.store.sql import locks
from wardcast.updater.engine.clock import ProcessingTimeClock
from wardcast.updater.lifecycle import candidates
from wardcast.updater.lifecycle.migration import (
    SERVICE_OPERATOR,
    add_derived_model,
    compile_with_inherited_cuts,
    complete_fit_digest,
    is_different_model,
    migrate_model,
)
from wardcast.updater.lifecycle.shipped_upgrades import list_upgrade_notices, upgrade_shipped_model
from wardcast.versions.serialisation import compute_fit_digest

_CANDIDATES_FROM = 10_000
"""A candidate's versions start this far ahead, so that no number names two."""

log = logging.getLogger("wardcast")


def register_model(
    store: Store, source: ModelSource, *, wall_clock: bool | None = None, candidate: bool = False
) -> StoredModel:
    """Return the stored model to run: the one already there, its successor, or a first one. Or else its `candidate`.

    The services of one model must agree on it, and on whether they follow the `wall` clock.
    """
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        alone = store.join_lock_group(locks.LockKey.MODEL, source.spec.name)
        if candidate:
            alone = store.join_lock_group(locks.LockKey.CANDIDATE, source.spec.name)
        stored = (_candidate if candidate else _matched)(connection, source, alone)
        if wall_clock is not None and wall_clock != models.uses_wall_clock(connection, stored.id):
            if not alone:
                raise WardcastError(
                    f"The running services of {stored.model.name} follow the {'events' if wall_clock else 'wall'} clock. "
                    "Give every service the same WARDCAST_CLOCK."
                )
            models.set_clock_mode(connection, stored.id, use_wall_clock=wall_clock)
        clock = models.load_progress(connection, stored.id).clock
        if wall_clock and ProcessingTimeClock().is_in_future(clock):
            raise WardcastError(
                f"The store's clock reads {format_instant(clock)}, which is in the future, so every risk would be for "
                "the wrong time. Check this machine's time. If a wrongly dated event moved the clock, run "
                f"`wardcast clock rewind --store {store.name}`. For a history with shifted dates, use --clock events."
            )
    for notice in list_upgrade_notices(source, stored):
        log.warning("%s", notice)
    return stored


def register_standalone(
    store: Store, source: ModelSource, candidate: ModelSource | None = None, *, wall_clock: bool | None = None
) -> list[StoredModel]:
    """For a process that has the store to itself. Return the model in service, then any candidate beside it."""
    name = source.spec.name
    with store.write() as connection:
        if not candidate:
            candidates.drop_candidate(
                connection, name, SYSTEM_ACTOR, "The model ran without it, so it has missed events."
            )
        promoted = False
        if candidate and models.load_lineage(connection, name):
            promoted = not is_different_model(
                candidate, complete_fit_digest(connection, models.load_by_name(connection, name))
            )
    if candidate and promoted:  # a restart with the same arguments must not undo the promotion
        return [register_model(store, candidate, wall_clock=wall_clock)]
    return [
        register_model(store, source, wall_clock=wall_clock),
        *([register_model(store, candidate, wall_clock=wall_clock, candidate=True)] if candidate else []),
    ]


def require_same_frozen_setting(store: Store, stored: StoredModel, frozen: bool) -> None:
    """One updater that learns would revise a model that the others' operator believes to be frozen."""
    mine, other = (locks.LockKey.FROZEN, locks.LockKey.LEARNING)[:: 1 if frozen else -1]
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        if not store.join_lock_group(mine, stored.model.name, unless=other):
            raise WardcastError(
                f"The running updaters of {stored.model.name} are {'not ' * frozen}frozen. "
                "Give them all the same WARDCAST_FROZEN. To change it, stop them all first."
            )


def would_replace_model(source: ModelSource, old: StoredModel) -> bool:
    """Whether `source` would take over from the store's model."""
    if source.defers_to_store:
        return False  # an upgrade of Wardcast never swaps a model that is in service
    return is_different_model(source, old)


def _take_settings(connection: Connection, source: ModelSource, stored: StoredModel) -> StoredModel:
    """Give a stored model the settings of `source`, and record in the audit trail which of them changed."""
    model = (
        upgrade_shipped_model(source, stored) if source.defers_to_store else compile_with_inherited_cuts(source, stored)
    )
    if model.text != stored.model.text:
        models.replace_text(connection, stored.id, model.text)
        if changed := ", ".join(list_changed_settings(stored.model.text, model.text)):
            if source.defers_to_store:
                who, what = SYSTEM_ACTOR, f"an upgrade brought the shipped model's settings: {changed}"
            else:
                who, what = SERVICE_OPERATOR, f"the model file's settings changed: {changed}"
            audit.add(connection, who, audit.AuditAction.CHANGE, what, model.name)
            log.info("In %s, %s.", model.name, what)
    return replace(stored, model=model)


def _matched(connection: Connection, source: ModelSource, alone: bool) -> StoredModel:
    if not (lineage := models.load_lineage(connection, source.spec.name)):
        fitted = source.fitted
        origin, digest = (fitted.origin, compute_fit_digest(fitted.version)) if fitted else ({}, "")
        return models.add(connection, source.first_version(), origin, digest)
    old = complete_fit_digest(connection, models.load(connection, lineage[-1]))
    if not would_replace_model(source, old):
        return _take_settings(connection, source, old)
    if not alone:
        raise WardcastError(
            f"{source.name} is not the {old.model.name} that other services are running. "
            "Give them all the same WARDCAST_MODEL. To change the model, stop them all first."
        )
    return migrate_model(connection, source, old)


def _candidate(connection: Connection, source: ModelSource, alone: bool) -> StoredModel:
    if not (lineage := models.load_lineage(connection, name := source.spec.name)):
        raise WardcastError(f"The store has no {name} in service for this to run beside.")
    own = models.find_candidate_id(connection, name)
    old = complete_fit_digest(connection, models.load(connection, lineage[-1]))
    for stored in (old, *([] if own is None else [models.load(connection, own)])):
        if not is_different_model(source, stored):
            return _take_settings(connection, source, stored)
    if not alone:
        raise WardcastError(f"{source.name} is not the candidate that other services are running. Stop them first.")
    candidates.drop_candidate(connection, name, SYSTEM_ACTOR, "Another candidate has taken its place.")
    number = (models.highest_version(connection, name) // _CANDIDATES_FROM + 1) * _CANDIDATES_FROM + 1
    log.info("%s runs beside the model in service, from version %d.", source.name, number)
    return add_derived_model(connection, source, old, number, ModelRole.CANDIDATE)
