"""Brings patients' slices, lessons and risks up to date with their facts and the clock."""

from collections.abc import Mapping, Sequence
from itertools import islice

from sqlalchemy import Connection

from wardcast.features.episodes import Episode, latest_episode_with_outcome
from wardcast.features.fact_window import FactWindow
from wardcast.features.slice_runs import closed_slice_numbers, find_slice_runs
from wardcast.features.stays import StayEnding, last_activity_time
from wardcast.learning.lessons import Lesson, derive_lessons, find_corrections, next_release_time
from wardcast.records.facts import KNOWN
from wardcast.records.times import ALWAYS, HOUR, MINUTE, NEVER
from wardcast.scoring.current_risk import compute_current_risk, note_data_after_silence
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.slices import Slice, SliceScope, find_changed_slices
from wardcast.store.learning import lessons
from wardcast.store.records import slices
from wardcast.store.records.patients import PatientCheckpoint, PatientState
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.attribution import PatientChange
from wardcast.updater.engine.patient_cache import CachedPatient, PatientCache
from wardcast.versions.version import ModelVersion

BACKFILL_MUTE_PERIOD = 15 * MINUTE
"""A patient raises no alert until their history has stopped arriving for this long."""


def _is_back_fill(changed: Sequence[Slice], stored: Mapping[int, Slice], now: int, step: int) -> bool:
    """An admission that comes a little late is not, nor a correction for a patient whose risks are being served."""
    if not any(new.findings and not new.prediction_log and new.time < now - HOUR for new in changed):
        return False
    return not any(one.prediction_log and one.time > now - 2 * step for one in stored.values())


class PatientProcessor:
    def __init__(self, stored: StoredModel) -> None:
        self._id, self._model, self._layout = stored.id, stored.model, stored.model.layout
        self._reach = max(interval.release_delay for interval in stored.model.intervals) + self._layout.step
        self.patient_cache = PatientCache(stored)

    def process_patients(
        self,
        connection: Connection,
        version: ModelVersion,
        patients: Mapping[str, PatientCheckpoint],
        changes: Mapping[str, PatientChange],
        now: int,
        scope: SliceScope,
    ) -> list[PatientState]:
        """Move patients from when they were last settled to `now`."""
        model, layout = self._model, self._layout
        read = self.patient_cache.check_out(connection, patients, changes, now, scope)
        known = {p: since for p, (_, since) in read.items() if patients[p].commit}
        releases = {
            p: next_release_time(model, own.episodes, since, scope)
            for p, (own, since) in read.items()
            if since >= patients[p].clock
        }
        spans = [(p, *span) for p, since in known.items() for span in self._spans(since, releases.get(p), now)]
        stored = slices.load_in_spans(connection, self._id, spans)
        taught = lessons.load_latest(
            connection, self._id, {p: since - self._reach for p, since in known.items() if since < patients[p].clock}
        )
        runs = {
            p: find_slice_runs(layout, own.fact_window.facts, own.episodes, since, now)
            for p, (own, since) in read.items()
        }
        scores = score_runs(version, [run for own in runs.values() for run in own], scope.outages)

        new_slices: list[tuple[str, Slice]] = []
        new_lessons: list[tuple[str, Lesson]] = []
        risks = []
        for patient, ((chart, episodes, noted, _, taught_until), since) in read.items():
            commit, was, filled, review, diagnosed = patients[patient]
            own, scored = stored.get(patient, {}), list(islice(scores, len(runs[patient])))
            changed = find_changed_slices(version, scored, own, since, scope)
            own.update((new.time, new) for new in changed)
            new_slices += [(patient, new) for new in changed]
            if since < was:
                latest = taught[patient]
                wanted = derive_lessons(model, episodes, own, now, scope, since=since - self._reach, released=latest)
                new_lessons += [(patient, new) for new in find_corrections(wanted, latest, own)]
                taught_until = max([taught_until, *(time + model.intervals[i].release_delay for time, i in latest)])
            elif releases[patient] < now:
                released = derive_lessons(model, episodes, own, now, scope, released_from=was)
                new_lessons += [(patient, new) for new in released]
            if (release := releases.get(patient)) is None or release < now:
                release = next_release_time(model, episodes, now, scope)
            risk, wake = (
                compute_current_risk(version, episodes, scored, own),
                min(release, self._wake(chart, episodes, now)),
            )
            if _is_back_fill(changed, own, now, layout.step):
                filled = now
            if episodes and episodes[-1].ending == StayEnding.SILENT:
                risk, until = note_data_after_silence(layout, risk, chart.facts, now)
                wake = min(wake, until)
            if now < filled + BACKFILL_MUTE_PERIOD and risk.probabilities:
                wake = min(wake, filled + BACKFILL_MUTE_PERIOD - 1)
            review = NEVER if was == ALWAYS else review
            review = min(review, episodes[0].end if episodes else max(now, scope.kept_from))
            diagnosed = self._diagnosed(episodes, diagnosed, now)
            risks.append(PatientState(patient, commit + 1, risk, wake, filled, review, noted.banner, diagnosed))
            trimmed = chart.trim(layout, episodes, now)
            self.patient_cache.put(
                patient, CachedPatient(trimmed, episodes, noted, (commit + 1, now), taught_until), wake
            )
        slices.save(connection, self._id, new_slices)
        lessons.add(connection, self._id, new_lessons)
        return risks

    def _diagnosed(self, episodes: Sequence[Episode], before: int | None, now: int) -> int | None:
        """Return when a patient's latest outcome was first seen, given what was noted `before`.

        It is the time of the next revision, which does not depend on where a replay's batches end.
        """
        if not (episode := latest_episode_with_outcome(episodes)):
            return None
        if before is not None and before >= episode.start:
            return before
        return now + -now % self._model.spec.learning.revise_every

    def _spans(self, since: int, release: int | None, now: int) -> list[tuple[int, int]]:
        """Return the slices to read: the latest, to carry the belief on, and those whose lessons are due.

        `release` is None where a change reaches back, so that any recent lesson may be replaced.
        """
        latest = since - 2 * self._layout.step
        if release is not None and release >= now:
            return [(latest, NEVER)]
        if release is None or now - since > self._layout.step:
            return [(since - self._reach, NEVER)]
        return [
            (latest, NEVER),
            *((since - interval.release_delay, now - interval.release_delay) for interval in self._model.intervals),
        ]

    def _wake(self, chart: FactWindow, episodes: Sequence[Episode], now: int) -> int:
        """Return the time after which the clock alone changes a patient's episodes or slices."""
        layout, known = self._layout, chart.facts[:, KNOWN]
        times = [int(known[known > now].min()) - 1 if len(known) and known[known.argmax()] > now else NEVER]
        if episodes and (episode := episodes[-1]).end == NEVER:
            times.append(episode.start + layout.longest_episode - 1)
            if silence := layout.spec.episode.silence:
                times.append(last_activity_time(layout, chart.facts, now) + silence)
            if (first_data := layout.spec.episode.first_data) and now <= episode.start + first_data:
                times.append(episode.start + first_data)
            if numbers := closed_slice_numbers(layout, episode, now, NEVER):
                # A slice is complete at its end, and closes just after, once nothing more can bear that time.
                end = episode.start + numbers[0] * layout.step
                times.append(end - 1 if now < end else end)
        return min(times)
