"""The log of lessons, and their claim by a revision."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, exists, func, literal_column, or_, select, true, update

from wardcast.learning.lessons import Lesson, LessonKey
from wardcast.records.times import NEVER
from wardcast.store.sql.bulk import select_matching, upsert_rows
from wardcast.store.tables import lessons

c = lessons.c
other_lesson = lessons.alias("other")
SAME_SLICE = and_(*(other_lesson.c[name] == c[name] for name in ("model", "patient", "time", "interval")))
TimeSpans = Sequence[tuple[int, int]]
"""Stretches of slices' times, such as those whose lessons are held for a broken feed."""


class LessonState(IntEnum):
    PENDING = 0
    RELEASED = 1  # by a person, after a hold
    DISCARDED = 2
    LEARNED = 3


class PendingLessonTotals(NamedTuple):
    lessons: int
    positives: float
    expected: float


def add(connection: Connection, model: int, rows: Iterable[tuple[str, Lesson]]) -> None:
    """Append lessons to the log, each given with its patient."""
    pending = LessonState.PENDING.value
    discarded = LessonState.DISCARDED.value
    table_rows = [
        (
            model,
            patient,
            lesson.time,
            lesson.interval,
            lesson.findings,
            lesson.label,
            lesson.weight,
            lesson.hazard,
            lesson.served,
            lesson.late,
            discarded if lesson.discarded else pending,
            None,  # no revision has claimed it
            lesson.values or None,
        )
        for patient, lesson in rows
    ]
    upsert_rows(connection, lessons, table_rows)


def load_latest(connection: Connection, model: int, times: Mapping[str, int]) -> dict[str, dict[LessonKey, Lesson]]:
    """Return each patient's newest lesson for each slice from their time on, and each interval."""
    found: dict[str, dict[LessonKey, Lesson]] = {patient: {} for patient in times}
    spans = [(patient, time, NEVER) for patient, time in times.items()]
    columns = "id patient state time interval findings node_values label weight hazard served late"
    rows = select_matching(connection, c.patient, model, spans, columns, with_time_range=True)
    for _, patient, state, time, interval, findings, values, *other_fields in sorted(rows, key=itemgetter(0)):
        is_discarded = state == LessonState.DISCARDED
        found[patient][time, interval] = Lesson._make(
            (time, interval, findings, values or b"", *other_fields, is_discarded)
        )
    return found


def outside_spans(spans: TimeSpans) -> ColumnElement[bool]:
    return and_(true(), *(~c.time.between(*span) for span in spans))


def sum_pending(connection: Connection, model: int, held: TimeSpans) -> dict[int, PendingLessonTotals]:
    """Sum up the pending lessons of each interval."""
    sums = select(c.interval, func.count(), func.sum(c.weight * c.label), func.sum(c.weight * c.hazard))
    query = sums.where(c.model == model, c.state == LessonState.PENDING.value, outside_spans(held)).group_by(c.interval)
    return {row[0]: PendingLessonTotals(*row[1:]) for row in connection.execute(query)}


def has_pending_at_least(connection: Connection, model: int, after_id: int, count: int) -> bool:
    query = select(c.id).where(c.model == model, c.state == LessonState.PENDING.value, c.id > after_id)
    return connection.scalar(query.offset(count - 1).limit(1)) is not None


def count_by_state(connection: Connection, model: int) -> dict[str, int]:
    query = select(c.state, func.count()).where(c.model == model).group_by(c.state)
    counts = dict(connection.execute(query).all())
    return {state.name.lower(): counts.get(state, 0) for state in LessonState}


def load_late_onset_flags(connection: Connection, model: int, interval: int, after_id: int, most: int) -> list[bool]:
    """Return whether each of the latest onsets came late, newest first."""
    query = select(c.patient, c.late).where(c.model == model, c.interval == interval, c.label == literal_column("1"))
    late: dict[str, bool] = {}
    query = query.where(c.id > after_id, c.weight > 0).order_by(c.id.desc())
    with connection.execute(query.execution_options(yield_per=200)) as rows:
        for patient, is_late in rows:
            if patient not in late and len(late) == most:
                break
            late[patient] = late.get(patient, False) or is_late
    return list(late.values())


def last_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(c.id))) or 0


def release_or_discard(
    connection: Connection, model: int, intervals: Collection[int], state: LessonState, held: TimeSpans = ()
) -> int:
    """Release or discard the intervals' pending lessons, and return how many.

    A correction to a lesson that was already learned is never discarded.
    """
    query = update(lessons).where(c.model == model, c.state == LessonState.PENDING.value, c.interval.in_(intervals))
    query = query.where(outside_spans(held))
    if state == LessonState.DISCARDED:
        query = query.where(
            ~exists().where(
                SAME_SLICE, other_lesson.c.state.in_([LessonState.LEARNED.value, LessonState.RELEASED.value])
            )
        )
    return connection.execute(query.values(state=state.value)).rowcount


def claim_for_revision(
    connection: Connection, model: int, intervals: Collection[int], revision: int, held: TimeSpans
) -> list[int]:
    """Give a revision every released lesson, and the intervals' pending ones. Return their ids in order."""
    ready = or_(c.state == LessonState.RELEASED.value, c.interval.in_(intervals))
    query = update(lessons).where(
        c.model == model, c.state.in_([LessonState.PENDING.value, LessonState.RELEASED.value]), ready
    )
    query = query.where(outside_spans(held))
    return sorted(
        connection.scalars(query.values(state=LessonState.LEARNED.value, revision=revision).returning(c.id)).all()
    )
