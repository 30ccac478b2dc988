"""Bayesian logistic regression with a Gaussian (Laplace) posterior, which two of the predictors share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, States
from wardcast.errors import WardcastError
from wardcast.evaluation.logistic import damp_newton_step, gradient_and_hessian
from wardcast.log_odds import expit
from wardcast.model.pooling import SiteContribution

_ROWS_IN_A_CHUNK = 16_384
_TERMS_IN_CACHE = 2**16
_FEWEST_ROWS_IN_A_PRODUCT = 512
_MAX_NEWTON_STEPS = 100
_CONVERGED_STEP = 1e-4

DesignMatrix = NDArray[np.floating]
"""A row for each example, and a column for each weight (coefficient). The first column is the intercept's 1."""


def chunk_rows(row_count: int, chunk_size: int = _ROWS_IN_A_CHUNK) -> Iterator[slice]:
    """Yield Python slices that cover `row_count` rows, `chunk_size` at a time."""
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def sample_rows(row_count: int) -> slice:
    """Return the rows by which the length of a Newton step is judged: all, or some thousands that are evenly spread."""
    return slice(None, None, 1 + row_count // _ROWS_IN_A_CHUNK)


def sum_gradient_and_hessian(
    design: DesignMatrix, labels: States, sample_weights: Floats, coefficients: Floats, offsets: Floats
) -> tuple[Floats, Floats]:
    """Return what `gradient_and_hessian` does, in double precision, from as many rows at a time as fit the cache."""
    gradient = np.zeros(len(coefficients))
    hessian = np.zeros((len(coefficients), len(coefficients)))
    for rows in chunk_rows(len(design), max(_FEWEST_ROWS_IN_A_PRODUCT, _TERMS_IN_CACHE // len(coefficients))):
        chunk = np.asarray(design[rows], np.float64)
        sums = gradient_and_hessian(chunk, labels[rows], sample_weights[rows], coefficients, offsets[rows])
        gradient += sums[0]
        hessian += sums[1]
    return gradient, hessian


@dataclass(frozen=True, eq=False)
class GaussianWeights:
    """A Gaussian distribution over the weights of a logistic regression. The intercept comes first."""

    mean: Floats
    precision: Floats

    def predict(self, design: Floats) -> Floats:
        """Return the probability for each row of a design matrix."""
        # Summed row by row, unlike a matrix product, so that a risk does not depend on its batch.
        return expit((design * self.mean).sum(axis=1))

    def fit(
        self,
        design: DesignMatrix,
        labels: States,
        sample_weights: Floats,
        offsets: Floats | None = None,
        lowest: Floats | None = None,
    ) -> "GaussianWeights":
        """Return the posterior under this prior. Its mode is found by damped Newton steps.

        `offsets` are added to each row's log odds. `lowest` has a lower bound for each weight, or minus infinity.
        """
        if not len(design):
            return self if lowest is None else self.bounded_by(lowest)
        row_offsets = np.zeros(len(design)) if offsets is None else offsets
        sample_of_rows = design[sample_rows(len(design))].astype(np.float64)
        return self.find_mode(
            lambda mean: sum_gradient_and_hessian(design, labels, sample_weights, mean, row_offsets),
            lambda step: sample_of_rows @ step,
            lowest,
        )

    def find_mode(
        self,
        differentiate: Callable[[Floats], tuple[Floats, Floats]],
        move_log_odds: Callable[[Floats], Floats],
        lowest: Floats | None,
    ) -> "GaussianWeights":
        """Do what `fit` does, for a design matrix that is held in some other form.

        `differentiate` returns the log likelihood's gradient and negated Hessian at some weights. `move_log_odds`
        returns how far a step in the weights moves the log odds of the rows that `sample_rows` picks.
        """
        mean = np.zeros(len(self.mean))  # a start at the prior's centre can diverge
        mean[0] = self.mean[0]
        mean = _raise_to(mean, lowest)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient, hessian = differentiate(mean)
            gradient += self.precision @ (self.mean - mean)
            precision = self.precision + hessian
            step = _bound_step(np.linalg.solve(precision, gradient), GaussianWeights(mean, precision), lowest)
            [length] = damp_newton_step(np.ones(1), move_log_odds(step)[:, None])
            mean = _raise_to(mean + length * step, lowest)
            if np.abs(step).max() < _CONVERGED_STEP:
                return GaussianWeights(mean, precision)
        raise WardcastError("The weights did not converge. Raise the outcome's weights.ridge, or fit on more stays.")

    def update(
        self,
        design: Floats,
        labels: States,
        sample_weights: Floats,
        offsets: Floats | float = 0.0,
        lowest: Floats | None = None,
    ) -> "GaussianWeights":
        """Return the posterior after one Newton step on new rows, as an extended Kalman filter would."""
        gradient, hessian = gradient_and_hessian(design, labels, sample_weights, self.mean, offsets)
        precision = self.precision + hessian
        step = _bound_step(np.linalg.solve(precision, gradient), GaussianWeights(self.mean, precision), lowest)
        return GaussianWeights(_raise_to(self.mean + damp_newton_step(step, design), lowest), precision)

    def bounded_by(self, lowest: Floats) -> "GaussianWeights":
        """Return the distribution moved to its most probable point at which no weight is below its `lowest`."""
        step = _bound_step(np.zeros(len(self.mean)), self, lowest)
        return GaussianWeights(_raise_to(self.mean + step, lowest), self.precision)

    def forget(self, kept_share: float, intercept_variance: float) -> "GaussianWeights":
        """Apply the Kalman predict step, which makes the weights less certain and leaves their means alone.

        The precision is scaled by `kept_share`. Then `intercept_variance` is added to the intercept as process noise,
        so that it can track a changing base rate.
        """
        precision = self.precision * kept_share
        # The Sherman-Morrison formula, which saves inverting the precision twice.
        scaled_outer_product = np.outer(precision[0], precision[0]) * intercept_variance
        correction = scaled_outer_product / (1 + intercept_variance * precision[0, 0])
        return GaussianWeights(self.mean, precision - correction)

    def pool(self, contributions: Sequence[SiteContribution["GaussianWeights"]]) -> "GaussianWeights":
        """Return the posterior under this prior, given each site's likelihood: its posterior divided by its start."""
        precision = self.precision
        pull = np.zeros(len(self.mean))  # the gradient of the sites' log likelihoods at this prior's mean
        for contribution in contributions:
            posterior = contribution.network
            start = contribution.start
            information = clip_eigenvalues(posterior.precision - start.precision)  # a site may have forgotten more
            site_pull = information @ (posterior.mean - self.mean) + start.precision @ (posterior.mean - start.mean)
            precision = precision + contribution.share * information
            pull += contribution.share * site_pull
        return GaussianWeights(self.mean + np.linalg.solve(precision, pull), precision)

    def without_evidence_on(self, terms: Sequence[int], start: "GaussianWeights") -> "GaussianWeights":
        """Return the distribution in which nothing has been learned of some terms, by number, since the `start`."""
        is_dropped = np.isin(np.arange(len(self.mean)), terms)
        if not is_dropped.any():
            return self
        is_kept = np.outer(~is_dropped, ~is_dropped)
        information = clip_eigenvalues((self.precision - start.precision) * is_kept)
        mean = np.where(is_dropped, start.mean, self.mean)
        rows = start.precision[is_dropped]  # by which the start ties them to the weights that have moved
        mean[is_dropped] -= np.linalg.solve(rows[:, is_dropped], rows @ (mean - start.mean))
        return GaussianWeights(mean, start.precision + information * is_kept)

    def mean_without(self, dropped: list[int], kept: list[int]) -> Floats:
        """Return the best values of the `kept` weights if the `dropped` ones are 0, by Gaussian conditioning.

        They were fitted together, so those that stay must make up for those that go.
        """
        rows = self.precision[kept]
        mean: Floats = self.mean[kept] + np.linalg.solve(rows[:, kept], rows[:, dropped] @ self.mean[dropped])
        return mean


def clip_eigenvalues(matrix: Floats) -> Floats:
    """Return the positive semi-definite matrix that is nearest to a symmetric one."""
    eigenvalues, axes = np.linalg.eigh(matrix)
    clipped: Floats = (axes * eigenvalues.clip(0)) @ axes.T
    return clipped


def _raise_to(weights: Floats, lowest: Floats | None) -> Floats:
    return weights if lowest is None else np.maximum(weights, lowest)


def _bound_step(step: NDArray[np.floating], start: GaussianWeights, lowest: Floats | None) -> Floats:
    """Return the step nearest to `step`, as the precision measures distance, that leaves no weight below its bound."""
    if lowest is None or (start.mean + step >= lowest).all():
        return step.astype(np.float64)
    from scipy.optimize import nnls  # SciPy is slow to import

    # The dual problem has one non-negative multiplier for each bound.
    bounded = np.flatnonzero(np.isfinite(lowest))
    covariance_columns = np.linalg.solve(start.precision, np.eye(len(lowest))[:, bounded])
    root = np.linalg.cholesky(covariance_columns[bounded])
    shortfalls = (lowest - start.mean - step)[bounded]
    multipliers, _ = nnls(root.T, np.linalg.solve(root, shortfalls), maxiter=30 * len(bounded))
    bounded_step: Floats = step + covariance_columns @ multipliers
    return bounded_step
