"""Turns slices into lessons once their labels are known, and corrects lessons when the facts change.

A *lesson* is a labelled training example: one slice, and whether the outcome began in one interval after it. It is
*released* at the interval's end plus the label lag, whatever its label. Releasing onsets as soon as they are recorded
would make every recent stretch look like an outbreak. A label at discharge is released after a fixed wait, or once the
discharge and the label lag have passed if that is later.

A *slice* is one time step of a patient's *episode*, or period at risk, and its *findings* are its binned features. An
*interval* is a stretch after it, such as 6 to 12 hours. The *label lag* is how long an onset's record may take to
arrive. *Facts* are the patient's timed values.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask, States
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.episodes import Episode
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.learning.lesson_log import NO_LESSONS, LessonKey, LessonLog
from wardcast.model.definitions import OutcomeInterval
from wardcast.records.horizons import DISCHARGE
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.slices import SliceScope
from wardcast.versions.model import Model


class LessonRequest(NamedTuple):
    """Which of one patient's lessons to derive."""

    patient: int  # their place among the `patient_ids` of the slices
    episodes: Sequence[Episode]
    since: int = ALWAYS  # only those of slices that end from this time on
    released_from: int = ALWAYS  # only those that are released from this time on


class SliceLabels(NamedTuple):
    """The labels of some ranges of slices, laid end to end. A slice that has no label has the weight 0."""

    owners: Ints  # which of the ranges each slice is in
    numbers: Ints  # its place in its episode
    labels: States
    weights: Floats


def label_episodes(
    model: Model, episodes: Sequence[Episode], interval: OutcomeInterval, now: int, scope: SliceScope
) -> SliceLabels:
    """Label, for one interval, each episode's slices whose lessons are released before `now`. It has a range each."""
    ranges = []
    for episode in episodes:
        since = find_release_cutoff(episode, interval, scope.learns_from)
        until = find_release_cutoff(episode, interval, now)
        numbers = _narrow(model, episode, _find_teaching_slices(model, episode, scope), since, until)
        ranges.append((episode, interval, numbers))
    return _label_slices(model, ranges)


def derive_lessons(
    model: Model,
    slices: SliceBatch,
    requests: Sequence[LessonRequest],
    now: int,
    scope: SliceScope,
    released: Collection[LessonKey] = (),
) -> LessonLog:
    """Return the lessons that some patients' current facts imply, and that are released before `now`.

    They are in order of request, episode, interval and time.

    Args:
        model: The model that the lessons are for.
        slices: The patients' closed slices, sorted.
        requests: Whose lessons, and which.
        now: The updater's present time, which in a replay is in the past.
        scope: Which slices may give lessons.
        released: Lessons that are already stored. They stay released even if the label lag has since grown.

    """
    taught_patient_ids = {patient_id for patient_id, _, _ in released}
    ranges = []
    details = []  # of each range
    for patient, episodes, since, released_from in requests:
        may_be_early = slices.patient_ids[patient] in taught_patient_ids
        released_from = max(released_from, scope.learns_from)
        for episode in episodes:
            teaching = _find_teaching_slices(model, episode, scope)
            for interval_number, interval in enumerate(model.intervals):
                first_end = max(since, find_release_cutoff(episode, interval, released_from))
                due_before = find_release_cutoff(episode, interval, now)
                until = due_before
                if may_be_early:
                    until = find_release_cutoff(episode, interval, now + interval.outcome_spec.label_lag)
                if numbers := _narrow(model, episode, teaching, first_end, until):
                    ranges.append((episode, interval, numbers))
                    details.append((patient, interval_number, episode.start, due_before))
    if not ranges:
        return NO_LESSONS

    owners, slice_numbers, labels, weights = _label_slices(model, ranges)
    patients, intervals, episode_starts, due_cutoffs = np.array(details, np.int64)[owners].T
    times = episode_starts + slice_numbers * model.layout.step
    patient_ids = np.array(slices.patient_ids, np.object_)[patients]
    is_released = times < due_cutoffs
    if released:
        early = ~is_released
        keys = zip(patient_ids[early].tolist(), times[early].tolist(), intervals[early].tolist(), strict=True)
        is_released[early] = [key in released for key in keys]

    labelled = np.flatnonzero(is_released & (weights != 0))
    slice_rows = slices.find_rows(patients[labelled], times[labelled])
    if (slice_rows < 0).any():
        raise LookupError("A lesson is due for a slice that is not stored.")
    can_teach = slices["is_at_risk"][slice_rows] & (slices["eligibility"][slice_rows] == ELIGIBLE)
    taught = labelled[can_teach]
    records = slices.records.take(slice_rows[can_teach])
    return _build_log(records, patient_ids[taught], intervals[taught], labels[taught], weights[taught])


