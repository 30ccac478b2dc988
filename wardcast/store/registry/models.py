"""Queries on the `models` table, which has a row for each model that the store has held.

A row holds two kinds of thing, and this module is in that order:

1. **Identity and lineage** (`StoredModel`): the model's name, its own copy of its file, where it came from, and its
   role. A changed model file gets a new row under the same name. The rows that have served under one name are its
   *lineage*, and the newest is the one in service. A *candidate* is a changed model that runs beside that one.
2. **Running state** (`ModelProgress`), which changes as the model runs: its clock, the state of its feeds, the switches
   that people set, its sources of labels, and what erasure and retention have done. Workers learn of each other's
   changes by reading it.

A model's learned parameters are in `versions`. Each *revision* (incremental update) makes a new version from some
*lessons* (training examples). Times are ms since the epoch, and `ALWAYS` is minus infinity.
"""

import secrets
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Text, bindparam, cast, func, insert, select, update

from wardcast.errors import WardcastError, suggest_choice
from wardcast.records.times import ALWAYS
from wardcast.store import tables
from wardcast.store.registry import versions
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

CANDIDATE_SUFFIX = "@candidate"
"""Follows a model's name, to name its candidate."""

_model = tables.models.c
_version = tables.versions.c
_position = tables.positions.c


class ModelRole(StrEnum):
    """What a model is, or was, used for."""

    SERVICE = "service"  # in service, or since replaced by a newer one of its lineage
    CANDIDATE = "candidate"  # running beside the one in service
    DROPPED = "dropped"  # a candidate that was never put into service


class LabelState(msgspec.Struct, frozen=True):
    """Where a model's labels come from, which `store.learning.labels` changes. It is stored by field name.

    The defaults describe a model of the first release: its outcomes keep their own sources until a person chooses.
    """

    sources: dict[str, str] = {}  # by outcome, the preferred source in use; any other outcome has its own
    following: list[str] = []  # the outcomes that may move to a better source by themselves
    better: dict[str, str] = {}  # by outcome, a better source that the feed allows, which waits for a person
    changes: int = 0  # how many times the sources have changed
    changed_at: int = ALWAYS  # the clock at the latest change
    learned_until: int = ALWAYS  # the end of the last slice (time step) that had been learned from by then


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model's identity in a store.

    Attributes:
        id: Its row, which every query takes as `model_id`.
        model: Its file, compiled, under the sources of labels in use.
        origin: A description of the fit that it came from; empty if it started from its priors.
        fit_digest: The digest of the fitted parameters that its lineage started from.
        teaches_from: It gets no lessons that fell due before this time: those were for the model that it replaced.
        cache_namespace: Random text for its keys in the cache, so that no other store's model is taken for it.
        labels: Its sources of labels when it was read. Whoever keeps it must call `with_labels` to follow a change.

    """

    id: int
    model: Model
    origin: dict[str, Any]
    fit_digest: str
    teaches_from: int
    cache_namespace: str
    labels: LabelState

    def with_labels(self, labels: LabelState) -> "StoredModel":
        """Return the model under a state of its labels. It is compiled again only if the sources differ."""
        if labels == self.labels:
            return self
        return replace(self, model=self.model.with_labels(labels.sources), labels=labels)


class ModelProgress(NamedTuple):
    """A model's running state at one moment."""

    clock: int  # every patient has been processed up to this time; ALWAYS until the clock starts
    applied_until: int  # every event that Kafka received before this time is reflected in the risks
    version: int  # the number of its newest version, which is the one that gives risks
    feeds_checked_until: int  # the input feeds have been checked for outages up to this time
    outage_summary: str | None  # a sentence that says which feeds are broken, if any is
    paused: bool  # whether a person has stopped its revisions
    baseline_version: int  # the version that monitoring keeps frozen, to compare with the one that learns
    alerting: bool  # whether it raises bedside alerts
    erasure_count: int  # how many times the list of erased patients has changed
    kept_from: int  # retention has deleted the episodes that ended before this time
    labels: LabelState


