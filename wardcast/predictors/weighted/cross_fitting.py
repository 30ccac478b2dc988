"""Cross-fitting: each patient's terms come from counts that leave that patient out.

Counts that hold a stay's own outcome make its findings look better than they are, and the weights would trust them too
far. In service a slice is always scored before its outcome is counted, and this copies that.

The *terms* are the log likelihood ratios of a patient's *findings* (binned features), and the *weights* are their
regression coefficients. A *slice* is one time step of a patient, and a *lesson* is a labelled slice.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from wardcast.bayes import Counts
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.regression.gaussian_weights import DesignMatrix, chunk_rows
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder, list_term_nodes
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.pooled_priors import compute_pseudo_counts

_FOLDS = 5
_ROWS_IN_CACHE = 512


class CrossFit(NamedTuple):
    """Some lessons' counts, and a design matrix in which no row has seen its own patient's."""

    counts: Counts
    order: NetworkOrder
    design: DesignMatrix


def cross_fit(
    interval: OutcomeInterval,
    inherited_counts: Counts,
    counted: LessonBatch,
    described: LessonBatch,
    order: NetworkOrder | None = None,
) -> CrossFit:
    """Count some lessons, and build the terms of others from the inherited counts and those of the other folds."""
    fold_counts = []
    for fold in range(_FOLDS):
        is_in_fold = counted.patient_checksums % _FOLDS == fold
        cases = interval.to_cases(counted.findings[is_in_fold], counted.labels[is_in_fold])
        fold_counts.append(Counts.zeros(interval.structure).add(cases, counted.weights[is_in_fold]))
    counts = _sum_counts(fold_counts)
    order = order or NetworkOrder.from_counts(interval, inherited_counts.plus(counts))

    design = np.empty((len(described), len(list_term_nodes(interval.structure))), np.float32)
    for fold in range(_FOLDS):
        other_counts = _sum_counts([inherited_counts, *fold_counts[:fold], *fold_counts[fold + 1 :]])
        builder = DesignMatrixBuilder(other_counts.network(compute_pseudo_counts(interval, other_counts)), order.signs)
        fold_rows = np.flatnonzero(described.patient_checksums % _FOLDS == fold)
        for chunk in chunk_rows(len(fold_rows), _ROWS_IN_CACHE):
            rows = fold_rows[chunk]
            design[rows] = builder.build(interval.to_cases(described.findings[rows], labels=0))
    return CrossFit(counts, order, design)


def _sum_counts(all_counts: Sequence[Counts]) -> Counts:
    return reduce(lambda total, counts: total.plus(counts), all_counts)
