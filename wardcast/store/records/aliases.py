"""The names that stand for another patient: merged ids, and identifiers."""

from collections.abc import Collection, Mapping

from sqlalchemy import Column, Connection, delete, insert, literal, or_, select

from wardcast.errors import WardcastError
from wardcast.records.identities import PatientAlias
from wardcast.store.registry.models import list_ids as every_model
from wardcast.store.sql.bulk import batched, select_matching, upsert_rows
from wardcast.store.tables import aliases

c = aliases.c


def find(connection: Connection, model: int, names: Collection[str]) -> dict[str, PatientAlias]:
    rows = select_matching(connection, c.name, model, names, "name patient replaced")
    return {name: PatientAlias(patient, bool(replaced)) for name, patient, replaced in rows}


def load_for_patients(connection: Connection, model: int, patients: Collection[str]) -> dict[str, PatientAlias]:
    """Return all the patients' names. One who was merged away has none."""
    rows = select_matching(connection, c.patient, model, list(patients), "name patient replaced")
    others = {name: PatientAlias(patient, bool(replaced)) for name, patient, replaced in rows}
    merged = find(connection, model, list(patients))
    return others | {patient: PatientAlias(patient) for patient in patients if patient not in merged}


def save(connection: Connection, model: int, moved: Mapping[str, PatientAlias]) -> None:
    for some in batched(name for name, alias in moved.items() if alias.patient == name):
        connection.execute(delete(aliases).where(c.model == model, c.name.in_(some)))
    upsert_rows(connection, aliases, [(model, name, *alias) for name, alias in moved.items() if alias.patient != name])


def copy_to_successor(connection: Connection, old: int, new: int) -> None:
    rows = select(literal(new), c.name, c.patient, c.replaced).where(c.model == old)
    connection.execute(insert(aliases).from_select(list(c), rows))


def find_all_patient_ids(connection: Connection, name: str) -> set[str]:
    """Return every name that any model takes for the same patient."""
    names, waiting, ids = set[str](), {name}, every_model(connection)
    while waiting:
        names |= waiting
        own = {*waiting, *(alias.patient for one in ids for alias in find(connection, one, waiting).values())}
        waiting = {other for one in ids for other in load_for_patients(connection, one, own)}
        waiting -= names
    return names


def raise_if_similar_id_exists(connection: Connection, text: str, *columns: Column[str]) -> None:
    """A record number is kept behind a prefix or a system, which people leave out. A guess would be unsafe."""
    value = text.rpartition("|")[2].replace("/", "%2F")
    for column in columns:
        near = or_(column == value, *(column.endswith(mark + value, autoescape=True) for mark in ":|"))
        if found := sorted(connection.scalars(select(column).where(near).distinct().limit(5))):
            raise WardcastError(f"Nobody has exactly that id. Did you mean {' or '.join(found)}?")
