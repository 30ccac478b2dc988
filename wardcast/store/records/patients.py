"""Queries on each patient's row: their current risk, their banner, and when they next need work.

The updater locks a batch's patients, processes them and saves them, and the API reads the result. A row's *commit
number* goes up with every change, so that a worker or the cache can tell whether its copy is current. Its *timer*
(`wake` in SQL) is when the clock next changes something for the patient, such as closing a *slice* (time step). The
*banner* (`card` in SQL) says who and where they are.

*The clock* is the time to which the model's patients have been processed. Times are ms since the epoch, and `ALWAYS`
and `NEVER` are minus and plus infinity.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, case, func, insert, literal, or_, select, true, update

from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.store.sql.bulk import WriteConflictError, checksum, select_matching, stream_rows, upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import patients

DUE_AT_ONCE = ALWAYS - 1
"""A timer that is before any reading of the clock, so that the updater processes the patient afresh."""

_patient = patients.c
_encode = msgspec.msgpack.Encoder().encode
decode_risk = msgspec.msgpack.Decoder(CurrentRisk).decode
_decode_banner = msgspec.msgpack.Decoder(PatientBanner).decode

_SELECT_DUE = PreparedStatement(
    select(_patient.patient).where(
        _patient.model == bindparam("model_id"),
        _patient.wake < bindparam("now"),
        (_patient.checksum % bindparam("partition_count")).in_(bindparam("partition_numbers", expanding=True)),
    )
)
_SELECT_EARLIEST_TIMERS = PreparedStatement(
    select(_patient.patient, _patient.wake)
    .where(_patient.model == bindparam("model_id"), _patient.wake < bindparam("now"))
    .order_by(_patient.wake)
    .limit(bindparam("count"))
)
_SELECT_UNIT_STAMPS = (
    select(_patient.unit, func.count(), func.sum(_patient.checksum), func.sum(_patient.commit))
    .where(_patient.model == bindparam("model_id"), _patient.in_care == true())
    .group_by(_patient.unit)
)


class PatientCheckpoint(NamedTuple):
    """What the updater needs to know of when it last processed a patient. The defaults describe a new patient."""

    commit: int = 0  # the row's commit number
    clock: int = ALWAYS  # the clock when they were last processed
    backfilled_at: int = ALWAYS  # the clock when old history of theirs last arrived, which mutes alerts for a while
    retention_review_at: int = NEVER  # retention looks at them once its cutoff passes this time
    diagnosed_at: int | None = None  # when their latest outcome was first seen, rounded up to the next model update


class PatientState(NamedTuple):
    """A patient as processing leaves them, ready for the store and the cache."""

    patient: str
    commit: int  # the commit number that the row has with this state
    risk: CurrentRisk
    timer: int = NEVER
    backfilled_at: int = ALWAYS  # the clock when old history of theirs last arrived, which mutes alerts for a while
    retention_review_at: int = NEVER  # retention looks at them once its cutoff passes this time
    banner: PatientBanner = PatientBanner()
    diagnosed_at: int | None = None  # when their latest outcome was first seen, rounded up to the next model update


# Processing a batch.


def lock(connection: Connection, model_id: int, patient_ids: Sequence[str]) -> dict[str, PatientCheckpoint]:
    """Keep other workers off some patients until the commit, and return the checkpoint of each.

    A new patient has no row to lock, so a race to add one is caught by `save`.
    """
    checkpoints = dict.fromkeys(patient_ids, PatientCheckpoint())
    columns = "patient commit clock filled review diagnosed"
    rows = select_matching(connection, _patient.patient, model_id, patient_ids, columns, lock=True)
    for patient_id, commit, clock, backfilled_at, retention_review_at, diagnosed_at in rows:
        checkpoints[patient_id] = PatientCheckpoint(commit, clock, backfilled_at, retention_review_at, diagnosed_at)
    return checkpoints


def save(connection: Connection, model_id: int, clock: int, label_changes: int, states: Sequence[PatientState]) -> None:
    """Store patients as processed up to `clock`, under the labels that the model has after so many `label_changes`.

    Raise `WriteConflictError` unless each commit number is one more than the stored one, where there is one.
    """
    rows = [
        (
            model_id,
            state.patient,
            checksum(state.patient),
            state.commit,
            clock,
            state.risk.in_care,
            state.timer,
            _encode(state.risk),
            state.backfilled_at,
            state.retention_review_at,
            state.banner.unit,
            _encode(state.banner),
            state.diagnosed_at,
            label_changes,
        )
        for state in states
    ]
    if upsert_rows(connection, patients, rows, only_if='patients."commit" + 1 = excluded."commit"') != len(rows):
        raise WriteConflictError


def list_with_due_timers(
    connection: Connection, model_id: int, now: int, partition_count: int, partition_numbers: Collection[int]
) -> list[str]:
    """Return the patients whose timers are before `now`, among those in some of the Kafka partitions."""
    return _SELECT_DUE.load_column(
        connection,
        model_id=model_id,
        now=now,
        partition_count=partition_count,
        partition_numbers=list(partition_numbers),
    )


def list_earliest_timers(connection: Connection, model_id: int, now: int, count: int) -> list[tuple[str, int]]:
    """Return (patient id, timer) for the first `count` timers that are before `now`, earliest first."""
    rows = _SELECT_EARLIEST_TIMERS.run(connection, model_id=model_id, now=now, count=count)
    return [(patient_id, timer) for patient_id, timer in rows]


def list_with_old_labels(
    connection: Connection, model_id: int, label_changes: int, limit: int | None = None
) -> list[str]:
    """Return up to `limit` patients who were last processed before the model's labels had changed so many times."""
    is_old = func.coalesce(_patient.label_changes, 0) < label_changes
    return list(connection.scalars(select(_patient.patient).where(_patient.model == model_id, is_old).limit(limit)))


