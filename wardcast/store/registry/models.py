"""The models in a store, each with its own copy of its file and its clock."""

import secrets
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from wardcast.errors import WardcastError, suggest_choice
from wardcast.records.times import ALWAYS
from wardcast.store import tables
from wardcast.store.registry import versions
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import models, positions
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

CANDIDATE_SUFFIX = "@candidate"
"""Follows a model's name, to name its candidate."""


class ModelRole(StrEnum):
    SERVICE = "service"
    CANDIDATE = "candidate"
    DROPPED = "dropped"


@dataclass(frozen=True, eq=False)
class StoredModel:
    id: int
    model: Model
    origin: dict[str, Any]
    fit_digest: str  # of the fitted parameters that its line of models started from
    teaches_from: int
    token: str


class ModelProgress(NamedTuple):
    clock: int  # every patient is settled up to this time
    applied: int  # every event that Kafka received before this time is in the risks
    version: int
    watched: int  # the feeds have been judged up to this time
    outage: str | None
    paused: bool
    baseline: int
    alerting: bool
    erasures: int
    kept_from: int


_NEWEST = (
    select(func.max(tables.versions.c.number)).where(tables.versions.c.model == bindparam("own")).scalar_subquery()
)
_REACHED = select(models.c.clock, models.c.applied, _NEWEST, *models.c[ModelProgress._fields[3:]]).where(
    models.c.id == bindparam("own")
)
_TAKE = select(models.c.id).where(models.c.id == bindparam("own")).with_for_update(skip_locked=True)
_ADVANCE = update(models).where(models.c.id == bindparam("own"))


def list_names(connection: Connection) -> list[str]:
    return sorted(set(connection.scalars(select(models.c.name))))


def list_ids(connection: Connection) -> list[int]:
    """Return the id of every model that the store has held."""
    return list(connection.scalars(select(models.c.id).order_by(models.c.id)))


def load_name(connection: Connection, model: int) -> str:
    name: str = connection.execute(select(models.c.name).where(models.c.id == model)).scalar_one()
    return name


def load_lineage(connection: Connection, name: str, role: ModelRole = ModelRole.SERVICE) -> list[int]:
    """Return the ids of the models that have gone by a name, oldest first."""
    query = select(models.c.id).where(models.c.name == name, models.c.role == role.value)
    return list(connection.scalars(query.order_by(models.c.id)))


def find_candidate_id(connection: Connection, name: str) -> int | None:
    return next(iter(load_lineage(connection, name, ModelRole.CANDIDATE)), None)


def highest_version(connection: Connection, name: str) -> int:
    query = select(func.max(tables.versions.c.number)).join(models, models.c.id == tables.versions.c.model)
    return connection.scalar(query.where(models.c.name == name)) or 0


def load(connection: Connection, model: int) -> StoredModel:
    row = connection.execute(select(models).where(models.c.id == model)).one()
    compiled = Model(row.text, f"the store's copy of {row.name}", row.cuts)
    return StoredModel(row.id, compiled, row.origin, row.fit_digest, row.teaches_from, row.token)


def load_by_name(connection: Connection, name: str | None) -> StoredModel:
    """Return the current model of that name, or the store's only one."""
    if name and name.endswith(CANDIDATE_SUFFIX):
        if (own := find_candidate_id(connection, name.removesuffix(CANDIDATE_SUFFIX))) is None:
            raise WardcastError(f"No candidate runs beside {name.removesuffix(CANDIDATE_SUFFIX)}.")
        return load(connection, own)
    known = list_names(connection)
    if name is None and len(known) != 1:
        raise WardcastError(
            f"The store holds {len(known)} models, so name one with --model. {suggest_choice('', known)}"
        )
    if name is not None and name not in known:
        raise WardcastError(f'The store holds no model "{name}". {suggest_choice(name, known)}')
    return load(connection, load_lineage(connection, name or known[0])[-1])


