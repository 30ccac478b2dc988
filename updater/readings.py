"""Keeps a short chart for each patient. All else is read from the store, so forgetting is always safe."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from updater.attribution import Change
from updater.share import EVERYONE, Share
from wardcast.model.chart import Chart, as_array
from wardcast.model.episodes import Episode, find_episodes, first_difference
from wardcast.model.runs import closed_numbers
from wardcast.model.slices import Scope
from wardcast.model.times import ALWAYS, NEVER
from wardcast.store import charts
from wardcast.store.charts import Noted
from wardcast.store.models import StoredModel
from wardcast.store.patients import Last

_IDLE_CHARTS = 4000
"""Charts kept in memory for patients whom the clock no longer affects, or who are another worker's."""
_UNCHANGED = Change()


class Reading(NamedTuple):
    chart: Chart
    episodes: tuple[Episode, ...]
    noted: Noted
    last: tuple[int, int]  # the patient's commit and clock then. Any others mean that someone else has changed them
    taught_until: int = ALWAYS  # when its last stored lesson is due; after now only if the label lag has grown


class Readings:
    def __init__(self, stored: StoredModel) -> None:
        self._id, self._layout = stored.id, stored.model.layout
        self._active: dict[str, Reading] = {}
        self._idle: OrderedDict[str, Reading] = OrderedDict()
        self._share = EVERYONE

    def take_share(self, share: Share) -> None:
        """Forget the patients who have passed to another worker."""
        if share.own != self._share.own:
            self._active = {patient: reading for patient, reading in self._active.items() if share.has(patient)}
        self._share = share

    def keep(self, patient: str, reading: Reading, wake: int) -> None:
        (self._active if wake != NEVER and self._share.has(patient) else self._idle)[patient] = reading
        if len(self._idle) > _IDLE_CHARTS:
            self._idle.popitem(last=False)

    def take(
        self,
        connection: Connection,
        patients: Mapping[str, Last],
        changes: Mapping[str, Change],
        now: int,
        scope: Scope,
    ) -> dict[str, tuple[Reading, int]]:
        """Return each patient's chart and episodes, and the time from which their slices need working out."""
        own = {patient: changes.get(patient, _UNCHANGED) for patient in patients}
        kept = {
            patient: reading
            for patient, last in patients.items()
            if (reading := self._active.pop(patient, None) or self._idle.pop(patient, None))
            and reading.last == last[:2]
            and not own[patient].whole
        }
        new = {patient for patient, last in patients.items() if not (last.commit or own[patient].whole)}
        unknown = [patient for patient in patients if own[patient].noted or not (patient in kept or patient in new)]
        noted = {patient: reading.noted for patient, reading in kept.items()}
        noted |= charts.noted_of_each(connection, self._id, self._layout.spec, unknown)
        found = {}
        for patient, last in patients.items():
            change, notes = own[patient], noted.get(patient, Noted())
            if patient in kept and (continued := self._continued(kept[patient], change, notes, now, scope)):
                found[patient] = continued
            else:
                stated = change.added if patient in new else charts.stated(connection, self._id, patient)
                chart = Chart(as_array(self._layout, [*stated, *notes.facts]))
                found[patient] = Reading(chart, self._episodes(chart, now, scope), notes, last[:2]), ALWAYS
        return found

    def _continued(
        self, kept: Reading, change: Change, noted: Noted, now: int, scope: Scope
    ) -> tuple[Reading, int] | None:
        """Return None if the change reaches back to facts that the chart has forgotten."""
        layout, was, added, removed = self._layout, kept.last[1], change.added, change.removed
        if change.noted:
            added, removed = [*added, *noted.facts], [*removed, *kept.noted.facts]
        chart, since = kept.chart.changed(layout, added, removed) if added or removed else (kept.chart, NEVER)
        if not chart:
            return None
        reshaped = first_difference(kept.episodes, episodes := self._episodes(chart, now, scope))
        reading = Reading(chart, episodes, noted, kept.last, kept.taught_until)
        if reshaped >= was and (since >= was or not any(closed_numbers(layout, e, since, was) for e in episodes)):
            return reading, was if kept.taught_until < was else was - 1
        since = min(since, reshaped)
        return (reading, since) if since > chart.floor or chart.floor == ALWAYS else None

    def _episodes(self, chart: Chart, now: int, scope: Scope) -> tuple[Episode, ...]:
        return tuple([one for one in find_episodes(self._layout, chart.facts, now) if one.end >= scope.kept_from])
