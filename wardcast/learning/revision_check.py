"""Tests whether a *revision* (incremental update) would make a model clearly worse on recent predictions.

A revision always fits the *lessons* (labelled training examples) that it has just learned, even wrong ones. So it is
judged on the weeks before them too, against the version in service and an older one. Each *stretch* from the start of
those weeks is judged by itself, so harm that builds up over several revisions shows on the days before it began.

Real change also makes a model worse on the past, and two kinds are allowed for: the outcome may become somewhat
commoner or rarer, and a stretch is no evidence once the patients in care have stopped looking like its patients.

A *slice* is one time step of a patient, and an *interval* is a stretch ahead for which one network predicts.
"""

from collections.abc import Callable
from math import log
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wardcast.arrays import Floats, Ints
from wardcast.evaluation.gate import OBSERVED_EXPECTED_RANGE, compute_log_likelihoods
from wardcast.features.batches import LessonBatch
from wardcast.log_odds import expit, logit
from wardcast.predictors.base import Predictor

MIN_EVIDENCE = log(100)
"""The labels must be this much likelier, as a log likelihood ratio, under an earlier version than under the revised."""
MIN_PATIENT_SHIFT = 0.3
"""The patients have changed if the mean of their log odds has moved this far, by `_MIN_SHIFT_Z` standard errors."""
_MIN_SHIFT_Z = 3.0
_MIN_PATIENTS = 5
_FORGIVEN_OFFSETS = [share * log(OBSERVED_EXPECTED_RANGE[1]) for share in (-1, -0.5, 0, 0.5, 1)]
"""The revised log odds are judged after whichever of these shifts suits them best."""


class RevisionHarm(NamedTuple):
    """How much worse a revised model does than an earlier version, on one stretch of earlier predictions."""

    since: int  # the end of the stretch's first slice
    until: int  # and of its last
    predictions: int
    onsets: int
    worse_by: float  # the rise in log loss, as a share of the earlier version's


class HazardCache:
    """Remembers the lessons that each predictor last scored, for as long as that predictor is in use.

    A version is judged on the recent weeks three times: as the revised one, as the current one, and as the older one.
    Those weeks overlap, so only the lessons that are new to it need scoring.
    """

    def __init__(self) -> None:
        self._last_scored: WeakKeyDictionary[Predictor, tuple[LessonBatch, Floats]] = WeakKeyDictionary()

    def predict(self, predictor: Predictor, lessons: LessonBatch) -> Floats:
        """Return a predictor's hazard for each of some lessons, which are in order of time and not none."""
        hazards = np.empty(0)
        if predictor in self._last_scored:
            earlier, earlier_hazards = self._last_scored[predictor]
            first_row = int(earlier.times.searchsorted(lessons.times[0]))
            if _begins_with(lessons, earlier, first_row):
                hazards = earlier_hazards[first_row:]
        if len(hazards) < len(lessons):
            unscored = lessons.select(np.arange(len(hazards), len(lessons))) if len(hazards) else lessons
            hazards = np.concatenate([hazards, predictor.predict_hazards(unscored.features)])
        self._last_scored[predictor] = (lessons, hazards)
        return hazards


def find_harm(
    recent: LessonBatch,
    revised: Predictor,
    current: Predictor,
    older: Predictor,
    served_by: Callable[[int], Predictor],
    load_latest_slices: Callable[[], LessonBatch],
    tolerance: float,
    hazard_cache: HazardCache,
) -> RevisionHarm | None:
    """Return the stretch of the `recent` lessons on which a revised predictor does worst, if it is clearly worse.

    Args:
        recent: One interval's lessons in order of time, with no onset in more than one of them.
        revised: The predictor that is to go into service.
        current: The one in service. A revision that does better than it is a recovery, and is never stopped.
        older: The one of some revisions ago.
        served_by: Returns the predictor of an earlier version, given one of `recent.served_versions`.
        load_latest_slices: Returns the latest slices of the patients in care. Their labels are unknown, and not read.
        tolerance: The rise in log loss that counts as clearly worse, as a share of the earlier version's.
        hazard_cache: Kept from one revision to the next.

    """
    if not len(recent):
        return None
    revised_log_odds = logit(hazard_cache.predict(revised, recent))
    shifted_losses = {
        offset: _accumulate_loss(recent, expit(revised_log_odds + offset)) for offset in _FORGIVEN_OFFSETS
    }
    current_loss = _accumulate_loss(recent, hazard_cache.predict(current, recent))
    older_loss = _accumulate_loss(recent, hazard_cache.predict(older, recent))
    best_loss = np.minimum(current_loss, older_loss)
    excess = np.min([*shifted_losses.values()], axis=0) - best_loss
    is_worse = (excess >= np.maximum(MIN_EVIDENCE, tolerance * best_loss)) & (shifted_losses[0.0] > current_loss)
    if not is_worse.any():
        return None

    last_row = int(np.argmax(np.where(is_worse, excess, 0)))
    stretch = recent.select(np.arange(last_row + 1))
    best = older if older_loss[last_row] < current_loss[last_row] else current
    # A version that has adapted to a change no longer sees it, so the one from the stretch's start is asked too.
    earliest = served_by(int(stretch.served_versions[0]))
    latest_slices = load_latest_slices()
    if any(have_patients_changed(predictor, stretch, latest_slices) for predictor in (earliest, best)):
        return None
    return RevisionHarm(
        since=int(stretch.times[0]),
        until=int(stretch.times[-1]),
        predictions=len(stretch),
        onsets=int(stretch.labels.sum()),
        worse_by=float(excess[last_row] / best_loss[last_row]),
    )


def have_patients_changed(predictor: Predictor, before: LessonBatch, latest: LessonBatch) -> bool:
    """Return whether one predictor gives the `latest` slices clearly other risks than those `before`.

    No label is read, so wrong labels cannot pass for a change. This is Welch's test on the log odds, by patient.
    """
    if min(len(set(batch.patient_ids)) for batch in (before, latest)) < _MIN_PATIENTS:
        return False
    mean_before, variance_before = _estimate_mean_log_odds(predictor, before)
    mean_latest, variance_latest = _estimate_mean_log_odds(predictor, latest)
    standard_error = (variance_before + variance_latest) ** 0.5
    return bool(abs(mean_latest - mean_before) >= max(MIN_PATIENT_SHIFT, _MIN_SHIFT_Z * standard_error))


def _begins_with(lessons: LessonBatch, earlier: LessonBatch, first_row: int) -> bool:
    """Return whether the first lessons have, bit for bit, the inputs of the `earlier` ones from a row to their end."""
    count = len(earlier) - first_row
    return count <= len(lessons) and all(
        getattr(lessons, name)[:count].tobytes() == getattr(earlier, name)[first_row:].tobytes()
        for name in ("findings", "values", "slice_numbers", "served_beliefs")
    )


def _estimate_mean_log_odds(predictor: Predictor, slices: LessonBatch) -> tuple[float, float]:
    """Return the slices' mean log odds, and its variance given that one patient's slices are alike."""
    log_odds = logit(predictor.predict_hazards(slices.features))
    patient_numbers: Ints = np.unique(slices.patient_ids, return_inverse=True)[1]
    deviations = np.bincount(patient_numbers, log_odds - log_odds.mean())
    return float(log_odds.mean()), float(deviations @ deviations) / len(slices) ** 2


def _accumulate_loss(lessons: LessonBatch, hazards: Floats) -> Floats:
    """Return the log loss of the lessons from the first up to each one."""
    return np.cumsum(-lessons.weights * compute_log_likelihoods(hazards, lessons.labels.astype(np.float64)))
