"""Each patient's current risk, and when the clock next changes something for them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, insert, literal, select, true

from wardcast.model.risk import Risk
from wardcast.model.times import ALWAYS, NEVER
from wardcast.store.bulk import ConflictError, checksum, matching, put, streamed
from wardcast.store.tables import patients

c = patients.c
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Risk).decode

_OWN = c.model == bindparam("own")
_ONE = select(c.commit, c.content).where(_OWN, c.patient == bindparam("patient"))
_DUE = select(c.patient).where(
    _OWN, c.wake < bindparam("now"), (c.checksum % bindparam("count")).in_(bindparam("numbers", expanding=True))
)


class Last(NamedTuple):
    """When a patient was last settled."""

    commit: int = 0
    clock: int = ALWAYS


class Settled(NamedTuple):
    patient: str
    commit: int
    risk: Risk
    wake: int = NEVER


def lock(connection: Connection, model: int, names: Sequence[str]) -> dict[str, Last]:
    """Keep other workers off these patients until the commit. A new patient has no row to lock, so `save` checks."""
    rows = matching(connection, c.patient, model, names, "patient commit clock", lock=True)
    return dict.fromkeys(names, Last()) | {patient: Last(commit, clock) for patient, commit, clock in rows}


def save(connection: Connection, model: int, clock: int, settled: Sequence[Settled]) -> None:
    rows = [
        (model, name, checksum(name), commit, clock, risk.in_care, wake, _encode(risk))
        for name, commit, risk, wake in settled
    ]
    if put(connection, patients, rows, only_if='patients."commit" + 1 = excluded."commit"') != len(rows):
        raise ConflictError


def find(connection: Connection, model: int, patient: str) -> Settled | None:
    if not patient.isprintable():  # no id is, and PostgreSQL takes a NUL for an error
        return None
    row = connection.execute(_ONE, {"own": model, "patient": patient}).first()
    return Settled(patient, row[0], _decode(row[1])) if row else None


def risks(connection: Connection, model: int, *, in_care: bool = False) -> Iterator[tuple[str, Risk]]:
    query = select(c.patient, c.content).where(c.model == model)
    rows = streamed(connection, query.where(c.in_care == true()) if in_care else query)
    return ((patient, _decode(content)) for patient, content in rows)


def any_without_prefix(connection: Connection, prefix: str) -> bool:
    return connection.scalar(select(c.patient).where(~c.patient.startswith(prefix)).limit(1)) is not None


def due(connection: Connection, model: int, now: int, count: int, numbers: Collection[int]) -> list[str]:
    """Return the patients, in some of `count` partitions, for whom the clock has work before `now`."""
    return list(connection.scalars(_DUE, {"own": model, "now": now, "count": count, "numbers": list(numbers)}))


def first_wake(connection: Connection, model: int) -> int:
    wake = connection.scalar(select(func.min(c.wake)).where(c.model == model))
    return NEVER if wake is None else wake


def carry_over(connection: Connection, old: int, new: int) -> None:
    """List a model's patients under its successor, all due to be worked out afresh."""
    rows = select(literal(new), c.patient, c.checksum, c.commit, c.clock, c.in_care, literal(ALWAYS - 1), c.content)
    connection.execute(insert(patients).from_select(list(c), rows.where(c.model == old)))
