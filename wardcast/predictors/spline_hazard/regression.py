"""Logistic regressions of a hazard with a set of weights for each group, which a hierarchical prior pools.

A group's weights are those that all groups share plus a deviation of its own, so a small group stays near the others.
`hazard_terms` explains the *clock*, the *covariates*, the *baseline* and the *periods*.

The weights are written in three ways:

- *Natural* weights multiply the terms as they are. Predictions use them.
- *Standard* weights are those of centred terms, per standard deviation, and turned so that each order is a lower
  bound. The prior is stated in them, and the mode is found in them.
- The likelihood's weights are the natural ones and one more for each covariate: the effect of its average value. An
  example in which it was unknown has that in place of a value. So the likelihood stays true as the average is learned.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import Floats, Mask
from wardcast.features.batches import LessonBatch
from wardcast.log_odds import logit
from wardcast.predictors.regression.gaussian_weights import GaussianWeights, sample_rows
from wardcast.predictors.spline_hazard.coding import SplineCoding
from wardcast.predictors.spline_hazard.design import GroupedDesign
from wardcast.predictors.spline_hazard.likelihood import QuadraticLikelihood
from wardcast.spec.outcome_schema import GroupsSpec


class GroupWeights(NamedTuple):
    """A Gaussian posterior over every group's natural weights."""

    means: Floats  # group x weight
    covariance: Floats  # between all of them, with the first group's first

    def where(self, is_kept: Mask, other: "GroupWeights") -> "GroupWeights":
        """Return these weights for the groups that are kept, and the other's for the rest."""
        is_own = np.repeat(is_kept, self.means.shape[1])
        covariance = self.covariance * np.outer(is_own, is_own) + other.covariance * np.outer(~is_own, ~is_own)
        return GroupWeights(np.where(is_kept[:, None], self.means, other.means), covariance)


