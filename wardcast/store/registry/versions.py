"""Queries on a model's versions, and on the revisions that made them.

A *version* is a model's parameters at one moment. A *revision* is a numbered batch of *lessons* (training examples),
and learning from it makes the next version. A rollback or a promotion also makes a version, which may leave some
revisions out. So each version is stored with its provenance: the revisions that it has learned from.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import zstandard
from sqlalchemy import ColumnElement, Connection, and_, delete, func, insert, select, update

from wardcast.errors import WardcastError
from wardcast.records.times import wall_clock_time
from wardcast.store.tables import revisions, versions
from wardcast.versions import serialisation
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_version = versions.c
_revision = revisions.c

_REVISION_COLUMNS = ("number", "version", "lessons", "time", "first", "last", "excluded", "onset_weights")
"""The SQL name of each field of `Revision`, in order."""


class VersionProvenance(NamedTuple):
    """Where a version came from, and what it has learned."""

    base_version: int  # the first, promoted or restored version from which this one came by revisions alone
    latest_revision: int  # the model's latest revision when this version was made, even if it leaves that out
    revisions: frozenset[int]  # those whose lessons it has learned


class Revision(NamedTuple):
    """One incremental update. Its lessons carry its number, and other lessons may lie between their ids."""

    number: int
    version: int  # the version that it made
    lesson_count: int  # how many it took
    time: int  # the model's clock when it was made
    first_lesson_id: int  # the lowest id of its lessons
    last_lesson_id: int  # and the highest
    excluded_from_version: int | None = None  # the first version that leaves it out, if a person has excluded it
    # For each outcome, the sample weight of a positive, which makes up for diagnoses that came undated. None means 1.
    onset_weights: list[float] | None = None


class VersionStamp(NamedTuple):
    """Identifies a version's exact parameters, as a key for copies in memory.

    The number alone would not. It is given again after the store is restored from a backup, and kept by an erasure.
    """

    number: int
    created: int  # the real time when it was stored, plus 1 for each erasure that rewrote it


class VersionSummary(NamedTuple):
    """A version without its parameters, for listing."""

    number: int
    time: int | None  # the clock when it was made, if that had started
    revisions: list[list[int]]  # those that it has learned from, as [first, last] ranges
    base_version: int  # as `VersionProvenance.base_version`
    lesson_count: int | None  # how many were in the revision that made it, if one did


def to_inclusive_ranges(numbers: Collection[int]) -> list[list[int]]:
    """Return the first and last of each run of consecutive numbers.

    >>> to_inclusive_ranges({1, 2, 3, 7})
    [[1, 3], [7, 7]]
    """
    ranges: list[list[int]] = []
    for number in sorted(numbers):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def add(
    connection: Connection,
    model_id: int,
    version: ModelVersion,
    provenance: VersionProvenance,
    packed: bytes | None = None,
) -> None:
    """Store a version. For one that a revision made, call `publish`.

    `packed` is what `pack_parameters` gave, for a caller that did that slow step before it took any lock.
    """
    query = insert(versions).values(
        model=model_id,
        number=version.number,
        time=version.time,
        created=wall_clock_time(),
        line=provenance.base_version,
        revision=provenance.latest_revision,
        revisions=to_inclusive_ranges(provenance.revisions),
        parameters=packed or pack_parameters(version),
    )
    connection.execute(query)


def publish(
    connection: Connection,
    model_id: int,
    version: ModelVersion,
    provenance: VersionProvenance,
    revision: Revision,
    packed: bytes,
) -> None:
    """Store a revision together with the version that it made, for which `pack_parameters` gave `packed`."""
    revision_values = dict(zip(_REVISION_COLUMNS, revision, strict=True))
    connection.execute(insert(revisions).values(model=model_id, **revision_values))
    add(connection, model_id, version, provenance, packed)


def load(connection: Connection, model_id: int, model: Model, number: int | None = None) -> ModelVersion:
    """Return a version of a model, by default the newest."""
    parameters, number, time = _load_columns(
        connection, model_id, number, _version.parameters, _version.number, _version.time
    )
    return serialisation.load_version(model, zstandard.decompress(parameters), number, time)


def load_stamp(connection: Connection, model_id: int, number: int | None = None) -> VersionStamp:
    """Return the stamp of a version, by default the newest."""
    return VersionStamp(*_load_columns(connection, model_id, number, _version.number, _version.created))


def load_provenance(connection: Connection, model_id: int, number: int | None = None) -> VersionProvenance:
    """Return the provenance of a version, by default the newest."""
    base_version, latest_revision, ranges = _load_columns(
        connection, model_id, number, _version.line, _version.revision, _version.revisions
    )
    learned_revisions = frozenset(revision for first, last in ranges for revision in range(first, last + 1))
    return VersionProvenance(base_version, latest_revision, learned_revisions)


def list_summaries(connection: Connection, model_id: int) -> list[VersionSummary]:
    """Return a summary of each of a model's versions, oldest first."""
    made_the_version = and_(_revision.model == _version.model, _revision.version == _version.number)
    query = select(_version.number, _version.time, _version.revisions, _version.line, _revision.lessons)
    query = query.outerjoin_from(versions, revisions, made_the_version).where(_version.model == model_id)
    return [VersionSummary(*row) for row in connection.execute(query.order_by(_version.number))]