# Every batch runs these, so they are built once.
_IS_THE_MODEL = _model.id == bindparam("model_id")
_PROGRESS_COLUMNS = (  # in the order of `ModelProgress`
    _model.clock,
    _model.applied,
    select(func.max(_version.number)).where(_version.model == bindparam("model_id")).scalar_subquery(),
    _model.watched,
    _model.outage,
    _model.paused,
    _model.baseline,
    _model.alerting,
    _model.erasures,
    _model.kept_from,
    cast(_model.labels, Text),
)
_SELECT_PROGRESS = PreparedStatement(select(*_PROGRESS_COLUMNS).where(_IS_THE_MODEL))
_SELECT_ID = select(_model.id).where(_IS_THE_MODEL)
_TRY_LOCK = PreparedStatement(_SELECT_ID.with_for_update(skip_locked=True))
_UPDATE = update(tables.models).where(_IS_THE_MODEL)
_ADVANCE_CLOCK = PreparedStatement(_UPDATE.values(clock=bindparam("new_clock"), applied=bindparam("applied_until")))
_SELECT_POSITION = PreparedStatement(
    select(_position.position).where(_position.model == bindparam("model_id"), _position.source == bindparam("source"))
)
_SELECT_LINEAGE = PreparedStatement(
    select(_model.id).where(_model.name == bindparam("name"), _model.role == bindparam("role")).order_by(_model.id)
)


# Identity and lineage.


def add(
    connection: Connection,
    first_version: ModelVersion,
    origin: dict[str, Any],
    fit_digest: str,
    teaches_from: int = ALWAYS,
    role: ModelRole = ModelRole.SERVICE,
) -> StoredModel:
    """Store a new model with its first version, and return it. Its clock has yet to start, and its alerts are off."""
    model = first_version.model
    token = secrets.token_hex(8)
    labels = LabelState(sources=model.spec.preferred_sources, following=list(model.spec.outcomes))
    query = insert(tables.models).values(
        name=model.name,
        text=model.text,
        cuts=model.cuts,
        origin=origin,
        fit_digest=fit_digest,
        teaches_from=teaches_from,
        token=token,
        role=role.value,
        # Its running state.
        clock=ALWAYS,
        wall=True,
        applied=ALWAYS,
        watched=ALWAYS,
        paused=False,
        baseline=first_version.number,
        alerting=False,
        erasures=0,
        kept_from=ALWAYS,
        labels=msgspec.to_builtins(labels),
    )
    model_id = connection.execute(query.returning(_model.id)).scalar_one()
    provenance = versions.VersionProvenance(base_version=first_version.number, latest_revision=0, revisions=frozenset())
    versions.add(connection, model_id, first_version, provenance)
    return StoredModel(model_id, model, origin, fit_digest, teaches_from, token, labels)


def load(connection: Connection, model_id: int) -> StoredModel:
    """Return a model, compiled from the store's copy of its file."""
    row = connection.execute(select(tables.models).where(_model.id == model_id)).one()
    labels = _decode_labels(row.labels)
    compiled = Model(row.text, f"the store's copy of {row.name}", row.cuts).with_labels(labels.sources)
    return StoredModel(row.id, compiled, row.origin, row.fit_digest, row.teaches_from, row.token, labels)


def load_by_name(connection: Connection, name: str | None) -> StoredModel:
    """Return the model in service under a name, or its candidate for NAME@candidate.

    The name may be None if the store has only one.
    """
    if name and name.endswith(CANDIDATE_SUFFIX):
        service_name = name.removesuffix(CANDIDATE_SUFFIX)
        candidate_id = find_candidate_id(connection, service_name)
        if candidate_id is None:
            raise WardcastError(f"No candidate runs beside {service_name}.")
        return load(connection, candidate_id)
    names = list_names(connection)
    if name is None and len(names) != 1:
        raise WardcastError(
            f"The store holds {len(names)} models, so name one with --model. {suggest_choice('', names)}"
        )
    if name is not None and name not in names:
        raise WardcastError(f'The store holds no model "{name}". {suggest_choice(name, names)}')
    return load(connection, load_lineage(connection, name or names[0])[-1])


