"""Who read which patient, and who changed the model."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from secrets import token_hex
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from wardcast.records.times import ALWAYS, NEVER, wall_clock_time
from wardcast.store.records import aliases
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import audit

c = audit.c


class AuditAction(StrEnum):
    READ = "read"
    ANSWER = "answer"  # to an alert or a card
    CHANGE = "change"  # of the model, or of what it learns
    ERASE = "erase"
    SIGN_IN = "sign in"


class AuditEntry(NamedTuple):
    time: int
    who: str
    action: str
    what: str
    model: str | None = None
    patient: str | None = None


def add(
    connection: Connection,
    who: str,
    action: AuditAction,
    what: str,
    model: str | None = None,
    patient: str | None = None,
) -> None:
    add_all(connection, [AuditEntry(wall_clock_time(), who, action.value, what, model, patient)])


def add_all(connection: Connection, entries: Sequence[AuditEntry]) -> None:
    upsert_rows(connection, audit, entries)


def add_erasure(connection: Connection, who: str, names: Collection[str]) -> None:
    """The entries share a label, which is all that still ties the patient's ids together."""
    what = f"erased, as erasure {token_hex(6)}"
    add_all(
        connection,
        [AuditEntry(wall_clock_time(), who, AuditAction.ERASE.value, what, None, name) for name in sorted(names)],
    )


def find_patient_ids(connection: Connection, name: str) -> list[str]:
    """Return every id under which the trail may have a patient."""
    names = aliases.find_all_patient_ids(connection, name)
    erasures = select(c.what).where(
        c.patient.in_(names), c.action == AuditAction.ERASE.value, c.what.startswith("erased")
    )
    if labels := connection.scalars(erasures).all():
        names.update(connection.scalars(select(c.patient).where(c.what.in_(labels))))
    if connection.scalar(select(c.id).where(c.patient.in_(names)).limit(1)) is None:
        aliases.raise_if_similar_id_exists(connection, name, c.patient)
    return sorted(names)


def read_page(
    connection: Connection, after: int, most: int, patients: Sequence[str] = (), since: int = ALWAYS, until: int = NEVER
) -> list[tuple[int, AuditEntry]]:
    """Return the entries that follow the one numbered `after`, each with its number."""
    query = select(audit).where(c.id > after, c.time >= since, c.time <= until).order_by(c.id).limit(most)
    rows = connection.execute(query.where(c.patient.in_(patients)) if patients else query)
    return [(row[0], AuditEntry(*row[1:])) for row in rows]


def remove_before(connection: Connection, time: int) -> int:
    return connection.execute(delete(audit).where(c.time < time)).rowcount
