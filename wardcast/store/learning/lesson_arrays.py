"""Reads lessons from the store as a `LessonBatch`: a revision's, a patient's, or those served in a stretch of time.

A *lesson* is a training example: one *slice* (a patient's time step), labelled for one *interval* between an outcome's
horizons. A *revision* is the numbered batch of lessons that made one model version. A slice was *served* if a risk was
recorded for it at the time, which is not so of history that came late.

The log of lessons is append-only, so a slice may have several for one interval: its first lesson, which alone can be
marked as served, and then for each correction a copy with a negative weight, which takes the last one back, and a new
one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, and_, or_, select

from wardcast.arrays import Ints, Mask
from wardcast.features.batches import LessonBatch
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.outages import is_within_spans
from wardcast.learning.lesson_log import LessonLog
from wardcast.records.times import ALWAYS
from wardcast.scoring.hidden_tracking import unpack_for_lessons
from wardcast.store.feeds import outages
from wardcast.store.learning import holds
from wardcast.store.learning.lesson_blocks import (
    BLOCK_SPAN,
    DISCARDED,
    StoredLessons,
    count_kept_values,
    unpack_blocks,
    unpack_entries,
)
from wardcast.store.learning.lessons import BLOCK_COLUMNS, HAS_ONSET, BlockList, TimeSpans, list_claimed
from wardcast.store.records import slices
from wardcast.store.registry import versions
from wardcast.store.registry.models import StoredModel
from wardcast.store.registry.versions import Revision
from wardcast.store.sql.bulk import batched, checksum, select_matching, stream_rows
from wardcast.store.tables import lesson_blocks
from wardcast.versions.model import Model

_LESSONS_IN_A_CHUNK = 32_768
_BLOCKS_AT_ONCE = 2000
"""How many are unpacked together. That holds Python's global lock, for which a live batch may be waiting."""
_RECENT_ONSETS = 100

_block = lesson_blocks.c


