"""The outbox of changes to alerts: what each destination has yet to take, and which replica is sending to it.

A *destination* is a webhook or Kafka. Its address may hold a secret, so it is known here by a hash of that address, and
by a `label` for people. `wardcast.serving.alerts.delivery` takes a destination's lease, calls `enqueue` to copy new
changes from the log into the outbox, and sends what `list_next_due` gives. A change that fails holds up only the later
changes of its own alert.

Two rows of the `positions` table go with each destination: how far the log has been queued, and when its lease ends.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, insert, literal, or_, select, update

from wardcast.records.times import ALWAYS, wall_clock_time
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import AlertChange
from wardcast.store.delivery import leases
from wardcast.store.delivery.leases import NO_MODEL
from wardcast.store.registry import models
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import alert_changes, positions, undelivered

_UNTRIED = ALWAYS  # minus infinity
"""The due time of a change that has just been queued, which puts it ahead of every retry."""

_outbox = undelivered.c
_SELECT_ANY_DUE = PreparedStatement(
    select(_outbox.due).where(_outbox.destination == bindparam("destination"), _outbox.due <= bindparam("now")).limit(1)
)
_WITH_CHANGES = undelivered.join(alert_changes, alert_changes.c.id == _outbox.change)


class Delivery(NamedTuple):
    """One change to an alert, waiting for one destination."""

    change: AlertChange
    attempts: int  # how many have failed


class FailedDelivery(NamedTuple):
    """A delivery that has failed, or waits behind one that has, as an operator sees it. It names no patient."""

    destination: str  # its label
    number: int  # the change's
    alert: str  # its id
    attempts: int
    problem: str


def register_destination(connection: Connection, destination: str, label: str, configured: Collection[str]) -> None:
    """Start a new destination at the end of the log of changes. For one that is already known, do nothing.

    If a destination with the same `label` is no longer among those `configured`, as when a wrong address is mended,
    the new one takes over what that one had yet to take.
    """
    start_row = (NO_MODEL, _queued_key(destination), alerts.last_change_number(connection))
    is_new = upsert_rows(connection, positions, [start_row], only_if=None)  # insert only if absent
    if not is_new:
        return
    is_replaced = (_outbox.label == label) & _outbox.destination.not_in(configured)
    for replaced in connection.scalars(select(_outbox.destination).where(is_replaced).distinct()).all():
        enqueue(connection, replaced, label)
    numbers = set(connection.scalars(select(_outbox.change).where(is_replaced)))
    connection.execute(delete(undelivered).where(is_replaced))
    upsert_rows(connection, undelivered, [(destination, number, label, 0, _UNTRIED, "") for number in numbers])


def has_work(connection: Connection, destination: str) -> bool:
    """Return whether a change is new or due, and no replica holds the destination."""
    if not leases.is_free(connection, destination):
        return False
    if alerts.last_change_number(connection) > _last_queued_number(connection, destination):
        return True
    return bool(_SELECT_ANY_DUE.run(connection, destination=destination, now=wall_clock_time()))


def enqueue(connection: Connection, destination: str, label: str) -> None:
    """Queue the changes made since the last call, and forget any that erasure or retention has deleted."""
    first = _last_queued_number(connection, destination) + 1
    last = alerts.last_change_number(connection)
    if first <= last:
        attempts = literal(0)
        due = literal(_UNTRIED, _outbox.due.type)
        problem = literal("")
        rows = select(literal(destination), alert_changes.c.id, literal(label), attempts, due, problem)
        rows = rows.where(alert_changes.c.id.between(first, last))
        connection.execute(insert(undelivered).from_select(list(_outbox), rows))
        models.save_position(connection, NO_MODEL, _queued_key(destination), last)
    is_deleted = ~exists().where(alert_changes.c.id == _outbox.change)
    connection.execute(delete(undelivered).where(_outbox.destination == destination, is_deleted))


def list_next_due(connection: Connection, destination: str) -> list[Delivery]:
    """Return what to send next, oldest first, or nothing if no change is due.

    All are changes to one alert: the one that is most due, any before it, and any after it that wait for a retry.
    """
    waiting = select(_outbox.change, _outbox.attempts, alert_changes.c.alert).select_from(_WITH_CHANGES)
    waiting = waiting.where(_outbox.destination == destination)
    query = waiting.where(_outbox.due <= wall_clock_time()).order_by(_outbox.due, _outbox.change).limit(1)
    most_due = connection.execute(query).first()
    if not most_due:
        return []
    query = waiting.where(
        alert_changes.c.alert == most_due.alert, or_(_outbox.change <= most_due.change, _outbox.due != _UNTRIED)
    )
    attempts = {row.change: row.attempts for row in connection.execute(query)}
    history = alerts.load_history(connection, most_due.alert)
    return [Delivery(change, attempts[change.number]) for change in history if change.number in attempts]


def mark_delivered(connection: Connection, destination: str, number: int) -> None:
    """Take a numbered change out of a destination's outbox."""
    connection.execute(delete(undelivered).where(_outbox.destination == destination, _outbox.change == number))


def mark_failed(connection: Connection, destination: str, change: AlertChange, problem: str, retry_at: int) -> None:
    """Count a failed attempt, and put off all the waiting changes of that alert, which keeps them in order."""
    of_destination = update(undelivered).where(_outbox.destination == destination)
    connection.execute(
        of_destination.where(_outbox.change == change.number).values(attempts=_outbox.attempts + 1, problem=problem)
    )
    of_alert = select(alert_changes.c.id).where(alert_changes.c.alert == change.alert.id)
    connection.execute(of_destination.where(_outbox.change.in_(of_alert)).values(due=retry_at))


def list_failed(connection: Connection) -> list[FailedDelivery]:
    """Return every delivery that waits for a retry, oldest first."""
    query = select(_outbox.label, _outbox.change, alert_changes.c.alert, _outbox.attempts, _outbox.problem)
    query = query.select_from(_WITH_CHANGES).where(_outbox.due != _UNTRIED).order_by(_outbox.change, _outbox.label)
    return [
        FailedDelivery(label, number, alert, attempts, problem or "waits for an earlier change")
        for label, number, alert, attempts, problem in connection.execute(query)
    ]


def discard(connection: Connection, numbers: Collection[int]) -> None:
    """Stop retrying these changes, at every destination where they have failed."""
    for number in numbers:
        connection.execute(delete(undelivered).where(_outbox.change == number, _outbox.due != _UNTRIED))


def _last_queued_number(connection: Connection, destination: str) -> int:
    return models.load_position(connection, NO_MODEL, _queued_key(destination))


def _queued_key(destination: str) -> str:
    return f"sent {destination}"
