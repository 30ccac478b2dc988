"""Who read which patient, and who changed the model."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from wardcast.model.times import ALWAYS, NEVER, wall_time
from wardcast.store.bulk import put
from wardcast.store.tables import audit

c = audit.c


class Action(StrEnum):
    READ = "read"
    ANSWER = "answer"  # to an alert or a card
    CHANGE = "change"  # of the model, or of what it learns
    ERASE = "erase"
    SIGN_IN = "sign in"


class Entry(NamedTuple):
    time: int
    who: str
    action: str
    what: str
    model: str | None = None
    patient: str | None = None


def add(
    connection: Connection, who: str, action: Action, what: str, model: str | None = None, patient: str | None = None
) -> None:
    add_all(connection, [Entry(wall_time(), who, action.value, what, model, patient)])


def add_all(connection: Connection, entries: Sequence[Entry]) -> None:
    put(connection, audit, entries)


def page(
    connection: Connection, after: int, most: int, patients: Sequence[str] = (), since: int = ALWAYS, until: int = NEVER
) -> list[tuple[int, Entry]]:
    """Return the entries that follow the one numbered `after`, each with its number."""
    query = select(audit).where(c.id > after, c.time >= since, c.time <= until).order_by(c.id).limit(most)
    rows = connection.execute(query.where(c.patient.in_(patients)) if patients else query)
    return [(row[0], Entry(*row[1:])) for row in rows]


def remove_before(connection: Connection, time: int) -> int:
    return connection.execute(delete(audit).where(c.time < time)).rowcount
