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
from wardcast.model.facts import KNOWN
from wardcast.model.lessons import Lesson, next_release, replacements, standing_lessons
from wardcast.model.risk import current_risk, heard_again
from wardcast.model.runs import closed_numbers, find_runs
from wardcast.model.scoring import score_runs
from wardcast.model.slices import Scope, Slice, changed_slices
from wardcast.model.stays import Ending, last_heard
from wardcast.model.times import ALWAYS, HOUR, MINUTE, NEVER
from wardcast.model.version import ModelVersion
from wardcast.store import charts, lessons, slices
from wardcast.store.charts import Noted
from wardcast.store.models import StoredModel
from wardcast.store.patients import Last, Settled

MUTED_FOR = 15 * MINUTE
"""A patient raises no alert until their history has stopped arriving for this long."""
_IDLE_CHARTS = 4000
"""Charts kept in memory for patients whom the clock no longer affects, or who are another worker's."""


class _Reading(NamedTuple):
    chart: Chart
    episodes: tuple[Episode, ...]
    noted: Noted
    last: tuple[int, int]  # the patient's commit and clock then. Any others mean that someone else has changed them
    taught_until: int = ALWAYS  # when its last stored lesson is due; after now only if the label lag has grown


def _is_back_fill(changed: Sequence[Slice], stored: Mapping[int, Slice], now: int, step: int) -> bool:
    """An admission that comes a little late is not, nor a correction for a patient whose risks are being served."""
    if not any(new.findings and not new.record and new.time < now - HOUR for new in changed):
        return False
    return not any(one.record and one.time > now - 2 * step for one in stored.values())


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
        read = {p: self._read(connection, p, changes.get(p), last, now, scope) for p, last in patients.items()}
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
        for patient, ((chart, episodes, noted, _, taught_until), since) in read.items():
            commit, was, filled, review = patients[patient]
            own, scored = stored.get(patient, {}), list(islice(scores, len(runs[patient])))
            changed = changed_slices(version, scored, own, since, scope)
            own.update((new.time, new) for new in changed)
            new_slices += [(patient, new) for new in changed]
            if since < was:
                latest = taught[patient]
                wanted = standing_lessons(model, episodes, own, now, scope, since=since - self._reach, released=latest)
                new_lessons += [(patient, new) for new in replacements(wanted, latest, own)]
                taught_until = max([taught_until, *(time + model.intervals[i].delay for time, i in latest)])
            else:
                released = standing_lessons(model, episodes, own, now, scope, released_from=was)
                new_lessons += [(patient, new) for new in released]
            risk, wake = current_risk(version, episodes, scored, own), self._wake(chart, episodes, now, scope)
            if _is_back_fill(changed, own, now, layout.step):
                filled = now
            if episodes and episodes[-1].ending == Ending.SILENT:
                risk, until = heard_again(layout, risk, chart.facts, now)
                wake = min(wake, until)
            if now < filled + MUTED_FOR and risk.probabilities:
                wake = min(wake, filled + MUTED_FOR - 1)
            review = min(review, episodes[0].end if episodes else max(now, scope.kept_from))
            risks.append(Settled(patient, commit + 1, risk, wake, filled, review, noted.card))
            trimmed = chart.trimmed(layout, episodes, now)
            self._keep(patient, _Reading(trimmed, episodes, noted, (commit + 1, now), taught_until), wake)
        slices.save(connection, self._id, new_slices)
        lessons.add(connection, self._id, new_lessons)
        return risks

    def _read(
        self, connection: Connection, patient: str, change: Change | None, last: Last, now: int, scope: Scope
    ) -> tuple[_Reading, int]:
        """Return a patient's chart and episodes, and the time from which their slices need working out."""
        layout, (commit, was, *_) = self._layout, last

        def episodes_in(chart: Chart) -> tuple[Episode, ...]:
            return tuple([one for one in find_episodes(layout, chart.facts, now) if one.end >= scope.kept_from])

        kept = self._active.pop(patient, None) or self._idle.pop(patient, None)
        if kept and kept.last == (commit, was) and not (change and change.whole):
            chart, since, noted = cast(Chart | None, kept.chart), NEVER, kept.noted
            if change and change.noted:
                noted = charts.noted(connection, self._id, layout.spec, patient)
                added, removed = [*change.added, *noted.facts], [*change.removed, *kept.noted.facts]
                chart, since = kept.chart.changed(layout, added, removed)
            elif change:
                chart, since = kept.chart.changed(layout, change.added, change.removed)
            if chart:
                reshaped = first_difference(kept.episodes, episodes := episodes_in(chart))
                reading = _Reading(chart, episodes, noted, kept.last, kept.taught_until)
                if reshaped >= was and not any(closed_numbers(layout, e, since, was) for e in episodes):
                    return reading, was if kept.taught_until < was else was - 1
                if min(since, reshaped) > chart.floor or chart.floor == ALWAYS:
                    return reading, min(since, reshaped)
        new = change if change and not (commit or change.whole) else None
        noted = charts.noted(connection, self._id, layout.spec, patient) if not new or new.noted else Noted()
        stated = new.added if new else charts.stated(connection, self._id, patient)
        chart = Chart(as_array(layout, [*stated, *noted.facts]))
        return _Reading(chart, episodes_in(chart), noted, (commit, was)), ALWAYS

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
