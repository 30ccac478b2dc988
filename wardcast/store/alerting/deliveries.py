"""The outbox of changes to alerts: what each destination has yet to take, and which replica is sending to it."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, insert, literal, or_, select, update

from wardcast.records.times import ALWAYS, wall_clock_time
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import AlertChange
from wardcast.store.registry import models
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import alert_changes, positions, undelivered

_ALL_MODELS = 0
_UNTRIED = ALWAYS
"""The due time of a change that has just been queued, which puts it ahead of every retry."""

outbox = undelivered.c
_WITH_CHANGES = undelivered.join(alert_changes, alert_changes.c.id == outbox.change)


class Delivery(NamedTuple):
    """One change to an alert, waiting for one destination."""

    change: AlertChange
    attempts: int


class FailedDelivery(NamedTuple):
    """A delivery that has failed, or waits behind one that has, as an operator sees it. It names no patient."""

    destination: str
    number: int
    alert: str
    attempts: int
    problem: str


def register_destination(connection: Connection, destination: str, label: str, configured: Collection[str]) -> None:
    """Start a new destination at the end of the log of changes.

    If it replaces an address that is no longer among those `configured`, as when a wrong one is mended, it takes
    over what that one had yet to take.
    """
    start = [(_ALL_MODELS, f"sent {destination}", alerts.last_change_number(connection))]
    if not upsert_rows(connection, positions, start, "false"):
        return
    is_replaced = (outbox.label == label) & outbox.destination.not_in(configured)
    for replaced in connection.scalars(select(outbox.destination).where(is_replaced).distinct()).all():
        enqueue(connection, replaced, label)
    numbers = set(connection.scalars(select(outbox.change).where(is_replaced)))
    connection.execute(delete(undelivered).where(is_replaced))
    upsert_rows(connection, undelivered, [(destination, number, label, 0, _UNTRIED, "") for number in numbers])


def _queued_until(connection: Connection, destination: str) -> int:
    return models.load_position(connection, _ALL_MODELS, f"sent {destination}")


def has_work(connection: Connection, destination: str) -> bool:
    """Return whether a change is new or due, and no replica holds the destination."""
    if models.load_position(connection, _ALL_MODELS, f"busy {destination}") >= wall_clock_time():
        return False
    due = exists().where(outbox.destination == destination, outbox.due <= wall_clock_time())
    return alerts.last_change_number(connection) > _queued_until(connection, destination) or bool(
        connection.scalar(select(due))
    )


def acquire_lease(connection: Connection, destination: str, length: int) -> bool:
    """Take the sole right to send to a destination, for `length` milliseconds. Return False if another has it."""
    now = wall_clock_time()
    return bool(
        upsert_rows(
            connection, positions, [(_ALL_MODELS, f"busy {destination}", now + length)], f"positions.position < {now}"
        )
    )


def release_lease(connection: Connection, destination: str, after: int) -> None:
    models.save_position(connection, _ALL_MODELS, f"busy {destination}", wall_clock_time() + after)


def enqueue(connection: Connection, destination: str, label: str) -> None:
    """Queue the changes made since the last call, and forget any that erasure or retention has deleted."""
    first, last = _queued_until(connection, destination) + 1, alerts.last_change_number(connection)
    if first <= last:
        due = literal(_UNTRIED, outbox.due.type)
        rows = select(literal(destination), alert_changes.c.id, literal(label), literal(0), due, literal(""))
        rows = rows.where(alert_changes.c.id.between(first, last))
        connection.execute(insert(undelivered).from_select(list(outbox), rows))
        models.save_position(connection, _ALL_MODELS, f"sent {destination}", last)
    is_deleted = ~exists().where(alert_changes.c.id == outbox.change)
    connection.execute(delete(undelivered).where(outbox.destination == destination, is_deleted))


def list_next_due(connection: Connection, destination: str) -> list[Delivery]:
    """Return what to send next, oldest first: the change that is most due, with those of its alert that have failed."""
    waiting = select(outbox.change, outbox.attempts, alert_changes.c.alert).select_from(_WITH_CHANGES)
    waiting = waiting.where(outbox.destination == destination)
    query = waiting.where(outbox.due <= wall_clock_time()).order_by(outbox.due, outbox.change).limit(1)
    if not (most_due := connection.execute(query).first()):
        return []
    query = waiting.where(
        alert_changes.c.alert == most_due.alert, or_(outbox.change <= most_due.change, outbox.due != _UNTRIED)
    )
    attempts = {row.change: row.attempts for row in connection.execute(query)}
    history = alerts.load_history(connection, most_due.alert)
    return [Delivery(change, attempts[change.number]) for change in history if change.number in attempts]


def mark_delivered(connection: Connection, destination: str, number: int) -> None:
    connection.execute(delete(undelivered).where(outbox.destination == destination, outbox.change == number))


def mark_failed(connection: Connection, destination: str, change: AlertChange, problem: str, retry_at: int) -> None:
    """Count a failed attempt, and put off all the waiting changes of that alert, which keeps them in order."""
    of_destination = update(undelivered).where(outbox.destination == destination)
    connection.execute(
        of_destination.where(outbox.change == change.number).values(attempts=outbox.attempts + 1, problem=problem)
    )
    of_alert = select(alert_changes.c.id).where(alert_changes.c.alert == change.alert.id)
    connection.execute(of_destination.where(outbox.change.in_(of_alert)).values(due=retry_at))


def list_failed(connection: Connection) -> list[FailedDelivery]:
    """Return every delivery that waits for a retry, oldest first."""
    query = select(outbox.label, outbox.change, alert_changes.c.alert, outbox.attempts, outbox.problem)
    query = query.select_from(_WITH_CHANGES).where(outbox.due != _UNTRIED).order_by(outbox.change, outbox.label)
    return [
        FailedDelivery(label, number, alert, attempts, problem or "waits for an earlier change")
        for label, number, alert, attempts, problem in connection.execute(query)
    ]


def discard(connection: Connection, numbers: Collection[int]) -> None:
    """Stop retrying these changes, at every destination where they have failed."""
    for number in numbers:
        connection.execute(delete(undelivered).where(outbox.change == number, outbox.due != _UNTRIED))