def load_name(connection: Connection, model_id: int) -> str:
    """Return a model's name, without the cost of compiling it."""
    name: str = connection.execute(select(_model.name).where(_model.id == model_id)).scalar_one()
    return name


def list_names(connection: Connection) -> list[str]:
    """Return the names of the store's models, sorted, each once."""
    return sorted(set(connection.scalars(select(_model.name))))


def list_ids(connection: Connection) -> list[int]:
    """Return the id of every model that the store has held, oldest first."""
    return list(connection.scalars(select(_model.id).order_by(_model.id)))


def load_lineage(connection: Connection, name: str, role: ModelRole = ModelRole.SERVICE) -> list[int]:
    """Return the ids of the models with a name and a role, oldest first. By default, the last is the one in service."""
    return _SELECT_LINEAGE.load_column(connection, name=name, role=role.value)


def load_owner_of_version(connection: Connection, stored: StoredModel, number: int) -> StoredModel:
    """Return the model that has a numbered version: this one, or else one that has served under its name."""
    name = stored.model.name
    owners = set(connection.scalars(select(_version.model).where(_version.number == number)))
    if stored.id in owners:
        return stored
    for model_id in reversed(load_lineage(connection, name)):
        if model_id in owners:
            return load(connection, model_id)
    if 0 < number < highest_version(connection, name):
        raise WardcastError(
            f"{name} has no version {number} now: retention has deleted it, or it was a candidate's. "
            "`wardcast model list` shows those it has."
        )
    raise WardcastError(f"{name} has no version {number}. `wardcast model list` shows those it has.")


def load_first_of_fit(connection: Connection, stored: StoredModel) -> StoredModel:
    """Return the oldest model that has served under this one's name with the same fit, from which it has inherited."""
    query = select(func.min(_model.id)).where(
        _model.name == stored.model.name, _model.role == ModelRole.SERVICE.value, _model.fit_digest == stored.fit_digest
    )
    first_id = connection.scalar(query)
    return stored if first_id is None or first_id == stored.id else load(connection, first_id)


def find_candidate_id(connection: Connection, name: str) -> int | None:
    """Return the id of the candidate that runs beside a named model, if there is one."""
    return next(iter(load_lineage(connection, name, ModelRole.CANDIDATE)), None)


def highest_version(connection: Connection, name: str) -> int:
    """Return the highest version number of all the models with a name, whatever their role, or 0."""
    query = select(func.max(_version.number)).join(tables.models, _model.id == _version.model)
    return connection.scalar(query.where(_model.name == name)) or 0


def replace_text(connection: Connection, model_id: int, text: str) -> None:
    """Replace the store's copy of a model's file, after an edit that needs no new model."""
    connection.execute(_UPDATE, {"model_id": model_id, "text": text})


def set_role(connection: Connection, model_id: int, role: ModelRole) -> None:
    """Put a candidate into service, or drop it."""
    connection.execute(_UPDATE, {"model_id": model_id, "role": role.value})


def set_fit_digest(connection: Connection, model_id: int, fit_digest: str) -> None:
    """Record which fit the model's lineage started from."""
    connection.execute(_UPDATE, {"model_id": model_id, "fit_digest": fit_digest})


# Running state: all of it at once.


def load_progress(connection: Connection, model_id: int) -> ModelProgress:
    """Return a model's running state."""
    [(*fields, labels_json)] = _SELECT_PROGRESS.run(connection, model_id=model_id)
    return ModelProgress._make([*fields, _decode_labels(labels_json and msgspec.json.decode(labels_json))])


# Running state: the clock.


def uses_wall_clock(connection: Connection, model_id: int) -> bool:
    """Return whether a model's services last ran on real time, and not on the times of its events."""
    return bool(connection.scalar(select(_model.wall).where(_model.id == model_id)))


def set_clock_mode(connection: Connection, model_id: int, *, use_wall_clock: bool) -> None:
    """Record whether a model's services run on real time, or on the times of its events."""
    connection.execute(_UPDATE, {"model_id": model_id, "wall": use_wall_clock})


