"""Alerts, and the numbered log of their changes from which they are delivered."""

from collections.abc import Collection
from typing import Literal
from uuid import uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, delete, false, func, insert, select, true

from wardcast.model.times import NEVER, format_instant, parse_instant, wall_time
from wardcast.store import locks
from wardcast.store.bulk import batched, put
from wardcast.store.decisions import WARDCAST
from wardcast.store.tables import alert_changes, alerts

c, log = alerts.c, alert_changes.c
State = Literal["open", "acknowledged", "snoozed", "dismissed", "cleared"]
Kind = Literal["raised", "acknowledged", "snoozed", "dismissed", "reminded", "moved", "cleared"]
_STATE_AFTER: dict[Kind, State] = {
    "raised": "open",
    "acknowledged": "acknowledged",
    "snoozed": "snoozed",
    "dismissed": "dismissed",
    "reminded": "open",
    "cleared": "cleared",
}


class Alert(Struct, frozen=True):
    """Its figures are those at the moment it was raised. It stands until it is `cleared`."""

    id: str
    model: str
    kind: Literal["risk", "stale unit"]
    raised: str
    text: str
    unit: str | None
    bed: str | None = None
    patient: str | None = None
    outcome: str | None = None
    horizon: str | None = None
    probability: float | None = None
    threshold: float | None = None
    model_version: int | None = None
    state: State = "open"
    snoozed_until: str | None = None


class Change(Struct, frozen=True):
    id: str  # the same in every delivery
    number: int
    change: Kind
    time: str
    by: str
    reason: str | None
    alert: Alert


def lock(connection: Connection) -> None:
    """Take this before reading an alert in order to change it."""
    locks.take(connection, locks.Lock.ALERTS)


def record(
    connection: Connection, alert: Alert, kind: Kind, by: str, reason: str | None = None, until: int = NEVER
) -> Alert:
    """Store an alert as a change leaves it. `until` ends a snooze."""
    alert = replace(
        alert,
        state=_STATE_AFTER.get(kind, alert.state),
        snoozed_until=None if until == NEVER else format_instant(until),
    )
    keys = alert.id, alert.model, alert.patient
    put(connection, alerts, [(*keys, kind != "cleared", parse_instant(alert.raised), until, _encode(alert))])
    change = Change(str(uuid4()), 0, kind, format_instant(wall_time()), by, reason, alert)
    connection.execute(insert(alert_changes).values(alert=alert.id, name=alert.model, content=_encode(change)))
    return alert


def move(connection: Connection, own: str, patient: str, unit: str | None, bed: str | None) -> None:
    """Follow a transfer or a merge. What people have said of the alert stands."""
    if alert := find(connection, own):
        until = parse_instant(alert.snoozed_until) if alert.snoozed_until else NEVER
        record(connection, replace(alert, patient=patient, unit=unit, bed=bed), "moved", WARDCAST, until=until)


_encode = msgspec.msgpack.Encoder().encode


def _found(connection: Connection, *which: ColumnElement[bool]) -> list[Alert]:
    rows = connection.scalars(select(c.content).where(*which).order_by(c.raised, c.id))
    return [msgspec.msgpack.decode(content, type=Alert) for content in rows]


def find(connection: Connection, own: str) -> Alert | None:
    return next(iter(_found(connection, c.id == own)), None) if own.isprintable() else None


def standing(connection: Connection, name: str) -> list[Alert]:
    return _found(connection, c.name == name, c.standing == true())


def of_patients(connection: Connection, name: str, patients: Collection[str]) -> list[Alert]:
    """Return each patient's alerts from the oldest on."""
    return [one for some in batched(patients) for one in _found(connection, c.patient.in_(some), c.name + "" == name)]


def woken(connection: Connection, name: str, now: int) -> list[Alert]:
    return _found(connection, c.name == name, c.standing == true(), c.wake <= now)


def raised_since(connection: Connection, name: str, since: int) -> list[Alert]:
    return _found(connection, c.name == name, c.standing.in_([true(), false()]), c.raised >= since)


def _changes(connection: Connection, most: int | None, *which: ColumnElement[bool]) -> list[Change]:
    rows = connection.execute(select(log.id, log.content).where(*which).order_by(log.id).limit(most))
    return [replace(msgspec.msgpack.decode(content, type=Change), number=number) for number, content in rows]


def changes_after(connection: Connection, number: int, most: int, name: str | None = None) -> list[Change]:
    return _changes(connection, most, log.id > number, true() if name is None else log.name == name)


def history(connection: Connection, own: str) -> list[Change]:
    return _changes(connection, None, log.alert == own)


def last_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(log.id))) or 0


def _remove(connection: Connection, *which: ColumnElement[bool]) -> None:
    connection.execute(delete(alert_changes).where(log.alert.in_(select(c.id).where(*which))))
    connection.execute(delete(alerts).where(*which))


def remove_patient(connection: Connection, names: Collection[str]) -> None:
    _remove(connection, c.patient.in_(names))


def remove_cleared(connection: Connection, name: str, before: int) -> None:
    _remove(connection, c.name == name, c.standing == false(), c.raised < before)
