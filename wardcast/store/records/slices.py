"""Queries on closed slices: the time steps of patients' episodes, each with its findings and its recorded risk.

An *episode* is a period at risk, and *findings* are the discretised features. A slice *closes* once its end has passed,
and is known by its patient and that end time, in ms since the epoch. A correction rewrites a row but deletes none, so
the risk that was given at the time outlives it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from sqlalchemy import Connection, bindparam, select

from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import Slice
from wardcast.store.sql.bulk import select_matching, stream_rows, upsert_rows
from wardcast.store.tables import slices

_slice = slices.c
_encode = msgspec.msgpack.Encoder().encode
decode_slice = msgspec.msgpack.Decoder(Slice).decode
_SELECT_ONE = select(_slice.content).where(
    _slice.model == bindparam("model_id"), _slice.patient == bindparam("patient_id"), _slice.time == bindparam("time")
)


def save(connection: Connection, model_id: int, patient_slices: Iterable[tuple[str, Slice]]) -> None:
    """Store slices, each given with its patient's id, over any with the same end."""
    rows = [(model_id, patient_id, closed.time, _encode(closed)) for patient_id, closed in patient_slices]
    upsert_rows(connection, slices, rows)


def load_since(
    connection: Connection, model_id: int, since_by_patient: Mapping[str, int]
) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end from that patient's time on, by end time."""
    spans = [(patient_id, since, NEVER) for patient_id, since in since_by_patient.items()]
    return load_in_spans(connection, model_id, spans)


def load_in_spans(
    connection: Connection, model_id: int, spans: Collection[tuple[str, int, int]]
) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end in any of the (patient id, first time, last time) spans, by end time."""
    slices_by_patient: dict[str, dict[int, Slice]] = {patient_id: {} for patient_id, _, _ in spans}
    rows = select_matching(connection, _slice.patient, model_id, spans, "patient content", with_time_range=True)
    for patient_id, content in rows:
        closed = decode_slice(content)
        slices_by_patient[patient_id][closed.time] = closed
    return slices_by_patient


def find_at(connection: Connection, model_id: int, patient_id: str, time: int) -> Slice | None:
    """Return the patient's slice that ends exactly at a time, if there is one."""
    content = connection.scalar(_SELECT_ONE, {"model_id": model_id, "patient_id": patient_id, "time": time})
    return None if content is None else decode_slice(content)


def stream_all(connection: Connection, model_id: int) -> Iterator[tuple[str, Slice]]:
    """Yield (patient id, slice) for every slice, in order of patient and then of time."""
    query = select(_slice.patient, _slice.content).where(_slice.model == model_id)
    rows = stream_rows(connection, query.order_by(_slice.patient, _slice.time))
    return ((patient_id, decode_slice(content)) for patient_id, content in rows)


def stream_between(connection: Connection, model_id: int, since: int, until: int) -> Iterator[tuple[str, Slice]]:
    """Yield (patient id, slice) for the slices that end in [since, until), in order of time."""
    query = select(_slice.patient, _slice.content)
    query = query.where(_slice.model == model_id, _slice.time >= since, _slice.time < until).order_by(_slice.time)
    return ((patient_id, decode_slice(content)) for patient_id, content in stream_rows(connection, query))


def list_patients_between(connection: Connection, model_id: int, since: int, until: int) -> list[str]:
    """Return the patients who have a slice that ends in [since, until]."""
    query = select(_slice.patient).where(_slice.model == model_id, _slice.time.between(since, until))
    return list(connection.scalars(query.distinct()))


def start_of_latest_slices(connection: Connection, model_id: int, until: int, limit: int) -> int:
    """Return the earliest time from which at most `limit` slices end before `until`. If all fit, minus infinity."""
    query = select(_slice.time).where(_slice.model == model_id, _slice.time < until).order_by(_slice.time.desc())
    latest_left_out = connection.scalar(query.offset(limit).limit(1))
    return ALWAYS if latest_left_out is None else latest_left_out + 1
