"""A credible interval for each risk. It covers what the counts leave unknown, and not a wrong model."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.uncertainty import LEVEL, beta_interval
from wardcast.evaluation.logistic import expit, logit
from wardcast.model.readouts import Moments, Readout, Weighted, chained

_ENDS = np.array([-1, 1]) * NormalDist().inv_cdf((1 + LEVEL) / 2)
_TINY = 1e-12
_CORRELATION = 0.5
"""Between the errors of a dynamic model's intervals, which learn the same onsets from different slices."""


def assess(readouts: Sequence[Readout], moments: Moments) -> tuple[Floats, Floats, Floats]:
    """Return what `score` does, and the intervals as slice x horizon x (low, high)."""
    steps, variances = zip(*(readout.assessed(moments) for readout in readouts), strict=True)
    hazards, risks = chained(readouts, steps)
    found, columns = np.empty((*risks.shape, 2)), iter(range(risks.shape[1]))
    for readout, hazard, each in zip(readouts, hazards.T, variances, strict=True):
        if readout.interval.after == 0:
            survival, before = np.ones(len(risks)), np.zeros(len(risks))
        for variance in each.T:
            column, earlier, own = next(columns), before * (1 - hazard), survival * np.sqrt(variance)
            deviation = np.sqrt(earlier**2 + own**2 + 2 * _CORRELATION * bool(readout.model.spec.step) * earlier * own)
            found[:, column] = _ends(risks[:, column], deviation, weighted=isinstance(readout, Weighted))
        survival, before = survival * (1 - hazard), deviation
    return hazards, risks, found


def _ends(risks: Floats, deviations: Floats, *, weighted: bool) -> Floats:
    if not weighted:
        return np.reshape([beta_interval(risk, own**2) for risk, own in zip(risks, deviations, strict=True)], (-1, 2))
    # Rounded, because the last bits of a matrix product depend on its batch.
    widths = (deviations / np.maximum(risks * (1 - risks), _TINY)).round(7)
    return expit(logit(risks.clip(_TINY, 1 - _TINY))[:, None] + widths[:, None] * _ENDS)
