"""Reads lessons from the store as a `LessonBatch`: a revision's, a patient's, or those served in a stretch of time.

A *lesson* is a training example: one *slice* (a patient's time step), labelled for one *interval* between an outcome's
horizons. A *revision* is the numbered batch of lessons that made one model version. A slice was *served* if a risk was
recorded for it at the time, which is not so of history that came late.

The log of lessons is append-only, so a slice may have several rows for one interval: its first lesson, which alone can
be marked `served`, and then for each correction a copy with a negative weight, which takes the last one back, and a new
one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sqlalchemy import ColumnElement, Connection, and_, case, exists, literal_column, select

from wardcast.arrays import Ints
from wardcast.features.batches import LessonBatch
from wardcast.features.discretisation import ELIGIBLE
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.hidden_tracking import unpack_for_lessons
from wardcast.store import tables
from wardcast.store.feeds import outages
from wardcast.store.learning import holds
from wardcast.store.learning.lessons import SAME_SLICE, LessonState, TimeSpans, other_lesson, outside_spans
from wardcast.store.records import slices
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision
from wardcast.store.sql.bulk import checksum, stream_rows

_ROWS_IN_A_CHUNK = 32_768
_RECENT_ONSETS = 100

_lesson = tables.lessons.c
_BATCH_COLUMNS = _lesson["patient", "time", "interval", "findings", "node_values", "label", "weight", "hazard"]
"""Every query below starts with these, in the order that `_build_batch` takes them."""


def stream_revision_lessons(
    connection: Connection, stored: StoredModel, revision: Revision
) -> Iterator[tuple[LessonBatch, LessonBatch]]:
    """Yield a revision's lessons in chunks, each as (all its lessons, those that were served).

    A predictor's counts learn from the first batch. Its weights cannot take a lesson back, so they use the second.

    The first batch is the rows as they are stored. In the second, a lesson has the inputs that its risk was given on,
    and the latest label that the revision has for its slice. Otherwise lessons that were held for a late outcome feed
    would, once released, teach the predictor that nobody fell ill. A positive there is also weighted up by the
    revision's `onset_weights`, for the diagnoses that came undated. A risk recorded on a broken feed is not served.
    """
    # Adding 0 keeps the planner on the range of ids, and off the indexes that start with the model.
    in_revision = and_(_lesson.model + 0 == stored.id, _lesson.revision == revision.number)
    corrections = _load_corrections(connection, revision, in_revision)
    was_served = _lesson.served & outside_spans(outages.load_broken_spans(connection, stored))
    query = select(*_BATCH_COLUMNS, _origin_revision().label("origin"), was_served.label("was_served"), _lesson.id)
    query = query.order_by(_lesson.id).limit(_ROWS_IN_A_CHUNK)
    outcome_weights = revision.onset_weights or [1.0] * len(stored.model.spec.outcomes)
    onset_weights = np.array([outcome_weights[interval.outcome] for interval in stored.model.intervals])

    next_id = revision.first_lesson_id
    while rows := connection.execute(
        query.where(_lesson.id.between(next_id, revision.last_lesson_id), in_revision)
    ).all():
        next_id = rows[-1].id + 1
        *batch_columns, origins, were_served, _ = zip(*rows, strict=True)
        lessons = _build_batch(stored, batch_columns)
        lessons = replace(lessons, origin_revisions=np.array([origin or 0 for origin in origins], np.int64))

        labels = lessons.labels.copy()
        weights = lessons.weights.copy()
        for position, row in enumerate(rows if corrections else ()):
            if correction := corrections.get((row.patient, row.time, row.interval)):
                labels[position], weights[position] = correction
        weights *= np.where(labels, onset_weights[lessons.intervals], 1.0)
        yield (
            lessons,
            _select_served(
                connection,
                stored,
                replace(lessons, labels=labels, weights=weights).select(np.array(were_served, np.bool_)),
            ),
        )


def load_served_lessons(
    connection: Connection,
    stored: StoredModel,
    interval: int,
    since: int,
    until: int,
    broken: TimeSpans,
    stride: int = 1,
) -> tuple[LessonBatch, int]:
    """Return one interval's served lessons for the slices that end from `since` on, and the time that they reach.

    That time is `until`, or earlier if there are too many for one batch. Each slice comes once, with its latest label.
    Lessons that were discarded, or that lie in a `broken` stretch of time, are left out. With a `stride` of 6, only
    every sixth slice of each episode is read.
    """
    until = slices.end_of_earliest_slices(connection, stored.id, since, until, _ROWS_IN_A_CHUNK * stride)
    patient_ids = select(tables.slice_blocks.c.patient).where(slices.overlaps(stored.id, since, until - 1))
    in_stretch = and_(_lesson.model == stored.id, _lesson.time >= since, _lesson.time < until)
    if stride > 1:
        in_stretch &= (_lesson.time // stored.model.layout.step) % stride == 0
    query = (
        select(*_BATCH_COLUMNS, _lesson.served)
        .where(in_stretch, _lesson.patient.in_(patient_ids), outside_spans(broken))
        .where(_lesson.interval + 0 == interval, _lesson.state != LessonState.DISCARDED.value)
        .order_by(_lesson.time, _lesson.patient, _lesson.id)
    )
    first_rows = []
    latest_rows = []
    for _, slice_rows in groupby(stream_rows(connection, query), attrgetter("patient", "time")):
        history: list[Any] = list(slice_rows)
        if history[0].served:
            first_rows.append(history[0])
            latest_rows.append(history[-1])
    lessons = replace(
        _build_batch(stored, _transpose(first_rows)),
        labels=np.array([row.label for row in latest_rows], np.int8),
        weights=np.array([row.weight for row in latest_rows], np.float64),
    )
    return _select_served(connection, stored, lessons), until


def load_unlabelled_slices(connection: Connection, stored: StoredModel, since: int, until: int) -> LessonBatch:
    """Return the served slices that end in [since, until) and may become lessons. Every label is given as 0."""
    batch = slices.load_batch_between(connection, stored, since, until)
    may_teach = (batch["eligibility"] == ELIGIBLE) & (batch["number"] >= stored.model.spec.learning.from_slice)
    served = batch.select(batch["is_served"] & batch["is_at_risk"] & may_teach)
    served = served.select(served["time"].argsort(kind="stable"))
    findings = served["served_findings"].copy()
    return replace(
        LessonBatch.from_labels(findings, np.zeros(len(served), np.int8), np.ones(len(served))),
        values=served["served_values"].copy(),
        slice_numbers=served["number"].copy(),
        served_beliefs=served["served_belief"].copy(),
        patient_ids=np.array(served.patient_ids, np.object_)[served.patients],
    )


def load_learned_lessons(
    connection: Connection, stored: StoredModel, patient_names: Collection[str]
) -> tuple[LessonBatch, Ints]:
    """Return the lessons that have been learned from a patient under any of their ids, and the revision of each."""
    query = select(*_BATCH_COLUMNS, _lesson.revision).where(
        _lesson.model == stored.id, _lesson.patient.in_(patient_names)
    )
    learned_rows = []
    origins = []
    previous_revisions: dict[tuple[str, int, int], int | None] = {}
    for row in connection.execute(query.order_by(_lesson.id)):
        key = (row.patient, row.time, row.interval)
        if row.revision is not None:
            learned_rows.append(row)
            origins.append((previous_revisions.get(key) if row.weight < 0 else row.revision) or 0)
        previous_revisions[key] = row.revision
    lessons = replace(_build_batch(stored, _transpose(learned_rows)), origin_revisions=np.array(origins, np.int64))
    return lessons, np.array([row.revision for row in learned_rows], np.int64)


def outcome_feed_confirmed_until(connection: Connection, stored: StoredModel, interval: int) -> int:
    """Return the time before which the feed of an interval's outcome is known to have been working.

    A dead feed reads as a ward where nobody falls ill. So only an onset that came in time confirms what lies before it.
    If there is none, or the outcome's lessons are held back from learning, return `ALWAYS` (minus infinity).
    """
    intervals = stored.model.intervals
    outcome = intervals[interval].outcome_name
    if any(hold.outcome == outcome for hold in holds.list_active(connection, stored.id)):
        return ALWAYS
    first_interval = [definition.outcome_name for definition in intervals].index(outcome)
    # The literal lets SQLite use the partial index of onsets.
    query = select(_lesson.time).where(
        _lesson.model == stored.id,
        _lesson.interval == first_interval,
        _lesson.label == literal_column("1"),
        _lesson.served,
    )
    onset_times = connection.scalars(query.order_by(_lesson.id.desc()).limit(_RECENT_ONSETS))
    return max(onset_times, default=ALWAYS - 1) + 1


def _load_corrections(
    connection: Connection, revision: Revision, in_revision: ColumnElement[bool]
) -> dict[tuple[str, int, int], tuple[int, float]]:
    """Return the last (label, weight) in a revision for each (patient, time, interval) that was ever corrected."""
    was_corrected = exists().where(SAME_SLICE, other_lesson.c.weight < 0)
    query = select(*_lesson["patient", "time", "interval", "label", "weight"]).order_by(_lesson.id)
    query = query.where(
        _lesson.id.between(revision.first_lesson_id, revision.last_lesson_id),
        in_revision,
        ~_lesson.served,
        was_corrected,
    )
    return {(row.patient, row.time, row.interval): (row.label, row.weight) for row in connection.execute(query)}


def _origin_revision() -> ColumnElement[Any]:
    """Return SQL for a lesson's own revision or, for a negative one, that of the lesson which it takes back."""
    earlier_id = other_lesson.c.id + 0
    previous = select(other_lesson.c.revision).where(SAME_SLICE, earlier_id < _lesson.id).order_by(earlier_id.desc())
    return case((_lesson.weight < 0, previous.limit(1).scalar_subquery()), else_=_lesson.revision)