@dataclass(frozen=True, eq=False)
class PooledRegression:
    """A regression's prior and constraints. Each matrix covers all the groups.

    Attributes:
        prior: Over the standard weights.
        lowest: Each standard weight's lower bound, or minus infinity.
        to_likelihood: Turns standard weights into the likelihood's.
        to_natural: Turns them into natural weights.
        fixed_weights: Group x natural weight: what is added to those, and never learned.

    """

    prior: GaussianWeights
    lowest: Floats
    to_likelihood: Floats
    to_natural: Floats
    fixed_weights: Floats

    @classmethod
    def on_covariates(
        cls, coding: SplineCoding, groups: GroupsSpec | None, base_rate: float, term_means: Floats, term_units: Floats
    ) -> Self:
        """Return the regression on the clock and all the covariates."""
        baseline_count, period_count = coding.period_terms.shape
        constraints, bounds = coding.build_order_constraints()

        uncentring = np.diag(np.concatenate([np.ones(baseline_count), np.tile(1 / term_units, period_count)]))
        uncentring[:baseline_count, baseline_count:] = -np.kron(find_period_starts(coding), term_means / term_units)
        to_natural = uncentring @ np.linalg.inv(constraints)

        averaging = np.equal.outer(np.arange(len(coding.covariates)), coding.term_owners) * term_means
        effects = np.kron(np.eye(period_count), np.vstack([np.eye(len(term_means)), averaging]))
        to_likelihood = np.vstack([to_natural[:baseline_count], effects @ to_natural[baseline_count:]])

        group_count = len(coding.group_names)
        return cls(
            prior=_build_pooled_prior(coding, groups, base_rate, constraints),
            lowest=np.tile(bounds, group_count),
            to_likelihood=_repeat_for_groups(to_likelihood, group_count),
            to_natural=_repeat_for_groups(to_natural, group_count),
            fixed_weights=np.zeros((group_count, len(bounds))),
        )

    @classmethod
    def on_clock(cls, coding: SplineCoding, groups: GroupsSpec | None, base_rate: float) -> Self:
        """Return the regression that gives each group's own rate. Any least effects are fixed in it, so they hold."""
        constraints, bounds = coding.build_order_constraints()
        least_weights = np.linalg.solve(constraints, np.maximum(bounds, 0))
        baseline_rows = np.eye(len(coding.baseline_terms), len(bounds))
        group_count = len(coding.group_names)
        size = group_count * len(baseline_rows)
        return cls(
            prior=_build_pooled_prior(coding, groups, base_rate, baseline_rows),
            lowest=np.full(size, -np.inf),
            to_likelihood=np.eye(size),
            to_natural=_repeat_for_groups(baseline_rows.T, group_count),
            fixed_weights=np.tile(least_weights, (group_count, 1)).astype(np.float64),
        )

    def solve(self, likelihood: QuadraticLikelihood) -> GroupWeights:
        """Return the posterior, centred on its most probable point that keeps the orders."""
        posterior = self._combine(likelihood).bounded_by(self.lowest)
        means = (self.to_natural @ posterior.mean).reshape(self.fixed_weights.shape) + self.fixed_weights
        return GroupWeights(means, self.to_natural @ np.linalg.solve(posterior.precision, self.to_natural.T))

    def learn(
        self, likelihood: QuadraticLikelihood, design: GroupedDesign, lessons: LessonBatch, offsets: Floats
    ) -> QuadraticLikelihood:
        """Return the likelihood with more examples, expanded at the new mode. A negative weight takes one back."""
        labels = lessons.labels
        added = np.maximum(lessons.weights, 0)
        taken_back = np.maximum(-lessons.weights, 0)
        standard_design = design.transform(self.to_likelihood)
        posterior = self._combine(likelihood).find_mode(
            lambda weights: standard_design.sum_gradient_and_hessian(labels, added, weights, offsets),
            lambda step: standard_design.multiply(step)[sample_rows(len(lessons))],
            self.lowest,
        )
        weights = self.to_likelihood @ posterior.mean
        likelihood = likelihood.plus(QuadraticLikelihood.around(weights, design, labels, added, offsets))
        if not taken_back.any():
            return likelihood
        retracted = QuadraticLikelihood.around(weights, design, labels, taken_back, offsets)
        return likelihood.plus(retracted, -1).make_concave(weights)

    def _combine(self, likelihood: QuadraticLikelihood) -> GaussianWeights:
        """Return the posterior of the standard weights, whatever the orders."""
        standard = likelihood.transform(self.to_likelihood)
        precision = self.prior.precision + standard.information
        mean = np.linalg.solve(precision, self.prior.precision @ self.prior.mean + standard.slope)
        return GaussianWeights(mean.astype(np.float64), precision)


def find_period_starts(coding: SplineCoding) -> Floats:
    """Return baseline term x period: 1 at the baseline's step with which the period begins."""
    return np.diff(coding.period_terms, axis=0, prepend=0)


def _repeat_for_groups(matrix: np.typing.NDArray[np.floating], group_count: int) -> Floats:
    return np.kron(np.eye(group_count), matrix).astype(np.float64)


def _build_pooled_prior(
    coding: SplineCoding, groups: GroupsSpec | None, base_rate: float, matrix: Floats
) -> GaussianWeights:
    """Return the prior of every group's `matrix @ weights`, where the weights are those of standardised terms."""
    settings = coding.settings
    group_count = len(coding.group_names)
    shared = matrix @ coding.build_prior_covariance(settings) @ matrix.T
    covariance = np.kron(np.ones((group_count, group_count)), shared)
    if groups:
        change_sd = settings.change_sd * groups.effect_sd / settings.effect_sd
        deviations = settings.model_copy(update=groups.model_dump(exclude={"by"}) | {"change_sd": change_sd})
        covariance += _repeat_for_groups(matrix @ coding.build_prior_covariance(deviations) @ matrix.T, group_count)
    mean = matrix[:, 0] * logit(np.array(base_rate))
    return GaussianWeights(np.tile(mean, group_count), np.linalg.inv(covariance).astype(np.float64))
