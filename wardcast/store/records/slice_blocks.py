"""Packs closed slices into *blocks*, which are the rows of the `slice_blocks` table, and unpacks them.

A *slice* is one time step of a patient's episode. A block holds evenly spaced slices of one patient that end on one
UTC day, so their times can be told without reading it, and a search by time need look no further than the day's end.
Two blocks of one patient never overlap in time.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from wardcast.records.times import DAY
from wardcast.scoring.slice_batch import SliceBatch, SliceExtras, SliceWidths, record_type


class SliceBlock(NamedTuple):
    """A row of the `slice_blocks` table, less its model."""

    patient_id: str
    last_time: int  # the end of its last slice
    content: bytes
    first_time: int
    slice_count: int


class _Content(Struct, array_like=True, gc=False):
    """What a block holds. Stored by position."""

    widths: SliceWidths
    records: memoryview  # end to end
    extras: dict[int, SliceExtras]  # by position, for the slices that have any


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Content).decode


def end_of_day(time: int) -> int:
    """Return the latest time at which a block can end that has a slice ending at `time`."""
    return (time // DAY + 1) * DAY - 1


def pack_blocks(slices: SliceBatch) -> list[SliceBlock]:
    """Return the blocks for some slices, which must be sorted."""
    if not len(slices):
        return []
    times = slices["time"]
    gaps = np.diff(times)
    continues_block = (np.diff(slices.patients) == 0) & (np.diff(times // DAY) == 0)
    if continues_block.any():
        continues_block &= gaps == np.median(gaps[continues_block])
    edges = [0, *(np.flatnonzero(~continues_block) + 1).tolist(), len(slices)]

    record_bytes = slices.records.view(np.uint8).data
    record_size = slices.records.itemsize
    extras = dict(slices.list_extras())
    patients = slices.patients.tolist()
    end_times = times.tolist()
    blocks = []
    for start, stop in pairwise(edges):
        block_extras = {row - start: extras[row] for row in range(start, stop) if row in extras} if extras else {}
        content = _Content(slices.widths, record_bytes[start * record_size : stop * record_size], block_extras)
        patient_id = slices.patient_ids[patients[start]]
        blocks.append(SliceBlock(patient_id, end_times[stop - 1], _encode(content), end_times[start], stop - start))
    return blocks


def unpack_blocks(
    rows: Iterable[Sequence[str | bytes]], least: SliceWidths, patient_ids: Sequence[str] | None = None
) -> SliceBatch:
    """Return the slices in rows of (patient id, content), in that order, with fields no narrower than `least`.

    The batch has the `patient_ids` that are given, or else those of the rows.
    """
    row_patient_ids, packed_contents = list(zip(*rows, strict=True)) or ((), ())
    if patient_ids is None:
        patient_ids = list(dict.fromkeys(row_patient_ids))
    numbers_by_id = {patient_id: number for number, patient_id in enumerate(patient_ids)}
    block_patients = np.array([numbers_by_id[patient_id] for patient_id in row_patient_ids], np.int64)

    parts = [SliceBatch.allocate(patient_ids, block_patients[:0], least)]
    for widths, group in groupby(map(_decode, packed_contents), attrgetter("widths")):
        contents = list(group)
        dtype = record_type(widths)
        sizes = np.array([len(content.records) for content in contents]) // dtype.itemsize
        records = np.frombuffer(bytearray().join([content.records for content in contents]), dtype)
        extras = np.empty(len(records), np.object_)
        for first_row, content in zip((sizes.cumsum() - sizes).tolist(), contents, strict=True):
            for position, slice_extras in content.extras.items():
                extras[first_row + position] = slice_extras
        parts.append(SliceBatch(patient_ids, block_patients[: len(contents)].repeat(sizes), widths, records, extras))
        block_patients = block_patients[len(contents) :]
    return SliceBatch.concatenate(parts).widen(least)