def stream_revision_lessons(
    connection: Connection, stored: StoredModel, revision: Revision, blocks: BlockList | None = None
) -> Iterator[tuple[LessonBatch, LessonBatch]]:
    """Yield a revision's lessons in chunks, each as (all its lessons, those that were served).

    Give the `blocks` of a revision that has yet to claim them.

    A predictor's counts learn from the first batch. Its weights cannot take a lesson back, so they use the second.

    The first batch is the lessons as they are stored. In the second, a lesson has the inputs that its risk was given
    on, and the latest label that the revision has for its slice. Otherwise lessons that were held for a late outcome
    feed would, once released, teach the predictor that nobody fell ill. A positive there is also weighted up by the
    revision's `onset_weights`, for the diagnoses that came undated. A risk recorded on a broken feed is not served.
    """
    model = stored.model
    blocks = blocks or list_claimed(connection, stored.id, revision.number)
    broken = outages.load_broken_spans(connection, stored)
    outcome_weights = revision.onset_weights or [1.0] * len(model.spec.outcomes)
    onset_weights = np.array([outcome_weights[interval.outcome] for interval in model.intervals])
    block_ids = np.array(blocks.ids, np.int64)
    block_sizes = np.array(blocks.sizes, np.int64)

    for log, ids, _ in _stream_chunks(connection, stored, blocks):
        origins = np.full(len(log), revision.number)
        labels = log.labels.copy()
        weights = log.weights.copy()
        if blocks.corrected_patient_ids:
            rows = np.flatnonzero([patient_id in blocks.corrected_patient_ids for patient_id in log.patient_ids])
            history = _load_matching(connection, stored, "patient", set(log.patient_ids[rows]))
            is_in_revision = _is_in_blocks(history.ids, block_ids, block_sizes)
            history = history._replace(revisions=np.where(is_in_revision, revision.number, history.revisions))
            origins[rows] = _find_origins(history, revision.number)[history.ids.searchsorted(ids[rows])]
            in_revision = history.log.select(is_in_revision)
            last_rows = list(map(in_revision.latest_rows.__getitem__, log.select(rows).list_keys()))
            labels[rows] = in_revision.labels[last_rows]
            weights[rows] = in_revision.weights[last_rows]
        weights *= np.where(labels, onset_weights[log.intervals], 1.0)
        lessons = replace(_build_batch(model, log), origin_revisions=origins)
        served = _with_served_inputs(replace(lessons, labels=labels, weights=weights), log)
        yield lessons, served.select((log.served_versions > 0) & (weights > 0) & ~is_within_spans(log.times, broken))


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

    That time is `until`, or earlier if there are too many for one batch. Each slice comes once, with its latest label,
    in order of time and then of patient. Lessons that were discarded, or that lie in a `broken` stretch of time, are
    left out. With a `stride` of 6, only every sixth slice of each episode is read.
    """
    model = stored.model
    step = model.layout.step
    from_since = and_(_block.model == stored.id, _block.interval == interval, _block.time >= since)
    earliest_blocks = select(_block.time, _block.lessons).where(from_since, _block.time < until).order_by(_block.time)
    room = _LESSONS_IN_A_CHUNK * stride
    for last_time, size in connection.execute(earliest_blocks.limit(room + 1)).all():
        room -= size
        if room < 0:
            until = last_time + 1
            break

    query = select(lesson_blocks).where(from_since, _block.time < until + BLOCK_SPAN, _block.first_time < until)
    query = query.where(_block.revision + 0 != DISCARDED)
    if stride > 1:
        query = query.where(or_(_block.first_time < _block.time, (_block.time // step) % stride == 0))
    parts = []
    for blocks in batched(stream_rows(connection, query), _BLOCKS_AT_ONCE):
        part = unpack_blocks(model, blocks)
        times = part.log.times
        step_numbers = np.abs(times) // step  # as SQL divides a time before 1970
        parts.append(part.select((times >= since) & (times < until) & (step_numbers % stride == 0)))
    log, ids, _ = _concatenate(model, parts)

    patient_ranks = _rank(log.patient_ids)
    order = np.lexsort((ids, patient_ranks, log.times))
    is_boundary = np.ones(len(log) + 1, np.bool_)
    is_boundary[1:-1] = (np.diff(log.times[order]) != 0) | (np.diff(patient_ranks[order]) != 0)
    first_rows = order[is_boundary[:-1]]
    last_rows = order[is_boundary[1:]]
    is_kept = (log.served_versions[first_rows] > 0) & (log.weights[last_rows] > 0)
    is_kept &= ~is_within_spans(log.times[first_rows], broken)
    last_rows = last_rows[is_kept]
    served = replace(log.select(first_rows[is_kept]), labels=log.labels[last_rows], weights=log.weights[last_rows])
    return _with_served_inputs(_build_batch(model, served), served), until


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
    history = _load_matching(connection, stored, "patient", patient_names)
    latest_revision = versions.load_provenance(connection, stored.id).latest_revision
    lessons = replace(_build_batch(stored.model, history.log), origin_revisions=_find_origins(history, latest_revision))
    is_learned = (history.revisions != DISCARDED) & (history.revisions <= latest_revision)
    return lessons.select(is_learned), history.revisions[is_learned]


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
    query = select(_block.entries).where(_block.model == stored.id, _block.interval == first_interval)
    query = query.where(HAS_ONSET, _block.served).order_by(_block.id.desc()).limit(_RECENT_ONSETS)
    entries = unpack_entries(reversed(connection.scalars(query).all()))
    onset_times = entries["time"][entries["label"] == 1][-_RECENT_ONSETS:]
    return int(onset_times.max(initial=ALWAYS - 1)) + 1


def _stream_chunks(connection: Connection, stored: StoredModel, blocks: BlockList) -> Iterator[StoredLessons]:
    """Yield some blocks' lessons in chunks of one size, so that what is learned does not depend on where blocks end."""
    stops = np.cumsum(blocks.sizes, dtype=np.int64)
    for start in range(0, sum(blocks.sizes), _LESSONS_IN_A_CHUNK):
        first_block = stops.searchsorted(start, "right")
        last_block = stops.searchsorted(start + _LESSONS_IN_A_CHUNK)
        parts = [
            _load_matching(connection, stored, "id", ids)
            for ids in batched(blocks.ids[first_block : last_block + 1], _BLOCKS_AT_ONCE)
        ]
        skipped = start - (stops[first_block] - blocks.sizes[first_block])
        yield _concatenate(stored.model, parts).select(slice(skipped, skipped + _LESSONS_IN_A_CHUNK))


