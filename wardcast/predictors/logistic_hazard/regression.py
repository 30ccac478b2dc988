"""A discrete-time logistic regression of the hazard on the outcome's parents.

The *hazard* is the probability of an onset in one time step, given none before. The outcome is a node of a Bayesian
network: its *parents* are its direct inputs, and its conditional probability *table* has a row for each combination of
their states.

The regression gives the prior mean of each row of the outcome's table, where a flat prior would drown the few cases
that a row has. The rows' counts are all that it needs. So each model version fits it afresh, and a training example can
be taken back exactly.

`hazard_terms` explains the *clock*, the *covariates*, the *baseline* and the *periods*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.bayes import Network
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.log_odds import logit
from wardcast.predictors.hazard_terms import CovariateCoding, spread_over_weights
from wardcast.predictors.logistic_hazard.design import HazardDesign
from wardcast.predictors.logistic_hazard.row_summary import RowSummary, build_raw_transform
from wardcast.predictors.regression.gaussian_weights import GaussianWeights, sample_rows


@dataclass(frozen=True, eq=False)
class HazardRegression:
    """The fitted regression.

    Attributes:
        coding: How states become terms.
        term_means: The mean of each covariate term. Terms are centred, so one that was never seen has no effect.
        weights: The posterior, in the order that `CovariateCoding` gives.

    """

    coding: CovariateCoding
    term_means: Floats
    weights: GaussianWeights

    @classmethod
    def fit(
        cls, coding: CovariateCoding, network: Network, rows: SparseCounts, summary: RowSummary | None = None
    ) -> Self:
        """Fit to the counted rows of the outcome's table, and to any `summary` of other sites' rows.

        The `network` fills in the parents that a row lacks.
        """
        design = HazardDesign.from_counts(coding, network, rows)
        term_sums, term_cases = design.term_counts + (summary.term_counts if summary else 0.0)
        term_means = term_sums / np.maximum(term_cases, 1e-300)

        cases, onsets = design.label_counts + (summary.label_counts if summary else 0.0)
        prior_mean = np.zeros(len(coding.prior_precision))
        prior_mean[0] = logit(np.array(coding.estimate_base_rate(onsets, cases)))
        prior = GaussianWeights(prior_mean, coding.prior_precision)
        if summary:
            prior = summary.update_prior(prior, coding, term_means)

        centred = replace(design, terms=design.terms - term_means)
        if not coding.orders:
            return cls(coding, term_means, _fit_weights(prior, centred))

        # Fit in the coordinates in which each constraint is a bound on one weight, and then change back.
        matrix, bounds = coding.build_order_constraints()
        inverse = np.linalg.inv(matrix).astype(np.float64)
        bounded = _fit_weights(_transform(prior, matrix, inverse), centred, inverse, bounds)
        return cls(coding, term_means, _transform(bounded, inverse, matrix))

    @property
    def raw_weights(self) -> Floats:
        """The weights that give the same log odds from terms that are not centred."""
        return build_raw_transform(self.coding, self.term_means) @ self.weights.mean

    @cached_property
    def covariance(self) -> Floats:
        """The posterior covariance of the weights."""
        return np.linalg.inv(self.weights.precision).astype(np.float64)

    @cached_property
    def covariance_root(self) -> Floats:
        """The Cholesky factor of `covariance`."""
        return np.linalg.cholesky(self.covariance).astype(np.float64)

    @cached_property
    def log_odds_ratios(self) -> Floats:
        """Period x covariate term: a row for the effects at the start, then one for each change."""
        coding = self.coding
        effects = self.weights.mean[len(coding.baseline_terms) :]
        return effects.reshape(coding.period_terms.shape[1], len(coding.term_names))

    def log_odds(self, terms: Floats, clock_states: Ints) -> Floats:
        """Return the log odds of the hazard, with a row for each row of `terms` and a column for each clock state."""
        coding = self.coding
        baseline = coding.baseline_terms[clock_states] @ self.weights.mean[: len(coding.baseline_terms)]
        effects = coding.period_terms[clock_states] @ self.log_odds_ratios
        log_odds: Floats = (terms - self.term_means) @ effects.T + baseline
        return log_odds

    def sum_log_odds(self, states: States | Ints, clock_states: Ints) -> Floats:
        """Return what `log_odds` does, given each covariate's state. One that is unobserved has terms of 0.

        This never spells out the terms, of which a wide model has thousands. Nor does a row depend on its batch.
        """
        return self._log_odds_of_no_terms[clock_states] + self.sum_effects(states, slice(None), clock_states)

    def sum_effects(self, states: States | Ints, places: Ints | slice, clock_states: Ints) -> Floats:
        """Return row x clock state: what the states of the covariates in some `places` add to the log odds."""
        effects, offsets = self._effects_by_state
        by_covariate = effects.take(clock_states, axis=1).take((offsets[places] + states).T, axis=0)
        sums: Floats = by_covariate.sum(axis=0)
        return sums

    @cached_property
    def _log_odds_of_no_terms(self) -> Floats:
        log_odds: Floats = self.log_odds(np.zeros(len(self.term_means)), np.arange(len(self.coding.baseline_terms)))
        return log_odds

    @cached_property
    def _effects_by_state(self) -> tuple[Floats, Ints]:
        """Every covariate's states x clock state, each after a row of zeros, and where each covariate's state 0 is."""
        coding = self.coding
        by_term = (coding.period_terms @ self.log_odds_ratios).T
        blocks = [np.empty((0, by_term.shape[1]))]
        first_term = 0
        for node in coding.codings:
            blocks.append(np.pad(node.matrix @ by_term[first_term : first_term + len(node.names)], ((1, 0), (0, 0))))
            first_term += len(node.names)
        return np.vstack(blocks), np.cumsum([len(block) for block in blocks[:-1]], dtype=np.int64) + 1

    def weight_gradients(self, terms: Floats, clock_states: Ints, log_odds_gradients: Floats) -> Floats:
        """Return, for each row, the gradient in the weights of a function whose gradient in `log_odds` is given."""
        return spread_over_weights(
            log_odds_gradients @ self.coding.baseline_terms[clock_states],
            log_odds_gradients @ self.coding.period_terms[clock_states],
            terms - self.term_means,
        )

    def variance(self, states: States, clock_states: Ints, log_odds_gradient: Floats) -> float:
        """Return the posterior variance of one function of all of `sum_log_odds`, given its gradient in them."""
        by_clock_state = log_odds_gradient.sum(axis=0)
        term_sums = self.coding.sum_terms(states, log_odds_gradient) - np.outer(by_clock_state, self.term_means)
        baseline_gradient = by_clock_state @ self.coding.baseline_terms[clock_states]
        effect_gradient = self.coding.period_terms[clock_states].T @ term_sums
        gradient = np.concatenate([baseline_gradient, effect_gradient.ravel()])
        return float(gradient @ self.covariance @ gradient)

    def variances_about_mean(
        self, terms: Floats, clock_states: Ints, log_odds_gradients: Floats, probabilities: Floats
    ) -> Floats:
        """Return the posterior variance of each row's function of its `log_odds`, less the rows' mean function.

        The terms that are the same in every row are taken as one, so only the others cost anything for each row.
        """
        coding = self.coding
        centred = terms - self.term_means
        varies = (terms != terms[0]).any(axis=0)
        deviations = spread_over_weights(
            log_odds_gradients @ coding.baseline_terms[clock_states],
            log_odds_gradients @ coding.period_terms[clock_states],
            np.column_stack([np.ones(len(terms)), centred[:, varies]]),
        )
        deviations -= probabilities @ deviations

        baseline_count, period_count = coding.period_terms.shape
        to_terms = np.vstack([centred[0] * ~varies, np.equal.outer(np.flatnonzero(varies), np.arange(len(varies)))])
        to_weights = np.eye(deviations.shape[1], len(self.covariance))
        to_weights[baseline_count:, baseline_count:] = np.kron(np.eye(period_count), to_terms)
        variances: Floats = (deviations @ (to_weights @ self.covariance @ to_weights.T) * deviations).sum(axis=1)
        return variances


def _fit_weights(
    prior: GaussianWeights, design: HazardDesign, inverse: Floats | None = None, lowest: Floats | None = None
) -> GaussianWeights:
    """Return the posterior of some weights, which any `inverse` turns into those that multiply the `design`."""
    if not len(design.weights):
        return prior if lowest is None else prior.bounded_by(lowest)

    def differentiate(weights: Floats) -> tuple[Floats, Floats]:
        if inverse is None:
            return design.sum_gradient_and_hessian(weights)
        gradient, hessian = design.sum_gradient_and_hessian(inverse @ weights)
        return gradient @ inverse, inverse.T @ hessian @ inverse

    def move_log_odds(step: Floats) -> Floats:
        return design.multiply(step if inverse is None else inverse @ step)[sample_rows(len(design.weights))]

    return prior.find_mode(differentiate, move_log_odds, lowest)


def _transform(weights: GaussianWeights, matrix: Floats, inverse: Floats) -> GaussianWeights:
    """Return the distribution of `matrix @ weights`, given the matrix's inverse too."""
    return GaussianWeights(matrix @ weights.mean, inverse.T @ weights.precision @ inverse)
