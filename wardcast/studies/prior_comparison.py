"""How far stated priors move a fitted model's risks."""

from typing import NamedTuple

import numpy as np

from wardcast.records.times import format_duration
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.episodes import PatientHistories
from wardcast.versions.version import ModelVersion


class PriorComparison(NamedTuple):
    outcome: str
    horizon: str
    informative: float  # the mean risk
    flat: float
    mean_difference: float  # for one patient, either way
    largest_difference: float


def compare_priors(
    informative: ModelVersion, flat: ModelVersion, patients: PatientHistories, now: int
) -> list[PriorComparison]:
    model = informative.model
    cohort = LandmarkCohort.at_slice(model, patients, now, model.spec.learning.from_slice)
    first, second = (own.predict_risks(cohort.build_feature_batch(own.model)).T for own in (informative, flat))
    return [
        PriorComparison(
            name,
            format_duration(horizon),
            *(float(own) for own in (a.mean(), b.mean(), np.abs(a - b).mean(), np.abs(a - b).max())),
        )
        for (name, horizon), a, b in zip(model.horizons, first, second, strict=True)
    ]
