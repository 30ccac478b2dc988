"""Deletes the old data of a group of patients, with one pass over the group at each step. `retention` picks the group.

An *episode* is a patient's period at risk. Data is old if it is from before the *cutoff*, and bears on no episode that
ended later.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, DAY, NEVER
from wardcast.spec.scores import find_rule_lookbacks
from wardcast.store.privacy import removal
from wardcast.store.records import aliases, patients, resources
from wardcast.store.registry.models import StoredModel
from wardcast.versions.model import Model

_RECHECK_AFTER = 7 * DAY
"""How soon to look again at a patient who is still heard of, but has no episode."""


def expire_patients(
    connection: Connection, stored: StoredModel, patient_ids: Sequence[str], cutoff: int, last_cutoff: int
) -> None:
    """Delete each patient whose data is all from before `cutoff`, and of each other patient only the part that is.

    A long backlog is worked through with one cutoff after another, up to `last_cutoff`.
    """
    checkpoints = patients.lock(connection, stored.id, patient_ids)
    kept_episodes = {
        state.patient: [episode for episode in state.risk.episodes if episode.end >= cutoff]
        for state in patients.find_all(connection, stored.id, patient_ids)
    }
    # Of the rechecks that fall within a backlog, the last does the work of them all.
    recheck_time = cutoff + _RECHECK_AFTER * max(1, (last_cutoff - 1 - cutoff) // _RECHECK_AFTER)
    expired_ids = []
    keep_from_by_patient = {}
    next_reviews = {}
    for patient_id, checkpoint in checkpoints.items():
        episodes = kept_episodes.get(patient_id, [])
        if checkpoint.clock < cutoff and not episodes:
            expired_ids.append(patient_id)
            continue
        keep_from_by_patient[patient_id] = min([cutoff, *(episode.start for episode in episodes)])
        next_reviews[patient_id] = episodes[0].end if episodes else max(cutoff, min(checkpoint.clock, recheck_time))
    if keep_from_by_patient:
        _trim_patients(connection, stored, keep_from_by_patient)
        patients.mark_reviewed(connection, stored.id, next_reviews)
    if expired_ids:
        _remove_patients(connection, stored.id, expired_ids, cutoff)


def _remove_patients(connection: Connection, model_id: int, patient_ids: Sequence[str], now: int) -> None:
    """Delete some patients under all their ids. The facts of one who was merged away stay, as the survivor's."""
    all_ids = set(aliases.load_for_patients(connection, model_id, patient_ids))
    merged_away_ids = set(patient_ids) - all_ids
    removal.remove_history(connection, model_id, all_ids | merged_away_ids, NEVER)
    removal.remove_patient_rows(connection, model_id, merged_away_ids)
    removal.remove_patient(connection, model_id, all_ids, now)


def _trim_patients(connection: Connection, stored: StoredModel, keep_from_by_patient: Mapping[str, int]) -> None:
    """Delete each patient's slices from before a time of their own, and the measurements that no later one reads."""
    patient_ids_by_time = defaultdict[int, list[str]](list)
    for patient_id, keep_from in keep_from_by_patient.items():
        patient_ids_by_time[keep_from].append(patient_id)
    for keep_from, patient_ids in patient_ids_by_time.items():
        removal.remove_history(connection, stored.id, patient_ids, keep_from)

    lookback = _longest_lookback(stored.model)
    # An id that was merged away has the survivor's facts, so it is trimmed only with the survivor, by their episodes.
    aliases_by_id = aliases.load_for_patients(connection, stored.id, keep_from_by_patient)
    known_before = {sent_id: keep_from_by_patient[alias.patient] - lookback for sent_id, alias in aliases_by_id.items()}
    _remove_old_measurements(connection, stored, known_before)


def _remove_old_measurements(connection: Connection, stored: StoredModel, known_before: Mapping[str, int]) -> None:
    """Delete the resources that hold nothing but measurements known before the time that is given for their patient id.

    Markers, such as stays and diagnoses, are kept, since they may shape a later episode. An old report is kept as one,
    without the sentences that were quoted from it.
    """
    layout = stored.model.layout
    measurements = {name for name, number in layout.variable_numbers.items() if not layout.is_marker[number]}

    def is_old_measurement(resource: Resource) -> bool:
        limit = known_before[resource.patient or ""]
        is_old = all(fact.variable in measurements and fact.known < limit for fact in resource.facts)
        return is_old and bool(resource.facts) and not resource.deferred

    def is_old_report(resource: Resource) -> bool:
        return any(quote.fact.known < known_before[resource.patient or ""] for quote in resource.quotes)

    for batch in resources.stream_for_patients(connection, stored.id, known_before):
        plain = batch.plain
        is_measurement = np.array([name in measurements for name in plain.variable_names], np.bool_)
        limits = np.array([known_before[sent_id] for sent_id in plain.patient_ids], np.int64)
        is_old_row = is_measurement[plain.rows["variable"]] & (plain.rows["known"] < limits[plain.rows["patient"]])
        old_objects = [entry for entry in batch.objects if is_old_measurement(entry.resource)]
        old_reports = [entry for entry in batch.objects if is_old_report(entry.resource)]
        expired = batch.select_plain(is_old_row)._replace(objects=[*old_objects, *old_reports])
        resources.remove(connection, stored.id, expired)
        undated = ALWAYS  # the time is only for tombstones, and a report has a patient
        resources.add(connection, stored.id, [replace(entry.resource, deferred=()) for entry in old_reports], undated)


def _longest_lookback(model: Model) -> int:
    """Return how long before an episode a measurement can bear on it, as an input or through an outcome's rule."""
    spec = model.spec
    rule_lookbacks = [
        length + (outcome.recurs_after or 0)
        for outcome in spec.outcomes.values()
        if outcome.rule
        for length in find_rule_lookbacks(outcome.rule, spec.lookbacks).values()
    ]
    return int(max([spec.episode.lookback, model.layout.score_lookbacks.max(), *rule_lookbacks]))
