"""Keeps the last weeks' *lessons* (labelled training examples) in memory, so that a revision reads only new ones.

A lesson was *served* if a risk was recorded for its *slice*, which is one time step of a patient.
"""

from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.batches import LessonBatch
from wardcast.learning.revision_check import HazardCache
from wardcast.store.learning import holds, lesson_arrays, lessons
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel


class _LastRead(NamedTuple):
    batch: LessonBatch
    since: int
    until: int
    last_lesson_id: int
    exclusions: tuple[object, ...]  # all else that decides which lessons are read


class RecentLessonCache:
    """Answers as the store would. Drop it after an erasure, or a transaction that failed."""

    def __init__(self) -> None:
        self._last_reads: dict[int, _LastRead] = {}  # by interval
        self.hazards = HazardCache()

    def load(
        self, connection: Connection, stored: StoredModel, interval: int, span: range, doubted: lessons.TimeSpans
    ) -> LessonBatch:
        """Return an interval's served lessons in a span of time, thinned so that no onset is the label of two."""
        kept_from = models.load_progress(connection, stored.id).kept_from
        retention_cut = kept_from if kept_from > span.start else None
        exclusions = (sorted(doubted), holds.last_discard_time(connection, stored.id), retention_cut)
        last_lesson_id = lessons.last_id(connection)

        batches = []
        cursor = span.start
        last = self._last_reads.get(interval)
        if last and last.exclusions == exclusions and last.since <= span.start and last.until <= span.stop:
            changed_from = lessons.find_first_time_added(connection, stored.id, interval, last.last_lesson_id)
            cursor = max(span.start, min(last.until, changed_from))
            batches.append(last.batch.select((last.batch.times >= span.start) & (last.batch.times < cursor)))
        stride = stored.model.intervals[interval].slices_per_onset
        new_lessons, until = lesson_arrays.load_served_lessons(
            connection, stored, interval, cursor, span.stop, doubted, stride
        )
        batch = LessonBatch.concatenate([*batches, new_lessons])
        self._last_reads[interval] = _LastRead(batch, span.start, until, last_lesson_id, exclusions)
        return batch
