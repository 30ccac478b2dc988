"""Forecasts from the outcome's sparse table, in which each row's counts are shrunk towards the regression's hazard.

The *hazard* is the probability of an onset in one time step, given none before. A *case* has a state for each of the
network's nodes. The *clock* is the parent that counts time in the episode, and the others are *covariates*. A
*completion* is a case whose unobserved covariates are filled in, and a *filling* is the states that it gives to those.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.log_odds import expit
from wardcast.predictors.completions import variance_between
from wardcast.predictors.logistic_hazard.regression import HazardRegression
from wardcast.predictors.logistic_hazard.seen_rows import SeenRows


class SurvivalForecast(NamedTuple):
    """One slice's forecast, with a row for each way to fill in its unobserved covariates."""

    probabilities: Floats  # of each completion
    states: States  # completion x covariate
    clock_states: Ints  # the distinct ones that the forecast passes through
    clock_of_step: Ints  # for each step, its place in `clock_states`
    hazards: Floats  # completion x clock state: the posterior mean of that row of the table
    prior_hazards: Floats  # the same, as the regression predicts it
    row_sizes: Floats  # the same: how many cases the row and its prior are worth
    survival: Floats  # completion x step: the probability of no onset by its end

    def steps_in_each_clock_state(self, last_step: int) -> Ints:
        """Return how many of the steps up to `last_step` fall in each clock state."""
        return np.bincount(self.clock_of_step[: last_step + 1], minlength=len(self.clock_states))

    def hazard_gradient(self, step: int) -> Floats:
        """Return the gradient of the risk by the end of `step` in the `hazards`."""
        weighted_survival = (self.probabilities * self.survival[:, step])[:, None]
        return weighted_survival / (1 - self.hazards) * self.steps_in_each_clock_state(step)

    def row_variances(self, hazard_gradient: Floats) -> Floats:
        """Return what each row's Dirichlet posterior adds to the variance of a function with this gradient."""
        return hazard_gradient**2 * self.hazards * (1 - self.hazards) / (self.row_sizes + 1)

    def log_odds_gradient(self, hazard_gradient: Floats, prior_size: float) -> Floats:
        """Turn a gradient in the rows' hazards into one in the regression's log odds, by the chain rule."""
        return hazard_gradient * prior_size / self.row_sizes * self.prior_hazards * (1 - self.prior_hazards)