def first_number_from(connection: Connection, model_id: int, number: int) -> int:
    """Return the lowest stored version number that is at least `number`, or `number` itself if there is none."""
    query = select(func.min(_version.number)).where(_version.model == model_id, _version.number >= number)
    return connection.scalar(query) or number


def last_number_before_revision(connection: Connection, model_id: int, revision_number: int) -> int:
    """Return the number of the newest version that was made before a revision, or 0 if none is stored."""
    query = select(func.max(_version.number)).where(_version.model == model_id, _version.revision < revision_number)
    return connection.scalar(query) or 0


def list_revisions_after(connection: Connection, model_id: int, number: int = 0) -> list[Revision]:
    """Return the revisions that follow a numbered one, oldest first. By default, return all."""
    query = select(*_revision[_REVISION_COLUMNS]).where(_revision.model == model_id, _revision.number > number)
    return [Revision(*row) for row in connection.execute(query.order_by(_revision.number))]


def find_first_revision_time(connection: Connection, model_id: int) -> int | None:
    """Return when a model began to learn, or None if it has had no revision."""
    time: int | None = connection.scalar(select(func.min(_revision.time)).where(_revision.model == model_id))
    return time


def exclude_revisions(connection: Connection, model_id: int, numbers: Collection[int], from_version: int) -> None:
    """Record that some revisions are left out from a version on. The caller makes that version."""
    query = update(revisions).where(_revision.model == model_id, _revision.number.in_(numbers))
    connection.execute(query.values(excluded=from_version))


def rewrite(connection: Connection, model_id: int, version: ModelVersion) -> None:
    """Replace a version's parameters, which only erasing a patient may do. Its `VersionStamp` changes too."""
    query = update(versions).where(_version.model == model_id, _version.number == version.number)
    connection.execute(query.values(parameters=pack_parameters(version), created=_version.created + 1))


def remove_before(connection: Connection, model_id: int, time: int, spared_version: int) -> int:
    """Delete the versions that had been replaced by `time`, and their revisions.

    `spared_version` stays. So does the first, by which an export tells what the store has learned itself.
    Return the number up to which revisions are gone. It is 0 or less if none is.
    """
    query = select(func.max(_version.number)).where(_version.model == model_id, _version.time < time)
    oldest_kept = connection.scalar(query)  # the version that was in service at `time`
    if oldest_kept is None:
        return 0
    spared_versions = [spared_version, first_number_from(connection, model_id, 0)]
    is_removed = and_(_version.number < oldest_kept, _version.number.not_in(spared_versions))
    connection.execute(delete(versions).where(_version.model == model_id, is_removed))
    first_kept_revision = load_provenance(connection, model_id, oldest_kept).latest_revision
    connection.execute(delete(revisions).where(_revision.model == model_id, _revision.number < first_kept_revision))
    return first_kept_revision - 1


def pack_parameters(version: ModelVersion) -> bytes:
    """Serialise and compress a version. zstd's default level would take three times as long, to save 3%."""
    return zstandard.compress(serialisation.dump_version(version, deflate=False), level=1)


def _load_columns(
    connection: Connection, model_id: int, number: int | None, *columns: ColumnElement[Any]
) -> Sequence[Any]:
    """Return some columns of a numbered version, or of the newest. Raise if there is no such version."""
    query = select(*columns).where(_version.model == model_id)
    if number is not None:
        query = query.where(_version.number == number)
    row = connection.execute(query.order_by(_version.number.desc()).limit(1)).first()
    if row is None:
        raise WardcastError(f"This model has no version {number}. `wardcast model list` shows those it has.")
    return row