def earliest_timer(connection: Connection, model_id: int) -> int:
    """Return when the clock next changes something for any patient, or NEVER."""
    timer = connection.scalar(select(func.min(_patient.wake)).where(_patient.model == model_id))
    return NEVER if timer is None else timer


def copy_to_successor(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Copy a model's patients to the model that replaces it, all due to be processed afresh."""
    new_values = {"model": literal(new_model_id), "wake": literal(DUE_AT_ONCE)}
    rows = select(*(new_values.get(column.name, column) for column in _patient)).where(_patient.model == old_model_id)
    connection.execute(insert(patients).from_select(list(_patient), rows))


# Reading risks.


def find(connection: Connection, model_id: int, patient_id: str) -> PatientState | None:
    """Return a patient's commit number and risk, as `find_all` does, or None if they are unknown."""
    return next(iter(find_all(connection, model_id, [patient_id])), None)


def find_all(connection: Connection, model_id: int, patient_ids: Collection[str]) -> list[PatientState]:
    """Return the commit number and risk of each patient who is known. The other fields are left at their defaults."""
    # Every stored id is printable, and PostgreSQL takes a NUL in a parameter for an error.
    printable_ids = [patient_id for patient_id in patient_ids if patient_id.isprintable()]
    rows = select_matching(connection, _patient.patient, model_id, printable_ids, "patient commit content")
    return [PatientState(patient_id, commit, decode_risk(content)) for patient_id, commit, content in rows]


def load_commit_numbers(connection: Connection, model_id: int, patient_ids: Collection[str]) -> dict[str, int]:
    """Return the commit number of each patient who is known."""
    rows = select_matching(connection, _patient.patient, model_id, patient_ids, "patient commit")
    return {patient_id: int(commit) for patient_id, commit in rows}


def load_banner(connection: Connection, model_id: int, patient_id: str) -> PatientBanner:
    """Return who and where a patient is, for display. The banner is blank if they are unknown."""
    content = connection.scalar(select(_patient.card).where(_patient.model == model_id, _patient.patient == patient_id))
    return _decode_banner(content) if content else PatientBanner()


def stream_risks(connection: Connection, model_id: int) -> Iterator[tuple[str, CurrentRisk]]:
    """Yield (patient id, risk) for every patient, in care or not, in order of id."""
    query = select(_patient.patient, _patient.content).where(_patient.model == model_id)
    rows = stream_rows(connection, query.order_by(_patient.patient))
    return ((patient_id, decode_risk(content)) for patient_id, content in rows)


def stream_in_care(
    connection: Connection, model_id: int, unit: str | None = None
) -> Iterator[tuple[str, CurrentRisk, PatientBanner]]:
    """Yield (patient id, risk, banner) for those in care, on one unit or on all. "" picks those who have no unit."""
    rows = stream_encoded_in_care(connection, model_id, unit)
    return ((patient_id, decode_risk(risk), banner) for patient_id, risk, banner in rows)


def stream_encoded_in_care(
    connection: Connection, model_id: int, unit: str | None
) -> Iterator[tuple[str, bytes, PatientBanner]]:
    """Do as `stream_in_care`, but leave each risk for `decode_risk`."""
    query = select(_patient.patient, _patient.content, _patient.card)
    query = query.where(_patient.model == model_id, _patient.in_care == true())
    if unit is not None:
        query = query.where(_patient.unit == (unit or None))
    rows = stream_rows(connection, query)
    return ((patient_id, risk, _decode_banner(banner)) for patient_id, risk, banner in rows)


def list_latest(connection: Connection, model_id: int, limit: int) -> list[str]:
    """Return up to `limit` patients' ids: those in care, and then the others, the latest to be processed first."""
    query = select(_patient.patient).where(_patient.model == model_id)
    query = query.order_by(_patient.in_care.desc(), _patient.clock.desc(), _patient.patient)
    return list(connection.scalars(query.limit(limit)))


def count_by_unit(connection: Connection, model_id: int) -> dict[str, int]:
    """Return how many patients are in care on each unit, sorted by unit. Those who have none are under ""."""
    query = select(_patient.unit, func.count()).where(_patient.model == model_id, _patient.in_care == true())
    return dict(sorted((unit or "", count) for unit, count in connection.execute(query.group_by(_patient.unit))))


def stamp_units(connection: Connection, model_id: int) -> dict[str, tuple[int, ...]]:
    """Return, for each unit with patients in care, some numbers that change when any of them comes, goes or changes.

    No row is decoded, so this is far cheaper than `stream_in_care`. Those who have no unit are under "".
    """
    rows = connection.execute(_SELECT_UNIT_STAMPS, {"model_id": model_id})
    return dict(sorted((unit or "", tuple(map(int, sums))) for unit, *sums in rows))


def nth_latest_diagnosis_time(connection: Connection, model_id: int, count: int) -> int:
    """Return the time since which `count` patients' outcomes were first seen, or ALWAYS if fewer have one."""
    query = select(_patient.diagnosed).where(_patient.model == model_id, _patient.diagnosed.is_not(None))
    time = connection.scalar(query.order_by(_patient.diagnosed.desc()).offset(count - 1).limit(1))
    return ALWAYS if time is None else time


def load_risks_diagnosed_since(connection: Connection, model_id: int, since: int, limit: int) -> list[CurrentRisk]:
    """Return the risks of up to `limit` patients whose outcomes were first seen from `since` on, latest first."""
    query = select(_patient.content).where(_patient.model == model_id, _patient.diagnosed >= since)
    query = query.order_by(_patient.diagnosed.desc(), _patient.patient).limit(limit)
    return [decode_risk(content) for content in connection.scalars(query)]


def any_without_prefix(connection: Connection, prefix: str) -> bool:
    """Return whether any model has a patient whose id lacks a prefix, such as that of simulated patients."""
    query = select(_patient.patient).where(~_patient.patient.startswith(prefix)).limit(1)
    return connection.scalar(query) is not None


# Retention, which deletes what ended before a cutoff. It looks at a patient once that passes their `review` time.


def retention_batch_cutoff(connection: Connection, model_id: int, cutoff: int, batch_size: int) -> int:
    """Return a time, at most `cutoff`, before which about `batch_size` patients are due for retention."""
    query = select(_patient.review).where(_patient.model == model_id, _patient.review < cutoff)
    last_review = connection.scalar(query.order_by(_patient.review).offset(batch_size).limit(1))
    return cutoff if last_review is None else last_review + 1


def postpone_retention_of_unprocessed(
    connection: Connection, model_id: int, due_before: int, cutoff: int, clock: int
) -> None:
    """Mark as processed at `clock` the due patients who only seem to have been idle since before `cutoff`.

    They are those who came before the clock had started, and those with facts that the clock has yet to reach.
    """
    query = update(patients).where(_patient.model == model_id, _patient.review < due_before, _patient.clock < cutoff)
    query = query.where(or_(_patient.clock == ALWAYS, _patient.wake != NEVER))
    review = case((_patient.review == ALWAYS, literal(clock, _patient.review.type)), else_=_patient.review)
    connection.execute(query.values(clock=clock, review=review, commit=_patient.commit + 1))


def list_due_for_retention(connection: Connection, model_id: int, due_before: int) -> list[str]:
    """Return the patients whose review time is before `due_before`, the longest due first."""
    query = select(_patient.patient).where(_patient.model == model_id, _patient.review < due_before)
    return list(connection.scalars(query.order_by(_patient.review)))


def mark_reviewed(connection: Connection, model_id: int, next_reviews: Mapping[str, int]) -> None:
    """Set the next review time of one or more patients. Their new commit numbers make every worker read them again."""
    query = update(patients).where(_patient.model == model_id, _patient.patient == bindparam("patient_id"))
    rows = [{"patient_id": patient_id, "next_review": time} for patient_id, time in next_reviews.items()]
    connection.execute(query.values(review=bindparam("next_review"), commit=_patient.commit + 1), rows)
