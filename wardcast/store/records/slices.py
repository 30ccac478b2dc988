"""Queries on closed slices: the time steps of patients' episodes, each with its findings and its recorded risk.

An *episode* is a period at risk, and *findings* are the discretised features. A slice *closes* once its end has passed,
and is known by its patient and that end time, in ms since the epoch. A correction rewrites a slice but deletes none, so
the risk that was given at the time outlives it. Slices are stored in blocks: see `slice_blocks`.

The functions that take a `StoredModel` give columns. Those that take its id give an object for each slice.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, select

from wardcast.arrays import Ints
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slice_batch import SliceBatch, SliceWidths
from wardcast.scoring.slices import Slice, list_slices
from wardcast.store.records.slice_blocks import SliceBlock, end_of_day, pack_blocks, unpack_blocks
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import batched, select_matching, stream_rows, upsert_rows
from wardcast.store.tables import slice_blocks

SLICES_IN_A_CHUNK = 32_768
"""About how many slices are read at once from all the patients."""
_BLOCKS_IN_A_CHUNK = 1000

PatientSpan = tuple[str, int, int]
"""A patient's id, and the first and last end times that are wanted of their slices."""

_block = slice_blocks.c
_DELETE_FROM_TIME = delete(slice_blocks).where(
    _block.model == bindparam("model_id"), _block.patient == bindparam("patient_id"), _block.time >= bindparam("since")
)


# Writing.


def append(connection: Connection, model_id: int, new_slices: SliceBatch) -> None:
    """Store sorted slices, each of which ends after all that are stored of its patient."""
    upsert_rows(connection, slice_blocks, [(model_id, *block) for block in pack_blocks(new_slices)])


def rewrite(connection: Connection, model_id: int, changed: SliceBatch) -> None:
    """Store sorted slices, in place of any with the same patient and end."""
    if not len(changed):
        return
    patients, first_rows = np.unique(changed.patients, return_index=True)
    first_times = changed["time"][first_rows].tolist()
    spans = [(changed.patient_ids[patient], time, NEVER) for patient, time in zip(patients, first_times, strict=True)]
    stored = unpack_blocks(_select_blocks(connection, model_id, spans), changed.widths, changed.patient_ids)
    removals = [{"model_id": model_id, "patient_id": patient_id, "since": since} for patient_id, since, _ in spans]
    connection.execute(_DELETE_FROM_TIME, removals)
    append(connection, model_id, SliceBatch.concatenate([stored, changed]).sort())


def remove_before(connection: Connection, model_id: int, patient_ids: Collection[str], time: int) -> None:
    """Delete some patients' slices that end before a time."""
    of_patients = and_(_block.model == model_id, _block.patient.in_(patient_ids))
    connection.execute(delete(slice_blocks).where(of_patients, _block.time < time))
    _cut_blocks(connection, model_id, and_(of_patients, _block.first_time < time), time, NEVER)


def remove_from(connection: Connection, model_id: int, time: int) -> None:
    """Delete every patient's slices that end from a time on."""
    reaches_time = and_(_block.model == model_id, _block.time >= time)
    connection.execute(delete(slice_blocks).where(reaches_time, _block.first_time >= time))
    _cut_blocks(connection, model_id, reaches_time, ALWAYS, time)


def _cut_blocks(connection: Connection, model_id: int, is_cut: ColumnElement[bool], since: int, until: int) -> None:
    """Leave in some blocks only the slices that end in [since, until)."""
    rows = connection.execute(delete(slice_blocks).where(is_cut).returning(_block.patient, _block.content))
    append(connection, model_id, _keep_between(unpack_blocks(rows.all(), SliceWidths()), since, until).sort())


# Reading columns.


def load_batch(
    connection: Connection,
    stored: StoredModel,
    patient_ids: Sequence[str],
    spans: Collection[PatientSpan],
    at_hand: Iterable[SliceBlock] = (),
) -> SliceBatch:
    """Return, sorted, the slices in the spans, any others of the same blocks, and those of some blocks `at_hand`.

    The batch has these `patient_ids`.
    """
    rows = [*((block.patient_id, block.content) for block in at_hand), *_select_blocks(connection, stored.id, spans)]
    return unpack_blocks(rows, SliceWidths.for_model(stored.model), patient_ids).sort()


def load_batch_between(connection: Connection, stored: StoredModel, since: int, until: int) -> SliceBatch:
    """Return all the slices that end in [since, until), in order of patient id and then of time."""
    query = select(_block.patient, _block.content).where(overlaps(stored.id, since, until - 1))
    rows = connection.execute(query).all()
    patient_ids = sorted({patient_id for patient_id, _ in rows})
    return _keep_between(unpack_blocks(rows, SliceWidths.for_model(stored.model), patient_ids), since, until).sort()


def stream_batches_between(connection: Connection, stored: StoredModel, since: int, until: int) -> Iterator[SliceBatch]:
    """Yield the slices that end in [since, until), some at a time and in no particular order."""
    widths = SliceWidths.for_model(stored.model)
    query = select(_block.patient, _block.content).where(overlaps(stored.id, since, until - 1))
    for rows in batched(stream_rows(connection, query), _BLOCKS_IN_A_CHUNK):
        yield _keep_between(unpack_blocks(rows, widths), since, until)


