"""Sets a model's clock back, and undoes what the clock did after that time."""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, delete, func, select, update

from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.store import tables
from wardcast.store.feeds import outages, partitions
from wardcast.store.learning.lessons import LessonState
from wardcast.store.records.resource_blocks import unpack_block
from wardcast.store.records.resources import StoredResource
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import stream_rows


def stream_resources(connection: Connection, model: int) -> Iterator[StoredResource]:
    c = tables.parcels.c
    for parcel, patient, content in stream_rows(connection, select(c.id, c.patient, c.content).where(c.model == model)):
        for digest, resource in unpack_block(patient, content).items():
            yield StoredResource(parcel, digest, resource)


def set_clock_back(connection: Connection, stored: StoredModel, clock: int) -> int:
    """Undo all that happened after `clock` but the arrival of facts. Return how many versions that removes.

    The patients whom it concerns are left due, so the next batch works them out afresh.
    """
    model = stored.id
    removed_versions = _undo_revisions(connection, model, clock)
    lessons, slices, holds, patients = tables.lessons.c, tables.slices.c, tables.holds.c, tables.patients.c
    for number, interval in enumerate(stored.model.intervals):
        not_due = (lessons.interval == number) & (lessons.time >= clock - interval.release_delay)
        connection.execute(delete(tables.lessons).where(lessons.model == model, not_due))
    connection.execute(delete(tables.slices).where(slices.model == model, slices.time >= clock))
    connection.execute(delete(tables.holds).where(holds.model == model, holds.raised > clock, holds.decision.is_(None)))
    passed = update(tables.patients).where(patients.model == model, patients.clock > clock)
    connection.execute(passed.values(clock=clock, wake=ALWAYS - 1, commit=patients.commit + 1))
    _undo_watch(connection, stored, clock)
    _cap_monitors(connection, model, clock)
    for column in (
        *tables.models.c["clock", "teaches_from", "kept_from"],
        *tables.partitions.c["time", "settled"],
        *patients["filled", "review", "diagnosed"],
        tables.parcels.c.buried,
        holds.clock,
    ):
        _cap(connection, model, column, clock)
    partitions.end_epoch(connection, model)  # or a mark that waits would move the clock again
    return removed_versions


def _cap(connection: Connection, model: int, column: Column[Any], limit: int) -> None:
    """Lower a model's values in a column to `limit`. NEVER is no time, and stays."""
    owner = tables.models.c.id if column.table is tables.models else column.table.c.model
    connection.execute(
        update(column.table).where(owner == model, column > limit, column < NEVER).values({column: limit})
    )


def _undo_revisions(connection: Connection, model: int, clock: int) -> int:
    """Remove the versions made after `clock`, and let their lessons wait for the next revision."""
    versions, revisions, lessons = tables.versions.c, tables.revisions.c, tables.lessons.c
    undone = select(revisions.number).where(revisions.model == model, revisions.time > clock)
    claimed = update(tables.lessons).where(lessons.model == model, lessons.revision.in_(undone))
    connection.execute(claimed.values(state=LessonState.PENDING.value, revision=None))
    connection.execute(delete(tables.revisions).where(revisions.model == model, revisions.time > clock))

    first = connection.scalar(select(func.min(versions.number)).where(versions.model == model))
    later = delete(tables.versions).where(versions.model == model, versions.time > clock, versions.number != first)
    removed = connection.execute(later).rowcount
    _cap(connection, model, versions.time, clock)
    newest = connection.execute(select(func.max(versions.number)).where(versions.model == model)).scalar_one()
    models.set_baseline(connection, model, min(newest, models.load_progress(connection, model).baseline))
    return removed


def _undo_watch(connection: Connection, stored: StoredModel, clock: int) -> None:
    """Forget the hours, and the outages, that were judged after `clock`."""
    watched = (clock - stored.model.spec.monitoring.feeds.delay) // HOUR * HOUR
    tallies = tables.tallies.c
    connection.execute(delete(tables.tallies).where(tallies.model == stored.id, tallies.hour >= watched // HOUR))
    _cap(connection, stored.id, tables.models.c.watched, watched)
    _cap(connection, stored.id, tables.outages.c.found, clock)
    for entry in outages.list_all(connection, stored.id):
        if entry.outage.raised > watched:
            outages.remove(connection, stored.id, entry)
        elif clock < entry.outage.until < NEVER:
            outages.save(connection, stored.id, entry._replace(outage=entry.outage._replace(until=NEVER)))


def _cap_monitors(connection: Connection, model: int, clock: int) -> None:
    """Calibration and the alert budget each wait until the clock passes a time of their own."""
    for table, field in ((tables.calibration, "cursor"), (tables.budgets, "time")):
        rows = connection.execute(select(table.c.outcome, table.c.content).where(table.c.model == model)).all()
        for outcome, content in rows:
            state = msgspec.msgpack.decode(content)
            state[field] = min(state[field], clock)
            row = update(table).where(table.c.model == model, table.c.outcome == outcome)
            connection.execute(row.values(content=msgspec.msgpack.encode(state)))
