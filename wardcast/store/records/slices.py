"""Closed slices. A correction deletes no row, so a recorded risk outlives it."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from sqlalchemy import Connection, bindparam, select

from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import Slice
from wardcast.store.sql.bulk import select_matching, stream_rows, upsert_rows
from wardcast.store.tables import slices

_encode = msgspec.msgpack.Encoder().encode
decode_slice = msgspec.msgpack.Decoder(Slice).decode
_ONE = select(slices.c.content).where(
    slices.c.model == bindparam("own"), slices.c.patient == bindparam("patient"), slices.c.time == bindparam("time")
)


def load_since(connection: Connection, model: int, times: Mapping[str, int]) -> dict[str, dict[int, Slice]]:
    return load_in_spans(connection, model, [(patient, time, NEVER) for patient, time in times.items()])


def load_in_spans(
    connection: Connection, model: int, spans: Collection[tuple[str, int, int]]
) -> dict[str, dict[int, Slice]]:
    """Return each patient's slices that end in any of their spans, by their ends."""
    found: dict[str, dict[int, Slice]] = {patient: {} for patient, _, _ in spans}
    for patient, content in select_matching(
        connection, slices.c.patient, model, spans, "patient content", with_time_range=True
    ):
        one = decode_slice(content)
        found[patient][one.time] = one
    return found


def find_at(connection: Connection, model: int, patient: str, time: int) -> Slice | None:
    content = connection.scalar(_ONE, {"own": model, "patient": patient, "time": time})
    return None if content is None else decode_slice(content)


def stream_all(connection: Connection, model: int) -> Iterator[tuple[str, Slice]]:
    query = select(slices.c.patient, slices.c.content).where(slices.c.model == model)
    rows = stream_rows(connection, query.order_by(slices.c.patient, slices.c.time))
    return ((patient, decode_slice(content)) for patient, content in rows)


def save(connection: Connection, model: int, rows: Iterable[tuple[str, Slice]]) -> None:
    upsert_rows(connection, slices, [(model, patient, own.time, _encode(own)) for patient, own in rows])


def stream_between(connection: Connection, model: int, since: int, until: int) -> Iterator[tuple[str, Slice]]:
    """Yield the slices that end in [since, until), in order of time."""
    c = slices.c
    query = select(c.patient, c.content).where(c.model == model, c.time >= since, c.time < until).order_by(c.time)
    return ((patient, decode_slice(content)) for patient, content in stream_rows(connection, query))


def list_patients_between(connection: Connection, model: int, since: int, until: int) -> list[str]:
    """Return the patients who have a slice that ends in [since, until]."""
    c = slices.c
    return list(connection.scalars(select(c.patient).where(c.model == model, c.time.between(since, until)).distinct()))


def start_of_latest_slices(connection: Connection, model: int, until: int, most: int) -> int:
    """Return the time from which `most` slices end before `until`."""
    c = slices.c
    query = select(c.time).where(c.model == model, c.time < until).order_by(c.time.desc())
    return ALWAYS if (time := connection.scalar(query.offset(most).limit(1))) is None else time + 1
