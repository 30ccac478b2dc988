"""Makes the parameters of the `weighted` read-out's challengers, when a model is relearned.

A *challenger* may replace the *champion*, the version in service. A *lesson* is a labelled training example, and it
was *served* if it was given a risk at the time. The *base* is the weighted sum of the counts' log likelihood ratios.
"""

from dataclasses import replace

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Counts
from wardcast.features.batches import LessonBatch
from wardcast.log_odds import logit
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.predictors.held_out import thin_lessons
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.cross_fitting import cross_fit
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder, sum_over_cells
from wardcast.predictors.weighted.fitting import WeightedFit
from wardcast.predictors.weighted.interactions.tables import InteractionTable, InteractionTables, LabelledCases
from wardcast.predictors.weighted.interactions.tuning import find_intercept
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.weight_priors import warm_start_prior

_REFIT_STEPS = 5
_SHARE_DEVIATION = 0.15
"""The prior standard deviation of each side's share in a blend."""


def refit(
    champion: WeightedParameters,
    champion_interval: OutcomeInterval,
    interval: OutcomeInterval,
    inherited_counts: Counts,
    lessons: LessonBatch,
    served: LessonBatch,
) -> tuple[Counts, WeightedParameters]:
    """Return the counts of the `lessons`, and parameters that start from the champion's and fit the `served` ones."""
    sample = thin_lessons(served)
    counts, order, design = cross_fit(interval, inherited_counts, lessons, sample)
    cases = interval.to_cases(sample.findings, labels=0)
    order = order.with_shares_of(champion.order)
    stated_effects = order.sum_stated_effects(cases)
    prior = warm_start_prior(champion.weights, champion_interval, interval)
    table_sums = champion.tables.sum_values(cases)
    lowest = order.bound_weights(len(prior.mean))
    weights = prior.fit(design, sample.labels, sample.weights, stated_effects + table_sums, lowest)
    data = LabelledCases(cases, sample.labels, sample.weights, stated_effects + design @ weights.mean)
    tables = champion.tables.fade(WARM_START_SHARE).learn(data, table_sums, _REFIT_STEPS)
    return counts, replace(champion, weights=weights, tables=tables, order=order).put_in_order()


def extend(
    champion: WeightedParameters, interval: OutcomeInterval, served: LessonBatch, design: DesignMatrixBuilder
) -> WeightedParameters | None:
    """Return a blend of the champion with a fresh fit on the `served` lessons, or None if that finds no tables.

    The two shares are a regression on risks that are both honest: those that were recorded at the time, and those
    that the fresh fit gave held-out patients. The champion's weakest tables make room for the new ones.
    """
    most_tables = interval.outcome_spec.weights.most_tables
    if not (most_tables and served.labels.any()):
        return None
    fit = WeightedFit(interval, served, champion.order)
    recipe, (sample, held_out_risks) = fit.choose_recipe(max(1, most_tables * 2 // 3))
    if not recipe.table_count:
        return None
    fresh = fit.search_tables(recipe)

    cases = interval.to_cases(sample.findings, labels=0)
    data = LabelledCases(cases, sample.labels, sample.weights, champion.order.sum_stated_effects(cases))
    champion_share, fresh_share = _find_shares(sample.served_hazards, held_out_risks, data, interval.slices_per_onset)
    room = max(most_tables, len(champion.tables)) - len(fresh.tables)
    kept_tables = _keep_strongest(champion.tables, room, data).scale(champion_share)
    tables = InteractionTables.from_tables(kept_tables.split() + fresh.tables.scale(fresh_share).split())
    mean = champion_share * champion.weights.mean + fresh_share * fresh.weights.mean
    base = sum_over_cells(design.weigh_cells(mean), interval.structure.cells(cases))
    mean[0] += find_intercept(base + tables.sum_values(cases) + data.offsets, data.labels, data.weights)
    return replace(champion, weights=GaussianWeights(mean, champion.weights.precision), tables=tables)


def _find_shares(first_risks: Floats, second_risks: Floats, data: LabelledCases, cases_per_onset: int) -> list[float]:
    """Return the best multiples of two sets of log odds to add up. Each is near a half, and never negative."""
    log_odds = logit(np.column_stack([first_risks, second_risks])) - data.offsets[:, None]
    centres = np.average(log_odds, axis=0, weights=data.weights)
    share_precision = cases_per_onset / _SHARE_DEVIATION**2
    prior = GaussianWeights(np.array([centres.mean(), 0.5, 0.5]), np.diag([0.01, share_precision, share_precision]))
    design = np.column_stack([np.ones(len(log_odds)), log_odds - centres])
    shares: list[float] = (
        prior.fit(design, data.labels, data.weights, data.offsets, np.array([-np.inf, 0, 0])).mean[1:].tolist()
    )
    return shares


def _keep_strongest(tables: InteractionTables, count: int, data: LabelledCases) -> InteractionTables:
    """Return the `count` tables whose values vary most, scaled up to stand for them all as well as they can."""
    if len(tables) <= count:
        return tables

    def measure_spread(table: InteractionTable) -> float:
        return float(np.cov(table.values, aweights=table.information + 1e-9, ddof=0))

    kept = InteractionTables.from_tables(sorted(tables.split(), key=measure_spread, reverse=True)[:count])
    covariance = np.cov(kept.sum_values(data.cases), tables.sum_values(data.cases), aweights=data.weights)
    return kept.scale(max(covariance[0, 1], 0) / max(covariance[0, 0], 1e-12))
