"""The weights of a weighted read-out: logit risk = the sum of each weight x its term.

With a weight of 1 on each table's log likelihood ratio it is the network's own posterior, which counts correlated
findings in full and so is far too sure. The weights are a logistic regression that undoes that.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, States
from wardcast.errors import WardcastError
from wardcast.evaluation.logistic import damp_newton_step, expit, gradient_and_hessian, logit
from wardcast.versions.model import OutcomeInterval

_CHUNK = 16_384
_FREE = 1.0
"""The intercept's ridge: next to nothing, but enough to keep a first step finite."""

Design = NDArray[np.floating]


def chunks(rows: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


@dataclass(frozen=True, eq=False)
class GaussianWeights:
    """A Gaussian posterior over the weights. The intercept comes first."""

    mean: Floats
    precision: Floats

    @classmethod
    def prior(cls, interval: OutcomeInterval, rate: float) -> "GaussianWeights":
        weighting = interval.outcome_spec.weights
        priors = [weighting.nodes.get(name, weighting) for name in interval.structure.names[1:]]
        # A context's shift is evidence as a table's ratio is. Nothing is expected of its offset.
        priors += [weighting] * len(interval.contexts)
        priors += [weighting.model_copy(update={"centre": 0.0})] * len(interval.contexts)
        mean = np.array([logit(np.array(rate)), *(prior.centre for prior in priors)])
        return cls(mean, np.diag([_FREE, *(prior.ridge for prior in priors)]))

    def hazards(self, terms: Floats) -> Floats:
        # Summed row by row, unlike a matrix product, so that a risk does not depend on its batch.
        return expit((terms * self.mean).sum(axis=1))

    def fitted(self, terms: Design, labels: States, shares: Floats) -> "GaussianWeights":
        """Return the posterior mode under this prior, by damped Newton steps."""
        mean = np.zeros(len(self.mean))  # a start at the prior's centre can diverge
        mean[0] = self.mean[0]
        for _ in range(100):
            gradient, precision = self.precision @ (self.mean - mean), self.precision.copy()
            for rows in chunks(len(terms)):
                more = gradient_and_hessian(terms[rows].astype(np.float64), labels[rows], shares[rows], mean)
                gradient, precision = gradient + more[0], precision + more[1]
            step = np.linalg.solve(precision, gradient)
            mean = mean + damp_newton_step(step, terms[:: 1 + len(terms) // _CHUNK])
            if np.abs(step).max() < 1e-4:
                return GaussianWeights(mean, precision)
        raise WardcastError("The weights did not converge. Raise the outcome's weights.ridge, or fit on more stays.")

    def stepped(self, terms: Floats, labels: States, shares: Floats) -> "GaussianWeights":
        """Return the posterior after one Newton step on new lessons."""
        gradient, hessian = gradient_and_hessian(terms, labels, shares, self.mean)
        precision = self.precision + hessian
        return GaussianWeights(self.mean + damp_newton_step(np.linalg.solve(precision, gradient), terms), precision)

    def without(self, lost: list[int], kept: list[int]) -> Floats:
        """Return the best `kept` weights if the `lost` ones are 0. They were fitted together, so they must make up."""
        rows = self.precision[kept]
        found: Floats = self.mean[kept] + np.linalg.solve(rows[:, kept], rows[:, lost] @ self.mean[lost])
        return found

    def loosened(self, share: float, drift: float) -> "GaussianWeights":
        """Keep `share` of the precision, then add `drift` to the intercept's variance so it can follow incidence."""
        precision = self.precision * share
        pull = np.outer(precision[0], precision[0]) * drift / (1 + drift * precision[0, 0])
        return GaussianWeights(self.mean, precision - pull)
