"""Queries on bedside alerts, and on the numbered log of their changes.

The updater raises and clears alerts, and clinicians answer them through the API. Both go through `record_change`.
Polling, Kafka and webhooks all read the log that it writes (see `deliveries`). An alert is *active* until it is
cleared, even once it has been dismissed. Alerts are kept under a model's name, so they outlive a change of model.
"""

from collections.abc import Collection, Iterator
from typing import Literal
from uuid import uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, bindparam, delete, false, func, insert, select, true

from wardcast.records.times import NEVER, format_instant, parse_instant, wall_clock_time
from wardcast.store.registry.decisions import SYSTEM_ACTOR
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched, stream_rows, upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import alert_baselines, alert_changes, alerts

AlertState = Literal["open", "acknowledged", "snoozed", "dismissed", "cleared"]
AlertChangeKind = Literal["raised", "acknowledged", "snoozed", "dismissed", "reminded", "moved", "cleared"]
_STATE_AFTER: dict[AlertChangeKind, AlertState] = {  # a move, to another bed or patient id, leaves the state as it was
    "raised": "open",
    "acknowledged": "acknowledged",
    "snoozed": "snoozed",
    "dismissed": "dismissed",
    "reminded": "open",  # its snooze has ended, its risk has risen further, or someone has taken an answer back
    "cleared": "cleared",
}
ANSWERED_STATES = ("acknowledged", "snoozed", "dismissed")

_alert = alerts.c
_change = alert_changes.c
_IS_ACTIVE = _alert.standing == true()  # in SQL, `standing` means active, and `wake` is when a snooze ends
_SELECT_OF_PATIENTS = PreparedStatement(
    select(_alert.content)
    .where(_alert.patient.in_(bindparam("patient_ids", expanding=True)))
    .where(_alert.name + "" == bindparam("model_name"))  # adding "" keeps the planner off the index of names
    .order_by(_alert.raised, _alert.id)
)
_SELECT_LAST_CHANGE = PreparedStatement(select(func.max(_change.id)))
_encode = msgspec.msgpack.Encoder().encode


class Alert(Struct, frozen=True):
    """An alert for the bedside, with the figures of the moment when it was raised."""

    id: str
    model: str  # its name
    kind: Literal["risk", "stale unit"]  # about one patient's risk, or about a unit whose measurements have stopped
    raised: str  # times here are ISO 8601, since users see this struct as JSON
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
    answered_by: str | None = None  # whose answer gave it its state
    sequence: int = 0  # rises with each change but a move, so that an answer can say which state it is to


class AlertChange(Struct, frozen=True):
    """One entry in the log of changes, with the alert as the change left it."""

    id: str  # the same in every delivery, so that a receiver can drop repeats
    number: int  # its place in the log
    change: AlertChangeKind
    time: str
    by: str
    reason: str | None
    alert: Alert
    clock: str | None = None  # `time` by the model's clock, which the alert's own times follow


def lock(connection: Connection) -> None:
    """Take the lock on all alerts until the commit. Call this before reading an alert in order to change it."""
    locks.acquire_for_transaction(connection, locks.LockKey.ALERTS)


def record_change(
    connection: Connection,
    alert: Alert,
    kind: AlertChangeKind,
    by: str,
    reason: str | None = None,
    snoozed_until: int = NEVER,
    *,
    now: int | None = None,
) -> Alert:
    """Apply a change to an alert, store the alert, and log the change. Return the alert as it now is.

    `by` is who made the change. `snoozed_until` is in ms since the epoch, or `NEVER` if the alert is not snoozed.
    `now` is the time on the model's clock, if the caller knows it.
    """
    if kind != "moved":
        alert = replace(alert, answered_by=by if kind in ANSWERED_STATES else None, sequence=alert.sequence + 1)
    alert = replace(
        alert,
        state=_STATE_AFTER.get(kind, alert.state),
        snoozed_until=None if snoozed_until == NEVER else format_instant(snoozed_until),
    )
    is_active = kind != "cleared"
    row = (alert.id, alert.model, alert.patient, is_active, parse_instant(alert.raised), snoozed_until, _encode(alert))
    upsert_rows(connection, alerts, [row])
    if not is_active:
        connection.execute(delete(alert_baselines).where(alert_baselines.c.alert == alert.id))
    change = AlertChange(
        id=str(uuid4()),
        number=0,  # filled in from the row's generated id when it is read
        change=kind,
        time=format_instant(wall_clock_time()),
        by=by,
        reason=reason,
        alert=alert,
        clock=None if now is None else format_instant(now),
    )
    connection.execute(insert(alert_changes).values(alert=alert.id, name=alert.model, content=_encode(change)))
    return alert


