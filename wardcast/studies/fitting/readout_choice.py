"""Compares ways to model one cohort by their held-out log loss, for `wardcast model init`.

A *read-out* is a method of prediction, a *lesson* is a labelled training example, and an *interval* is a stretch ahead
for which one network predicts one outcome.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wardcast.evaluation.fit_check import FitCheck, has_enough_patients
from wardcast.features.batches import LessonBatch
from wardcast.log_odds import logit
from wardcast.predictors.held_out import predict_held_out
from wardcast.studies.fitting.fit_report import check_fit
from wardcast.versions.model import Model


class TrialResult(NamedTuple):
    """How one model did on held-out patients."""

    log_loss: float  # of the mean lesson, summed over the intervals
    check: FitCheck  # of the first interval


def try_model(model: Model, lessons_by_interval: Sequence[LessonBatch]) -> TrialResult | None:
    """Cross-validate a model by patient, or return None if there are too few patients.

    Each fold gets a whole fit, so a read-out that tunes itself never sees the patients who judge it. Models whose
    lessons are of the same patients and times are judged on the same ones.
    """
    log_loss = 0.0
    checks = []
    for interval, lessons in zip(model.intervals, lessons_by_interval, strict=True):
        if not has_enough_patients(lessons.labels, lessons.patient_checksums):
            continue
        held_out = predict_held_out(partial(model.predictor_type(interval).fit, interval), lessons)
        log_odds = logit(held_out.risks)
        losses = np.logaddexp(0, log_odds) - held_out.lessons.labels * log_odds
        log_loss += float(np.average(losses, weights=held_out.lessons.weights))
        checks.append(check_fit(held_out))
    return TrialResult(log_loss, checks[0]) if checks else None