def stream_batches(connection: Connection, stored: StoredModel) -> Iterator[SliceBatch]:
    """Yield every slice, in order of patient id and then of time. Each batch has all the slices of its patients."""
    widths = SliceWidths.for_model(stored.model)
    query = select(_block.patient, _block.content, _block.slice_count).where(_block.model == stored.id)
    for rows in _group_whole_patients(stream_rows(connection, query.order_by(_block.patient, _block.time))):
        yield unpack_blocks(rows, widths)


# Reading objects.


def load_since(
    connection: Connection, model_id: int, since_by_patient: Mapping[str, int]
) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end from that patient's time on, by end time."""
    spans = [(patient_id, since, NEVER) for patient_id, since in since_by_patient.items()]
    batch = unpack_blocks(_select_blocks(connection, model_id, spans), SliceWidths(), list(since_by_patient))
    first_times = np.array(list(since_by_patient.values()), np.int64)
    slices_by_patient: dict[str, dict[int, Slice]] = {patient_id: {} for patient_id in since_by_patient}
    for patient_id, closed in list_slices(batch.select(batch["time"] >= first_times[batch.patients]).sort()):
        slices_by_patient[patient_id][closed.time] = closed
    return slices_by_patient


def find_at(connection: Connection, model_id: int, patient_id: str, time: int) -> Slice | None:
    """Return the patient's slice that ends exactly at a time, if there is one."""
    batch = unpack_blocks(_select_blocks(connection, model_id, [(patient_id, time, time)]), SliceWidths())
    return next((closed for _, closed in list_slices(batch.select(batch["time"] == time))), None)


# Reading only times.


def overlaps(model_id: int, first_time: int, last_time: int) -> ColumnElement[bool]:
    """Return the SQL condition that a block lies at least partly between two times."""
    may_overlap = _block.time.between(first_time, end_of_day(last_time))
    return and_(_block.model == model_id, may_overlap, _block.first_time <= last_time)


def list_patients_between(connection: Connection, model_id: int, since: int, until: int) -> list[str]:
    """Return the patients who have a slice that ends in [since, until], or slices on both sides of it."""
    return list(connection.scalars(select(_block.patient).where(overlaps(model_id, since, until)).distinct()))


def start_of_latest_slices(connection: Connection, model_id: int, until: int, limit: int) -> int:
    """Return the earliest time from which at most `limit` slices end before `until`. If all fit, minus infinity."""
    times = np.empty(0, np.int64)
    for block_times, block_end in _stream_latest_times(connection, model_id, until):
        times = np.concatenate([times, block_times])
        if len(times) > limit:
            times = np.sort(times)[-limit - 1 :]
            if times[0] >= block_end:  # no block that is still unread has a later slice
                break
    return int(times[0]) + 1 if len(times) > limit else ALWAYS


def _stream_latest_times(connection: Connection, model_id: int, until: int) -> Iterator[tuple[Ints, int]]:
    """Yield the end times before `until` of some blocks' slices at a time, with the end of the last block read.

    The latest blocks come first.
    """
    query = select(_block.first_time, _block.time, _block.slice_count).where(overlaps(model_id, ALWAYS, until - 1))
    query = query.order_by(_block.time.desc())
    for rows in batched(stream_rows(connection, query), _BLOCKS_IN_A_CHUNK):
        first_times, last_times, counts = np.array(list(map(tuple, rows)), np.int64).T
        steps = (last_times - first_times) // np.maximum(counts - 1, 1)
        places = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        times = first_times.repeat(counts) + places * steps.repeat(counts)
        yield times[times < until], int(last_times[-1])


def _select_blocks(connection: Connection, model_id: int, spans: Collection[PatientSpan]) -> Iterator[Sequence[Any]]:
    """Yield (patient id, content) for each block that has slices in a span, once for each such span."""
    return select_matching(
        connection,
        _block.patient,
        model_id,
        spans,
        "patient content",
        with_time_range=True,
        first_time_column="first_time",
    )


def _group_whole_patients(rows: Iterable[Sequence[Any]]) -> Iterator[list[tuple[str, bytes]]]:
    """Cut rows of (patient id, content, slice count) into chunks of (patient id, content), only between patients."""
    chunk: list[tuple[str, bytes]] = []
    chunk_size = 0
    for patient_id, content, slice_count in rows:
        if chunk_size >= SLICES_IN_A_CHUNK and patient_id != chunk[-1][0]:
            yield chunk
            chunk = []
            chunk_size = 0
        chunk.append((patient_id, content))
        chunk_size += slice_count
    if chunk:
        yield chunk


def _keep_between(batch: SliceBatch, since: int, until: int) -> SliceBatch:
    is_kept = (batch["time"] >= since) & (batch["time"] < until)
    return batch if is_kept.all() else batch.select(is_kept)
