"""Fits the `weighted` read-out from its priors up: counts, then their weights, then interaction tables.

The *base* is the weighted sum of the log likelihood ratios that the counts give. A *lesson* is a labelled training
example. A *recipe* is how many tables are fitted and how, and the share of the base that they are added to.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes import Counts
from wardcast.features.batches import LessonBatch
from wardcast.log_odds import expit
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.held_out import VALIDATION_FOLDS, HeldOutRisks, thin_lessons
from wardcast.predictors.regression.gaussian_weights import GaussianWeights, sum_gradient_and_hessian
from wardcast.predictors.weighted.contexts import compile_contexts
from wardcast.predictors.weighted.cross_fitting import cross_fit
from wardcast.predictors.weighted.interactions.boosting import Booster
from wardcast.predictors.weighted.interactions.search import SearchSpace
from wardcast.predictors.weighted.interactions.tables import InteractionTable, InteractionTables, LabelledCases
from wardcast.predictors.weighted.interactions.tuning import Recipe, TableSearch, find_intercept
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.weight_priors import fitting_prior


class WeightedFit:
    """One fit in progress. Making it fits the base, and its methods add the tables.

    Attributes:
        counts: The counts of all the lessons.

    """

    def __init__(self, interval: OutcomeInterval, lessons: LessonBatch, order: NetworkOrder | None = None) -> None:
        """Fit the base. The `order` is by default the one that these lessons' counts give."""
        self._interval = interval
        self._sample = sample = thin_lessons(lessons)
        self._folds = sample.patient_checksums % VALIDATION_FOLDS
        no_counts = Counts.zeros(interval.structure)
        self.counts, self._order, self._design = cross_fit(interval, no_counts, lessons, sample, order)
        cases = interval.to_cases(sample.findings, labels=0)
        self._prior = fitting_prior(interval, float(np.average(lessons.labels, weights=lessons.weights)))
        self._lowest = self._order.bound_weights(len(self._prior.mean))
        if order is None and self._order.starting.build_design(cases).any():
            self._fit_starting_shares(cases)

        self._data = data = LabelledCases(cases, sample.labels, sample.weights, self._order.sum_stated_effects(cases))
        self._weights = self._prior.fit(self._design, data.labels, data.weights, data.offsets, self._lowest)
        self._base = self._compute_base(self._weights)
        space = SearchSpace.from_cases(interval, data, self._order.signs)
        first_tests = list(compile_contexts(interval).values())
        self._search = TableSearch(space, data, interval.slices_per_onset, first_tests)

    def _fit_starting_shares(self, cases: States) -> None:
        """Let the data scale the starting effects. All else is then fitted on top of them."""
        sample = self._sample
        offsets = self._order.sum_least_effects(cases)
        _, starting = self._order.starting.regress_with(
            self._prior,
            self._design,
            self._lowest,
            cases,
            lambda prior, terms, lowest: prior.fit(terms, sample.labels, sample.weights, offsets, lowest),
        )
        self._order = replace(self._order, starting=starting)

    def choose_recipe(self, most_tables: int) -> tuple[Recipe, HeldOutRisks]:
        """Return the recipe that does best on held-out patients, and the risks that it gave them."""
        recipe, log_odds = self._search.choose_recipe(self._compute_fold_bases(), self._folds, most_tables)
        return recipe, HeldOutRisks(self._sample, expit(log_odds))

    def search_tables(self, recipe: Recipe) -> WeightedParameters:
        """Return the parameters, with tables that are searched for."""
        return self._finish(recipe, list(self._start_boosting(recipe).grow(recipe.table_count)))

    def refill_tables(self, earlier: WeightedParameters) -> WeightedParameters:
        """Return the parameters, with an earlier fit's recipe and tables' parents, and a slope of their own."""
        space = self._search.space
        kept_tables = earlier.tables.layout.parents if self._interval.outcome_spec.weights.most_tables else []
        tables = [[space.to_parent(parent.node, parent.groups) for parent in parents] for parents in kept_tables]
        recipe = earlier.recipe if tables else Recipe()
        if not (tables and earlier.is_slope_fixed):
            slope = self._search.find_slope(self._compute_fold_bases(), self._folds, recipe, tables)
            recipe = recipe._replace(slope=slope)
        booster = self._start_boosting(recipe)
        return self._finish(recipe, [booster.add_table(parents) for parents in tables])

    def _compute_base(self, weights: GaussianWeights) -> Floats:
        base: Floats = (self._design @ weights.mean.astype(np.float32)).astype(np.float64)
        return base

    def _compute_fold_bases(self) -> list[Floats]:
        """Return, for each fold, every lesson's base under weights that leave the fold out.

        Those are one Newton step from the weights that were fitted on all.
        """
        data = self._data
        mean = self._weights.mean
        gradients = np.zeros((VALIDATION_FOLDS, len(mean)))
        hessians = np.zeros((VALIDATION_FOLDS, len(mean), len(mean)))
        for fold in range(VALIDATION_FOLDS):
            rows = self._folds == fold
            gradients[fold], hessians[fold] = sum_gradient_and_hessian(
                self._design[rows], data.labels[rows], data.weights[rows], mean, data.offsets[rows]
            )

        bases = []
        for fold in range(VALIDATION_FOLDS):
            gradient = self._prior.precision @ (self._prior.mean - mean) + np.delete(gradients, fold, 0).sum(axis=0)
            precision = self._prior.precision + np.delete(hessians, fold, 0).sum(axis=0)
            weights = GaussianWeights(mean + np.linalg.solve(precision, gradient), precision)
            bases.append(self._compute_base(weights.bounded_by(self._lowest)))
        return bases

    def _start_boosting(self, recipe: Recipe) -> Booster:
        return self._search.start_boosting(recipe.base_share * self._base, recipe.tests, recipe.rate)

    def _finish(self, recipe: Recipe, boosted_tables: Sequence[InteractionTable]) -> WeightedParameters:
        """Scale the base and the tables as the recipe says, and set the intercept."""
        data = self._data
        tables = InteractionTables.from_tables(boosted_tables).scale(recipe.slope)
        base_scale = recipe.base_share * recipe.slope
        log_odds = base_scale * self._base + tables.sum_values(data.cases) + data.offsets
        mean = base_scale * self._weights.mean
        mean[0] += find_intercept(log_odds, data.labels, data.weights)
        return WeightedParameters(GaussianWeights(mean, self._weights.precision), tables, self._order, recipe)
