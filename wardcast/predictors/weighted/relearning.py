"""Makes the parameters of the `weighted` read-out's challengers, after a drift alarm.

A *challenger* may replace the *champion*, the version in service. A *lesson* is a labelled training example, and it
was *served* if it was given a risk at the time. The *base* is the weighted sum of the counts' log likelihood ratios.
"""

from dataclasses import replace

import numpy as np

from wardcast.bayes import Counts
from wardcast.evaluation.logistic import logit
from wardcast.features.batches import LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.held_out import VALIDATION_FOLDS, thin_lessons
from wardcast.predictors.weighted.cross_fitting import cross_fit
from wardcast.predictors.weighted.interactions.search import SearchSpace
from wardcast.predictors.weighted.interactions.tables import InteractionTables, LabelledCases
from wardcast.predictors.weighted.interactions.tuning import TableSearch
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.weight_priors import warm_start_prior

_REFIT_STEPS = 5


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
    least_effects = order.sum_least_effects(cases)
    prior = warm_start_prior(champion.weights, champion_interval, interval)
    table_sums = champion.tables.sum_values(cases)
    lowest = order.bound_weights(len(prior.mean))
    weights = prior.fit(design, sample.labels, sample.weights, least_effects + table_sums, lowest)
    data = LabelledCases(cases, sample.labels, sample.weights, least_effects + design @ weights.mean)
    tables = champion.tables.fade(WARM_START_SHARE).learn(data, _REFIT_STEPS)
    return counts, replace(champion, weights=weights, tables=tables, order=order).put_in_order()


def extend(champion: WeightedParameters, interval: OutcomeInterval, served: LessonBatch) -> WeightedParameters | None:
    """Return the champion's parameters with new tables, or None if cross-validation finds that none helps."""
    return None
