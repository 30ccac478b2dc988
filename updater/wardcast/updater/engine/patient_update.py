"""Works out some patients' new slices, lessons, risks and timers. It is pure: `patient_processor` does the SQL.

A *slice* is one time step of an *episode* (a period at risk), and a *lesson* is a slice with its label, for the model
to learn from. A lesson is *released*, or falls *due*, once its horizon and the time allowed for a late diagnosis have
passed. Start at `update_patients`, which carries out the plans that `update_plan` makes.

All times are ms since the epoch. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wardcast.features.episodes import latest_episode_with_outcome
from wardcast.features.layout import Layout
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers
from wardcast.features.stays import StayEnding, last_activity_time
from wardcast.learning.lesson_log import NO_LESSONS, LessonLog
from wardcast.learning.lessons import (
    LessonRequest,
    derive_lessons,
    find_corrections,
    next_release_time,
)
from wardcast.records.facts import KNOWN
from wardcast.records.times import ALWAYS, MINUTE, NEVER
from wardcast.scoring.current_risk import (
    CurrentRisk,
    compute_current_risks,
    explain_absent_risk,
    note_data_after_silence,
    note_death,
)
from wardcast.scoring.scored_runs import ScoredSlices, filter_beliefs, score_slices
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.slice_changes import find_changed_slices, find_withdrawn_slices
from wardcast.updater.engine.clock import RevisionSchedule
from wardcast.updater.engine.update_plan import MIN_BACKFILL_AGE, BatchContext, PatientSnapshot, UpdatePlan

BACKFILL_MUTE_PERIOD = 15 * MINUTE
"""A patient raises no alert until their history has stopped arriving for this long."""


@dataclass(slots=True)
class PatientUpdate:
    """What to store in a patient's row. The last four fields are the new values of those in `PatientSnapshot`."""

    risk: CurrentRisk
    timer: int  # update them again once the clock has passed this time, even if no event comes
    last_lesson_due: int
    backfilled_at: int
    retention_review_at: int
    diagnosed_at: int | None


class GroupUpdate(NamedTuple):
    """What to store for a group of patients."""

    appended_slices: SliceBatch  # sorted; each ends after all that are stored of its patient
    rewritten_slices: SliceBatch  # sorted; the new and changed slices of the other patients
    lessons: LessonLog  # to append to the log
    patients: list[PatientUpdate]
    latest_slices: SliceBatch  # sorted; for hidden nodes, the one before each current slice, but for `resumed_from`


def update_patients(
    batch: BatchContext,
    patients: Sequence[PatientSnapshot],
    plans: Sequence[UpdatePlan],
    stored_slices: SliceBatch,
    stored_lessons: LessonLog,
) -> GroupUpdate:
    """Bring some patients up to `batch.now`, and return what must be stored.

    Args:
        batch: The model version, the clock and the scope.
        patients: Their facts and previous states, in the order of the ids that `stored_slices` has.
        plans: What `plan_update` returned for each.
        stored_slices: Their stored slices that the plans ask for, sorted.
        stored_lessons: Their lessons of the slices from their plan's `lessons_from` on, oldest first.

    """
    changed, risks = _score_patients(batch, patients, plans, stored_slices)
    slices = SliceBatch.concatenate([stored_slices, changed]).sort()
    lessons = _find_new_lessons(batch, patients, plans, slices, stored_lessons)
    backfilled = _find_backfilled_patients(batch, changed, slices)
    last_due_times = _find_last_due_times(batch, stored_lessons)
    updates = []
    for number, (patient_id, patient, plan) in enumerate(zip(slices.patient_ids, patients, plans, strict=True)):
        backfilled_at = batch.now if number in backfilled else patient.backfilled_at
        last_lesson_due = max(patient.last_lesson_due, last_due_times.get(patient_id, ALWAYS))
        updates.append(_update_patient(batch, patient, plan, risks[number], backfilled_at, last_lesson_due))

    last_stored_times = np.full(len(patients), ALWAYS)
    np.maximum.at(last_stored_times, stored_slices.patients, stored_slices["time"])
    is_patient_rewritten = np.zeros(len(patients), np.bool_)
    is_patient_rewritten[changed.patients[changed["time"] <= last_stored_times[changed.patients]]] = True
    is_rewritten = is_patient_rewritten[changed.patients]
    appended = changed.select(~is_rewritten) if is_rewritten.any() else changed
    latest = _select_latest_slices(batch, plans, slices)
    return GroupUpdate(appended, changed.select(is_rewritten), lessons, updates, latest)


