"""The log of lessons, and their claim by a revision."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, and_, exists, func, literal_column, or_, select, update

from wardcast.arrays import States
from wardcast.model.lessons import Key, Lesson
from wardcast.model.revision import Lessons, ServedLessons
from wardcast.store.bulk import batched, matching, put
from wardcast.store.slices import decode as decode_slice
from wardcast.store.tables import lessons, slices

_CHUNK = 32_768
c = lessons.c
_other = lessons.alias("other")
_SAME_SLICE = and_(*(_other.c[name] == c[name] for name in ("model", "patient", "time", "interval")))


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
    rows = matching(connection, c.patient, model, times, f"id patient state {' '.join(Lesson._fields[:-1])}")
    for _, patient, state, *fields in sorted(rows, key=itemgetter(0)):
        lesson = Lesson._make((*fields, state == State.DISCARDED))
        found[patient][lesson.time, lesson.interval] = lesson
    return found


def pending(connection: Connection, model: int) -> dict[int, Pending]:
    """Sum up the pending lessons of each interval."""
    sums = select(c.interval, func.count(), func.sum(c.weight * c.label), func.sum(c.weight * c.hazard))
    query = sums.where(c.model == model, c.state == State.PENDING.value).group_by(c.interval)
    return {row[0]: Pending(*row[1:]) for row in connection.execute(query)}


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


def decide(connection: Connection, model: int, intervals: Collection[int], state: State) -> int:
    """Release or discard the intervals' pending lessons, and return how many.

    A correction to a lesson that was already learned is never discarded.
    """
    query = update(lessons).where(c.model == model, c.state == State.PENDING.value, c.interval.in_(intervals))
    if state == State.DISCARDED:
        query = query.where(
            ~exists().where(_SAME_SLICE, _other.c.state.in_([State.LEARNED.value, State.RELEASED.value]))
        )
    return connection.execute(query.values(state=state.value)).rowcount


def claim(connection: Connection, model: int, intervals: Collection[int], revision: int) -> list[int]:
    """Give a revision every released lesson, and the intervals' pending ones. Return their ids in order."""
    ready = or_(c.state == State.RELEASED.value, c.interval.in_(intervals))
    query = update(lessons).where(c.model == model, c.state.in_([State.PENDING.value, State.RELEASED.value]), ready)
    return sorted(connection.scalars(query.values(state=State.LEARNED.value, revision=revision).returning(c.id)).all())


def claimed(
    connection: Connection, model: int, revision: int, ids: Sequence[int]
) -> Iterator[tuple[Lessons, ServedLessons]]:
    """Yield a revision's lessons in chunks, each beside those of them that were served.

    A served lesson takes the label that stands now. Otherwise lessons held for a late outcome feed
    would, once released, teach the weights that nobody fell ill.
    """
    # The sum keeps the planner on the range of ids, and off the indexes that start with the model.
    own = and_(c.model + 0 == model, c.revision == revision)
    replaced = exists().where(_SAME_SLICE, _other.c.weight < 0)
    query = select(c.patient, c.time, c.interval, c.label, c.weight).order_by(c.id)
    query = query.where(c.id.between(ids[0], ids[-1]), own, ~c.served, replaced)
    final = {tuple(row[:3]): tuple(row[3:]) for row in connection.execute(query)}

    its_slice = and_(c.served, *(slices.c[name] == c[name] for name in ("model", "patient", "time")))
    columns = select(c.interval, c.time, c.findings, c.label, c.weight, c.patient, slices.c.content)
    for chunk in batched(ids, _CHUNK):
        query = columns.outerjoin_from(lessons, slices, its_slice).where(c.id.between(chunk[0], chunk[-1]), own)
        rows: Sequence[Sequence[Any]] = connection.execute(query.order_by(c.id)).all()
        served = []
        for interval, time, _, label, weight, patient, content in rows:
            label, weight = final.get((patient, time, interval), (label, weight))
            if content and weight > 0 and (record := decode_slice(content).record):
                served.append((interval, time, record.findings, label, weight, record.version, record.belief_before))
        width = len(rows[0][2])
        beliefs = np.frombuffer(b"".join(row[6] for row in served))
        yield (
            Lessons(*_columns(rows, width)),
            ServedLessons(
                *_columns(served, width),
                np.array([row[5] for row in served], np.int64),
                beliefs.reshape(len(served), len(beliefs) // max(len(served), 1)),
            ),
        )


def _columns(rows: Sequence[Sequence[Any]], width: int) -> tuple[Any, Any, States, States, Any]:
    intervals, times, findings, labels, weights = list(zip(*rows, strict=True))[:5] or [()] * 5
    return (
        np.array(intervals, np.int64),
        np.array(times, np.int64),
        np.frombuffer(b"".join(findings), np.int8).reshape(-1, width),
        np.array(labels, np.int8),
        np.array(weights, np.float64),
    )
