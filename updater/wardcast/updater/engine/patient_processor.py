"""Brings a group of patients up to date in the store: loads what each needs, updates them, and saves the results.

The rules are in `update_plan` and `patient_update`. This module holds the SQL around them, with one query for the
whole group at each step. `Updater` calls it with the patients already locked.

A patient's *checkpoint* says when they were last processed. A *slice* is one time step of their stay, and a *lesson* is
a slice with its label, to train on. The `scope` says which slices get a recorded risk, and which give lessons.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.features.run_batch import SLICES_IN_A_GROUP
from wardcast.learning.lesson_log import LessonLog
from wardcast.scoring.slice_batch import SliceBatch
from wardcast.scoring.slices import SliceScope
from wardcast.store.learning import lessons
from wardcast.store.records import patients, slices
from wardcast.store.records.patients import PatientCheckpoint, PatientState
from wardcast.store.records.slice_blocks import SliceBlock, pack_blocks
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.attribution import PatientChange
from wardcast.updater.engine.patient_cache import CachedPatient, PatientCache
from wardcast.updater.engine.patient_update import PatientUpdate, update_patients
from wardcast.updater.engine.update_plan import BatchContext, PatientSnapshot, UpdatePlan, plan_update
from wardcast.versions.version import ModelVersion


class _PlannedPatient(NamedTuple):
    patient_id: str
    cached: CachedPatient
    snapshot: PatientSnapshot
    plan: UpdatePlan


class PatientProcessor:
    """Updates the patients of one model, and keeps their recent facts in memory from batch to batch."""

    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._layout = stored.model.layout
        self.patient_cache = PatientCache(stored)

    def process_patients(
        self,
        connection: Connection,
        version: ModelVersion,
        checkpoints: Mapping[str, PatientCheckpoint],
        changes: Mapping[str, PatientChange],
        now: int,
        scope: SliceScope,
    ) -> list[PatientState]:
        """Move patients from their checkpoints to `now`, store their slices, lessons and risks, and return the states.

        `checkpoints` has every patient to process, by id. `changes` has those whose facts this batch has changed.
        """
        batch = BatchContext(version, now, scope)
        checked_out = self.patient_cache.check_out(connection, checkpoints, changes, now, scope)
        planned = []
        for patient_id, (cached, recompute_from) in checked_out.items():
            snapshot = _take_snapshot(cached, checkpoints[patient_id], recompute_from)
            planned.append(_PlannedPatient(patient_id, cached, snapshot, plan_update(batch, snapshot)))

        states = []
        for group in _group_by_slice_count(planned):
            states += self._process_group(connection, batch, group)
        patients.save(connection, self._stored.id, now, self._stored.labels.changes, states)
        return states

    def _process_group(
        self, connection: Connection, batch: BatchContext, group: Sequence[_PlannedPatient]
    ) -> list[PatientState]:
        """Update some patients together, store their slices and lessons, and return their states."""
        model_id = self._stored.id
        stored_slices, stored_lessons = self._load_history(connection, group)
        snapshots = [patient.snapshot for patient in group]
        update = update_patients(batch, snapshots, [patient.plan for patient in group], stored_slices, stored_lessons)
        slices.append(connection, model_id, update.appended_slices)
        slices.rewrite(connection, model_id, update.rewritten_slices)
        lessons.add(connection, model_id, update.lessons)
        latest_slices = {block.patient_id: block for block in pack_blocks(update.latest_slices)}
        return [
            self._check_in(patient, patient_update, latest_slices.get(patient.patient_id), batch.now)
            for patient, patient_update in zip(group, update.patients, strict=True)
        ]

    def _load_history(self, connection: Connection, group: Sequence[_PlannedPatient]) -> tuple[SliceBatch, LessonLog]:
        """Return the stored slices and lessons that the plans ask for."""
        slice_spans = []
        remembered_slices = []
        lessons_from = {}
        for patient_id, cached, _, plan in group:
            if not cached.commit:  # a new patient has nothing stored
                continue
            slice_spans += [(patient_id, since, until) for since, until in plan.slice_spans]
            if cached.latest_slice and cached.latest_slice.last_time == plan.resumed_from:
                remembered_slices.append(cached.latest_slice)
            elif plan.resumed_from is not None:
                slice_spans.append((patient_id, plan.resumed_from, plan.resumed_from))
            if plan.lessons_from is not None:
                lessons_from[patient_id] = plan.lessons_from
        patient_ids = [patient.patient_id for patient in group]
        stored_slices = slices.load_batch(connection, self._stored, patient_ids, slice_spans, remembered_slices)
        stored_lessons = lessons.load_since(connection, self._stored.id, self._stored.model, lessons_from)
        return stored_slices, stored_lessons

    def _check_in(
        self, patient: _PlannedPatient, update: PatientUpdate, latest_slice: SliceBlock | None, now: int
    ) -> PatientState:
        """Put an updated patient back in the cache under their next commit number, and return the row to store."""
        patient_id, cached, _, _ = patient
        commit = cached.commit + 1
        refreshed = CachedPatient(
            fact_window=cached.fact_window.trim(self._layout, cached.episodes, now),
            episodes=cached.episodes,
            derived=cached.derived,
            commit=commit,
            clock=now,
            last_lesson_due=update.last_lesson_due,
            latest_slice=latest_slice or (None if patient.plan.resumed_from is None else cached.latest_slice),
        )
        self.patient_cache.put(patient_id, refreshed, update.timer)
        return PatientState(
            patient_id,
            commit,
            update.risk,
            timer=update.timer,
            backfilled_at=update.backfilled_at,
            retention_review_at=update.retention_review_at,
            banner=cached.derived.banner,
            diagnosed_at=update.diagnosed_at,
        )


def _group_by_slice_count(planned: Sequence[_PlannedPatient]) -> Iterator[Sequence[_PlannedPatient]]:
    """Split patients into consecutive groups with a few thousand slices to score, so that the arrays stay small."""
    group_start = 0
    slice_count = 0
    for group_end, patient in enumerate(planned, start=1):
        for run in patient.plan.runs:
            slice_count += len(run.closed)
        if slice_count >= SLICES_IN_A_GROUP or group_end == len(planned):
            yield planned[group_start:group_end]
            group_start = group_end
            slice_count = 0


def _take_snapshot(cached: CachedPatient, checkpoint: PatientCheckpoint, recompute_from: int) -> PatientSnapshot:
    """Join what the cache and the patient's stored row hold, for the pure functions."""
    return PatientSnapshot(
        facts=cached.fact_window.facts,
        episodes=cached.episodes,
        processed_until=checkpoint.clock,
        recompute_from=recompute_from,
        last_lesson_due=cached.last_lesson_due,
        backfilled_at=checkpoint.backfilled_at,
        retention_review_at=checkpoint.retention_review_at,
        diagnosed_at=checkpoint.diagnosed_at,
        keeps_episodes=cached.keeps_episodes,
    )