def _load_matching(connection: Connection, stored: StoredModel, column: str, values: Collection[Any]) -> StoredLessons:
    """Return, in the order of the log, the lessons of the blocks that have one of the values in a column."""
    blocks = select_matching(connection, _block[column], stored.id, values, BLOCK_COLUMNS)
    return unpack_blocks(stored.model, sorted(blocks, key=itemgetter(0)))


def _concatenate(model: Model, parts: Sequence[StoredLessons]) -> StoredLessons:
    logs, ids, revisions = zip(*(parts or [unpack_blocks(model, [])]), strict=True)
    return StoredLessons(LessonLog.concatenate(logs), np.concatenate(ids), np.concatenate(revisions))


def _is_in_blocks(lesson_ids: Ints, block_ids: Ints, block_sizes: Ints) -> Mask:
    """Return whether each lesson is in one of some blocks, given in order. A block's id is that of its last lesson."""
    places = np.minimum(block_ids.searchsorted(lesson_ids), len(block_ids) - 1)
    distances = block_ids[places] - lesson_ids
    is_inside: Mask = (distances >= 0) & (distances < block_sizes[places])
    return is_inside


def _find_origins(history: StoredLessons, latest_revision: int) -> Ints:
    """Return each lesson's revision or, for a negative one, that of the lesson which it takes back.

    It is 0 if that was not learned by `latest_revision`. The `history` has all its patients' lessons, in order.
    """
    log = history.log
    revisions = np.where(history.revisions <= latest_revision, history.revisions, 0)
    order = np.lexsort((log.times, log.intervals, _rank(log.patient_ids)))  # stable, so each follows its original
    previous_revisions = np.zeros_like(revisions)
    previous_revisions[order[1:]] = revisions[order[:-1]]
    return np.where(log.weights < 0, previous_revisions, revisions)


def _rank(patient_ids: NDArray[np.object_]) -> Ints:
    """Return each id's place among the distinct ones, in sorted order."""
    names = patient_ids.tolist()
    ranks = {name: rank for rank, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(ranks.__getitem__, names), np.int64, len(names))


def _build_batch(model: Model, log: LessonLog) -> LessonBatch:
    names = log.patient_ids.tolist()
    checksums = {name: checksum(name) for name in set(names)}
    value_count = count_kept_values(model)
    lessons = replace(
        LessonBatch.from_labels(np.ascontiguousarray(log.findings), log.labels, log.weights),
        values=log.values[:, :value_count],
        intervals=log.intervals,
        times=log.times,
        patient_ids=log.patient_ids,
        patient_checksums=np.fromiter(map(checksums.__getitem__, names), np.int64, len(names)),
        served_hazards=log.hazards,
    )
    return unpack_for_lessons(lessons, log.values[:, value_count:]) if model.spec.hidden_parents else lessons


def _with_served_inputs(lessons: LessonBatch, log: LessonLog) -> LessonBatch:
    """Return lessons with the inputs that their recorded risks were worked out from."""
    return replace(
        lessons,
        findings=log.served_findings,
        values=log.served_values,
        slice_numbers=log.served_numbers,
        served_versions=log.served_versions,
        served_beliefs=log.served_beliefs,
    )
