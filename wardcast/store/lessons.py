"""The log of lessons, and their claim by a revision."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, exists, func, literal_column, or_, select, true, update

from wardcast.model.lessons import Key, Lesson
from wardcast.model.times import NEVER
from wardcast.store.bulk import matching, put
from wardcast.store.tables import lessons

c = lessons.c
other = lessons.alias("other")
SAME_SLICE = and_(*(other.c[name] == c[name] for name in ("model", "patient", "time", "interval")))
Spans = Sequence[tuple[int, int]]
"""Stretches of slices' times, such as those whose lessons are held for a broken feed."""


class State(IntEnum):
    PENDING = 0
    RELEASED = 1  # by a person, after a hold
    DISCARDED = 2
    LEARNED = 3


class Pending(NamedTuple):
    lessons: int
    positives: float
    expected: float


def add(connection: Connection, model: int, rows: Iterable[tuple[str, Lesson]]) -> None:
    pending, discarded = State.PENDING.value, State.DISCARDED.value
    put(
        connection,
        lessons,
        [(model, who, *own[:-1], discarded if own.discarded else pending, None) for who, own in rows],
    )


def latest(connection: Connection, model: int, times: Mapping[str, int]) -> dict[str, dict[Key, Lesson]]:
    """Return each patient's newest lesson for each slice from their time on, and each interval."""
    found: dict[str, dict[Key, Lesson]] = {patient: {} for patient in times}
    spans = [(patient, time, NEVER) for patient, time in times.items()]
    rows = matching(
        connection, c.patient, model, spans, f"id patient state {' '.join(Lesson._fields[:-1])}", timed=True
    )
    for _, patient, state, *fields in sorted(rows, key=itemgetter(0)):
        lesson = Lesson._make((*fields, state == State.DISCARDED))
        found[patient][lesson.time, lesson.interval] = lesson
    return found


def outside(spans: Spans) -> ColumnElement[bool]:
    return and_(true(), *(~c.time.between(*span) for span in spans))


def pending(connection: Connection, model: int, held: Spans) -> dict[int, Pending]:
    """Sum up the pending lessons of each interval."""
    sums = select(c.interval, func.count(), func.sum(c.weight * c.label), func.sum(c.weight * c.hazard))
    query = sums.where(c.model == model, c.state == State.PENDING.value, outside(held)).group_by(c.interval)
    return {row[0]: Pending(*row[1:]) for row in connection.execute(query)}


def as_many_pending(connection: Connection, model: int, after_id: int, count: int) -> bool:
    query = select(c.id).where(c.model == model, c.state == State.PENDING.value, c.id > after_id)
    return connection.scalar(query.offset(count - 1).limit(1)) is not None


def count_by_state(connection: Connection, model: int) -> dict[str, int]:
    query = select(c.state, func.count()).where(c.model == model).group_by(c.state)
    counts = dict(connection.execute(query).all())
    return {state.name.lower(): counts.get(state, 0) for state in State}


def recent_onsets(connection: Connection, model: int, interval: int, after_id: int, most: int) -> list[bool]:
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


def decide(connection: Connection, model: int, intervals: Collection[int], state: State, held: Spans = ()) -> int:
    """Release or discard the intervals' pending lessons, and return how many.

    A correction to a lesson that was already learned is never discarded.
    """
    query = update(lessons).where(c.model == model, c.state == State.PENDING.value, c.interval.in_(intervals))
    query = query.where(outside(held))
    if state == State.DISCARDED:
        query = query.where(~exists().where(SAME_SLICE, other.c.state.in_([State.LEARNED.value, State.RELEASED.value])))
    return connection.execute(query.values(state=state.value)).rowcount


def claim(connection: Connection, model: int, intervals: Collection[int], revision: int, held: Spans) -> list[int]:
    """Give a revision every released lesson, and the intervals' pending ones. Return their ids in order."""
    ready = or_(c.state == State.RELEASED.value, c.interval.in_(intervals))
    query = update(lessons).where(c.model == model, c.state.in_([State.PENDING.value, State.RELEASED.value]), ready)
    query = query.where(outside(held))
    return sorted(connection.scalars(query.values(state=State.LEARNED.value, revision=revision).returning(c.id)).all())
