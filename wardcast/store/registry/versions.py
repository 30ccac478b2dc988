"""A model's versions, and the revisions that each holds."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import zstandard
from sqlalchemy import ColumnElement, Connection, and_, delete, func, insert, select, update

from wardcast.errors import WardcastError
from wardcast.records.times import wall_clock_time
from wardcast.store.tables import revisions, versions
from wardcast.versions import serialisation
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

c = versions.c


class VersionProvenance(NamedTuple):
    base_version: int  # the first, promoted or restored version from which this one came by revisions alone
    latest_revision: int  # the latest that there was
    revisions: frozenset[int]  # in its counts


class Revision(NamedTuple):
    number: int
    version: int
    lessons: int
    time: int
    first: int  # of its lessons' ids
    last: int
    excluded: int | None = None  # the first version that leaves it out
    onset_weights: list[float] | None = None  # for each outcome, how many onsets each dated one stood for


class VersionStamp(NamedTuple):
    """Names a version for good. Its number alone is given again after the store is restored from a backup."""

    number: int
    created: int


class VersionSummary(NamedTuple):
    number: int
    time: int | None
    revisions: list[list[int]]
    line: int
    lessons: int | None  # in the revision that made it


def to_inclusive_ranges(numbers: Collection[int]) -> list[list[int]]:
    """Return the first and last of each run.

    >>> to_inclusive_ranges({1, 2, 3, 7})
    [[1, 3], [7, 7]]
    """
    grouped = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return [[run[0], run[-1]] for run in grouped]


def add(connection: Connection, model: int, version: ModelVersion, holding: VersionProvenance) -> None:
    row = {"model": model, "number": version.number, "time": version.time, "created": wall_clock_time()}
    row |= {"line": holding.base_version, "revision": holding.latest_revision}
    connection.execute(
        insert(versions).values(**row, revisions=to_inclusive_ranges(holding.revisions), parameters=_packed(version))
    )


def _packed(version: ModelVersion) -> bytes:
    """Events wait for this, and zstd takes a tenth of the time that deflate does."""
    return zstandard.compress(serialisation.dump_version(version, deflate=False))


def _one(connection: Connection, model: int, number: int | None, *columns: ColumnElement[Any]) -> Sequence[Any]:
    query = select(*columns).where(c.model == model, *([] if number is None else [c.number == number]))
    if (row := connection.execute(query.order_by(c.number.desc()).limit(1)).first()) is None:
        raise WardcastError(f"This model has no version {number}. `wardcast model list` shows those it has.")
    return row


def load(connection: Connection, own: int, model: Model, number: int | None = None) -> ModelVersion:
    """Return a version of a model, by default the newest."""
    content, found, time = _one(connection, own, number, c.parameters, c.number, c.time)
    return serialisation.load_version(model, zstandard.decompress(content), found, time)


def load_stamp(connection: Connection, model: int, number: int | None = None) -> VersionStamp:
    return VersionStamp(*_one(connection, model, number, c.number, c.created))


def load_provenance(connection: Connection, model: int, number: int | None = None) -> VersionProvenance:
    line, revision, held = _one(connection, model, number, c.line, c.revision, c.revisions)
    return VersionProvenance(line, revision, frozenset(n for first, last in held for n in range(first, last + 1)))


def list_summaries(connection: Connection, model: int) -> list[VersionSummary]:
    made_it = and_(revisions.c.model == c.model, revisions.c.version == c.number)
    query = select(c.number, c.time, c.revisions, c.line, revisions.c.lessons)
    query = query.outerjoin_from(versions, revisions, made_it).where(c.model == model)
    return [VersionSummary(*row) for row in connection.execute(query.order_by(c.number))]


def first_number_from(connection: Connection, model: int, number: int) -> int:
    return connection.scalar(select(func.min(c.number)).where(c.model == model, c.number >= number)) or number


def last_number_before_revision(connection: Connection, model: int, revision: int) -> int:
    """Return the newest version that was made before a revision."""
    return connection.scalar(select(func.max(c.number)).where(c.model == model, c.revision < revision)) or 0


def publish(
    connection: Connection, model: int, version: ModelVersion, holding: VersionProvenance, revision: Revision
) -> None:
    connection.execute(insert(revisions).values(model=model, **revision._asdict()))
    add(connection, model, version, holding)


def list_revisions_after(connection: Connection, model: int, number: int = 0) -> list[Revision]:
    query = select(*revisions.c[Revision._fields]).where(revisions.c.model == model, revisions.c.number > number)
    return [Revision(*row) for row in connection.execute(query.order_by(revisions.c.number))]


def exclude_revisions(connection: Connection, model: int, numbers: Collection[int], version: int) -> None:
    query = update(revisions).where(revisions.c.model == model, revisions.c.number.in_(numbers))
    connection.execute(query.values(excluded=version))


def rewrite(connection: Connection, model: int, version: ModelVersion) -> None:
    """Only an erasure changes a version. It becomes another edition, so no copy in memory passes for it."""
    query = update(versions).where(c.model == model, c.number == version.number)
    connection.execute(query.values(parameters=_packed(version), created=c.created + 1))


def remove_before(connection: Connection, model: int, time: int, spared: int) -> int:
    """Delete the versions that were out of service by `time`, but for one. Return the last revision that goes too."""
    oldest = connection.scalar(select(func.max(c.number)).where(c.model == model, c.time < time))
    if oldest is None:
        return 0
    connection.execute(delete(versions).where(c.model == model, c.number < oldest, c.number != spared))
    passed = load_provenance(connection, model, oldest).latest_revision
    connection.execute(delete(revisions).where(revisions.c.model == model, revisions.c.number < passed))
    return passed - 1
