"""Packs lessons into blocks, which are the rows of their table, and unpacks them.

A *lesson* is a labelled training example, for one *slice* (a patient's time step) and one *interval* ahead. A *block*
holds lessons that follow each other in the log, are about one patient and interval, and are in order of time. They are
learned, released or discarded together, so a block is split wherever only a part of it is to change.

Each lesson has an id, which gives its place in the log. A block's lessons have consecutive ones, and the block has that
of its last. So its parts have ids of their own, and keep their place.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wardcast.arrays import Ints, Mask
from wardcast.learning.lesson_log import LessonLog
from wardcast.records.times import DAY
from wardcast.versions.model import Model

MAX_BLOCK_LESSONS = 256
BLOCK_SPAN = DAY
"""A block's slices end less than this far apart, which bounds a search by time."""
DISCARDED = 0
"""The revision of a block that is never to be learned."""
UNCLAIMED = 2**31 - 1
"""The revision of a block that waits for one."""

_ENTRY = np.dtype(
    [
        ("time", "<i8"),
        ("weight", "<f8"),
        ("hazard", "<f8"),
        ("served_version", "<i4"),
        ("served_number", "<i4"),
        ("label", "i1"),
        ("is_late", "?"),
    ]
)
_BYTE_COLUMNS = ("entries", "inputs", "served_beliefs", "served_inputs")
"""Each holds the same number of bytes for every lesson of its block."""


class LessonBlock(NamedTuple):
    """A row of `tables.lesson_blocks`, which says what each field holds."""

    id: int
    model: int
    patient: str
    interval: int
    revision: int
    released: bool
    served: bool
    lessons: int
    first_time: int
    time: int
    weight: float
    positives: float
    expected: float
    has_onset: bool
    takes_back: bool
    entries: bytes
    inputs: bytes
    served_beliefs: bytes | None
    served_inputs: bytes | None


class StoredLessons(NamedTuple):
    """Unpacked lessons, with the id of each and the revision of its block."""

    log: LessonLog
    ids: Ints
    revisions: Ints

    def select(self, rows: Mask | Ints | slice) -> Self:
        """Return the lessons that a mask, some row numbers or a range of rows pick."""
        return type(self)(self.log.select(rows), self.ids[rows], self.revisions[rows])


def find_block_starts(log: LessonLog, must_start: Mask | None = None) -> Ints:
    """Return the rows at which a log, which must not be empty, is cut into blocks. They include any that must."""
    is_start = np.ones(len(log), np.bool_)
    is_start[1:] = log.times[1:] < log.times[:-1]
    for column in (log.patient_ids, log.intervals, log.is_served, log.is_discarded):
        is_start[1:] |= column[1:] != column[:-1]
    if must_start is not None:
        is_start |= must_start
    if not is_start.all():
        rows = np.arange(len(log))
        run_starts = np.maximum.accumulate(rows * is_start)
        for part_numbers in (
            (log.times - log.times[run_starts]) // BLOCK_SPAN,
            (rows - run_starts) // MAX_BLOCK_LESSONS,
        ):
            is_start[1:] |= part_numbers[1:] != part_numbers[:-1]
    return is_start.nonzero()[0]


def pack_blocks(
    model_id: int, log: LessonLog, starts: Ints, ids: Iterable[int], revisions: Iterable[int], released: Iterable[bool]
) -> list[tuple[Any, ...]]:
    """Return the fields of a `LessonBlock` for each of the rows at which one `starts`, given three of them."""
    entries = np.empty(len(log), _ENTRY)
    entries["time"] = log.times
    entries["weight"] = log.weights
    entries["hazard"] = log.hazards
    entries["served_version"] = log.served_versions
    entries["served_number"] = log.served_numbers
    entries["label"] = log.labels
    entries["is_late"] = log.is_late
    inputs = _join_as_bytes(log.findings, log.values)
    served_inputs = _join_as_bytes(log.served_findings, log.served_values)

    bounds = list(pairwise([*starts.tolist(), len(log)]))
    has_record = log.served_versions > 0
    was_corrected = has_record & (served_inputs != inputs[:, : served_inputs.shape[1]]).any(axis=1)
    columns = (
        ids,
        repeat(model_id, len(starts)),
        log.patient_ids[starts].tolist(),
        log.intervals[starts].tolist(),
        revisions,
        released,
        log.is_served[starts].tolist(),
        *_summarise(entries, starts),
        _cut_bytes(entries, bounds),
        _cut_bytes(inputs, bounds),
        _cut_optional_bytes(log.served_beliefs, bounds, has_record[starts]),
        _cut_optional_bytes(served_inputs, bounds, np.logical_or.reduceat(was_corrected, starts)),
    )
    return list(zip(*columns, strict=True))


