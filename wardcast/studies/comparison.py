"""How far stated priors move a fitted model's risks."""

from typing import NamedTuple

import numpy as np

from wardcast.model.readouts import score
from wardcast.model.times import format_duration
from wardcast.model.version import ModelVersion
from wardcast.studies.cohort import Cohort, Patients


class Comparison(NamedTuple):
    outcome: str
    horizon: str
    informative: float  # the mean risk
    flat: float
    mean_difference: float  # for one patient, either way
    largest_difference: float


def compare_priors(informative: ModelVersion, flat: ModelVersion, patients: Patients, now: int) -> list[Comparison]:
    model = informative.model
    cohort = Cohort.at(model, patients, now, model.spec.learning.from_slice)
    first, second = (score(own.readouts, cohort.moments(own.model))[1].T for own in (informative, flat))
    return [
        Comparison(
            name,
            format_duration(horizon),
            *(float(own) for own in (a.mean(), b.mean(), np.abs(a - b).mean(), np.abs(a - b).max())),
        )
        for (name, horizon), a, b in zip(model.horizons, first, second, strict=True)
    ]
