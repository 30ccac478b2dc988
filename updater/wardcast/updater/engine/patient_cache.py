"""Keeps each patient's recent facts in memory, so that an event costs the same however long the stay has been.

`PatientProcessor` checks patients out, updates them, and puts them back. The store is the truth: a patient who is
missing here, or whom another worker has changed, is read from it again. So dropping an entry is always safe.

A *fact* is one timed value, an *episode* is a period at risk, and a *slice* is one time step of it. A slice becomes a
*lesson* (training example) after its horizon and the *label lag*, the time allowed for a diagnosis to be recorded.
`ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.arrays import Floats
from wardcast.features.episodes import Episode, earliest_difference_time
from wardcast.features.fact_window import FactWindow
from wardcast.features.slice_runs import closed_slice_numbers
from wardcast.records.facts import join_facts, pack_facts
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.slices import SliceScope
from wardcast.store.records import patient_records
from wardcast.store.records.patient_records import DerivedRecord
from wardcast.store.records.patients import PatientCheckpoint
from wardcast.store.records.slice_blocks import SliceBlock
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import batched
from wardcast.updater.engine.attribution import PatientChange
from wardcast.updater.engine.partition_assignment import ALL_PARTITIONS, PartitionAssignment

_MAX_IDLE_PATIENTS = 4000
"""How many patients are kept who have no timer, or who are another worker's."""
_PATIENTS_IN_A_LOAD = 32
"""How many patients' stored blocks are in memory at once. A long monitored stay has megabytes of them."""
_NO_CHANGE = PatientChange()
_NOTHING_DERIVED = DerivedRecord()


class CachedPatient(NamedTuple):
    """What is held in memory for a patient. It is valid only while their stored row has the same commit and clock."""

    fact_window: FactWindow  # their facts, less those too old to matter to coming slices
    episodes: tuple[Episode, ...]
    derived: DerivedRecord  # the facts and banner that follow from several resources together, such as bed moves
    commit: int  # how many times their row has been written
    clock: int  # the time that they have been brought up to
    last_lesson_due: int = ALWAYS  # when their last stored lesson is due; after `clock` only if the label lag has grown
    keeps_episodes: bool = False  # set as they are checked out, if the batch leaves their episodes as they were
    latest_slice: SliceBlock | None = None  # a copy of their last closed one, if hidden nodes carry its belief on


