"""Deletes what a model holds of a patient. `wardcast.updater.privacy` calls these for erasure and for retention.

Erasure deletes a patient's *lessons* (training examples). Retention only *anonymises* them at first, by giving them a
random id in place of the patient's, since a rollback may have to learn them again. A *slice* is one time step of a
patient's stay, and a *revision* is the numbered batch of lessons that made one model version.
"""

from collections.abc import Collection
from secrets import token_hex

from sqlalchemy import Connection, bindparam, delete, func, select, update

from wardcast.store import tables
from wardcast.store.learning import lessons
from wardcast.store.privacy.erased_patients import strip_links_to
from wardcast.store.records import links, resources, slices

_ANONYMOUS_PREFIX = "\x01"
"""Begins the id on anonymised lessons. No patient's id holds such a character."""
_PURGE_BATCH_SIZE = 10_000
_PURGED_TABLES = (  # each with the column by which a batch of its rows is picked
    (tables.parcels, "id"),
    (tables.resources, "key"),
    (tables.key_pages, "id"),  # first, or a new run that takes a deleted one's id would take its pages too
    (tables.key_runs, "id"),
    (tables.links, "id"),
    (tables.lesson_blocks, "id"),
    (tables.slice_blocks, "patient"),
    (tables.aliases, "patient"),
    (tables.patients, "patient"),
)

_lesson = tables.lesson_blocks.c
_patient = tables.patients.c
_version = tables.versions.c


def remove_patient(connection: Connection, model_id: int, patient_ids: Collection[str], now: int) -> None:
    """Delete the resources, aliases, rows and slices under all the ids of one or more patients. Their lessons stay.

    Another patient's resource that links to one of those ids loses that link.
    """
    for batch in resources.stream_for_patients(connection, model_id, patient_ids):
        resources.remove(connection, model_id, batch)

    linking_keys = links.find_linking_resource_keys(connection, model_id, patient_ids)
    linking = list(resources.find(connection, model_id, linking_keys).values())
    resources.remove(connection, model_id, linking)
    resources.add(connection, model_id, [strip_links_to(stored.resource, patient_ids) for stored in linking], now)

    for table in (tables.aliases, tables.patients, tables.slice_blocks):
        connection.execute(delete(table).where(table.c.model == model_id, table.c.patient.in_(patient_ids)))


def remove_patient_rows(connection: Connection, model_id: int, patient_ids: Collection[str]) -> None:
    """Delete only the rows with some patients' risks, as for those who were merged away and whose facts live on."""
    connection.execute(delete(tables.patients).where(_patient.model == model_id, _patient.patient.in_(patient_ids)))


def remove_lessons(connection: Connection, model_id: int, patient_ids: Collection[str]) -> None:
    """Delete some patients' lessons. This does not take what they taught out of any version."""
    query = delete(tables.lesson_blocks).where(_lesson.model == model_id, _lesson.patient.in_(patient_ids))
    connection.execute(query)


def remove_history(connection: Connection, model_id: int, patient_ids: Collection[str], before: int) -> None:
    """Delete some patients' slices that end before a time, and anonymise those slices' lessons.

    The lessons also lose what they held of the recorded risks, so from then on they teach only counts.
    """
    slices.remove_before(connection, model_id, patient_ids, before)
    lessons.split_at(connection, before, _lesson.model == model_id, _lesson.patient.in_(patient_ids))
    query = update(tables.lesson_blocks).where(
        _lesson.model == model_id, _lesson.patient == bindparam("real_id"), _lesson.time < before
    )
    new_ids = [{"real_id": real_id, "anonymous_id": _ANONYMOUS_PREFIX + token_hex(8)} for real_id in patient_ids]
    connection.execute(
        query.values(patient=bindparam("anonymous_id"), served_beliefs=None, served_inputs=None), new_ids
    )


def list_unneeded_anonymous_ids(connection: Connection, model_id: int, last_removed_revision: int) -> list[str]:
    """Return each anonymous id whose lessons were all discarded, or learned by revisions that are gone."""
    of_model = _lesson.model == model_id
    # A discarded block has the lowest revision of all, and one that waits has a higher one than any that is published.
    # Those that wait pile up while a model is frozen or held, so the search starts from the others.
    candidates = select(_lesson.patient).where(of_model, _lesson.revision <= last_removed_revision)
    candidates = candidates.where(_lesson.patient.startswith(_ANONYMOUS_PREFIX)).correlate(None)
    query = select(_lesson.patient).where(of_model, _lesson.patient.in_(candidates)).group_by(_lesson.patient)
    return list(connection.scalars(query.having(func.max(_lesson.revision) <= last_removed_revision)))


def purge_retired_model_batch(connection: Connection, model_id: int) -> bool:
    """Delete one batch of the patient data of a model that is out of service. Return whether to call again.

    The call that finds none left deletes all the model's versions but the last.
    """
    for table, key_name in _PURGED_TABLES:
        of_model = table.c.model == model_id
        key = table.c[key_name]
        batch_keys = select(key).where(of_model).limit(_PURGE_BATCH_SIZE)
        if connection.execute(delete(table).where(of_model, key.in_(batch_keys))).rowcount:
            return True
    last_number = connection.scalar(select(func.max(_version.number)).where(_version.model == model_id))
    connection.execute(delete(tables.versions).where(_version.model == model_id, _version.number < last_number))
    return False