def _select_latest_slices(batch: BatchContext, plans: Sequence[UpdatePlan], slices: SliceBatch) -> SliceBatch:
    """Return the slices whose beliefs the patients' next updates will carry on, unless their past changes."""
    model = batch.version.model
    wanted = [
        (patient, run.start + (run.closed.stop - 1) * model.layout.step)
        for patient, plan in enumerate(plans if model.trajectory else ())
        for run in plan.runs
        if run.as_of is not None and run.closed.stop and (run.closed or plan.resumed_from is None)
    ]
    rows = slices.find_rows(*np.array(wanted).T) if wanted else np.empty(0, np.int64)
    return slices.select(rows[rows >= 0])


def _score_patients(
    batch: BatchContext, patients: Sequence[PatientSnapshot], plans: Sequence[UpdatePlan], stored: SliceBatch
) -> tuple[SliceBatch, list[CurrentRisk]]:
    """Return the slices that must be written, sorted, and each patient's current risk."""
    version = batch.version
    episodes_by_patient = [patient.episodes for patient in patients]
    changed = []
    covered_rows = np.empty(0, np.int64)
    if scored := _score_runs(batch, [plan.runs for plan in plans], stored):
        beliefs_before, beliefs_after = filter_beliefs(version, scored, stored)
        risks = compute_current_risks(version, episodes_by_patient, scored, beliefs_after)
        covered_rows = scored.match.stored_rows[scored.rows.is_closed]
        if len(covered_rows):
            changed.append(find_changed_slices(version, scored, (beliefs_before, beliefs_after), stored, batch.scope))
    else:
        risks = [explain_absent_risk(version, episodes) for episodes in episodes_by_patient]
    recompute_times = np.array([patient.recompute_from for patient in patients])
    changed.append(find_withdrawn_slices(stored, covered_rows, recompute_times))
    if overtaken := _score_runs(batch, [plan.overtaken_runs for plan in plans], stored):
        changed.insert(0, _record_overtaken_slices(batch, patients, overtaken, stored))  # so the others replace them
    return SliceBatch.concatenate(changed).sort(), risks


def _score_runs(
    batch: BatchContext, runs_by_patient: Sequence[Sequence[SliceRun]], stored: SliceBatch
) -> ScoredSlices | None:
    """Score all the patients' runs together, or return None if they have none."""
    runs = [run for patient_runs in runs_by_patient for run in patient_runs]
    if not runs:
        return None
    run_patients = [patient for patient, patient_runs in enumerate(runs_by_patient) for _ in patient_runs]
    extracted = batch.version.model.extractor.extract(runs, batch.scope.outages)
    return score_slices(batch.version, extracted, run_patients, stored)


def _update_patient(
    batch: BatchContext,
    patient: PatientSnapshot,
    plan: UpdatePlan,
    risk: CurrentRisk,
    backfilled_at: int,
    last_lesson_due: int,
) -> PatientUpdate:
    """Return a patient's row, given the risk that their slices give them."""
    model = batch.version.model
    layout = model.layout
    now = batch.now
    episodes = patient.episodes

    listed_until = NEVER  # if a lack of data ended their episode but more has come, the ward lists them until then
    if episodes and episodes[-1].ending == StayEnding.SILENT:
        risk, listed_until = note_data_after_silence(layout, risk, patient.facts, now)
    risk = note_death(layout, risk, patient.facts, now)

    # The timer fires when the muting of alerts ends, so that a risk that is still high raises its alert.
    muted_until = backfilled_at + BACKFILL_MUTE_PERIOD
    unmute_timer = muted_until - 1 if now < muted_until and risk.probabilities else NEVER

    # The next timer is the earliest thing that happens without a new event.
    next_release = plan.next_release
    if next_release is None or next_release < now:
        next_release = next_release_time(model, episodes, now, batch.scope)
    timer = min(next_release, _find_episode_timer(layout, patient, now), listed_until, unmute_timer)

    return PatientUpdate(
        risk=risk,
        timer=timer,
        last_lesson_due=last_lesson_due,
        backfilled_at=backfilled_at,
        retention_review_at=_schedule_retention_review(batch, patient),
        diagnosed_at=_date_diagnosis(batch, patient),
    )


def _record_overtaken_slices(
    batch: BatchContext, patients: Sequence[PatientSnapshot], scored: ScoredSlices, stored: SliceBatch
) -> SliceBatch:
    """Return the slices of overtaken runs that closed in this batch, with their recorded risks and as not at risk."""
    beliefs = filter_beliefs(batch.version, scored, stored)
    slices = find_changed_slices(batch.version, scored, beliefs, stored, batch.scope)
    processed_until = np.array([patient.processed_until for patient in patients])
    overtaken = slices.select(slices["is_served"] & (slices["time"] >= processed_until[slices.patients]))
    overtaken["is_at_risk"][:] = False
    return overtaken


