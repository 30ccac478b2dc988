"""Turns columns of lessons into a row each, and back, so that a test can speak of one lesson at a time."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import select

from wardcast.learning.lesson_log import LessonLog, list_columns
from wardcast.store import tables
from wardcast.store.learning.lesson_blocks import unpack_blocks
from wardcast.store.registry import versions


class Lesson(NamedTuple):
    """One row of a `LessonLog`, with its arrays as bytes."""

    patient: str = "p"
    time: int = 0
    interval: int = 0
    findings: bytes = b"\0"
    values: bytes = b""
    label: int = 0
    weight: float = 1.0
    hazard: float = 0.0
    served: bool = False
    late: bool = False
    discarded: bool = False
    served_version: int = 0
    served_number: int = 0
    served_findings: bytes = b"\0"
    served_values: bytes = b""
    served_belief: bytes = b""
    revision: int | None = None  # the one that has learned it, if it was read from a store


_DTYPES = ["O", "i8", "i8", "i1", "f8", "i1", "f8", "f8", "?", "?", "?", "i8", "i8", "i1", "f8", "f8"]


def to_rows(log: LessonLog) -> list[Lesson]:
    """Return a log's lessons."""
    columns = [
        [row.tobytes() for row in column] if column.ndim == 2 else column.tolist() for column in list_columns(log)
    ]
    return [Lesson(*fields) for fields in zip(*columns, strict=True)]


def to_log(rows: list[Lesson]) -> LessonLog:
    """Return some lessons as columns."""
    columns = []
    for cells, dtype in zip(zip(*(rows or [Lesson()]), strict=True), _DTYPES, strict=False):
        arrays = [np.frombuffer(cell, dtype) for cell in cells] if isinstance(cells[0], bytes) else cells
        columns.append(np.array(arrays, dtype)[: len(rows)])
    return LessonLog(*columns)


def load_lesson_rows(connection, stored) -> list[Lesson]:
    """Return a model's stored lessons, oldest first, including those that take others back."""
    columns = tables.lesson_blocks.c
    query = select(tables.lesson_blocks).where(columns.model == stored.id).order_by(columns.id)
    log, ids, revisions = unpack_blocks(stored.model, connection.execute(query).all())
    assert (np.diff(ids) > 0).all()
    latest_revision = versions.load_provenance(connection, stored.id).latest_revision
    return [
        row._replace(revision=revision if 0 < revision <= latest_revision else None)
        for row, revision in zip(to_rows(log), revisions.tolist(), strict=True)
    ]