@dataclass(frozen=True, eq=False)
class ShrunkTable:
    """The posterior of every row of the outcome's table, seen or not."""

    regression: HazardRegression
    seen_rows: SeenRows

    def predict_completed(self, states: States, fillings: States, clock_by_step: Ints) -> Floats:
        """Return row x filling x step: the risks of rows of covariates, with the unobserved ones filled in each way."""
        clock_states, clock_of_step = np.unique(clock_by_step, return_inverse=True)
        hazards = self._shrink_rows(*self._look_up_rows(states, fillings, clock_states))
        risks: Floats = 1 - np.cumprod(1 - hazards[:, clock_of_step], axis=1)
        return risks.reshape(len(states), len(fillings), -1)

    def forecast_completions(
        self, cases: States, completions: States, probabilities: Floats, clock_by_step: Ints
    ) -> SurvivalForecast:
        """Forecast one case's completions, or several complete cases, each of which is its own completion."""
        covariates = self.regression.coding.covariates
        known_states = cases[:, covariates]
        states = completions[:, covariates]
        fillings = states[:, known_states[0] == UNOBSERVED]
        clock_states, clock_of_step = np.unique(clock_by_step, return_inverse=True)
        prior_hazards, seen_cases, onsets = self._look_up_rows(known_states, fillings, clock_states)
        row_sizes = self._prior_size + seen_cases
        hazards = self._shrink_rows(prior_hazards, seen_cases, onsets)
        survival = np.cumprod(1 - hazards[:, clock_of_step], axis=1, dtype=np.float64)
        return SurvivalForecast(
            probabilities, states, clock_states, clock_of_step, hazards, prior_hazards, row_sizes, survival
        )

    def estimate_hazards(self, cases: States, terms: Floats) -> Floats:
        """Return each case's hazard, given its covariates' terms. Those of an unobserved one are expected values."""
        coding = self.regression.coding
        clock_states = np.arange(len(coding.baseline_terms))
        prior_hazards = expit(self.regression.log_odds(terms, clock_states))
        # A slice with an unobserved covariate matches no seen row.
        seen_cases, onsets = self.seen_rows.look_up(cases[:, coding.covariates].astype(np.int64), clock_states)
        hazards = (self._prior_size * prior_hazards + onsets) / (self._prior_size + seen_cases)
        slice_hazards: Floats = hazards[np.arange(len(cases)), coding.read_clock(cases)]
        return slice_hazards

    def compute_parameter_variance(self, forecast: SurvivalForecast, step: int) -> float:
        """Return the posterior variance of the risk by the end of `step`, averaged over the completions."""
        gradient = forecast.hazard_gradient(step)
        log_odds_gradient = forecast.log_odds_gradient(gradient, self._prior_size)
        from_regression = self.regression.variance(forecast.states, forecast.clock_states, log_odds_gradient)
        return float(forecast.row_variances(gradient).sum() + from_regression)

    def compute_completion_variances(self, forecast: SurvivalForecast, step: int) -> Floats:
        """Return what `compute_parameter_variance` would for each completion, if the forecast has each as certain."""
        gradient = forecast.hazard_gradient(step)
        log_odds_gradient = forecast.log_odds_gradient(gradient, self._prior_size)
        terms = self.regression.coding.encode(forecast.states)
        by_weight = self.regression.weight_gradients(terms, forecast.clock_states, log_odds_gradient)
        from_regression = ((by_weight @ self.regression.covariance) * by_weight).sum(axis=1)
        variances: Floats = forecast.row_variances(gradient).sum(axis=1) + from_regression
        return variances

    def compute_input_variances(self, forecast: SurvivalForecast, steps: Sequence[int]) -> Floats:
        """Add to the spread between the completions the doubt about their rows, which cancels in their mean risk."""
        probabilities = forecast.probabilities
        terms = self.regression.coding.encode(forecast.states)
        variances = variance_between(forecast.survival[:, steps], probabilities)
        for column, step in enumerate(steps):
            gradients = forecast.survival[:, [step]] / (1 - forecast.hazards) * forecast.steps_in_each_clock_state(step)
            from_rows = forecast.row_variances(gradients).sum(axis=1)
            log_odds_gradients = forecast.log_odds_gradient(gradients, self._prior_size)
            from_regression = self.regression.variances_about_mean(
                terms, forecast.clock_states, log_odds_gradients, probabilities
            )
            variances[column] += probabilities @ (from_rows * (1 - probabilities) + from_regression)
        return variances

    def find_loadings(self, forecast: SurvivalForecast, step: int) -> dict[Hashable, Floats]:
        """Return the loadings of the risk by the end of `step` on the regression, and on each row that it reads."""
        regression = self.regression
        gradient = forecast.hazard_gradient(step)
        log_odds_gradient = forecast.log_odds_gradient(gradient, self._prior_size)
        terms = regression.coding.encode(forecast.states)
        weight_gradient = regression.weight_gradients(terms, forecast.clock_states, log_odds_gradient)
        loadings: dict[Hashable, Floats] = {"regression": weight_gradient.sum(axis=0) @ regression.covariance_root}

        clock_state_count = len(regression.coding.baseline_terms)
        row_loadings = np.zeros((len(forecast.states), clock_state_count))
        row_loadings[:, forecast.clock_states] = np.sqrt(forecast.row_variances(gradient))
        for states, values in zip(forecast.states, row_loadings, strict=True):
            loadings[states.tobytes()] = loadings.get(states.tobytes(), 0.0) + values
        return loadings

    @property
    def _prior_size(self) -> float:
        """How many cases the regression's prediction is worth in each row."""
        return self.regression.coding.prior.equivalent_sample_size

    def _look_up_rows(self, states: States, fillings: States, clock_states: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the regression's hazards, the cases and the onsets, each as (row, filling) x clock state.

        The known covariates are added up once, however many fillings there are.
        """
        regression = self.regression
        seen_rows = self.seen_rows
        log_odds = regression.sum_log_odds(states, clock_states)
        keys = seen_rows.sum_keys(states, slice(None))
        if fillings.size:
            gaps = np.flatnonzero(states[0] == UNOBSERVED)
            log_odds = log_odds[:, None, :] + regression.sum_effects(fillings, gaps, clock_states)
            keys = np.add.outer(keys, seen_rows.sum_keys(fillings, gaps)).ravel()
        return expit(log_odds).reshape(len(keys), -1), *seen_rows.look_up_keys(keys, clock_states)

    def _shrink_rows(self, prior_hazards: Floats, cases: Floats, onsets: Floats) -> Floats:
        """Return the posterior mean of some rows of the table, given the regression's hazards and their counts."""
        return ((self._prior_size * prior_hazards + onsets) / (self._prior_size + cases)).clip(max=1 - 1e-12)
