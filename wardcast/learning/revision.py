"""Lessons to the next model version."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, Mask, States
from wardcast.records.times import DAY
from wardcast.versions.model import TRAJECTORY, Model
from wardcast.versions.version import Learned, ModelVersion


@dataclass(frozen=True, eq=False)
class LessonBatch:
    """Lessons as columns. A negative weight takes back an earlier lesson."""

    intervals: Ints
    times: Ints
    findings: States
    labels: States
    weights: Floats
    patients: Ints  # checksums of their ids
    origins: Ints  # the revision that learned it or, if it is negative, the lesson that it takes back

    def select(self, rows: Mask | Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def from_revisions(self, revisions: Collection[int]) -> Self:
        """A negative lesson applies only where its original did."""
        return self.select(np.isin(self.origins, list(revisions)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part.labels)] or parts[:1]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class ServedLessons(LessonBatch):
    """Each slice once, with the findings, version and prior belief that gave its recorded risk."""

    numbers: Ints
    versions: Ints
    beliefs: Floats


def faded(model: Model, lessons: LessonBatch, now: int) -> Floats:
    half_life = model.spec.learning.half_life
    return lessons.weights * 0.5 ** ((now - lessons.times) / half_life) if half_life else lessons.weights


def revise(
    version: ModelVersion,
    batches: Iterable[tuple[LessonBatch, ServedLessons]],
    now: int,
    earlier: Callable[[int], ModelVersion],
) -> ModelVersion:
    """Return the version that follows from learning the lessons.

    Weights step on the log ratios of the `earlier` version that served each slice. Later counts
    already hold the same stay's outcome, and would make the findings look better than they are.
    """
    model, learned = version.model, _aged(version, now)
    for lessons, served in batches:
        for i, interval in enumerate(model.intervals):
            own, rows = learned[interval.name], lessons.intervals == i
            cases = interval.to_cases(lessons.findings[rows], lessons.labels[rows])
            own = replace(own, local_counts=own.local_counts.add(cases, faded(model, lessons, now)[rows]))
            rows = served.intervals == i
            if own.weights and rows.any():
                findings, numbers = served.findings[rows], served.versions[rows]
                terms = np.empty((len(findings), len(own.weights.mean)))
                for number in np.unique(numbers).tolist():
                    terms[numbers == number] = earlier(number).terms(i, findings[numbers == number])
                own = replace(own, weights=own.weights.stepped(terms, served.labels[rows], served.weights[rows]))
            learned[interval.name] = own
        if model.trajectory and version.trajectory and len(served.beliefs):
            own, rows = learned[TRAJECTORY], served.intervals == 0
            cases = model.trajectory.to_cases(served.findings[rows])
            # Censoring hides the label, and not the measurements.
            shares = (faded(model, served, now) / served.weights)[rows]
            expected = version.trajectory.expected_counts(cases, served.beliefs[rows], shares)
            learned[TRAJECTORY] = replace(own, local_counts=own.local_counts.add_expected(expected))
    return ModelVersion(model, learned, version.number + 1, now)


def unlearn(version: ModelVersion, lessons: LessonBatch) -> ModelVersion:
    """Return a version without the counts of some lessons that it holds."""
    model, learned = version.model, dict(version.learned)
    weights = -faded(model, lessons, version.time or 0)
    for i, interval in enumerate(model.intervals):
        own, rows = learned[interval.name], lessons.intervals == i
        cases = interval.to_cases(lessons.findings[rows], lessons.labels[rows])
        learned[interval.name] = replace(own, local_counts=own.local_counts.add(cases, weights[rows]))
    return replace(version, learned=learned)


def _aged(version: ModelVersion, now: int) -> dict[str, Learned]:
    """Discount what came from elsewhere, once; fade counts; and let each intercept drift."""
    learning = version.model.spec.learning
    share, passed = (learning.inherit, 0) if version.time is None else (1.0, now - version.time)
    kept = 0.5 ** (passed / learning.half_life) if learning.half_life else 1.0
    drift = {i.name: i.outcome_spec.weights.daily_drift**2 * passed / DAY for i in version.model.intervals}
    return {
        name: Learned(
            own.inherited_counts.fade(share * kept),
            own.local_counts.fade(kept),
            own.weights and own.weights.loosened(share, drift[name]),
        )
        for name, own in version.learned.items()
    }
