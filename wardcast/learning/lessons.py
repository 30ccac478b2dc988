"""Slices to lessons, once their labels are known."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import Slice, SliceScope
from wardcast.versions.model import Model, OutcomeInterval


class Lesson(NamedTuple):
    time: int  # the end of its slice
    interval: int
    findings: bytes
    label: int
    weight: float  # a fraction if censored; negative to take a lesson back
    hazard: float  # what the model expected
    served: bool  # the first lesson of a slice with a recorded risk
    late: bool = False  # an onset that came after its slice had been released as a negative
    discarded: bool = False


LessonKey = tuple[int, int]


def teaching_numbers(
    model: Model, episode: Episode, interval: OutcomeInterval, since: int, now: int, scope: SliceScope
) -> range:
    """Return the numbers of the slices that end from `since` on, and whose lessons are released before `now`."""
    numbers = closed_slice_numbers(
        model.layout, episode, max(since, scope.learns_from - interval.release_delay), now - interval.release_delay
    )
    lowest = max(numbers.start, model.spec.learning.from_slice)
    return range(lowest, min(numbers.stop, scope.max_elapsed // model.layout.step + 1))


def derive_lessons(
    model: Model,
    episodes: Sequence[Episode],
    slices: Mapping[int, Slice],
    now: int,
    scope: SliceScope,
    *,
    since: int = ALWAYS,
    released_from: int = ALWAYS,
    released: Collection[LessonKey] = (),
) -> Iterator[Lesson]:
    """Yield the lessons that the facts now imply, for slices from `since` on.

    Both classes are released at the interval's end plus the label lag. Releasing onsets when they
    are recorded would make every recent stretch look like an outbreak. One that was `released`
    under a shorter lag stays released.
    """
    for episode in episodes:
        for i, interval in enumerate(model.intervals):
            earliest, due = max(since, released_from - interval.release_delay), now - interval.release_delay
            until = now + interval.outcome_spec.label_lag if released else now
            for number in teaching_numbers(model, episode, interval, earliest, until, scope):
                own = slices[time := episode.start + number * model.layout.step]
                known = episode.label(interval.outcome, time + interval.after, time + interval.until)
                if known and own.findings and own.eligible == ELIGIBLE and (time < due or (time, i) in released):
                    yield Lesson(time, i, own.findings, *known, own.hazards[i], own.prediction_log is not None)


def find_corrections(
    wanted: Iterator[Lesson], latest: Mapping[LessonKey, Lesson], slices: Mapping[int, Slice]
) -> list[Lesson]:
    """Return the lessons that turn the `latest` stored lesson of each slice and interval into the `wanted` one."""
    new = {(lesson.time, lesson.interval): lesson for lesson in wanted}
    changes = []
    for key, old in latest.items():
        lesson, stands = new.pop(key, None), old.weight > 0
        if stands and lesson and lesson[:5] == old[:5]:
            continue
        if stands:
            changes.append(old._replace(weight=-old.weight, served=False, late=False))
        if lesson:
            late = lesson.label > old.label and slices[lesson.time].prediction_log is not None
            changes.append(lesson._replace(served=False, late=late, discarded=old.discarded))
    return changes + list(new.values())


def next_release_time(model: Model, episodes: Sequence[Episode], now: int, scope: SliceScope) -> int:
    """Return when a patient's next lesson is released, or NEVER."""
    return min(
        (
            episode.start + numbers[0] * model.layout.step + interval.release_delay
            for episode in episodes
            for interval in model.intervals
            if (numbers := teaching_numbers(model, episode, interval, now - interval.release_delay, NEVER, scope))
        ),
        default=NEVER,
    )
