"""A model's recorded risks and lessons, read from a store in the release's format or in today's."""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import msgspec
from sqlalchemy import create_engine, text

from tests.support.stored_lessons import load_lesson_rows
from tests.support.stored_slices import load_slices
from wardcast.store.database import open_store
from wardcast.store.registry import models

_PREDICTION_LOG_POSITION = 6
"""Where the recorded risk is in the array as which the release stores a slice."""


class RecordedRisk(NamedTuple):
    """The risks that a slice was given when it closed, and the version that gave them."""

    version: int
    status: str
    risks: list[float]
    intervals: list[float]


class LessonRow(NamedTuple):
    """What both the release and today's code store of a lesson."""

    patient: str
    time: int
    interval: int
    findings: bytes
    label: int
    weight: float
    served: bool
    revision: int | None


@dataclass(frozen=True)
class Contents:
    """What an upgrade must keep of one model's history."""

    recorded_risks: dict[tuple[str, int], RecordedRisk]  # by patient and the slice's end
    lessons: list[LessonRow]  # oldest first

    def net_lessons(self) -> dict[tuple[str, int, int, bytes, int], float]:
        """Return the net weight of each (patient, time, interval, findings, label) that has not been taken back."""
        weights = Counter()
        for row in self.lessons:
            weights[row.patient, row.time, row.interval, row.findings, row.label] += row.weight
        return {key: weight for key, weight in weights.items() if abs(weight) > 1e-9}


def read_released(location: str, model_name: str) -> Contents:
    """Read the release's tables with plain SQL, so that nothing is migrated and none of today's code is trusted."""
    is_postgresql = "://" in location
    engine = create_engine(location.replace("://", "+psycopg://") if is_postgresql else f"sqlite:///{location}")
    of_model = "model = (SELECT max(id) FROM models WHERE name = :name)"
    lesson_columns = ", ".join(f'"{name}"' for name in LessonRow._fields)
    with engine.connect() as connection:
        slice_query = text(f"SELECT patient, time, content FROM slices WHERE {of_model}")
        slice_rows = connection.execute(slice_query, {"name": model_name}).all()
        lesson_query = text(f"SELECT {lesson_columns} FROM lessons WHERE {of_model} ORDER BY id")
        lesson_rows = connection.execute(lesson_query, {"name": model_name}).all()
    engine.dispose()
    recorded_risks = {}
    for patient, time, content in slice_rows:
        prediction_log = msgspec.msgpack.decode(content)[_PREDICTION_LOG_POSITION]
        if prediction_log:
            version, status, risks, _findings, _belief, intervals = prediction_log
            recorded_risks[patient, time] = RecordedRisk(version, status, risks, intervals)
    return Contents(recorded_risks, [LessonRow(*row) for row in lesson_rows])


def read_current(location: str, model_name: str) -> Contents:
    """Read a store through today's code, given its path or URL."""
    with open_store(location) as store, store.read() as connection:
        stored = models.load_by_name(connection, model_name)
        records = {(patient, row.time): row.prediction_log for patient, row in load_slices(connection, stored.id)}
        lessons = [LessonRow(*attrgetter(*LessonRow._fields)(row)) for row in load_lesson_rows(connection, stored)]
    recorded_risks = {
        key: RecordedRisk(record.version, record.status, record.risks, record.credible_bounds)
        for key, record in records.items()
        if record
    }
    return Contents(recorded_risks, lessons)
