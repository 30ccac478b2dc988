"""Alerts, and the numbered log of their changes from which they are delivered."""

from collections.abc import Collection
from typing import Literal
from uuid import uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, delete, false, func, insert, select, true

from wardcast.records.times import NEVER, format_instant, parse_instant, wall_clock_time
from wardcast.store.registry.decisions import SYSTEM_ACTOR
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched, upsert_rows
from wardcast.store.tables import alert_changes, alerts

c, log = alerts.c, alert_changes.c
AlertState = Literal["open", "acknowledged", "snoozed", "dismissed", "cleared"]
AlertChangeKind = Literal["raised", "acknowledged", "snoozed", "dismissed", "reminded", "moved", "cleared"]
_STATE_AFTER: dict[AlertChangeKind, AlertState] = {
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
    state: AlertState = "open"
    snoozed_until: str | None = None


class AlertChange(Struct, frozen=True):
    id: str  # the same in every delivery
    number: int
    change: AlertChangeKind
    time: str
    by: str
    reason: str | None
    alert: Alert


def lock(connection: Connection) -> None:
    """Take this before reading an alert in order to change it."""
    locks.acquire_for_transaction(connection, locks.LockKey.ALERTS)


def record_change(
    connection: Connection, alert: Alert, kind: AlertChangeKind, by: str, reason: str | None = None, until: int = NEVER
) -> Alert:
    """Store an alert as a change leaves it. `until` ends a snooze."""
    alert = replace(
        alert,
        state=_STATE_AFTER.get(kind, alert.state),
        snoozed_until=None if until == NEVER else format_instant(until),
    )
    keys = alert.id, alert.model, alert.patient
    upsert_rows(connection, alerts, [(*keys, kind != "cleared", parse_instant(alert.raised), until, _encode(alert))])
    change = AlertChange(str(uuid4()), 0, kind, format_instant(wall_clock_time()), by, reason, alert)
    connection.execute(insert(alert_changes).values(alert=alert.id, name=alert.model, content=_encode(change)))
    return alert


def move_to_patient(connection: Connection, own: str, patient: str, unit: str | None, bed: str | None) -> None:
    """Follow a transfer or a merge. What people have said of the alert stands."""
    if alert := find(connection, own):
        until = parse_instant(alert.snoozed_until) if alert.snoozed_until else NEVER
        record_change(
            connection, replace(alert, patient=patient, unit=unit, bed=bed), "moved", SYSTEM_ACTOR, until=until
        )


_encode = msgspec.msgpack.Encoder().encode


def _found(connection: Connection, *which: ColumnElement[bool]) -> list[Alert]:
    rows = connection.scalars(select(c.content).where(*which).order_by(c.raised, c.id))
    return [msgspec.msgpack.decode(content, type=Alert) for content in rows]


def find(connection: Connection, own: str) -> Alert | None:
    return next(iter(_found(connection, c.id == own)), None) if own.isprintable() else None


def list_active(connection: Connection, name: str) -> list[Alert]:
    return _found(connection, c.name == name, c.standing == true())


def list_for_patients(connection: Connection, name: str, patients: Collection[str]) -> list[Alert]:
    """Return each patient's alerts from the oldest on."""
    return [one for some in batched(patients) for one in _found(connection, c.patient.in_(some), c.name + "" == name)]


def list_expired_snoozes(connection: Connection, name: str, now: int) -> list[Alert]:
    return _found(connection, c.name == name, c.standing == true(), c.wake <= now)


def list_raised_since(connection: Connection, name: str, since: int) -> list[Alert]:
    return _found(connection, c.name == name, c.standing.in_([true(), false()]), c.raised >= since)


def _changes(connection: Connection, most: int | None, *which: ColumnElement[bool]) -> list[AlertChange]:
    rows = connection.execute(select(log.id, log.content).where(*which).order_by(log.id).limit(most))
    return [replace(msgspec.msgpack.decode(content, type=AlertChange), number=number) for number, content in rows]


def list_changes_after(connection: Connection, number: int, most: int, name: str | None = None) -> list[AlertChange]:
    return _changes(connection, most, log.id > number, true() if name is None else log.name == name)


def load_history(connection: Connection, own: str) -> list[AlertChange]:
    return _changes(connection, None, log.alert == own)


def last_change_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(log.id))) or 0


def _remove(connection: Connection, *which: ColumnElement[bool]) -> None:
    connection.execute(delete(alert_changes).where(log.alert.in_(select(c.id).where(*which))))
    connection.execute(delete(alerts).where(*which))


def remove_patient(connection: Connection, names: Collection[str]) -> None:
    _remove(connection, c.patient.in_(names))


def remove_cleared(connection: Connection, name: str, before: int) -> None:
    _remove(connection, c.name == name, c.standing == false(), c.raised < before)
