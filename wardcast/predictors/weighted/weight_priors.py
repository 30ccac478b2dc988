"""Where the `weighted` read-out's weights start: from the model file, from a champion, or from an edited model.

The weights are the coefficients of a logistic regression: the intercept, one for each node's log likelihood ratio, and
two for each *context* (see `contexts.py`). A *ridge* is a prior's precision. The *champion* is the version in service,
and a *challenger* is a refit that may replace it.

A context's *shift* is how far it moves the findings' log likelihood ratios, summed. Its *offset* is a centred indicator
of whether it holds. See `design_matrix.py`.
"""

import numpy as np

from wardcast.evaluation.logistic import logit
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.predictors.gaussian_weights import GaussianWeights

_INTERCEPT_RIDGE = 1.0
"""Next to nothing, but enough to keep a first Newton step finite."""


def stated_weight_prior(interval: OutcomeInterval, base_rate: float) -> GaussianWeights:
    """Return the independent priors that the model file states, with the intercept centred on `base_rate`."""
    settings = interval.outcome_spec.weights
    node_priors = [settings.nodes.get(name, settings) for name in interval.structure.names[1:]]
    context_count = len(settings.contexts)
    # A context's shift is evidence, as a table's ratio is. Nothing is expected of its offset.
    centres = [prior.centre for prior in node_priors] + [settings.centre] * context_count + [0.0] * context_count
    ridges = [prior.ridge for prior in node_priors] + [settings.ridge] * (2 * context_count)
    return GaussianWeights(np.array([logit(np.array(base_rate)), *centres]), np.diag([_INTERCEPT_RIDGE, *ridges]))


def warm_start_prior(
    champion: GaussianWeights, champion_interval: OutcomeInterval, interval: OutcomeInterval
) -> GaussianWeights:
    """Return a challenger's prior, which pulls the weights of unchanged tables and of contexts to the champion's.

    The weights of tables with new parents start afresh. The intercept starts at the champion's, and is free to move.
    """
    nodes = interval.structure.nodes
    kept = [number for number in range(1, len(nodes)) if nodes[number] == champion_interval.structure.nodes[number]]
    kept += range(len(nodes), len(champion.mean))
    prior = stated_weight_prior(interval, base_rate=0.5)
    prior.mean[[0, *kept]] = champion.mean[[0, *kept]]
    prior.precision[np.ix_(kept, kept)] = WARM_START_SHARE * champion.precision[np.ix_(kept, kept)]
    return prior


def inherit_weights(
    prior: GaussianWeights, old: GaussianWeights, kept: list[int], kept_in_old: list[int], dropped_from_old: list[int]
) -> GaussianWeights:
    """Return `prior` with some weights taken from an earlier model, and moved to make up for those that are gone.

    `kept` and `kept_in_old` are the places of the same terms in the new and the old model.
    """
    mean = prior.mean.copy()
    precision = prior.precision.copy()
    mean[kept] = old.mean_without(dropped_from_old, kept_in_old)
    precision[np.ix_(kept, kept)] = old.precision[np.ix_(kept_in_old, kept_in_old)]
    return GaussianWeights(mean, precision)
