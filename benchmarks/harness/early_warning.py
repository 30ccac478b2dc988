"""NEWS2, the National Early Warning Score, as the shipped model files define it."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.records.facts import Fact
from wardcast.shipped import load_model_source

WARD_MODEL = load_model_source("ward-deterioration")
_LAYOUT = Layout(WARD_MODEL.spec)


def compute_news2(facts: Iterable[Fact], times: ArrayLike) -> Floats:
    """Return a patient's NEWS2 at some times, by what was known at each. The facts may be any shipped model's."""
    inputs = [fact for fact in facts if fact.variable in WARD_MODEL.spec.lookbacks["news2"]]
    moments = np.asarray(times, np.float64)
    return PatientScores(_LAYOUT, facts_to_array(_LAYOUT, inputs)).evaluate("news2", Moments(moments, moments))
