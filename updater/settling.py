"""Brings patients' slices, lessons and risks up to date with their facts and the clock."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple, cast

from sqlalchemy import Connection

from updater.attribution import Change
from updater.share import EVERYONE, Share
from wardcast.model.chart import Chart, as_array
from wardcast.model.episodes import Episode, find_episodes, first_difference
from wardcast.model.facts import KNOWN, Fact
from wardcast.model.lessons import Lesson, next_release, replacements, standing_lessons
from wardcast.model.risk import current_risk
from wardcast.model.runs import closed_numbers, find_runs
from wardcast.model.scoring import score_runs
from wardcast.model.slices import Scope, Slice, changed_slices
from wardcast.model.stays import last_heard
from wardcast.model.times import ALWAYS, NEVER
from wardcast.model.version import ModelVersion
from wardcast.store import charts, lessons, slices
from wardcast.store.models import StoredModel
from wardcast.store.patients import Last, Settled

_IDLE_CHARTS = 4000
"""Charts kept in memory for patients whom the clock no longer affects, or who are another worker's."""


class _Reading(NamedTuple):
    chart: Chart
    episodes: tuple[Episode, ...]
    derived: Sequence[Fact]  # those of its facts that follow from notes
    commit: int  # the patient's, when this was read. Any other means that another worker has changed them
    taught_until: int = ALWAYS  # when its last stored lesson is due; after now only if the label lag has grown


class Settler:
    """Keeps a short chart for each patient. All else is read from the store, so forgetting is always safe."""

    def __init__(self, stored: StoredModel) -> None:
        self._id, self._model, self._layout = stored.id, stored.model, stored.model.layout
        self._reach = max(interval.delay for interval in stored.model.intervals) + self._layout.step
        self._active: dict[str, _Reading] = {}
        self._idle: OrderedDict[str, _Reading] = OrderedDict()
        self._share = EVERYONE

    def take_share(self, share: Share) -> None:
        """Forget the patients who have passed to another worker."""
        if share.own != self._share.own:
            self._active = {patient: reading for patient, reading in self._active.items() if share.has(patient)}
        self._share = share

    def settle(
        self,
        connection: Connection,
        version: ModelVersion,
        patients: Mapping[str, Last],
        changes: Mapping[str, Change],
        now: int,
        scope: Scope,
    ) -> list[Settled]:
        """Move patients from when they were last settled to `now`."""
        model, layout = self._model, self._layout
        read = {p: self._read(connection, p, changes.get(p), last, now) for p, last in patients.items()}
        known = {p: since for p, (_, since) in read.items() if patients[p].commit}
        stored = slices.since(connection, self._id, {p: since - self._reach for p, since in known.items()})
        taught = lessons.latest(
            connection, self._id, {p: since - self._reach for p, since in known.items() if since < patients[p].clock}
        )
        runs = {p: find_runs(layout, own.chart.facts, own.episodes, since, now) for p, (own, since) in read.items()}
        scores = score_runs(version, [run for own in runs.values() for run in own])

        new_slices: list[tuple[str, Slice]] = []
        new_lessons: list[tuple[str, Lesson]] = []
        risks = []
        for patient, ((chart, episodes, derived, commit, taught_until), since) in read.items():
            own, scored = stored.get(patient, {}), list(islice(scores, len(runs[patient])))
            changed = changed_slices(version, scored, own, since, scope)
            own.update((new.time, new) for new in changed)
            new_slices += [(patient, new) for new in changed]
            if since < (was := patients[patient].clock):
                latest = taught[patient]
                wanted = standing_lessons(model, episodes, own, now, scope, since=since - self._reach, released=latest)
                new_lessons += [(patient, new) for new in replacements(wanted, latest, own)]
                taught_until = max([taught_until, *(time + model.intervals[i].delay for time, i in latest)])
            else:
                released = standing_lessons(model, episodes, own, now, scope, released_from=was)
                new_lessons += [(patient, new) for new in released]
            wake = self._wake(chart, episodes, now, scope)
            risks.append(Settled(patient, commit + 1, current_risk(version, episodes, scored, own), wake))
            trimmed = chart.trimmed(layout, episodes, now)
            self._keep(patient, _Reading(trimmed, episodes, derived, commit + 1, taught_until), wake)
        slices.save(connection, self._id, new_slices)
        lessons.add(connection, self._id, new_lessons)
        return risks

    def _read(
        self, connection: Connection, patient: str, change: Change | None, last: Last, now: int
    ) -> tuple[_Reading, int]:
        """Return a patient's chart and episodes, and the time from which their slices need working out."""
        layout, (commit, was) = self._layout, last
        kept = self._active.pop(patient, None) or self._idle.pop(patient, None)
        if kept and kept.commit == commit and not (change and change.whole):
            chart, since, derived = cast(Chart | None, kept.chart), NEVER, kept.derived
            if change and change.noted:
                derived = charts.derived(connection, self._id, layout.spec, patient)
                chart, since = kept.chart.changed(layout, [*change.added, *derived], [*change.removed, *kept.derived])
            elif change:
                chart, since = kept.chart.changed(layout, change.added, change.removed)
            if chart:
                episodes = find_episodes(layout, chart.facts, now)
                reshaped = first_difference(kept.episodes, episodes)
                reading = _Reading(chart, episodes, derived, commit, kept.taught_until)
                if reshaped >= was and not any(closed_numbers(layout, e, since, was) for e in episodes):
                    return reading, was if kept.taught_until < was else was - 1
                if min(since, reshaped) > chart.floor or chart.floor == ALWAYS:
                    return reading, min(since, reshaped)
        new = change if change and not (commit or change.whole) else None
        derived = charts.derived(connection, self._id, layout.spec, patient) if not new or new.noted else []
        chart = Chart(
            as_array(layout, [*(new.added if new else charts.stated(connection, self._id, patient)), *derived])
        )
        return _Reading(chart, find_episodes(layout, chart.facts, now), derived, commit), ALWAYS

    def _wake(self, chart: Chart, episodes: Sequence[Episode], now: int, scope: Scope) -> int:
        """Return the time after which the clock alone changes something for this patient."""
        layout, facts = self._layout, chart.facts
        ahead = facts[facts[:, KNOWN] > now, KNOWN]
        times = [
            next_release(self._model, episodes, now, scope),
            int(ahead.min()) - 1 if len(ahead) else NEVER,
        ]
        if episodes and (episode := episodes[-1]).end == NEVER:
            times.append(episode.start + layout.longest - 1)
            if silence := layout.spec.episode.silence:
                times.append(last_heard(layout, facts, now) + silence)
            if numbers := closed_numbers(layout, episode, now, NEVER):
                # A slice is complete at its end, and closes just after, once nothing more can bear that time.
                end = episode.start + numbers[0] * layout.step
                times.append(end - 1 if now < end else end)
        return min(times)

    def _keep(self, patient: str, reading: _Reading, wake: int) -> None:
        (self._active if wake != NEVER and self._share.has(patient) else self._idle)[patient] = reading
        if len(self._idle) > _IDLE_CHARTS:
            self._idle.popitem(last=False)
