"""Makes a changed model from the one in a store, with all that it can inherit."""

import logging
from dataclasses import replace

from sqlalchemy import Connection

from wardcast.model.meanings import variable_meaning
from wardcast.records.facts import base_variable_name
from wardcast.records.times import ALWAYS
from wardcast.shipped import ModelSource
from wardcast.store.alerting import budgets
from wardcast.store.feeds import dead_letters, outages, partitions
from wardcast.store.learning import holds, jobs
from wardcast.store.privacy import audit
from wardcast.store.records import aliases, patients, resources
from wardcast.store.registry import models, versions
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import ModelRole, StoredModel
from wardcast.store.sql import locks
from wardcast.updater.lifecycle import candidates
from wardcast.versions.inheritance import inherit_version, inherited_cuts
from wardcast.versions.model import Model
from wardcast.versions.serialisation import compute_fit_digest
from wardcast.versions.version import ModelVersion

SERVICE_OPERATOR = "whoever started the service"

log = logging.getLogger("wardcast")


def compile_with_inherited_cuts(source: ModelSource, old: StoredModel) -> Model:
    cuts = source.fitted.version.model.cuts if source.fitted else inherited_cuts(source.spec, old.model)
    return Model(source.text, source.name, cuts, source.spec)


def migrate_model(connection: Connection, source: ModelSource, old: StoredModel) -> StoredModel:
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, old.id)
    candidates.drop_candidate(connection, old.model.name, SYSTEM_ACTOR, "Another model has taken over.")
    last, clock = versions.load(connection, old.id, old.model), models.load_progress(connection, old.id).clock
    new = add_derived_model(connection, source, old, last.number + 1, ModelRole.SERVICE)
    log.warning(
        "%s differs from the store's copy, so a new model takes over at version %d, starting from %s.",
        source.name,
        last.number + 1,
        "that fit" if source.fitted else "the counts of every unchanged table",
    )
    if job := jobs.find_active(connection, old.id):
        jobs.finish(
            connection, old.id, job, DecisionKind.ABANDONED, SYSTEM_ACTOR, reason="Another model has taken over."
        )
    models.hand_over_alerts(connection, old.id, new.id)
    audit.add(
        connection,
        SERVICE_OPERATOR,
        audit.AuditAction.CHANGE,
        f"a changed model took over, as version {last.number + 1}",
        old.model.name,
    )
    dead_letters.move_to_successor(connection, old.id, new.id)
    outages.move_to_successor(connection, old.id, new.id, clock)
    partitions.move_to_successor(connection, old.id, new.id)
    return new


def add_derived_model(
    connection: Connection, source: ModelSource, old: StoredModel, number: int, role: ModelRole
) -> StoredModel:
    """Add a model that starts from the old one's facts and clock, and from its own fit or else the old one's counts."""
    last, reached = versions.load(connection, old.id, old.model), models.load_progress(connection, old.id)
    if fitted := source.fitted:
        new = models.add(
            connection,
            replace(fitted.version, number=number),
            fitted.origin,
            compute_fit_digest(fitted.version),
            reached.clock,
            role,
        )
    else:
        taught = max(old.teaches_from, last.time or ALWAYS, holds.last_discard_time(connection, old.id))
        first = replace(inherit_version(compile_with_inherited_cuts(source, old), last), number=number)
        new = models.add(connection, first, old.origin, old.fit_digest, taught, role)
        for hold in holds.list_active(connection, old.id):
            if hold.outcome in new.model.spec.outcomes:
                holds.add(connection, new.id, hold)
    models.advance_clock(connection, new.id, reached.clock, ALWAYS)
    models.set_paused(connection, new.id, paused=reached.paused)
    models.set_kept_from(connection, new.id, reached.kept_from)
    budgets.copy_to_successor(connection, old.id, new.id)
    _carry_facts(connection, old, new)
    return new


def is_different_model(source: ModelSource, stored: StoredModel) -> bool:
    """Whether `source` differs from a stored model in its fit or its fingerprint, and not merely in settings."""
    if source.fitted and not _started_from(stored, source.fitted.version):
        return True
    return compile_with_inherited_cuts(source, stored).fingerprint != stored.model.fingerprint


def _started_from(stored: StoredModel, fit: ModelVersion) -> bool:
    """Whether a stored model descends from that fit. The first release recorded only the digest of the counts."""
    digest = compute_fit_digest(fit)
    return stored.fit_digest in (digest, digest.partition(":")[0])


def complete_fit_digest(connection: Connection, stored: StoredModel) -> StoredModel:
    """Add the weights to a digest that lacks them, if the store still has the fit that the model started from."""
    if not stored.fit_digest or ":" in stored.fit_digest:
        return stored
    for model_id in models.load_lineage(connection, stored.model.name):
        model = stored.model if model_id == stored.id else models.load(connection, model_id).model
        first = versions.load(connection, model_id, model, versions.first_number_from(connection, model_id, 0))
        if _started_from(stored, first):
            digest = compute_fit_digest(first)
            models.set_fit_digest(connection, stored.id, digest)
            return replace(stored, fit_digest=digest)
    return stored


def _carry_facts(connection: Connection, old: StoredModel, new: StoredModel) -> None:
    """Copy the facts that mean the same under the new model, so patients in care keep their history."""
    shared = old.model.spec.variables.keys() & new.model.spec.variables.keys()
    kept = {name for name in shared if variable_meaning(old.model.spec, name) == variable_meaning(new.model.spec, name)}
    kept |= {
        name for name in new.model.layout.variable_numbers if base_variable_name(name) in kept
    }  # with their ends and trips
    resources.copy_to_successor(connection, old.id, new.id, kept)
    aliases.copy_to_successor(connection, old.id, new.id)
    patients.copy_to_successor(connection, old.id, new.id)
