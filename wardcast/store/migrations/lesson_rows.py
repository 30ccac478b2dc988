"""Moves the first schema's lessons, which have a row each, into blocks. Migration 0002 calls it.

Each lesson keeps its id, and gains what its slice's recorded risk was worked out from.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from wardcast.learning.lesson_log import LessonLog
from wardcast.store.learning.lesson_blocks import DISCARDED, UNCLAIMED, LessonBlock, find_block_starts, pack_blocks
from wardcast.store.migrations.slice_rows import FirstLog, FirstSlice

_ROWS_AT_ONCE = 10_000
_RELEASED_STATE = 1
_DISCARDED_STATE = 2
_SELECT_ROWS = sa.text(
    "SELECT l.*, s.content AS slice FROM lessons l LEFT JOIN slices s "
    "ON l.served AND s.model = l.model AND s.patient = l.patient AND s.time = l.time "
    "WHERE l.id > :after_id ORDER BY l.id LIMIT :limit"
)
_BLOCKS = sa.table("lesson_blocks", *map(sa.column, LessonBlock._fields))


def move_lessons_into_blocks(connection: sa.Connection) -> None:
    """Fill the table `lesson_blocks` from the tables `lessons` and `slices`."""
    after_id = 0
    while rows := connection.execute(_SELECT_ROWS, {"after_id": after_id, "limit": _ROWS_AT_ONCE}).all():
        after_id = rows[-1].id
        rows_by_model = defaultdict(list)
        for row in rows:
            rows_by_model[row.model].append(row)
        for model_id, model_rows in rows_by_model.items():
            blocks = _pack_rows(model_id, model_rows)
            connection.execute(_BLOCKS.insert(), [LessonBlock(*block)._asdict() for block in blocks])
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SELECT setval('lesson_blocks_id_seq', nextval('lessons_id_seq'))")


def _pack_rows(model_id: int, rows: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Return the blocks for some of one model's rows, which are in order of id."""
    log = _convert_rows(rows)
    ids = np.array([row.id for row in rows])
    revisions = np.array([DISCARDED if row.state == _DISCARDED_STATE else row.revision or UNCLAIMED for row in rows])
    is_released = np.array([row.state == _RELEASED_STATE for row in rows])
    must_start = np.zeros(len(rows), np.bool_)
    for column in (ids - np.arange(len(rows)), revisions, is_released, log.served_versions > 0):
        must_start[1:] |= column[1:] != column[:-1]
    starts = find_block_starts(log, must_start)
    last_ids = ids[np.append(starts[1:], len(rows)) - 1]
    return pack_blocks(
        model_id, log, starts, last_ids.tolist(), revisions[starts].tolist(), is_released[starts].tolist()
    )


def _convert_rows(rows: Sequence[Any]) -> LessonLog:
    decode = msgspec.msgpack.Decoder(FirstSlice).decode
    old_slices = [decode(row.slice) if row.slice else None for row in rows]  # retention may have deleted one
    records = [old.log if old and old.log else FirstLog() for old in old_slices]
    no_belief = bytes(max(len(record.belief_before) for record in records))
    served_findings = [record.findings or row.findings for record, row in zip(records, rows, strict=True)]
    no_values = np.empty((len(rows), 0))
    return LessonLog(
        patient_ids=np.array([row.patient for row in rows], np.object_),
        times=np.array([row.time for row in rows]),
        intervals=np.array([row.interval for row in rows]),
        findings=_stack([row.findings for row in rows], np.int8),
        values=no_values,
        labels=np.array([row.label for row in rows], np.int8),
        weights=np.array([row.weight for row in rows], np.float64),
        hazards=np.array([row.hazard for row in rows], np.float64),
        is_served=np.array([row.served for row in rows], np.bool_),
        is_late=np.array([row.late for row in rows], np.bool_),
        is_discarded=np.array([row.state == _DISCARDED_STATE for row in rows]),
        served_versions=np.array([record.version for record in records]),
        served_numbers=np.array([old.number if old else 0 for old in old_slices]),
        served_findings=_stack(served_findings, np.int8),
        served_values=no_values,
        served_beliefs=_stack([record.belief_before or no_belief for record in records], np.float64),
    )


def _stack(rows: Sequence[bytes], dtype: type[np.generic]) -> Any:
    """Return an array with a row for each string of bytes."""
    flat = np.frombuffer(b"".join(rows), dtype)
    return flat.reshape(len(rows), len(flat) // len(rows))
