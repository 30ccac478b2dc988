"""Each patient's current risk, and when the clock next changes something for them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, case, func, insert, literal, or_, select, true, update

from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.store.sql.bulk import WriteConflictError, checksum, select_matching, stream_rows, upsert_rows
from wardcast.store.tables import patients

c = patients.c
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(CurrentRisk).decode
_decode_card = msgspec.msgpack.Decoder(PatientBanner).decode

_OWN = c.model == bindparam("own")
_DUE = select(c.patient).where(
    _OWN, c.wake < bindparam("now"), (c.checksum % bindparam("count")).in_(bindparam("numbers", expanding=True))
)


class PatientCheckpoint(NamedTuple):
    """When a patient was last settled."""

    commit: int = 0
    clock: int = ALWAYS
    filled: int = ALWAYS  # when a slice of theirs was last back-filled
    review: int = NEVER  # retention has work here once it passes this time
    diagnosed: int | None = None  # when their latest outcome was first seen


class PatientState(NamedTuple):
    patient: str
    commit: int
    risk: CurrentRisk
    timer: int = NEVER
    backfilled_at: int = ALWAYS
    retention_review_at: int = NEVER
    banner: PatientBanner = PatientBanner()
    diagnosed_at: int | None = None


def lock(connection: Connection, model: int, names: Sequence[str]) -> dict[str, PatientCheckpoint]:
    """Keep other workers off these patients until the commit. A new patient has no row to lock, so `save` checks."""
    rows = select_matching(
        connection, c.patient, model, names, f"patient {' '.join(PatientCheckpoint._fields)}", lock=True
    )
    return dict.fromkeys(names, PatientCheckpoint()) | {patient: PatientCheckpoint(*rest) for patient, *rest in rows}


def save(connection: Connection, model: int, clock: int, settled: Sequence[PatientState]) -> None:
    rows = [
        (
            model,
            name,
            checksum(name),
            commit,
            clock,
            risk.in_care,
            wake,
            _encode(risk),
            filled,
            review,
            card.unit,
            _encode(card),
            diagnosed,
        )
        for name, commit, risk, wake, filled, review, card, diagnosed in settled
    ]
    if upsert_rows(connection, patients, rows, only_if='patients."commit" + 1 = excluded."commit"') != len(rows):
        raise WriteConflictError


def find(connection: Connection, model: int, patient: str) -> PatientState | None:
    return next(iter(find_all(connection, model, [patient])), None)


def find_all(connection: Connection, model: int, names: Collection[str]) -> list[PatientState]:
    plain = [name for name in names if name.isprintable()]  # every id is, and PostgreSQL takes a NUL for an error
    rows = select_matching(connection, c.patient, model, plain, "patient commit content")
    return [PatientState(patient, commit, _decode(content)) for patient, commit, content in rows]


def load_commit_numbers(connection: Connection, model: int, names: Collection[str]) -> dict[str, int]:
    return {row[0]: row[1] for row in select_matching(connection, c.patient, model, names, "patient commit")}


def load_banner(connection: Connection, model: int, patient: str) -> PatientBanner:
    content = connection.scalar(select(c.card).where(c.model == model, c.patient == patient))
    return _decode_card(content) if content else PatientBanner()


def stream_risks(connection: Connection, model: int) -> Iterator[tuple[str, CurrentRisk]]:
    rows = stream_rows(connection, select(c.patient, c.content).where(c.model == model))
    return ((patient, _decode(content)) for patient, content in rows)


def nth_latest_diagnosis_time(connection: Connection, model: int, count: int) -> int:
    """Return the time since which `count` patients' outcomes were first seen, or ALWAYS if fewer have one."""
    query = select(c.diagnosed).where(c.model == model, c.diagnosed.is_not(None)).order_by(c.diagnosed.desc())
    time = connection.scalar(query.offset(count - 1).limit(1))
    return ALWAYS if time is None else time


def load_risks_diagnosed_since(connection: Connection, model: int, since: int, most: int) -> list[CurrentRisk]:
    """Return the risks of up to `most` patients whose outcomes were first seen from `since` on, latest first."""
    query = select(c.content).where(c.model == model, c.diagnosed >= since).order_by(c.diagnosed.desc(), c.patient)
    return [_decode(content) for content in connection.scalars(query.limit(most))]


def stream_in_care(
    connection: Connection, model: int, unit: str | None = None
) -> Iterator[tuple[str, CurrentRisk, PatientBanner]]:
    """An empty `unit` picks the patients who have none."""
    query = select(c.patient, c.content, c.card).where(c.model == model, c.in_care == true())
    rows = stream_rows(connection, query if unit is None else query.where(c.unit == (unit or None)))
    return ((patient, _decode(content), _decode_card(card)) for patient, content, card in rows)


def count_by_unit(connection: Connection, model: int) -> dict[str, int]:
    query = select(c.unit, func.count()).where(c.model == model, c.in_care == true()).group_by(c.unit)
    return dict(sorted((unit or "", count) for unit, count in connection.execute(query)))


def retention_batch_cutoff(connection: Connection, model: int, cutoff: int, most: int) -> int:
    """Return a time, at most `cutoff`, before which about `most` patients are due for retention."""
    query = select(c.review).where(c.model == model, c.review < cutoff).order_by(c.review)
    return cutoff if (beyond := connection.scalar(query.offset(most).limit(1))) is None else beyond + 1


def postpone_retention_of_unprocessed(connection: Connection, model: int, before: int, cutoff: int, clock: int) -> None:
    """Count as heard of now those who came before the clock started, and those whose facts it has yet to reach."""
    query = update(patients).where(c.model == model, c.review < before, c.clock < cutoff)
    query = query.where(or_(c.clock == ALWAYS, c.wake != NEVER))
    review = case((c.review == ALWAYS, literal(clock, c.review.type)), else_=c.review)
    connection.execute(query.values(clock=clock, review=review, commit=c.commit + 1))


def list_due_for_retention(connection: Connection, model: int, before: int) -> list[str]:
    return list(connection.scalars(select(c.patient).where(c.model == model, c.review < before).order_by(c.review)))


def mark_reviewed(connection: Connection, model: int, patient: str, review: int) -> None:
    """The new commit number makes every worker read the patient again."""
    query = update(patients).where(c.model == model, c.patient == patient)
    connection.execute(query.values(review=review, commit=c.commit + 1))


def any_without_prefix(connection: Connection, prefix: str) -> bool:
    return connection.scalar(select(c.patient).where(~c.patient.startswith(prefix)).limit(1)) is not None


def list_with_due_timers(
    connection: Connection, model: int, now: int, count: int, numbers: Collection[int]
) -> list[str]:
    """Return the patients, in some of `count` partitions, for whom the clock has work before `now`."""
    return list(connection.scalars(_DUE, {"own": model, "now": now, "count": count, "numbers": list(numbers)}))


def earliest_timer(connection: Connection, model: int) -> int:
    wake = connection.scalar(select(func.min(c.wake)).where(c.model == model))
    return NEVER if wake is None else wake


def copy_to_successor(connection: Connection, old: int, new: int) -> None:
    """List a model's patients under its successor, all due to be worked out afresh."""
    rows = select(literal(new), c.patient, c.checksum, c.commit, c.clock, c.in_care, literal(ALWAYS - 1), c.content)
    rows = rows.add_columns(c.filled, c.review, c.unit, c.card, c.diagnosed)
    connection.execute(insert(patients).from_select(list(c), rows.where(c.model == old)))
