"""Sets a model's clock back, and undoes what the clock did after that time.

The *clock* is the time to which the model's patients have been processed. A wrongly dated event can move it far ahead,
which too early closes *slices* (time steps), makes *lessons* (training examples) of them, and learns those in
*revisions* (incremental updates). `wardcast.updater.lifecycle.rewinding` takes out the wrongly dated facts, and then
calls `set_clock_back`.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, delete, func, select, update

from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.store import tables
from wardcast.store.alerting import rollouts, silent_alerts
from wardcast.store.feeds import outages, partitions
from wardcast.store.learning import lessons, revision_leases
from wardcast.store.learning.lesson_blocks import UNCLAIMED
from wardcast.store.records import slices
from wardcast.store.records.patients import DUE_AT_ONCE
from wardcast.store.records.resource_blocks import StoredResource, unpack_blocks
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import batched, stream_rows

_BLOCKS_AT_A_TIME = 100

_block = tables.parcels.c
_hold = tables.holds.c
_lesson = tables.lesson_blocks.c
_patient = tables.patients.c
_revision = tables.revisions.c
_tally = tables.tallies.c  # hourly counts of measurements
_version = tables.versions.c

_CLOCK_READINGS = (
    *tables.models.c["clock", "teaches_from", "kept_from"],
    tables.partitions.c.time,  # the watermark: how far the clock may move
    tables.partitions.c.settled,  # how far the partition's patients have been processed
    _patient.filled,  # when old history last arrived, which mutes alerts
    _patient.review,  # when retention next looks at them
    _patient.diagnosed,  # when their latest outcome was first seen
    _block.buried,  # when a block of tombstones was written
    _hold.clock,
)
"""The columns whose times came from the clock, and need only be lowered to the new one."""


def stream_resources(connection: Connection, model_id: int) -> Iterator[StoredResource]:
    """Yield every resource of a model, to search for wrong dates.

    The store keeps only a hash of each key, so `resource.key` is empty unless it has links or deferred references.
    """
    query = select(_block.id, _block.patient, _block.content).where(_block.model == model_id)
    for rows in batched(stream_rows(connection, query), _BLOCKS_AT_A_TIME):
        yield from unpack_blocks(rows).to_objects()


def set_clock_back(connection: Connection, stored: StoredModel, clock: int) -> int:
    """Undo all that happened after `clock` but the arrival of facts. Return how many versions that removes.

    The timers of the patients whom it concerns are set to fire at once, so the next batch processes them afresh.
    """
    removed_versions = _undo_revisions(connection, stored.id, clock)
    _undo_slices_and_lessons(connection, stored, clock)
    _undo_feed_checks(connection, stored, clock)
    _cap_monitors(connection, stored.id, clock)
    silent_alerts.remove_outside(connection, stored.model.name, ALWAYS, clock)
    rollouts.remove_enrolments_outside(connection, stored.model.name, ALWAYS, clock)
    for column in _CLOCK_READINGS:
        _cap_column(connection, stored.id, column, clock)
    labels = models.load_progress(connection, stored.id).labels
    label_times = {"changed_at": min(labels.changed_at, clock), "learned_until": min(labels.learned_until, clock)}
    models.save_labels(connection, stored, msgspec.structs.replace(labels, **label_times))
    partitions.end_epoch(connection, stored.id)  # or a watermark that waits in Kafka would move the clock again
    return removed_versions


def _undo_revisions(connection: Connection, model_id: int, clock: int) -> int:
    """Remove the versions made after `clock`, but never the first, and return how many.

    The lessons of their revisions wait for the next one.
    """
    is_undone = (_revision.model == model_id) & (_revision.time > clock)
    undone_numbers = select(_revision.number).where(is_undone)
    claimed = update(tables.lesson_blocks).where(_lesson.model == model_id, _lesson.revision.in_(undone_numbers))
    connection.execute(claimed.values(revision=UNCLAIMED, released=False))
    revision_leases.remove(connection, model_id)
    connection.execute(delete(tables.revisions).where(is_undone))

    of_model = _version.model == model_id
    first_number = connection.scalar(select(func.min(_version.number)).where(of_model))
    removal = delete(tables.versions).where(of_model, _version.time > clock, _version.number != first_number)
    removed_count = connection.execute(removal).rowcount
    _cap_column(connection, model_id, _version.time, clock)

    newest_number = connection.execute(select(func.max(_version.number)).where(of_model)).scalar_one()
    models.set_baseline(
        connection, model_id, min(newest_number, models.load_progress(connection, model_id).baseline_version)
    )
    return removed_count


def _undo_slices_and_lessons(connection: Connection, stored: StoredModel, clock: int) -> None:
    """Delete the lessons, slices and open holds on learning that came after `clock`, and set patients' timers."""
    for interval_number, interval in enumerate(stored.model.intervals):
        of_interval = (_lesson.model == stored.id) & (_lesson.interval == interval_number)
        not_due_from = clock - interval.release_delay
        lessons.split_at(connection, not_due_from, of_interval)
        connection.execute(delete(tables.lesson_blocks).where(of_interval, _lesson.time >= not_due_from))
    slices.remove_from(connection, stored.id, clock)
    connection.execute(
        delete(tables.holds).where(_hold.model == stored.id, _hold.raised > clock, _hold.decision.is_(None))
    )
    processed_later = update(tables.patients).where(_patient.model == stored.id, _patient.clock > clock)
    connection.execute(processed_later.values(clock=clock, wake=DUE_AT_ONCE, commit=_patient.commit + 1))


def _undo_feed_checks(connection: Connection, stored: StoredModel, clock: int) -> None:
    """Forget the hourly counts and the outages that were found after `clock`, and reopen those that ended after it."""
    checked_until = (clock - stored.model.spec.monitoring.feeds.delay) // HOUR * HOUR
    connection.execute(delete(tables.tallies).where(_tally.model == stored.id, _tally.hour >= checked_until // HOUR))
    _cap_column(connection, stored.id, tables.models.c.watched, checked_until)
    _cap_column(connection, stored.id, tables.outages.c.in_force_from, clock)
    for entry in outages.list_all(connection, stored.id):
        if entry.outage.raised > checked_until:
            outages.remove(connection, stored.id, entry)
        elif clock < entry.outage.until < NEVER:
            reopened = entry.outage._replace(until=NEVER)
            outages.save(connection, stored.id, entry._replace(outage=reopened))


def _cap_monitors(connection: Connection, model_id: int, clock: int) -> None:
    """Lower the time in the stored states of calibration and of alert budgets, which wait for the clock to pass it."""
    for table, time_field in ((tables.calibration, "cursor"), (tables.budgets, "time")):
        rows = connection.execute(select(table.c.outcome, table.c.content).where(table.c.model == model_id)).all()
        for outcome, content in rows:
            state = msgspec.msgpack.decode(content)
            state[time_field] = min(state[time_field], clock)
            query = update(table).where(table.c.model == model_id, table.c.outcome == outcome)
            connection.execute(query.values(content=msgspec.msgpack.encode(state)))


def _cap_column(connection: Connection, model_id: int, column: Column[Any], limit: int) -> None:
    """Lower a model's times in a column to `limit`. NEVER (plus infinity) is no reading of the clock, and stays."""
    model_column = tables.models.c.id if column.table is tables.models else column.table.c.model
    query = update(column.table).where(model_column == model_id, column > limit, column < NEVER)
    connection.execute(query.values({column: limit}))