def unpack_blocks(model: Model, blocks: Sequence[Sequence[Any]]) -> StoredLessons:
    """Return the lessons of some rows of the table, in the rows' order."""
    columns: dict[str, Sequence[Any]] = dict.fromkeys(LessonBlock._fields, ())
    columns.update(zip(LessonBlock._fields, zip(*blocks, strict=True), strict=False))
    sizes = np.array(columns["lessons"], np.int64)

    def spread(name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.array(columns[name], dtype).repeat(sizes)

    entries = unpack_entries(columns["entries"])
    node_count = len(model.spec.nodes)
    served_width = node_count + 8 * count_kept_values(model)
    inputs = np.frombuffer(b"".join(columns["inputs"]), np.int8)
    inputs = inputs.reshape(len(entries), served_width + 8 * _count_hidden_values(model))
    served_inputs = inputs[:, :served_width]
    is_replaced, replacements = _join_optional_bytes(columns["served_inputs"], sizes)
    if len(replacements):
        served_inputs = served_inputs.copy()
        served_inputs[is_replaced] = replacements
    has_record, recorded_beliefs = _join_optional_bytes(columns["served_beliefs"], sizes)
    served_beliefs = np.zeros((len(entries), recorded_beliefs.shape[1]), np.int8)
    served_beliefs[has_record] = recorded_beliefs

    revisions = spread("revision", np.int64)
    log = LessonLog(
        patient_ids=spread("patient", np.object_),
        times=entries["time"].copy(),
        intervals=spread("interval", np.int64),
        findings=inputs[:, :node_count],
        values=_read_floats(inputs[:, node_count:]),
        labels=entries["label"].copy(),
        weights=entries["weight"].copy(),
        hazards=entries["hazard"].copy(),
        is_served=spread("served", np.bool_),
        is_late=entries["is_late"],
        is_discarded=revisions == DISCARDED,
        served_versions=entries["served_version"].astype(np.int64) * has_record,
        served_numbers=entries["served_number"].astype(np.int64),
        served_findings=served_inputs[:, :node_count],
        served_values=_read_floats(served_inputs[:, node_count:]),
        served_beliefs=_read_floats(served_beliefs),
    )
    first_ids = np.array(columns["id"], np.int64) - sizes.cumsum() + 1  # less each block's first row
    return StoredLessons(log, first_ids.repeat(sizes) + np.arange(len(log)), revisions)


def unpack_entries(packed: Iterable[bytes]) -> NDArray[np.void]:
    """Return a record for each lesson in some blocks' `entries`, with its `time`, `label`, `weight` and `is_late`."""
    return np.frombuffer(b"".join(packed), _ENTRY)


def split_block(block: LessonBlock, sides: NDArray[Any]) -> list[tuple[LessonBlock, Any]]:
    """Cut a block wherever `sides`, which has a value for each lesson, changes. Return each part with its value."""
    starts = np.flatnonzero(np.append(True, sides[1:] != sides[:-1]))
    summaries = zip(*_summarise(unpack_entries([block.entries]), starts), strict=True)
    summary_names = LessonBlock._fields[LessonBlock._fields.index("lessons") : -len(_BYTE_COLUMNS)]
    parts = []
    for (start, stop), summary in zip(pairwise([*starts.tolist(), block.lessons]), summaries, strict=True):
        changes = dict(zip(summary_names, summary, strict=True))
        for name in _BYTE_COLUMNS:
            if packed := getattr(block, name):
                width = len(packed) // block.lessons
                changes[name] = packed[start * width : stop * width]
        parts.append((block._replace(id=block.id - block.lessons + stop, **changes), sides[start]))
    return parts


def count_kept_values(model: Model) -> int:
    """Return how many of the columns of `LessonLog.values` are nodes' values. The rest are about hidden parents."""
    return len(model.spec.nodes) if model.keeps_values else 0


def _count_hidden_values(model: Model) -> int:
    hidden_parents = model.spec.hidden_parents
    return 1 + 2 * prod(len(model.spec.hidden[name].states) for name in hidden_parents) if hidden_parents else 0


def _summarise(entries: NDArray[np.void], starts: Ints) -> list[list[Any]]:
    """Return the fields of `LessonBlock` from `lessons` to `takes_back`, each with an item for every block."""
    stops = np.concatenate([starts[1:], [len(entries)]])
    times = entries["time"]
    weights = entries["weight"]
    labels = entries["label"]
    columns = (
        stops - starts,
        times[starts],
        times[stops - 1],
        np.add.reduceat(weights, starts),
        np.add.reduceat(weights * labels, starts),
        np.add.reduceat(weights * entries["hazard"], starts),
        np.logical_or.reduceat(labels, starts),
        np.logical_or.reduceat(weights < 0, starts),
    )
    return [column.tolist() for column in columns]


def _join_as_bytes(findings: NDArray[np.int8], values: NDArray[np.float64]) -> NDArray[np.int8]:
    """Return each row's findings followed by the bytes of its values."""
    return np.hstack([findings, np.ascontiguousarray(values).view(np.int8)]) if values.size else findings


def _read_floats(packed: NDArray[np.int8]) -> NDArray[np.float64]:
    if not packed.size:
        return np.empty((len(packed), packed.shape[1] // 8))
    return packed.copy().view(np.float64)


def _cut_bytes(rows: NDArray[Any], bounds: Sequence[tuple[int, int]]) -> list[bytes]:
    packed = rows.tobytes()
    width = len(packed) // len(rows)
    return [packed[start * width : stop * width] for start, stop in bounds]


def _cut_optional_bytes(rows: NDArray[Any], bounds: Sequence[tuple[int, int]], is_kept: Mask) -> list[bytes | None]:
    if not is_kept.any():
        return [None] * len(bounds)
    return [part if keep else None for part, keep in zip(_cut_bytes(rows, bounds), is_kept.tolist(), strict=True)]


def _join_optional_bytes(parts: Sequence[bytes | None], sizes: Ints) -> tuple[Mask, NDArray[np.int8]]:
    """Return which lessons are in a block that has such bytes, and a row of bytes for each of those."""
    is_present = np.array([part is not None for part in parts], np.bool_).repeat(sizes)
    packed = np.frombuffer(b"".join(filter(None, parts)), np.int8)
    row_count = int(is_present.sum())
    return is_present, packed.reshape(row_count, len(packed) // max(row_count, 1))
