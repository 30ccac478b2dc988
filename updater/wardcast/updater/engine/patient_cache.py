"""Keeps a short chart for each patient. All else is read from the store, so forgetting is always safe."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.episodes import Episode, earliest_difference_time, find_episodes
from wardcast.features.fact_window import FactWindow, facts_to_array
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import SliceScope
from wardcast.store.records import patient_records
from wardcast.store.records.patient_records import DerivedRecord
from wardcast.store.records.patients import PatientCheckpoint
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.attribution import PatientChange
from wardcast.updater.engine.partition_assignment import ALL_PARTITIONS, PartitionAssignment

_IDLE_CHARTS = 4000
"""Charts kept in memory for patients whom the clock no longer affects, or who are another worker's."""
_UNCHANGED = PatientChange()


class CachedPatient(NamedTuple):
    fact_window: FactWindow
    episodes: tuple[Episode, ...]
    deferred: DerivedRecord
    commit_and_clock: tuple[
        int, int
    ]  # the patient's commit and clock then. Any others mean that someone else has changed them
    last_lesson_due: int = ALWAYS  # when its last stored lesson is due; after now only if the label lag has grown


class PatientCache:
    def __init__(self, stored: StoredModel) -> None:
        self._id, self._layout = stored.id, stored.model.layout
        self._active: dict[str, CachedPatient] = {}
        self._idle: OrderedDict[str, CachedPatient] = OrderedDict()
        self._share = ALL_PARTITIONS

    def set_assignment(self, share: PartitionAssignment) -> None:
        """Forget the patients who have passed to another worker."""
        if share.owned_partitions != self._share.owned_partitions:
            self._active = {
                patient: reading for patient, reading in self._active.items() if share.owns_patient(patient)
            }
        self._share = share

    def put(self, patient: str, reading: CachedPatient, wake: int) -> None:
        (self._active if wake != NEVER and self._share.owns_patient(patient) else self._idle)[patient] = reading
        if len(self._idle) > _IDLE_CHARTS:
            self._idle.popitem(last=False)

    def check_out(
        self,
        connection: Connection,
        patients: Mapping[str, PatientCheckpoint],
        changes: Mapping[str, PatientChange],
        now: int,
        scope: SliceScope,
    ) -> dict[str, tuple[CachedPatient, int]]:
        """Return each patient's chart and episodes, and the time from which their slices need working out."""
        own = {patient: changes.get(patient, _UNCHANGED) for patient in patients}
        kept = {
            patient: reading
            for patient, last in patients.items()
            if (reading := self._active.pop(patient, None) or self._idle.pop(patient, None))
            and reading.commit_and_clock == last[:2]
            and not own[patient].needs_full_reload
        }
        new = {patient for patient, last in patients.items() if not (last.commit or own[patient].needs_full_reload)}
        unknown = [
            patient for patient in patients if own[patient].deferred_changed or not (patient in kept or patient in new)
        ]
        noted = {patient: reading.deferred for patient, reading in kept.items()}
        noted |= patient_records.load_derived_records(connection, self._id, self._layout.spec, unknown)
        found = {}
        for patient, last in patients.items():
            change, notes = own[patient], noted.get(patient, DerivedRecord())
            if patient in kept and (continued := self._continued(kept[patient], change, notes, now, scope)):
                found[patient] = continued
            else:
                stated = (
                    change.added if patient in new else patient_records.load_direct_facts(connection, self._id, patient)
                )
                chart = FactWindow(facts_to_array(self._layout, [*stated, *notes.facts]))
                found[patient] = CachedPatient(chart, self._episodes(chart, now, scope), notes, last[:2]), ALWAYS
        return found

    def _continued(
        self, kept: CachedPatient, change: PatientChange, noted: DerivedRecord, now: int, scope: SliceScope
    ) -> tuple[CachedPatient, int] | None:
        """Return None if the change reaches back to facts that the chart has forgotten."""
        layout, was, added, removed = self._layout, kept.commit_and_clock[1], change.added, change.removed
        if change.deferred_changed:
            added, removed = [*added, *noted.facts], [*removed, *kept.deferred.facts]
        chart, since = (
            kept.fact_window.apply_changes(layout, added, removed) if added or removed else (kept.fact_window, NEVER)
        )
        if not chart:
            return None
        reshaped = earliest_difference_time(kept.episodes, episodes := self._episodes(chart, now, scope))
        reading = CachedPatient(chart, episodes, noted, kept.commit_and_clock, kept.last_lesson_due)
        if reshaped >= was and (since >= was or not any(closed_slice_numbers(layout, e, since, was) for e in episodes)):
            return reading, was if kept.last_lesson_due < was else was - 1
        since = min(since, reshaped)
        return (reading, since) if since > chart.complete_after or chart.complete_after == ALWAYS else None

    def _episodes(self, chart: FactWindow, now: int, scope: SliceScope) -> tuple[Episode, ...]:
        return tuple([one for one in find_episodes(self._layout, chart.facts, now) if one.end >= scope.kept_from])