def _find_new_lessons(
    batch: BatchContext,
    patients: Sequence[PatientSnapshot],
    plans: Sequence[UpdatePlan],
    slices: SliceBatch,
    stored_lessons: LessonLog,
) -> LessonLog:
    """Return the lessons released since the last update and, if the past has changed, those that correct old ones."""
    requests = []
    for number, (patient, plan) in enumerate(zip(patients, plans, strict=True)):
        if plan.lessons_from is not None:
            requests.append(LessonRequest(number, patient.episodes, since=plan.lessons_from))
        elif plan.next_release is not None and plan.next_release < batch.now:
            requests.append(LessonRequest(number, patient.episodes, released_from=patient.processed_until))
    if not requests:
        return NO_LESSONS
    wanted = derive_lessons(batch.version.model, slices, requests, batch.now, batch.scope, stored_lessons.latest_rows)
    return find_corrections(wanted, stored_lessons, slices.patient_ids)


def _find_last_due_times(batch: BatchContext, lessons: LessonLog) -> dict[str, int]:
    """Return when the last of each patient's lessons is due for release."""
    if not len(lessons):
        return {}
    release_delays = np.array([interval.release_delay for interval in batch.version.model.intervals])
    due_times = lessons.times + release_delays[lessons.intervals]
    order = due_times.argsort()
    return dict(zip(lessons.patient_ids[order].tolist(), due_times[order].tolist(), strict=True))


def _find_backfilled_patients(batch: BatchContext, changed: SliceBatch, slices: SliceBatch) -> set[int]:
    """Return the patients whose `changed` slices are old history being loaded, which should raise no alert yet.

    An admission that comes a little late is not, nor is a correction for a patient with recent recorded risks.
    """
    is_old_history = changed["is_at_risk"] & ~changed["is_served"] & (changed["time"] < batch.now - MIN_BACKFILL_AGE)
    if not is_old_history.any():
        return set()
    is_recently_served = slices["is_served"] & (slices["time"] > batch.now - 2 * batch.version.model.layout.step)
    return set(changed.patients[is_old_history].tolist()) - set(slices.patients[is_recently_served].tolist())


def _find_episode_timer(layout: Layout, patient: PatientSnapshot, now: int) -> int:
    """Return the time after which the clock alone changes a patient's episodes or slices.

    A timer fires once the clock is past it, so one that must fire at a time is set 1 ms before.
    """
    timers = [NEVER]
    known_times = patient.facts[:, KNOWN]
    if len(known_times) and known_times[known_times.argmax()] > now:  # a fact dated in the future comes into force
        timers.append(int(known_times[known_times > now].min()) - 1)
    if not patient.episodes or patient.episodes[-1].end != NEVER:
        return min(timers)

    episode = patient.episodes[-1]
    limits = layout.spec.episode
    timers.append(episode.start + layout.longest_episode - 1)
    if limits.silence:
        timers.append(last_activity_time(layout, patient.facts, now) + limits.silence)
    if limits.first_data and now <= episode.start + limits.first_data:
        timers.append(episode.start + limits.first_data)
    if coming_slices := closed_slice_numbers(layout, episode, now, NEVER):
        # A slice is complete at its end, and closes just after, once nothing more can bear that time.
        slice_end = episode.start + coming_slices[0] * layout.step
        timers.append(slice_end - 1 if now < slice_end else slice_end)
    return min(timers)


def _schedule_retention_review(batch: BatchContext, patient: PatientSnapshot) -> int:
    """Return the time from which retention counts the age of a patient's oldest data. It never moves later here.

    That is the end of their first episode or, if they have none, when they were first heard of.
    """
    scheduled = NEVER if patient.processed_until == ALWAYS else patient.retention_review_at
    if patient.episodes:
        return min(scheduled, patient.episodes[0].end)
    return min(scheduled, max(batch.now, batch.scope.kept_from))


def _date_diagnosis(batch: BatchContext, patient: PatientSnapshot) -> int | None:
    """Return when a patient's latest outcome was first seen, or None if they have had none.

    It is rounded up to the next scheduled revision, so that it does not depend on where a replay's batches end.
    """
    episode = latest_episode_with_outcome(patient.episodes)
    if not episode:
        return None
    if patient.diagnosed_at is not None and patient.diagnosed_at >= episode.start:
        return patient.diagnosed_at
    return RevisionSchedule(batch.version.model.spec.learning.revise_every).round_up(batch.now)
