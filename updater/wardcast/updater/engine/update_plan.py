"""Says what must be loaded and scored for one patient, so that a batch can do that for all its patients at once.

A *slice* is one time step of an *episode* (a period at risk), and a *lesson* is a slice with its label, for the model
to learn from. A lesson is *released*, or falls *due*, once its horizon and the time allowed for a late diagnosis have
passed. All times are ms since the epoch. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from wardcast.arrays import Floats
from wardcast.features.episodes import Episode, find_apparent_risk_end
from wardcast.features.slice_runs import SliceRun, find_slice_runs
from wardcast.learning.lessons import find_release_cutoff, next_release_time
from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.scoring.slices import SliceScope
from wardcast.versions.version import ModelVersion

MIN_BACKFILL_AGE = HOUR
"""A slice that arrives less late than this is only a slow message, not history being loaded."""


@dataclass(slots=True)
class BatchContext:
    """What is the same for all the patients who are updated together."""

    version: ModelVersion
    now: int  # the time that they are brought up to
    scope: SliceScope  # which slices get a recorded risk, and which give lessons
    lesson_reach: int = field(init=False)  # a change can alter the lessons of slices that ended up to this long before

    def __post_init__(self) -> None:
        model = self.version.model
        self.lesson_reach = max(interval.release_delay for interval in model.intervals) + model.layout.step


@dataclass(slots=True)
class PatientSnapshot:
    """A patient's current facts, with what their last update left behind. The defaults describe a new patient."""

    facts: Floats  # (facts, 4), as in a `FactWindow`
    episodes: tuple[Episode, ...]
    processed_until: int = ALWAYS  # the clock at their last update
    recompute_from: int = ALWAYS  # the slices that end from this time on must be worked out
    last_lesson_due: int = ALWAYS  # when their last stored lesson is due for release
    backfilled_at: int = ALWAYS  # when old history of theirs last arrived
    retention_review_at: int = NEVER  # retention looks at them once its cutoff has passed this time
    diagnosed_at: int | None = None  # when their latest outcome was first seen
    keeps_episodes: bool = False  # whether their episodes, and so their labels, are known to be as they were


@dataclass(slots=True)
class UpdatePlan:
    """What must be loaded and scored before a patient can be updated."""

    runs: list[SliceRun]  # the runs of consecutive slices to score
    slice_spans: list[tuple[int, int]]  # load the stored slices that end in these (from, until) spans
    lessons_from: int | None  # load the stored lessons of slices from this time on; None if none can change
    next_release: int | None  # when their next lesson is released; None if the past has changed, so it is unknown
    overtaken_runs: list[SliceRun]  # scored only for the record; see `_find_overtaken_runs`
    resumed_from: int | None = None  # the end of a stored slice, perhaps in no span, whose belief the runs carry on


def plan_update(batch: BatchContext, patient: PatientSnapshot) -> UpdatePlan:
    """Return which slices to score, and which stored slices and lessons `update_patients` will need."""
    model = batch.version.model
    since = patient.recompute_from
    runs = find_slice_runs(model.layout, patient.facts, patient.episodes, since, batch.now)
    overtaken_runs = _find_overtaken_runs(batch, patient)
    processed_until = patient.processed_until
    if since < processed_until and _may_change_lessons(batch, patient):
        # The past has changed, as by a late fact or a correction, so any recent lesson may have to be replaced.
        lessons_from = since - batch.lesson_reach
        return UpdatePlan(runs, [(lessons_from, NEVER)], lessons_from, None, overtaken_runs)
    next_release = next_release_time(model, patient.episodes, processed_until, batch.scope)
    slice_spans = _find_due_spans(batch, patient.episodes, processed_until, next_release)
    resumed_from = None
    if since < processed_until or batch.now - since > MIN_BACKFILL_AGE or overtaken_runs:
        # The latest slices may be rewritten, or must show whether the patient has been getting risks.
        first_time = min([since - 2 * model.layout.step, *(first for first, last in slice_spans if last == NEVER)])
        slice_spans = [*((first, last) for first, last in slice_spans if last != NEVER), (first_time, NEVER)]
    elif model.trajectory and runs and runs[0].closed.start:
        resumed_from = runs[0].start + (runs[0].closed.start - 1) * model.layout.step
    return UpdatePlan(runs, slice_spans, None, next_release, overtaken_runs, resumed_from)


def _may_change_lessons(batch: BatchContext, patient: PatientSnapshot) -> bool:
    """Return False if a change to the past is only to slices that have yet to give a lesson, as a late result's is."""
    if not patient.keeps_episodes or patient.last_lesson_due >= patient.processed_until:
        return True
    shortest_delay = min(interval.release_delay for interval in batch.version.model.intervals)
    return patient.recompute_from + shortest_delay < patient.processed_until


def _find_overtaken_runs(batch: BatchContext, patient: PatientSnapshot) -> list[SliceRun]:
    """Return each episode's slices up to when an undated diagnosis became known, if that was within this batch.

    Such a diagnosis takes the whole episode out of risk. But the slices that closed before it came were given a risk,
    and a replay, whose batch may span a day, must record those as a live service would have.
    """
    layout = batch.version.model.layout
    runs = []
    for episode in patient.episodes:
        if not all(episode.labelled):
            seemed_at_risk_until = find_apparent_risk_end(layout, patient.facts, episode)
            if seemed_at_risk_until > max(episode.at_risk_until, patient.processed_until, batch.scope.served_from):
                slice_count = -(-(min(seemed_at_risk_until, batch.now) - episode.start) // layout.step)
                runs.append(SliceRun(patient.facts, episode.start, range(slice_count), None, episode.start_known))
    return [run for run in runs if run.closed]


def _find_due_spans(
    batch: BatchContext, episodes: Sequence[Episode], since: int, next_release: int
) -> list[tuple[int, int]]:
    """Return the stored slices whose lessons have fallen due since a time, as spans of their end times."""
    model = batch.version.model
    if next_release >= batch.now:
        return []
    for episode in episodes:
        for interval in model.intervals if episode.discharges else ():
            if (
                find_release_cutoff(episode, interval, since)
                <= episode.start
                < find_release_cutoff(episode, interval, batch.now)
            ):
                return [(ALWAYS, NEVER)]  # after a long stay, the lessons that waited for its end come all at once
    if batch.now - since > model.layout.step:
        return [(since - batch.lesson_reach, NEVER)]
    return [(since - interval.release_delay, batch.now - interval.release_delay) for interval in model.intervals]