def try_lock_clock(connection: Connection, model_id: int) -> bool:
    """Lock the model's row until the commit, to move its clock or add a version. Return False if another has it."""
    return bool(_TRY_LOCK.run(connection, model_id=model_id))


def lock_clock(connection: Connection, model_id: int) -> None:
    """Wait for the lock of `try_lock_clock`. This is for changes to the model from outside a batch, which can wait."""
    connection.execute(_SELECT_ID.with_for_update(), {"model_id": model_id}).all()


def advance_clock(connection: Connection, model_id: int, clock: int, applied_until: int) -> None:
    """Record that all patients are processed up to `clock`, with the events received before `applied_until`."""
    _ADVANCE_CLOCK.run(connection, model_id=model_id, new_clock=clock, applied_until=applied_until)


# Running state: the feeds.


def set_feeds_watched(connection: Connection, model_id: int, until: int) -> None:
    """Record the time up to which the input feeds have been checked for outages."""
    connection.execute(_UPDATE, {"model_id": model_id, "watched": until})


def set_outage_summary(connection: Connection, model_id: int, summary: str | None) -> None:
    """Record the sentence that says which feeds are broken, or None if none is."""
    connection.execute(_UPDATE, {"model_id": model_id, "outage": summary})


def load_position(connection: Connection, model_id: int, source: str) -> int:
    """Return how far a source, such as a replay's input, has been read, or 0. These have a table of their own."""
    return next(iter(_SELECT_POSITION.load_column(connection, model_id=model_id, source=source)), 0)


def save_position(connection: Connection, model_id: int, source: str, position: int) -> None:
    """Record how far a source has been read."""
    upsert_rows(connection, tables.positions, [(model_id, source, position)])


# Running state: the switches for learning, monitoring and alerts.


def set_paused(connection: Connection, model_id: int, *, paused: bool) -> None:
    """Stop or resume revisions. Lessons keep accumulating meanwhile."""
    connection.execute(_UPDATE, {"model_id": model_id, "paused": paused})


def set_baseline(connection: Connection, model_id: int, version_number: int) -> None:
    """Choose the version that monitoring keeps frozen, to compare with the one that learns."""
    connection.execute(_UPDATE, {"model_id": model_id, "baseline": version_number})


def set_alerting(connection: Connection, model_id: int, *, enabled: bool) -> None:
    """Turn the model's bedside alerts on or off."""
    connection.execute(_UPDATE, {"model_id": model_id, "alerting": enabled})


def hand_over_alerts(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Give a model the alert setting of the one that it replaces, which stops alerting."""
    set_alerting(connection, new_model_id, enabled=load_progress(connection, old_model_id).alerting)
    set_alerting(connection, old_model_id, enabled=False)


# Running state: the sources of labels.


def refresh_labels(connection: Connection, stored: StoredModel) -> StoredModel:
    """Return a model under the sources of labels that the store now has for it."""
    return stored.with_labels(load_progress(connection, stored.id).labels)


def save_labels(connection: Connection, stored: StoredModel, labels: LabelState) -> StoredModel:
    """Store the state of a model's labels, and return the model under it."""
    connection.execute(_UPDATE, {"model_id": stored.id, "labels": msgspec.to_builtins(labels)})
    return replace(stored, model=stored.model.with_labels(labels.sources), labels=labels)


def _decode_labels(content: object) -> LabelState:
    return msgspec.convert(content or {}, LabelState)


# Running state: retention and erasure.


def set_kept_from(connection: Connection, model_id: int, time: int) -> None:
    """Record that retention has deleted the episodes which ended before a time."""
    connection.execute(_UPDATE, {"model_id": model_id, "kept_from": time})


def increment_erasure_count(connection: Connection, model_id: int) -> None:
    """Add 1 to `erasure_count`. Every worker that sees it change drops what it holds in memory."""
    connection.execute(_UPDATE.values(erasures=_model.erasures + 1), {"model_id": model_id})
