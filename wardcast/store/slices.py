"""Closed slices. A row is never deleted, so a recorded risk outlives any correction."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from sqlalchemy import Connection, select

from wardcast.model.slices import Slice
from wardcast.store.bulk import matching, put
from wardcast.store.tables import slices

_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Slice).decode


def since(connection: Connection, model: int, patients: Collection[str], time: int) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end from `time` on, by their ends."""
    found: dict[str, dict[int, Slice]] = {patient: {} for patient in patients}
    for _, patient, end, content in matching(connection, slices.c.patient, model, patients, time):
        found[patient][end] = decode(content)
    return found


def every(connection: Connection, model: int) -> Iterator[tuple[str, Slice]]:
    query = select(slices.c.patient, slices.c.content).where(slices.c.model == model)
    chunks = connection.execute(query.order_by(slices.c.patient, slices.c.time)).partitions(1000)
    return ((patient, decode(content)) for chunk in chunks for patient, content in chunk)


def save(connection: Connection, model: int, rows: Iterable[tuple[str, Slice]]) -> None:
    put(connection, slices, [(model, patient, own.time, _encode(own)) for patient, own in rows])
