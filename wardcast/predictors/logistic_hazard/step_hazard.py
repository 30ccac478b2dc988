"""Gives the g-formula the hazard of a sparse table that is shrunk towards a regression.

A *case* has a state for each of the network's nodes. The *clock* is the parent that counts time in the episode, and the
other parents are *covariates*.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.bayes.sequences.hazards import Loadings, merge_rows, sum_by_group
from wardcast.log_odds import expit
from wardcast.predictors.logistic_hazard.regression import HazardRegression
from wardcast.predictors.logistic_hazard.seen_rows import SeenRows


@dataclass(frozen=True, eq=False)
class RegressionStepHazard:
    """A `StepHazard` with the same parameters as a `LogisticHazard`."""

    regression: HazardRegression
    rows: SparseCounts
    seen_rows: SeenRows

    def predict(self, cases: States) -> Floats:
        """Return each case's hazard."""
        hazards, _, _ = self._look_up(cases)
        return hazards

    def count_records(self, cases: States, treatments: Collection[int]) -> Floats:
        """Return the fewest records that share a case's treatments and any one of its other parents' states.

        A regression needs no records in a case's own row. But it would give any treatment an effect beside a finding,
        or at a time, with which that was never seen.
        """
        parents = self.rows.family[:-1]
        treatment_columns = [column for column, parent in enumerate(parents) if parent in treatments]
        row_count = len(self.rows.weights)
        all_states = np.concatenate([self.rows.states[:, :-1], cases[:, parents]])
        records = np.full(len(cases), np.inf)
        for column in range(len(parents)):
            first_rows, groups = merge_rows(all_states[:, [*treatment_columns, column]])
            totals = np.bincount(groups[:row_count], self.rows.weights, len(first_rows))
            records = np.minimum(records, totals[groups[row_count:]])
        return records

    def find_loadings(self, cases: States, gradients: Floats) -> Loadings:
        """Return the loadings on the regression's weights, and on each row of the table that the cases read."""
        regression = self.regression
        coding = regression.coding
        parents = list(self.rows.family[:-1])
        first_rows, groups = merge_rows(cases[:, parents])
        cases = cases[first_rows]
        gradients = sum_by_group(groups, gradients, len(cases))

        hazards, prior_hazards, row_sizes = self._look_up(cases)
        clock_states = np.arange(len(coding.baseline_terms))
        is_own_time = coding.read_clock(cases)[:, None] == clock_states
        slopes = coding.prior.equivalent_sample_size / row_sizes * prior_hazards * (1 - prior_hazards)
        terms = coding.encode(cases[:, coding.covariates])
        weight_gradients = regression.weight_gradients(terms, clock_states, is_own_time * slopes[:, None])
        loadings: Loadings = {"regression": (weight_gradients @ regression.covariance_root).T @ gradients}
        row_loadings = gradients * np.sqrt(hazards * (1 - hazards) / (row_sizes + 1))[:, None]
        for states, values in zip(cases[:, parents], row_loadings, strict=True):
            loadings[states.tobytes()] = values[None]
        return loadings

    def _look_up(self, cases: States) -> tuple[Floats, Floats, Floats]:
        """Return each case's hazard, the regression's prediction of it, and how many cases its row is worth."""
        coding = self.regression.coding
        states = cases[:, coding.covariates].astype(np.int64)
        clock_states = np.arange(len(coding.baseline_terms))
        own_time = np.arange(len(cases)), coding.read_clock(cases)
        prior_hazards = expit(self.regression.log_odds(coding.encode(states), clock_states)[own_time])
        seen_cases, onsets = self.seen_rows.look_up(states, clock_states)
        prior_size = coding.prior.equivalent_sample_size
        row_sizes = prior_size + seen_cases[own_time]
        return (prior_size * prior_hazards + onsets[own_time]) / row_sizes, prior_hazards, row_sizes