def _transpose(rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """Return the `_BATCH_COLUMNS` of some rows, even if there are none."""
    columns = list(zip(*rows, strict=True)) or [()] * len(_BATCH_COLUMNS)
    return [*columns[: len(_BATCH_COLUMNS)]]


def _build_batch(stored: StoredModel, columns: Sequence[Sequence[Any]]) -> LessonBatch:
    patient_ids, times, intervals, findings, values, labels, weights, hazards = columns
    node_count = len(stored.model.spec.nodes)
    lessons = LessonBatch.from_labels(
        _stack_bytes(findings, np.int8, node_count), np.array(labels, np.int8), np.array(weights, np.float64)
    )
    value_count = node_count if stored.model.keeps_values else 0
    if hidden_parents := stored.model.spec.hidden_parents:
        state_count = prod(len(stored.model.spec.hidden[name].states) for name in hidden_parents)
        numbers = _stack_bytes(values, np.float64, value_count + 1 + 2 * state_count)
        lessons = unpack_for_lessons(replace(lessons, values=numbers[:, :value_count]), numbers[:, value_count:])
    elif value_count:
        lessons = replace(lessons, values=_stack_bytes(values, np.float64, value_count))
    return replace(
        lessons,
        intervals=np.array(intervals, np.int64),
        times=np.array(times, np.int64),
        patient_ids=np.array(patient_ids, np.object_),
        patient_checksums=np.array(list(map(cache(checksum), patient_ids)), np.int64),
        served_hazards=np.array(hazards, np.float64),
    )


def _select_served(connection: Connection, stored: StoredModel, lessons: LessonBatch) -> LessonBatch:
    """Return the lessons that still count and whose slices have a recorded risk, with the inputs that gave it."""
    patient_ids, patients = np.unique(lessons.patient_ids, return_inverse=True)
    first_times = np.full(len(patient_ids), NEVER)
    last_times = np.full(len(patient_ids), ALWAYS)
    np.minimum.at(first_times, patients, lessons.times)
    np.maximum.at(last_times, patients, lessons.times)
    spans = list(zip(patient_ids.tolist(), first_times.tolist(), last_times.tolist(), strict=True))
    batch = slices.load_batch(connection, stored, patient_ids.tolist(), spans)
    rows = batch.find_rows(patients, lessons.times)
    counts = np.flatnonzero((rows >= 0) & (lessons.weights > 0))
    counts = counts[batch["is_served"][rows[counts]]]
    served = batch.select(rows[counts])
    return replace(
        lessons.select(counts),
        findings=served["served_findings"].copy(),
        values=served["served_values"].copy(),
        slice_numbers=served["number"].copy(),
        served_versions=served["version"].astype(np.int64),
        served_beliefs=served["served_belief"].copy(),
    )


def _stack_bytes(rows: Sequence[bytes], dtype: DTypeLike, width: int) -> NDArray[Any]:
    """Return an array with a row for each string of bytes."""
    return np.frombuffer(b"".join(rows), dtype).reshape(len(rows), width)
