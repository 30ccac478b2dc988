"""Counts and weights from a batch of lessons. Each patient's terms come from counts that leave that patient out."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.bayes import Counts
from wardcast.predictors.gaussian_weights import Design, chunks
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder
from wardcast.versions.model import Model, OutcomeInterval
from wardcast.versions.version import posterior

_GROUPS = 5


def counted(
    interval: OutcomeInterval, findings: States, labels: States, shares: Floats, patients: Ints
) -> list[Counts]:
    """Return the counts of each group of patients. `patients` holds checksums of their ids."""
    members = (patients % _GROUPS == group for group in range(_GROUPS))
    return [interval.zeros().add(interval.to_cases(findings[rows], labels[rows]), shares[rows]) for rows in members]


def total(groups: Sequence[Counts]) -> Counts:
    return reduce(lambda so_far, more: so_far.plus(more), groups)


def held_out(
    model: Model, interval: OutcomeInterval, start: Counts, groups: Sequence[Counts], findings: States, patients: Ints
) -> Design:
    """Return each slice's terms under `start` and the other groups' counts, as in service they precede its outcome."""
    found = np.empty((len(findings), len(interval.terms)), np.float32)
    for group in range(_GROUPS):
        others = total([start, *groups[:group], *groups[group + 1 :]])
        terms, rows = (
            DesignMatrixBuilder(interval, posterior(model, interval, others), others),
            np.flatnonzero(patients % _GROUPS == group),
        )
        for chunk in chunks(len(rows)):
            found[rows[chunk]] = terms.of(findings[rows[chunk]])
    return found
