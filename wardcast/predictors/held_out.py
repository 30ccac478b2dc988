"""What a cross-validation by patient works on, and what it gives.

A *lesson* is a labelled training example, made from one time step of a patient.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.batches import LessonBatch

VALIDATION_FOLDS = 3
"""A patient's fold is the checksum of their id, modulo this."""

_FEWEST_NEGATIVES = 50_000
_NEGATIVES_PER_ONSET = 16


class HeldOutRisks(NamedTuple):
    """Some lessons, each with the risk from a fit that left its patient out. Use the lessons' weights in any figure."""

    lessons: LessonBatch
    risks: Floats


def thin_lessons(lessons: LessonBatch) -> LessonBatch:
    """Return every onset, and a sample of the other lessons with weights that make up for the rest.

    Where onsets are rare, the lessons that are dropped say little more than those that stay. They are ordered by
    patient and time and picked at even steps, so the result does not depend on the order in which patients were read.
    """
    order = np.lexsort((lessons.slice_numbers, lessons.patient_checksums))
    is_onset = lessons.labels[order] == 1
    wanted_negatives = max(_FEWEST_NEGATIVES, _NEGATIVES_PER_ONSET * int(is_onset.sum()))
    kept_share = min(1.0, wanted_negatives / max(len(lessons) - int(is_onset.sum()), 1))
    is_picked = np.diff(np.floor(np.arange(len(order) + 1) * kept_share)) > 0
    sample = lessons.select(order[is_onset | is_picked])
    return replace(sample, weights=np.where(sample.labels == 1, sample.weights, sample.weights / kept_share))
