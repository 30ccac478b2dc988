"""Deletes what a model holds of a patient, for erasure and retention."""

from collections.abc import Collection
from secrets import token_hex

from sqlalchemy import Connection, and_, case, delete, func, select, update

from wardcast.store import tables
from wardcast.store.learning.lessons import LessonState
from wardcast.store.privacy.erased_patients import strip_links_to
from wardcast.store.records import links, resources
from wardcast.store.sql.bulk import batched
from wardcast.store.tables import aliases, lessons, patients, slices

_NOBODY = "\x01"
"""Begins the name on lessons that have lost their patient. No patient's name holds such a character."""
_UNLEARNED = 2**31 - 1


def remove_patient(connection: Connection, model: int, names: Collection[str], now: int) -> None:
    """Delete all but the lessons. Another patient's resource that links to these names loses that link."""
    resources.remove(connection, model, resources.load_for_patients(connection, model, names))
    others = list(
        resources.find(connection, model, links.find_linking_resource_keys(connection, model, names)).values()
    )
    resources.remove(connection, model, others)
    resources.add(connection, model, [strip_links_to(one.resource, names) for one in others], now)
    for table in (aliases, patients, slices):
        connection.execute(delete(table).where(table.c.model == model, table.c.patient.in_(names)))


def remove_patient_row(connection: Connection, model: int, patient: str) -> None:
    connection.execute(delete(patients).where(patients.c.model == model, patients.c.patient == patient))


def remove_lessons(connection: Connection, model: int, names: Collection[str]) -> None:
    connection.execute(delete(lessons).where(lessons.c.model == model, lessons.c.patient.in_(names)))


def remove_history(connection: Connection, model: int, names: Collection[str], before: int) -> None:
    """Delete early slices. Their lessons lose their name, and stay while a rollback may have to learn them again."""
    c = lessons.c
    connection.execute(
        delete(slices).where(slices.c.model == model, slices.c.patient.in_(names), slices.c.time < before)
    )
    for name in names:
        query = update(lessons).where(c.model == model, c.patient == name, c.time < before)
        connection.execute(query.values(patient=_NOBODY + token_hex(8)))


def remove_anonymised_lessons(connection: Connection, model: int, revision: int) -> None:
    """Delete those that nothing after `revision` needs."""
    c = lessons.c
    nameless = and_(c.model == model, c.patient > _NOBODY, c.patient < chr(ord(_NOBODY) + 1))
    needed_until = case((c.state == LessonState.DISCARDED.value, 0), else_=func.coalesce(c.revision, _UNLEARNED))
    done = select(c.patient).where(nameless).group_by(c.patient).having(func.max(needed_until) <= revision)
    for some in batched(connection.scalars(done).all()):
        remove_lessons(connection, model, some)


def purge_retired_model_batch(connection: Connection, model: int) -> bool:
    """Delete part of what a model that is out of service holds. Return whether there is more."""
    for table in (tables.parcels, tables.resources, tables.links, lessons, slices, aliases, patients):
        key = next(table.c[name] for name in ("id", "patient", "key") if name in table.c)
        own = table.c.model == model
        if connection.execute(delete(table).where(own, key.in_(select(key).where(own).limit(10_000)))).rowcount:
            return True
    own, number = tables.versions.c.model == model, tables.versions.c.number
    last = connection.scalar(select(func.max(number)).where(own))
    connection.execute(delete(tables.versions).where(own, number < last))
    return False
