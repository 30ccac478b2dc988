"""Queries on aliases: the other ids of a patient, such as a merged record's id or a record number.

The updater works them out from the merges and identifiers that resources state, with `wardcast.records.identities`, and
saves them here. A patient's main id has no row of its own.
"""

from collections.abc import Collection, Mapping

from sqlalchemy import Column, Connection, delete, insert, literal, or_, select

from wardcast.errors import WardcastError
from wardcast.records.identities import PatientAlias
from wardcast.store.registry import models
from wardcast.store.sql.bulk import batched, select_matching, upsert_rows
from wardcast.store.tables import aliases

_MAX_SUGGESTIONS = 5
_alias = aliases.c


def find(connection: Connection, model_id: int, ids: Collection[str]) -> dict[str, PatientAlias]:
    """Return the patient to whom each id belongs. An id that is not an alias is left out."""
    return _load_matching(connection, _alias.name, model_id, ids)


def load_for_patients(connection: Connection, model_id: int, patient_ids: Collection[str]) -> dict[str, PatientAlias]:
    """Return every id of some patients, main ids too, each with its owner. One who was merged away has none."""
    other_ids = _load_matching(connection, _alias.patient, model_id, list(patient_ids))
    merged_away = find(connection, model_id, list(patient_ids))
    main_ids = {patient_id: PatientAlias(patient_id) for patient_id in patient_ids if patient_id not in merged_away}
    return other_ids | main_ids


def save(connection: Connection, model_id: int, changed: Mapping[str, PatientAlias]) -> None:
    """Store the patient to whom each id belongs. An id that belongs to itself stops being an alias."""
    main_ids = [name for name, alias in changed.items() if alias.patient == name]
    for batch in batched(main_ids):
        connection.execute(delete(aliases).where(_alias.model == model_id, _alias.name.in_(batch)))
    rows = [(model_id, name, alias.patient, alias.replaced) for name, alias in changed.items() if alias.patient != name]
    upsert_rows(connection, aliases, rows)


def copy_to_successor(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Copy a model's aliases to the model that replaces it."""
    rows = select(literal(new_model_id), _alias.name, _alias.patient, _alias.replaced)
    connection.execute(insert(aliases).from_select(list(_alias), rows.where(_alias.model == old_model_id)))


def find_all_patient_ids(connection: Connection, patient_id: str) -> set[str]:
    """Return every id that any model, past or present, takes for the same patient, including the one given."""
    model_ids = models.list_ids(connection)
    known_ids = set[str]()
    new_ids = {patient_id}
    while new_ids:
        known_ids |= new_ids
        possible_main_ids = set(new_ids)
        for model_id in model_ids:
            possible_main_ids.update(alias.patient for alias in find(connection, model_id, new_ids).values())
        new_ids = set()
        for model_id in model_ids:
            new_ids.update(load_for_patients(connection, model_id, possible_main_ids))
        new_ids -= known_ids
    return known_ids


def raise_if_similar_id_exists(connection: Connection, unknown_id: str, *columns: Column[str]) -> None:
    """Raise an error that suggests the ids in `columns` which differ from an unknown one only in prefix or system.

    A record number is stored as "prefix:number" or "system|number", and people leave the first part out. To guess
    which patient they mean would be unsafe.
    """
    number = unknown_id.rpartition("|")[2].replace("/", "%2F")
    for column in columns:
        has_prefix = [column.endswith(separator + number, autoescape=True) for separator in ":|"]
        query = select(column).where(or_(column == number, *has_prefix)).distinct().limit(_MAX_SUGGESTIONS)
        if similar_ids := sorted(connection.scalars(query)):
            raise WardcastError(f"Nobody has exactly that id. Did you mean {' or '.join(similar_ids)}?")


def _load_matching(
    connection: Connection, column: Column[str], model_id: int, ids: Collection[str]
) -> dict[str, PatientAlias]:
    rows = select_matching(connection, column, model_id, ids, "name patient replaced")
    return {name: PatientAlias(patient_id, bool(replaced)) for name, patient_id, replaced in rows}