def find_corrections(wanted: LessonLog, stored: LessonLog, patient_ids: Sequence[str]) -> LessonLog:
    """Return the lessons to append so that the latest `stored` one for each slice and interval is the `wanted` one.

    The log is never edited. A stored lesson that is wrong is taken back by a copy with a negative weight, which any
    replacement follows. The patients come in the order of `patient_ids`, each with their corrections first.
    """
    if not len(stored):
        return wanted
    latest_rows = stored.latest_rows
    latest = stored if len(latest_rows) == len(stored) else stored.select(np.array(list(latest_rows.values())))
    unmatched_rows = dict(wanted.latest_rows)
    matches = np.array([unmatched_rows.pop(key, -1) for key in latest_rows])
    new_rows = np.array(list(unmatched_rows.values()), np.int64)

    is_wanted = matches >= 0
    is_right = is_wanted.copy()
    if is_wanted.any():
        is_right[is_wanted] = _teach_the_same(latest, is_wanted.nonzero()[0], wanted, matches[is_wanted])
    wrong_rows = np.flatnonzero(~is_right & (latest.weights > 0))
    replaced_rows = np.flatnonzero(~is_right & is_wanted)
    if not (len(wrong_rows) or len(replaced_rows)):
        return wanted.select(new_rows)

    wrong = latest.select(wrong_rows)
    taken_back = _as_correction(replace(wrong, weights=-wrong.weights), is_late=np.zeros(len(wrong), np.bool_))
    right = replace(wanted.select(matches[replaced_rows]), is_discarded=latest.is_discarded[replaced_rows])
    replacements = _as_correction(right, is_late=(right.labels > latest.labels[replaced_rows]) & right.is_served)
    appended = LessonLog.concatenate([taken_back, replacements, wanted.select(new_rows)])
    places = np.concatenate([wrong_rows, replaced_rows, len(latest) + new_rows])
    patient_numbers = {patient_id: number for number, patient_id in enumerate(patient_ids)}
    patients = np.array([patient_numbers[patient_id] for patient_id in appended.patient_ids])
    return appended.select(np.lexsort((places, patients)))


