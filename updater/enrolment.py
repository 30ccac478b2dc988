"""Matches the model that a user names with the one in the store."""

import logging
from dataclasses import replace
from hashlib import blake2b

from msgspec import structs
from sqlalchemy import Connection

from wardcast.model.facts import end_of
from wardcast.model.inheritance import inherit, inherited_cuts
from wardcast.model.model import Model
from wardcast.model.times import ALWAYS
from wardcast.model.version import ModelVersion
from wardcast.shipped import Source
from wardcast.store import holds, models, patients, resources
from wardcast.store.bulk import batched
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

log = logging.getLogger("wardcast")


def enrol(store: Store, source: Source) -> StoredModel:
    """Return the stored model to run: the one already there, its successor, or a first one."""
    fitted = source.fitted
    digest, origin = (_digest(fitted.version), fitted.origin) if fitted else ("", {})
    with store.write() as connection:
        if not (lineage := models.lineage(connection, source.spec.name)):
            return models.add(connection, source.first_version(), origin, digest)
        old = models.load(connection, lineage[-1])
        if source.shipped:
            return old  # an upgrade of Wardcast never swaps a model that is in service
        cuts = fitted.version.model.cuts if fitted else inherited_cuts(source.spec, old.model)
        model = Model(source.text, source.name, cuts, source.spec)
        if model.fingerprint == old.model.fingerprint and digest in ("", old.fit_digest):
            models.replace_text(connection, old.id, source.text)
            return replace(old, model=model)

        last = models.version(connection, old)
        clock = models.clock(connection, old.id)[0]
        if fitted:
            new = models.add(connection, replace(fitted.version, number=last.number + 1), origin, digest, clock)
        else:
            taught = max(old.teaches_from, last.time or ALWAYS, holds.discarded_until(connection, old.id))
            new = models.add(connection, inherit(model, last), old.origin, old.fit_digest, taught)
            for hold in holds.standing(connection, old.id):
                if hold.outcome in model.spec.outcomes:
                    holds.add(connection, new.id, hold)
        log.warning(
            "%s differs from the store's copy, so a new model takes over at version %d, starting from %s.",
            source.name,
            last.number + 1,
            "that fit" if fitted else "the counts of every unchanged table",
        )
        if clock != ALWAYS:
            models.advance(connection, new.id, clock, 0)
        _carry_facts(connection, old, new)
        return new


def _digest(version: ModelVersion) -> str:
    digest = blake2b(digest_size=16)
    for part in version.model.parts:
        digest.update(version.learned[part.name].total.values.tobytes())
    return digest.hexdigest()


def _carry_facts(connection: Connection, old: StoredModel, new: StoredModel) -> None:
    """Copy the facts that mean the same under the new model, so patients in care keep their history."""
    shared = old.model.spec.variables.keys() & new.model.spec.variables.keys()
    kept = {name for name in shared if old.model.variable_meaning(name) == new.model.variable_meaning(name)}
    kept |= set(map(end_of, kept))
    for batch in batched(resources.every(connection, old.id), 10_000):
        copies = (structs.replace(r, facts=tuple(f for f in r.facts if f.variable in kept)) for r in batch)
        resources.add(connection, new.id, copies)
    patients.carry_over(connection, old.id, new.id)
