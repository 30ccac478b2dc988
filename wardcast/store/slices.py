"""Closed slices. A row is never deleted, so a recorded risk outlives any correction."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from sqlalchemy import Connection, bindparam, select

from wardcast.model.slices import Slice
from wardcast.store.bulk import put
from wardcast.store.tables import slices

_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Slice).decode

_ALL = select(slices.c.patient, slices.c.content).where(slices.c.model == bindparam("model"))
_SINCE = _ALL.where(slices.c.patient.in_(bindparam("patients", expanding=True)), slices.c.time >= bindparam("since"))


def since(connection: Connection, model: int, patients: Collection[str], time: int) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end from `time` on, by their ends."""
    found: dict[str, dict[int, Slice]] = {patient: {} for patient in patients}
    if patients:
        for patient, content in connection.execute(
            _SINCE, {"model": model, "patients": list(patients), "since": time}
        ).all():
            own = decode(content)
            found[patient][own.time] = own
    return found


def every(connection: Connection, model: int) -> Iterator[tuple[str, Slice]]:
    rows = connection.execute(_ALL.order_by(slices.c.patient, slices.c.time), {"model": model})
    return ((patient, decode(content)) for patient, content in rows)


def save(connection: Connection, model: int, rows: Iterable[tuple[str, Slice]]) -> None:
    put(connection, slices, [(model, patient, own.time, _encode(own)) for patient, own in rows])
