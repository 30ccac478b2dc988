"""Moves the first schema's slices, which have a row each, into blocks. Migration 0002 calls it."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from msgspec import Struct
from numpy.typing import NDArray

from wardcast.scoring.slice_batch import SliceBatch, SliceExtras, SliceWidths
from wardcast.scoring.status import STATUS_CODES, RiskStatusCode
from wardcast.store.records.slice_blocks import pack_blocks
from wardcast.store.sql.bulk import batched

_ROWS_AT_ONCE = 10_000
_SELECT_ROWS = sa.text("SELECT model, patient, content FROM slices ORDER BY model, patient, time")
_INSERT_BLOCKS = sa.text(
    "INSERT INTO slice_blocks (model, patient, time, content, first_time, slice_count) "
    "VALUES (:model, :patient_id, :last_time, :content, :first_time, :slice_count)"
)


class FirstLog(Struct, array_like=True, gc=False):
    """A recorded risk, as the first schema stores it."""

    version: int = 0
    status: RiskStatusCode = RiskStatusCode.OK
    risks: list[float] = []
    findings: bytes = b""
    belief_before: bytes = b""
    bounds: list[float] = []


class FirstSlice(Struct, array_like=True, gc=False):
    """A slice, as the first schema stores it."""

    time: int
    number: int
    findings: bytes | None
    eligibility: int
    belief: bytes
    hazards: list[float]
    log: FirstLog | None
    measured: bytes
    soft_evidence: dict[str, dict[str, float]]


def move_slices_into_blocks(connection: sa.Connection) -> None:
    """Fill the table `slice_blocks` from the table `slices`."""
    with connection.execute(_SELECT_ROWS, execution_options={"yield_per": _ROWS_AT_ONCE}) as rows:
        for model_id, model_rows in groupby(rows, itemgetter(0)):
            for chunk in batched(model_rows, _ROWS_AT_ONCE):
                blocks = pack_blocks(_convert_rows(chunk))
                connection.execute(_INSERT_BLOCKS, [{"model": model_id, **block._asdict()} for block in blocks])


def _convert_rows(rows: Sequence[Sequence[Any]]) -> SliceBatch:
    """Return the slices in rows of (model id, patient id, content)."""
    decode = msgspec.msgpack.Decoder(FirstSlice).decode
    old_slices = [decode(content) for _, _, content in rows]
    logs = [old.log or FirstLog() for old in old_slices]
    wide_columns = {
        "findings": _pad_rows(np.frombuffer(old.findings or b"", np.int8) for old in old_slices),
        "belief": _pad_rows(np.frombuffer(old.belief) for old in old_slices),
        "hazards": _pad_rows(np.array(old.hazards) for old in old_slices),
        "measured": _pad_rows(np.frombuffer(old.measured, np.uint8) for old in old_slices),
        "risks": _pad_rows(np.array(log.risks) for log in logs),
        "bounds": _pad_rows(np.array(log.bounds) for log in logs),
        "served_findings": _pad_rows(np.frombuffer(log.findings, np.int8) for log in logs),
        "served_belief": _pad_rows(np.frombuffer(log.belief_before) for log in logs),
    }
    width = {field: column.shape[1] for field, column in wide_columns.items()}
    widths = SliceWidths(
        nodes=max(width["findings"], width["served_findings"]),
        intervals=width["hazards"],
        horizons=width["risks"],
        measured_bytes=width["measured"],
        belief=max(width["belief"], width["served_belief"]),
    )
    numbers_by_id: dict[str, int] = {}
    patients = [numbers_by_id.setdefault(patient_id, len(numbers_by_id)) for _, patient_id, _ in rows]

    slices = SliceBatch.allocate(list(numbers_by_id), np.array(patients), widths)
    for field, column in wide_columns.items():
        slices[field][:, : width[field]] = column
    slices["time"][:] = [old.time for old in old_slices]
    slices["number"][:] = [old.number for old in old_slices]
    slices["eligibility"][:] = [old.eligibility for old in old_slices]
    slices["is_at_risk"][:] = [old.findings is not None for old in old_slices]
    slices["is_served"][:] = [old.log is not None for old in old_slices]
    slices["version"][:] = [log.version for log in logs]
    slices["status"][:] = [STATUS_CODES.index(log.status) for log in logs]
    slices.extras[:] = [SliceExtras(old.soft_evidence) if old.soft_evidence else None for old in old_slices]
    return slices


def _pad_rows(rows: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Return one or more rows as an array, with zeros after those that are shorter than the longest."""
    rows = list(rows)
    lengths = np.array([len(row) for row in rows])
    padded = np.zeros((len(rows), lengths.max()), rows[0].dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(rows)
    return padded
