"""Cross-fitting: each patient's terms come from counts that leave that patient out.

Counts that hold a stay's own outcome make its findings look better than they are, and the weights would trust them too
far. In service a slice is always scored before its outcome is counted, and this copies that.

The *terms* are the log likelihood ratios of a patient's *findings* (binned features), and the *weights* are their
regression coefficients. A *slice* is one time step of a patient, and a *lesson* is a labelled slice.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from wardcast.bayes import Counts
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.gaussian_weights import DesignMatrix, chunk_rows
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder

_FOLDS = 5


def count_by_fold(interval: OutcomeInterval, no_counts: Counts, lessons: LessonBatch) -> list[Counts]:
    """Split the patients into folds, and return the counts of each fold's lessons."""
    fold_counts = []
    for fold in range(_FOLDS):
        is_in_fold = lessons.patient_checksums % _FOLDS == fold
        cases = interval.to_cases(lessons.findings[is_in_fold], lessons.labels[is_in_fold])
        fold_counts.append(no_counts.add(cases, lessons.weights[is_in_fold]))
    return fold_counts


def sum_counts(all_counts: Sequence[Counts]) -> Counts:
    """Return the sum of one or more sets of counts."""
    return reduce(lambda total, counts: total.plus(counts), all_counts)


def build_out_of_fold_design(
    lessons: LessonBatch,
    inherited_counts: Counts,
    fold_counts: Sequence[Counts],
    term_count: int,
    builder_for: Callable[[Counts], DesignMatrixBuilder],
) -> DesignMatrix:
    """Return the lessons' design matrix, each row built from the inherited counts and those of the other folds."""
    design = np.empty((len(lessons), term_count), np.float32)
    for fold in range(_FOLDS):
        builder = builder_for(sum_counts([inherited_counts, *fold_counts[:fold], *fold_counts[fold + 1 :]]))
        fold_rows = np.flatnonzero(lessons.patient_checksums % _FOLDS == fold)
        for chunk in chunk_rows(len(fold_rows)):
            rows = fold_rows[chunk]
            design[rows] = builder.build(lessons.findings[rows])
    return design
