"""Lessons as arrays: a revision's, and those of a stretch of time as they were served."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, and_, case, exists, literal_column, select

from wardcast.arrays import Floats, Ints, States
from wardcast.learning.revision import LessonBatch, ServedLessons
from wardcast.records.times import ALWAYS
from wardcast.store.feeds import outages
from wardcast.store.learning import holds
from wardcast.store.learning.lessons import SAME_SLICE, LessonState, TimeSpans, other_lesson, outside_spans
from wardcast.store.records.slices import decode_slice
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision
from wardcast.store.sql.bulk import checksum, stream_rows
from wardcast.store.tables import lessons, slices

_CHUNK = 32_768
c = lessons.c
_ITS_SLICE = and_(*(slices.c[name] == c[name] for name in ("model", "patient", "time")))


class ServedIntervalLessons(NamedTuple):
    """One interval's lessons, each slice once: with the findings, hazard and version of its recorded risk."""

    patients: list[str]
    times: Ints
    slice_numbers: Ints
    findings: States
    labels: States
    sample_weights: Floats
    hazards: Floats
    versions: Ints


def stream_revision_lessons(
    connection: Connection, stored: StoredModel, revision: Revision
) -> Iterator[tuple[LessonBatch, ServedLessons]]:
    """Yield a revision's lessons in chunks, each beside those of them that were served.

    A served lesson takes the label that stood then. Otherwise lessons held for a late outcome feed
    would, once released, teach the weights that nobody fell ill. A risk recorded on a broken feed counts as not served.
    A served onset also stands for those that came undated, by the revision's weights.
    """
    model, broken = stored.id, outages.load_broken_spans(connection, stored)
    # The sum keeps the planner on the range of ids, and off the indexes that start with the model.
    own = and_(c.model + 0 == model, c.revision == revision.number)
    replaced = exists().where(SAME_SLICE, other_lesson.c.weight < 0)
    query = select(c.patient, c.time, c.interval, c.label, c.weight).order_by(c.id)
    query = query.where(c.id.between(revision.first, revision.last), own, ~c.served, replaced)
    final = {tuple(row[:3]): tuple(row[3:]) for row in connection.execute(query)}

    original = (
        select(other_lesson.c.revision)
        .where(SAME_SLICE, other_lesson.c.id + 0 < c.id)
        .order_by((other_lesson.c.id + 0).desc())
    )
    origin = case((c.weight < 0, original.limit(1).scalar_subquery()), else_=c.revision)
    columns = select(c.interval, c.time, c.findings, c.label, c.weight, c.patient, origin, slices.c.content, c.id)
    columns = (
        columns.outerjoin_from(lessons, slices, _ITS_SLICE & c.served & outside_spans(broken))
        .order_by(c.id)
        .limit(_CHUNK)
    )
    by_outcome = revision.onset_weights or [1.0] * len(stored.model.spec.outcomes)
    onset_weights = np.array([by_outcome[interval.outcome] for interval in stored.model.intervals])
    first = revision.first
    while rows := connection.execute(columns.where(c.id.between(first, revision.last), own)).all():
        *fields, contents, ids = zip(*rows, strict=True)
        first, taught = ids[-1] + 1, _lessons(fields, len(stored.model.spec.nodes))
        latest = replace(taught, labels=taught.labels.copy(), weights=taught.weights.copy())
        for row, (interval, time, _, _, _, patient, *_) in enumerate(rows if final else ()):
            if now := final.get((patient, time, interval)):
                latest.labels[row], latest.weights[row] = now
        latest.weights[:] *= np.where(latest.labels, onset_weights[latest.intervals], 1.0)
        yield taught, _served(latest, contents)