def move_to_patient(connection: Connection, alert_id: str, patient_id: str, unit: str | None, bed: str | None) -> None:
    """Make an alert follow a transfer or a merge. Its state, and any snooze, stay as they are."""
    if alert := find(connection, alert_id):
        snoozed_until = parse_instant(alert.snoozed_until) if alert.snoozed_until else NEVER
        moved = replace(alert, patient=patient_id, unit=unit, bed=bed)
        record_change(connection, moved, "moved", SYSTEM_ACTOR, snoozed_until=snoozed_until)


def find(connection: Connection, alert_id: str) -> Alert | None:
    """Return the alert with an id, if there is one."""
    if not alert_id.isprintable():  # PostgreSQL takes a NUL in a parameter for an error
        return None
    return next(iter(_load_alerts(connection, _alert.id == alert_id)), None)


def list_active(connection: Connection, model_name: str) -> list[Alert]:
    """Return the alerts that have not been cleared, oldest first."""
    return _load_alerts(connection, _alert.name == model_name, _IS_ACTIVE)


def list_for_patients(connection: Connection, model_name: str, patient_ids: Collection[str]) -> list[Alert]:
    """Return all the alerts of some patients, with each patient's oldest first."""
    return [
        msgspec.msgpack.decode(content, type=Alert)
        for batch in batched(patient_ids)
        for (content,) in _SELECT_OF_PATIENTS.run(connection, model_name=model_name, patient_ids=batch)
    ]


def list_expired_snoozes(connection: Connection, model_name: str, now: int) -> list[Alert]:
    """Return the active alerts whose snooze has ended by `now`, oldest first."""
    return _load_alerts(connection, _alert.name == model_name, _IS_ACTIVE, _alert.wake <= now)


def list_raised_since(connection: Connection, model_name: str, since: int) -> list[Alert]:
    """Return the alerts that were raised from a time on, cleared or not, oldest first."""
    active_or_not = _alert.standing.in_([true(), false()])  # always true, but lets the index be searched by time
    return _load_alerts(connection, _alert.name == model_name, active_or_not, _alert.raised >= since)


def list_changes_after(
    connection: Connection, number: int, limit: int, model_name: str | None = None
) -> list[AlertChange]:
    """Return up to `limit` changes that follow a numbered one, in order, for one model or for all."""
    of_model = true() if model_name is None else _change.name == model_name
    return _load_changes(connection, limit, _change.id > number, of_model)


def stream_changes_by_alert(connection: Connection, model_name: str) -> Iterator[AlertChange]:
    """Yield every change to a model's alerts, without its number. Each alert's come together, in order."""
    query = select(_change.content).where(_change.name == model_name).order_by(_change.alert, _change.id)
    return (msgspec.msgpack.decode(content, type=AlertChange) for (content,) in stream_rows(connection, query))


def load_history(connection: Connection, alert_id: str) -> list[AlertChange]:
    """Return every change to one alert, in order."""
    return _load_changes(connection, None, _change.alert == alert_id)


def last_change_number(connection: Connection) -> int:
    """Return the number of the latest change in the log, or 0."""
    return _SELECT_LAST_CHANGE.load_column(connection)[0] or 0


def remove_patient(connection: Connection, patient_ids: Collection[str]) -> None:
    """Delete every model's alerts under any of a patient's ids, with their changes."""
    _remove_alerts(connection, _alert.patient.in_(patient_ids))


def remove_cleared(connection: Connection, model_name: str, raised_before: int) -> None:
    """Delete the cleared alerts that were raised before a time, with their changes."""
    _remove_alerts(connection, _alert.name == model_name, _alert.standing == false(), _alert.raised < raised_before)


def _load_alerts(connection: Connection, *conditions: ColumnElement[bool]) -> list[Alert]:
    contents = connection.scalars(select(_alert.content).where(*conditions).order_by(_alert.raised, _alert.id))
    return [msgspec.msgpack.decode(content, type=Alert) for content in contents]


def _load_changes(connection: Connection, limit: int | None, *conditions: ColumnElement[bool]) -> list[AlertChange]:
    rows = connection.execute(select(_change.id, _change.content).where(*conditions).order_by(_change.id).limit(limit))
    return [replace(msgspec.msgpack.decode(content, type=AlertChange), number=number) for number, content in rows]


def _remove_alerts(connection: Connection, *conditions: ColumnElement[bool]) -> None:
    alert_ids = select(_alert.id).where(*conditions)
    connection.execute(delete(alert_changes).where(_change.alert.in_(alert_ids)))
    connection.execute(delete(alert_baselines).where(alert_baselines.c.alert.in_(alert_ids)))
    connection.execute(delete(alerts).where(*conditions))