class PatientCache:
    """Holds all of this worker's patients who have a timer, and the most recently used of the others."""

    def __init__(self, stored: StoredModel) -> None:
        self._model_id = stored.id
        self._layout = stored.model.layout
        self._active: dict[str, CachedPatient] = {}
        self._idle: OrderedDict[str, CachedPatient] = OrderedDict()  # least recently used first
        self._assignment = ALL_PARTITIONS

    def set_assignment(self, assignment: PartitionAssignment) -> None:
        """Note which partitions this worker owns, and forget the patients who have passed to another."""
        if assignment.owned_partitions != self._assignment.owned_partitions:
            self._active = {
                patient_id: cached for patient_id, cached in self._active.items() if assignment.owns_patient(patient_id)
            }
        self._assignment = assignment

    def put(self, patient_id: str, cached: CachedPatient, timer: int) -> None:
        """Keep a patient who has just been updated. `timer` is when the clock next affects them, or `NEVER`."""
        if timer != NEVER and self._assignment.owns_patient(patient_id):
            self._active[patient_id] = cached
        else:
            self._idle[patient_id] = cached
        if len(self._idle) > _MAX_IDLE_PATIENTS:
            self._idle.popitem(last=False)

    def check_out(
        self,
        connection: Connection,
        checkpoints: Mapping[str, PatientCheckpoint],
        changes: Mapping[str, PatientChange],
        now: int,
        scope: SliceScope,
    ) -> dict[str, tuple[CachedPatient, int]]:
        """Take patients out of the cache, or load them, and apply this batch's `changes` to their facts.

        Return each one's entry, and the time from which their slices must be worked out: `ALWAYS` if they were loaded.
        """
        hits = {}
        new_ids = set()
        ids_to_derive = []
        for patient_id, checkpoint in checkpoints.items():
            change = changes.get(patient_id, _NO_CHANGE)
            cached = self._active.pop(patient_id, None) or self._idle.pop(patient_id, None)
            if not change.needs_full_reload:
                if cached and cached.commit == checkpoint.commit and cached.clock == checkpoint.clock:
                    hits[patient_id] = cached
                if not checkpoint.commit:
                    new_ids.add(patient_id)
            if change.deferred_changed or not (patient_id in hits or patient_id in new_ids):
                ids_to_derive.append(patient_id)

        derived_records = {}
        if ids_to_derive:
            spec = self._layout.spec
            derived_records = patient_records.load_derived_records(connection, self._model_id, spec, ids_to_derive)

        checked_out = {}
        for patient_id, cached in hits.items():
            derived = derived_records.setdefault(patient_id, cached.derived)
            if updated := self._apply_change(cached, changes.get(patient_id, _NO_CHANGE), derived, now, scope):
                checked_out[patient_id] = updated
        if len(checked_out) == len(checkpoints):
            return checked_out

        new_facts = [(patient_id, changes.get(patient_id, _NO_CHANGE).added) for patient_id in new_ids]
        ids_to_load = sorted(checkpoints.keys() - checked_out.keys() - new_ids)
        for patient_id, direct_facts in chain(new_facts, self._load_direct_facts(connection, ids_to_load)):
            derived = derived_records.get(patient_id, _NOTHING_DERIVED)
            window = FactWindow.from_facts(self._layout, self._add_derived(direct_facts, derived))
            window, episodes = self._find_kept_episodes(window, now, scope)
            checkpoint = checkpoints[patient_id]
            loaded = CachedPatient(window, episodes, derived, checkpoint.commit, checkpoint.clock)
            checked_out[patient_id] = (loaded, ALWAYS)
        return {patient_id: checked_out[patient_id] for patient_id in checkpoints}

    def _load_direct_facts(self, connection: Connection, patient_ids: list[str]) -> Iterator[tuple[str, Floats]]:
        for group in batched(patient_ids, _PATIENTS_IN_A_LOAD):
            yield from patient_records.load_direct_fact_arrays(connection, self._model_id, self._layout, group).items()

    def _add_derived(self, facts: Floats, derived: DerivedRecord) -> Floats:
        return join_facts(facts, pack_facts(derived.facts, self._layout.variable_numbers)) if derived.facts else facts

    def _apply_change(
        self, cached: CachedPatient, change: PatientChange, derived: DerivedRecord, now: int, scope: SliceScope
    ) -> tuple[CachedPatient, int] | None:
        """Return a cached patient after a change, and the time from which their slices must be worked out.

        Return None if the change reaches back to facts that the window has dropped, so that they must be loaded.
        """
        layout = self._layout
        added = change.added
        removed = change.removed
        if change.deferred_changed:
            added = self._add_derived(added, derived)
            removed = self._add_derived(removed, cached.derived)
        window, facts_changed_from = cached.fact_window.apply_changes(layout, added, removed)
        if not window:
            return None

        window, episodes = self._find_kept_episodes(window, now, scope)
        is_same = episodes is cached.episodes
        episodes_changed_from = NEVER if is_same else earliest_difference_time(cached.episodes, episodes)
        keeps_episodes = is_same or episodes == cached.episodes
        updated = CachedPatient(
            window,
            episodes,
            derived,
            cached.commit,
            cached.clock,
            cached.last_lesson_due,
            keeps_episodes,
            cached.latest_slice,
        )
        changes_closed_slices = episodes_changed_from < cached.clock or (
            facts_changed_from < cached.clock
            and any(closed_slice_numbers(layout, episode, facts_changed_from, cached.clock) for episode in episodes)
        )
        if changes_closed_slices:
            changed_from = min(facts_changed_from, episodes_changed_from)
            is_in_window = changed_from > window.complete_after or window.complete_after == ALWAYS
            return (updated, changed_from) if is_in_window else None
        if cached.last_lesson_due >= cached.clock:
            # The label lag has grown, so lessons that are already stored will fall due again. Starting just before the
            # clock counts as a change to the past, which compares them with the stored ones and so repeats none.
            return updated, cached.clock - 1
        return updated, cached.clock

    def _find_kept_episodes(
        self, window: FactWindow, now: int, scope: SliceScope
    ) -> tuple[FactWindow, tuple[Episode, ...]]:
        """Return the window, which remembers them, and a patient's episodes less those that retention has deleted."""
        window, episodes = window.with_episodes(self._layout, now)
        if scope.kept_from != ALWAYS and any(episode.end < scope.kept_from for episode in episodes):
            episodes = tuple([episode for episode in episodes if episode.end >= scope.kept_from])
        return window, episodes