def next_release_time(model: Model, episodes: Sequence[Episode], now: int, scope: SliceScope) -> int:
    """Return when a patient's next lesson is released, or `NEVER` if none is to come."""
    step = model.layout.step
    released_from = max(now, scope.learns_from)
    next_release = NEVER
    for episode in episodes:
        teaching = _find_teaching_slices(model, episode, scope)
        for interval in model.intervals:
            pending_from = find_release_cutoff(episode, interval, released_from)
            number = max(teaching.start, -((episode.start - pending_from) // step))
            if number < teaching.stop:
                slice_end = episode.start + number * step
                release = episode.release_time(interval.outcome, interval.outcome_spec, slice_end, interval.until)
                next_release = min(next_release, release)
    return next_release


def find_release_cutoff(episode: Episode, interval: OutcomeInterval, time: int) -> int:
    """Return the time before which an episode's slices must end, for their lessons to be released before `time`."""
    if episode.discharges and episode.discharge_time(interval.outcome) + interval.outcome_spec.label_lag >= time:
        return ALWAYS
    return time - interval.release_delay


def _find_teaching_slices(model: Model, episode: Episode, scope: SliceScope) -> range:
    """Return the numbers of an episode's slices that may ever give lessons, whenever those are released."""
    at_risk = closed_slice_numbers(model.layout, episode, ALWAYS, NEVER)
    return range(model.spec.learning.from_slice, min(at_risk.stop, scope.max_elapsed // model.layout.step + 1))


def _narrow(model: Model, episode: Episode, numbers: range, since: int, until: int) -> range:
    """Return those of an episode's slice numbers whose slices end in [since, until)."""
    step = model.layout.step
    first = -((episode.start - since) // step)  # rounded up
    stop = -((episode.start - until) // step)
    return range(max(numbers.start, first), min(numbers.stop, stop))


def _label_slices(model: Model, ranges: Sequence[tuple[Episode, OutcomeInterval, range]]) -> SliceLabels:
    """Label the slices of each (episode, interval, slice numbers).

    This is the one path from facts to labels, for fitting and for the updater.
    """
    step = model.layout.step
    sizes = [len(numbers) for _, _, numbers in ranges]
    labels = np.zeros(sum(sizes), np.int8)
    weights = np.ones(len(labels))
    offsets = []  # of each range: what turns its rows into slice numbers
    first_row = 0
    for episode, interval, numbers in ranges:
        offset = numbers.start - first_row
        slice_ends = range(episode.start + numbers.start * step, episode.start + numbers.stop * step, step)
        for place, label, share in episode.label_last_slices(
            interval.outcome, slice_ends, interval.after, interval.until
        ):
            labels[first_row + place] = label
            weights[first_row + place] = share
        if interval.until == DISCHARGE:
            weights[first_row : first_row + len(numbers)] *= list(map(interval.weigh_slice, numbers))
        offsets.append(offset)
        first_row += len(numbers)
    owners = np.arange(len(ranges)).repeat(sizes)
    return SliceLabels(owners, np.arange(len(labels)) + np.array(offsets, np.int64)[owners], labels, weights)


def _build_log(
    records: NDArray[np.void], patient_ids: NDArray[np.object_], intervals: Ints, labels: States, weights: Floats
) -> LessonLog:
    """Return a new lesson for each record of a slice."""
    rows = np.arange(len(records))
    values = records["values"]
    if records["state_beliefs"].shape[1]:  # in the order that `unpack_for_lessons` takes
        state_hazards = records["state_hazards"][rows, intervals]
        values = np.column_stack([values, records["number"], records["state_beliefs"], state_hazards])
    no_flags = np.zeros(len(records), np.bool_)
    return LessonLog(
        patient_ids=patient_ids,
        times=records["time"],
        intervals=intervals,
        findings=records["findings"],
        values=values,
        labels=labels,
        weights=weights,
        hazards=records["hazards"][rows, intervals],
        is_served=records["is_served"],
        is_late=no_flags,
        is_discarded=no_flags,
        served_versions=records["version"] * records["is_served"],
        served_numbers=records["number"],
        served_findings=records["served_findings"],
        served_values=records["served_values"],
        served_beliefs=records["served_belief"],
    )


def _teach_the_same(first: LessonLog, first_rows: Ints, second: LessonLog, second_rows: Ints) -> Mask:
    """Return, for each pair of rows, whether its two lessons would teach a predictor the same."""
    is_same: Mask = first.labels[first_rows] == second.labels[second_rows]
    is_same &= first.weights[first_rows] == second.weights[second_rows]
    is_same &= (first.findings[first_rows] == second.findings[second_rows]).all(axis=1)
    if first.values.size:  # by their bits, since a missing value is NaN
        is_same &= (first.values[first_rows].view(np.int64) == second.values[second_rows].view(np.int64)).all(axis=1)
    return is_same


def _as_correction(lessons: LessonLog, is_late: Mask) -> LessonLog:
    """Return lessons as they are appended after a slice's first, which alone counts as served."""
    count = len(lessons)
    return replace(
        lessons, is_late=is_late, is_served=np.zeros(count, np.bool_), served_versions=np.zeros(count, np.int64)
    )