def _served(latest: LessonBatch, contents: Sequence[bytes | None]) -> ServedLessons:
    """Return the lessons whose slices, given as they are stored, have a recorded risk."""
    decoded = (
        decode_slice(own) if own and weight > 0 else None
        for own, weight in zip(contents, latest.weights.tolist(), strict=True)
    )
    kept = [(row, one.number, one.prediction_log) for row, one in enumerate(decoded) if one and one.prediction_log]
    own = latest.select(np.array([row for row, _, _ in kept], np.int64))
    beliefs = np.frombuffer(b"".join([record.belief_before for _, _, record in kept]))
    return ServedLessons(
        **vars(replace(own, findings=_findings([record.findings for _, _, record in kept], own.findings.shape[1]))),
        numbers=np.array([number for _, number, _ in kept], np.int64),
        versions=np.array([record.version for _, _, record in kept], np.int64),
        beliefs=beliefs.reshape(len(kept), len(beliefs) // max(len(kept), 1)),
    )


def _findings(rows: Iterable[bytes], width: int) -> States:
    return np.frombuffer(b"".join(rows), np.int8).reshape(-1, width)


def _lessons(columns: Sequence[Sequence[Any]], width: int) -> LessonBatch:
    intervals, times, findings, labels, weights, patients, origins = columns
    return LessonBatch(
        np.array(intervals, np.int64),
        np.array(times, np.int64),
        _findings(findings, width),
        np.array(labels, np.int8),
        np.array(weights, np.float64),
        np.array(list(map(cache(checksum), patients)), np.int64),
        np.array([origin or 0 for origin in origins], np.int64),
    )


def outcome_feed_confirmed_until(connection: Connection, stored: StoredModel, interval: int) -> int:
    """Return the time before which an outcome's feed is known to have been working.

    A dead feed reads as a ward where nobody falls ill. So only an onset that came in time vouches for what lies before.
    """
    outcome = stored.model.intervals[interval].outcome
    if list(stored.model.spec.outcomes)[outcome] in (hold.outcome for hold in holds.list_active(connection, stored.id)):
        return ALWAYS
    first = next(i for i, own in enumerate(stored.model.intervals) if own.outcome == outcome)
    query = select(c.time).where(c.model == stored.id, c.interval == first, c.label == literal_column("1"), c.served)
    return max(connection.scalars(query.order_by(c.id.desc()).limit(100)), default=ALWAYS - 1) + 1


def load_served_lessons(
    connection: Connection, model: int, interval: int, since: int, until: int, broken: TimeSpans
) -> tuple[ServedIntervalLessons | None, int]:
    """Return the lessons of slices that end from `since`, and the time, at most `until`, before which they end.

    Each has the label that now stands. Those that were discarded or lie in a `broken` stretch are left out.
    """
    stretch = and_(slices.c.model == model, slices.c.time >= since, slices.c.time < until)
    beyond = connection.scalar(select(slices.c.time).where(stretch).order_by(slices.c.time).offset(_CHUNK).limit(1))
    until = until if beyond is None else beyond + 1
    query = select(c.patient, c.time, c.label, c.weight, c.hazard, c.served, slices.c.content)
    query = query.join_from(slices, lessons, _ITS_SLICE).where(stretch, slices.c.time < until, outside_spans(broken))
    query = query.where(c.interval + 0 == interval, c.state != LessonState.DISCARDED.value)
    rows = []
    for _, group in groupby(stream_rows(connection, query.order_by(slices.c.time, c.patient, c.id)), itemgetter(0, 1)):
        own = list(group)
        (patient, time, _, _, hazard, served, content), (label, weight) = own[0], own[-1][2:4]
        if served and weight > 0 and (one := decode_slice(content)).prediction_log:
            rows.append(
                (
                    patient,
                    time,
                    one.number,
                    one.prediction_log.findings,
                    label,
                    weight,
                    hazard,
                    one.prediction_log.version,
                )
            )
    if not rows:
        return None, until
    patients, times, numbers, findings, labels, shares, hazards, versions = zip(*rows, strict=True)
    return ServedIntervalLessons(
        list(patients),
        np.array(times, np.int64),
        np.array(numbers, np.int64),
        _findings(findings, len(findings[0])),
        np.array(labels, np.int8),
        np.array(shares, np.float64),
        np.array(hazards, np.float64),
        np.array(versions, np.int64),
    ), until


def load_learned_lessons(
    connection: Connection, stored: StoredModel, names: Collection[str]
) -> tuple[LessonBatch, Ints]:
    """Return a patient's lessons that have been learned, and the revision that claimed each."""
    query = select(c.interval, c.time, c.findings, c.label, c.weight, c.patient, c.revision).order_by(c.id)
    rows, before = [], dict[tuple[object, ...], int | None]()
    for *own, revision in connection.execute(query.where(c.model == stored.id, c.patient.in_(names))):
        key = own[0], own[1], own[5]
        if revision is not None:
            rows.append((*own, before.get(key) if own[4] < 0 else revision, revision))
        before[key] = revision
    *columns, revisions = zip(*rows, strict=True) if rows else [()] * 8
    return _lessons(columns, len(stored.model.spec.nodes)), np.array(revisions, np.int64)
