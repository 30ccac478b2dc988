"""The models in a store, each with its own copy of its file, its clock and its versions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, bindparam, func, insert, select, update

from wardcast.errors import WardcastError, suggest
from wardcast.model import parameters
from wardcast.model.model import Model
from wardcast.model.times import ALWAYS, wall_time
from wardcast.model.version import ModelVersion
from wardcast.store.bulk import put
from wardcast.store.tables import models, positions, revisions, versions


@dataclass(frozen=True, eq=False)
class StoredModel:
    id: int
    model: Model
    origin: dict[str, Any]
    fit_digest: str  # of the fitted parameters that its line of models started from
    teaches_from: int


class VersionEntry(NamedTuple):
    number: int
    time: int | None
    created: int
    revisions: list[list[int]]  # the first and last of each run of revisions that it holds
    lessons: int | None  # in the revision that made it


_CLOCK = select(models.c.clock, models.c.commits).where(models.c.id == bindparam("own"))
_ADVANCE = update(models).where(models.c.id == bindparam("own"))


def names(connection: Connection) -> list[str]:
    return sorted(set(connection.scalars(select(models.c.name))))


def lineage(connection: Connection, name: str) -> list[int]:
    """Return the ids of the models that have gone by a name, oldest first."""
    return list(connection.scalars(select(models.c.id).where(models.c.name == name).order_by(models.c.id)))


def load(connection: Connection, model: int) -> StoredModel:
    row = connection.execute(select(models).where(models.c.id == model)).one()
    compiled = Model(row.text, f"the store's copy of {row.name}", row.cuts)
    return StoredModel(row.id, compiled, row.origin, row.fit_digest, row.teaches_from)


def choose(connection: Connection, name: str | None) -> StoredModel:
    """Return the current model of that name, or the store's only one."""
    known = names(connection)
    if name is None and len(known) != 1:
        raise WardcastError(f"The store holds {len(known)} models, so name one with --model. {suggest('', known)}")
    if name is not None and name not in known:
        raise WardcastError(f'The store holds no model "{name}". {suggest(name, known)}')
    return load(connection, lineage(connection, name or known[0])[-1])


def add(
    connection: Connection,
    first: ModelVersion,
    origin: dict[str, Any],
    fit_digest: str,
    teaches_from: int = ALWAYS,
) -> StoredModel:
    model = first.model
    row = {
        "name": model.name,
        "text": model.text,
        "cuts": model.cuts,
        "origin": origin,
        "fit_digest": fit_digest,
    }
    query = insert(models).values(**row, teaches_from=teaches_from, clock=ALWAYS, commits=0)
    own = connection.execute(query.returning(models.c.id)).scalar_one()
    _add_version(connection, own, first, [])
    return StoredModel(own, model, origin, fit_digest, teaches_from)


def replace_text(connection: Connection, model: int, text: str) -> None:
    connection.execute(_ADVANCE, {"own": model, "text": text})


def clock(connection: Connection, model: int) -> tuple[int, int]:
    """Return a model's clock, and how many batches it has committed."""
    now, commits = connection.execute(_CLOCK, {"own": model}).one()
    return now, commits


def advance(connection: Connection, model: int, now: int, commits: int) -> None:
    connection.execute(_ADVANCE, {"own": model, "clock": now, "commits": commits})


def position(connection: Connection, model: int, source: str) -> int:
    query = select(positions.c.position).where(positions.c.model == model, positions.c.source == source)
    return connection.scalar(query) or 0


def save_position(connection: Connection, model: int, source: str, reached: int) -> None:
    put(connection, positions, [(model, source, reached)])


def next_revision(connection: Connection, model: int) -> int:
    return 1 + (connection.scalar(select(func.max(revisions.c.number)).where(revisions.c.model == model)) or 0)


def publish(connection: Connection, model: int, version: ModelVersion, revision: int, lessons: int) -> None:
    connection.execute(insert(revisions).values(model=model, number=revision, version=version.number, lessons=lessons))
    _add_version(connection, model, version, [[1, revision]])


def _add_version(connection: Connection, model: int, version: ModelVersion, held: list[list[int]]) -> None:
    row = {"model": model, "number": version.number, "time": version.time, "created": wall_time()}
    connection.execute(insert(versions).values(**row, revisions=held, parameters=parameters.dump(version)))


def version(connection: Connection, stored: StoredModel, number: int | None = None) -> ModelVersion:
    """Return a version of a model, by default the newest."""
    query = select(versions.c.parameters, versions.c.number, versions.c.time).where(versions.c.model == stored.id)
    query = query if number is None else query.where(versions.c.number == number)
    content, number, time = connection.execute(query.order_by(versions.c.number.desc()).limit(1)).one()
    return parameters.load(stored.model, content, number or 0, time)


def version_entries(connection: Connection, model: int) -> list[VersionEntry]:
    made_it = and_(revisions.c.model == versions.c.model, revisions.c.version == versions.c.number)
    query = select(versions.c.number, versions.c.time, versions.c.created, versions.c.revisions, revisions.c.lessons)
    query = query.outerjoin_from(versions, revisions, made_it).where(versions.c.model == model)
    return [VersionEntry(*row) for row in connection.execute(query.order_by(versions.c.number))]
