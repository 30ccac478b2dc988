"""A stretch of the log of lessons, as columns.

A *lesson* is a labelled training example: one *slice* (a patient's time step), and whether the outcome began in one
*interval* after it. The log is only ever added to. A wrong lesson is taken back by a copy with a negative weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask, States

LessonKey = tuple[str, int, int]
"""Which lesson: its patient's id, the end time of its slice, and the number of its interval."""


@dataclass(frozen=True, eq=False)
class LessonLog:
    """Lessons in the order of the log, one to a row. Predictors take them as a `LessonBatch`.

    The `served_` columns hold what the slice's recorded risk was worked out from, so that learning reads no slice. They
    mean nothing in a row whose `served_versions` is 0.

    Attributes:
        patient_ids: Whose slice it is.
        times: When the slice ended.
        intervals: The interval's place among the model's.
        findings: Each node's state, as (lessons, nodes).
        values: Any that the model keeps, and then any record of the hidden parents: see `unpack_for_lessons`.
        labels: 1 if the outcome began in the interval.
        weights: The sample weight: a fraction if follow-up was censored, and negative to take a lesson back.
        hazards: The model's probability of an onset in the interval.
        is_served: Whether its slice was scored live, and this is the original lesson, not a correction.
        is_late: Whether it is an onset that came after its slice had been released as a negative.
        is_discarded: Whether a person chose not to learn it. Its replacement inherits that.
        served_versions: The version that gave the risk. It is 0 unless `is_served`, and once the slice is deleted.
        served_numbers: The slice's place in its episode.
        served_findings: As `findings`, before any correction.
        served_values: The values that the model keeps, before any correction.
        served_beliefs: The hidden nodes' distribution at the slice's start. It may lack columns if no row is served.

    """

    patient_ids: NDArray[np.object_]
    times: Ints
    intervals: Ints
    findings: States
    values: Floats
    labels: States
    weights: Floats
    hazards: Floats
    is_served: Mask
    is_late: Mask
    is_discarded: Mask
    served_versions: Ints
    served_numbers: Ints
    served_findings: States
    served_values: Floats
    served_beliefs: Floats

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def concatenate(cls, logs: Sequence[Self]) -> Self:
        """Join one or more logs end to end."""
        logs = [log for log in logs if len(log)] or logs[:1]  # an empty one may have other widths
        if len(logs) == 1:
            return logs[0]
        belief_width = max(log.served_beliefs.shape[1] for log in logs)
        logs = [
            log if log.served_beliefs.size else replace(log, served_beliefs=np.zeros((len(log), belief_width)))
            for log in logs
        ]
        return cls(*map(np.concatenate, zip(*map(list_columns, logs), strict=True)))

    def select(self, rows: Mask | Ints | slice) -> Self:
        """Return the lessons that a mask, some row numbers or a range of rows pick."""
        return type(self)(*[column[rows] for column in list_columns(self)])

    def list_keys(self) -> list[LessonKey]:
        """Return which patient, slice and interval each lesson is about."""
        return list(zip(self.patient_ids.tolist(), self.times.tolist(), self.intervals.tolist(), strict=True))

    @cached_property
    def latest_rows(self) -> dict[LessonKey, int]:
        """The row of the last lesson with each key. The keys are in the order in which they first come."""
        return dict(zip(self.list_keys(), range(len(self)), strict=True))


list_columns = attrgetter(*(column.name for column in fields(LessonLog)))
"""Returns a log's columns, in order."""

NO_LESSONS = LessonLog(*[np.empty(0, np.int64)] * len(fields(LessonLog)))  # type: ignore[arg-type]
"""An empty log for any model, which spares most live batches making one."""
