"""Scores challengers against what was served, on episodes that began after they were fitted."""

from collections.abc import Mapping

import numpy as np
from sqlalchemy import Connection

from wardcast.evaluation import gate
from wardcast.store.feeds import outages
from wardcast.store.learning import diagnosis_counts, lesson_arrays
from wardcast.store.learning.jobs import ChallengerTrial
from wardcast.store.registry.models import StoredModel
from wardcast.versions.version import ModelVersion


def score_lessons(
    connection: Connection, stored: StoredModel, trial: ChallengerTrial, fielded: Mapping[str, ModelVersion], clock: int
) -> bool:
    """Add the lessons released since the last call to their episodes' sums. Return whether there were any."""
    model, broken, found = stored.model, outages.load_broken_spans(connection, stored), False
    for i, interval in enumerate(model.intervals):
        if (
            until := min(
                clock - interval.release_delay, lesson_arrays.outcome_feed_confirmed_until(connection, stored, i)
            )
        ) <= trial.cursors[i]:
            continue
        own, trial.cursors[i] = lesson_arrays.load_served_lessons(
            connection, stored, i, trial.cursors[i], until, broken
        )
        if not len(own):
            continue
        found, starts = True, own.times - own.slice_numbers * model.layout.step
        rows = np.flatnonzero(starts > trial.began)
        if not len(rows):
            continue
        risks = (version.predictors[i].predict_hazards(own.select(rows).features) for version in fielded.values())
        onset_weight = diagnosis_counts.count_recent(connection, stored, clock)[interval.outcome].onset_weight
        shares = own.weights[rows] * np.where(own.labels[rows], onset_weight, 1.0)
        parts = np.hstack(
            [gate.compute_contributions(own.labels[rows], shares, own.served_hazards[rows], r) for r in risks]
        )
        keys, places = np.unique([f"{own.patient_ids[row]} {starts[row]}" for row in rows], return_inverse=True)
        np.add.at(sums := np.zeros((len(keys), parts.shape[1])), places, parts)
        for key, more in zip(keys.tolist(), sums, strict=True):
            trial.episodes[key] = (more + np.frombuffer(trial.episodes.get(key, bytes(more.nbytes)))).tobytes()
    return found


def compute_trial_scores(trial: ChallengerTrial) -> dict[str, gate.ChallengerScore]:
    sums = np.frombuffer(b"".join(trial.episodes.values())).reshape(len(trial.episodes), len(trial.changes), -1)
    return {name: gate.score_challenger(sums[:, i]) for i, name in enumerate(trial.changes)}
