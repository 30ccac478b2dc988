"""Each patient's current risk, and when the clock next changes something for them."""

from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, insert, literal, select, true, update

from wardcast.model.risk import Risk
from wardcast.model.times import ALWAYS, NEVER
from wardcast.store.bulk import put
from wardcast.store.tables import patients

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Risk).decode

_OWN = patients.c.model == bindparam("own")
_ONE = select(patients.c.commit, patients.c.content).where(_OWN, patients.c.patient == bindparam("patient"))
_DUE = select(patients.c.patient).where(_OWN, patients.c.wake < bindparam("now"))


def save(connection: Connection, model: int, commit: int, rows: Iterable[tuple[str, Risk, int]]) -> None:
    put(
        connection,
        patients,
        [(model, name, commit, risk.in_care, wake, _encode(risk)) for name, risk, wake in rows],
    )


def find(connection: Connection, model: int, patient: str) -> tuple[int, Risk] | None:
    """Return a patient's risk, with the number of the commit that wrote it."""
    row = connection.execute(_ONE, {"own": model, "patient": patient}).first()
    return (row[0], _decode(row[1])) if row else None


def risks(connection: Connection, model: int, *, in_care: bool = False) -> Iterator[tuple[str, Risk]]:
    query = select(patients.c.patient, patients.c.content).where(_OWN)
    rows = connection.execute(query.where(patients.c.in_care == true()) if in_care else query, {"own": model})
    return ((patient, _decode(content)) for patient, content in rows)


def due(connection: Connection, model: int, now: int) -> list[str]:
    return list(connection.scalars(_DUE, {"own": model, "now": now}))


def wake_active(connection: Connection, model: int) -> None:
    """Make due every patient for whom the clock still has work, as after a revision or a restart."""
    active: ColumnElement[bool] = patients.c.wake < NEVER
    connection.execute(update(patients).where(patients.c.model == model, active).values(wake=ALWAYS - 1))


def carry_over(connection: Connection, old: int, new: int) -> None:
    """List a model's patients under its successor, all due to be worked out afresh."""
    c = patients.c
    rows = select(literal(new), c.patient, literal(0), c.in_care, literal(ALWAYS - 1), c.content).where(c.model == old)
    connection.execute(insert(patients).from_select(list(c), rows))