def add(
    connection: Connection,
    first: ModelVersion,
    origin: dict[str, Any],
    fit_digest: str,
    teaches_from: int = ALWAYS,
    role: ModelRole = ModelRole.SERVICE,
) -> StoredModel:
    model = first.model
    row = {
        "name": model.name,
        "text": model.text,
        "cuts": model.cuts,
        "origin": origin,
        "fit_digest": fit_digest,
        "token": (token := secrets.token_hex(8)),
    }
    query = insert(models).values(**row, teaches_from=teaches_from, clock=ALWAYS, wall=True, applied=ALWAYS)
    query = query.values(watched=ALWAYS, paused=False, baseline=first.number, role=role.value)
    query = query.values(alerting=False, erasures=0, kept_from=ALWAYS)
    own = connection.execute(query.returning(models.c.id)).scalar_one()
    versions.add(connection, own, first, versions.VersionProvenance(first.number, 0, frozenset()))
    return StoredModel(own, model, origin, fit_digest, teaches_from, token)


def replace_text(connection: Connection, model: int, text: str) -> None:
    connection.execute(_ADVANCE, {"own": model, "text": text})


def uses_wall_clock(connection: Connection, model: int) -> bool:
    return bool(connection.scalar(select(models.c.wall).where(models.c.id == model)))


def set_clock_mode(connection: Connection, model: int, *, use_wall_clock: bool) -> None:
    connection.execute(_ADVANCE, {"own": model, "wall": use_wall_clock})


def load_progress(connection: Connection, model: int) -> ModelProgress:
    return ModelProgress(*connection.execute(_REACHED, {"own": model}).one())


def try_lock_clock(connection: Connection, model: int) -> bool:
    """Take the sole right to move the clock and to revise, until the commit. Return False if another worker has it."""
    return connection.execute(_TAKE, {"own": model}).first() is not None


def lock_clock(connection: Connection, model: int) -> None:
    """As `take_clock`, for one who changes the model from outside, and so can wait."""
    connection.execute(_TAKE.with_for_update(), {"own": model}).all()


def advance_clock(connection: Connection, model: int, clock: int, applied: int) -> None:
    connection.execute(_ADVANCE, {"own": model, "clock": clock, "applied": applied})


def load_position(connection: Connection, model: int, source: str) -> int:
    query = select(positions.c.position).where(positions.c.model == model, positions.c.source == source)
    return connection.scalar(query) or 0


def save_position(connection: Connection, model: int, source: str, reached: int) -> None:
    upsert_rows(connection, positions, [(model, source, reached)])


def set_role(connection: Connection, model: int, role: ModelRole) -> None:
    """Put a candidate into service, or drop it."""
    connection.execute(_ADVANCE, {"own": model, "role": role.value})


def set_fit_digest(connection: Connection, model: int, fit_digest: str) -> None:
    """Record which fit the model's lineage started from."""
    connection.execute(_ADVANCE, {"own": model, "fit_digest": fit_digest})


def set_paused(connection: Connection, model: int, *, paused: bool) -> None:
    """Stop or resume revisions. Lessons keep accumulating meanwhile."""
    connection.execute(_ADVANCE, {"own": model, "paused": paused})


def set_baseline(connection: Connection, model: int, version_number: int) -> None:
    """Choose the version that monitoring keeps frozen, to compare with the one that learns."""
    connection.execute(_ADVANCE, {"own": model, "baseline": version_number})


def set_feeds_watched(connection: Connection, model: int, until: int) -> None:
    """Record the time up to which the input feeds have been checked for outages."""
    connection.execute(_ADVANCE, {"own": model, "watched": until})


def set_outage_summary(connection: Connection, model: int, summary: str | None) -> None:
    """Record the sentence that says which feeds are broken, or None if none is."""
    connection.execute(_ADVANCE, {"own": model, "outage": summary})


def set_kept_from(connection: Connection, model: int, time: int) -> None:
    """Record that retention has deleted the episodes which ended before a time."""
    connection.execute(_ADVANCE, {"own": model, "kept_from": time})


def count_erasure(connection: Connection, model: int) -> None:
    """Record that the list of erased patients has changed, so that every worker drops what it holds in memory."""
    connection.execute(_ADVANCE.values(erasures=models.c.erasures + 1), {"own": model})


def set_alerting(connection: Connection, model: int, *, enabled: bool) -> None:
    """Turn the model's bedside alerts on or off."""
    connection.execute(_ADVANCE, {"own": model, "alerting": enabled})


def hand_over_alerts(connection: Connection, old: int, new: int) -> None:
    """Give a model the alert setting of the one that it replaces, which stops alerting."""
    set_alerting(connection, new, enabled=load_progress(connection, old).alerting)
    set_alerting(connection, old, enabled=False)
