"""Where the `weighted` read-out's weights start: from the model file, from a champion, or from an edited model.

The weights are the coefficients of a logistic regression, in the order that `design_matrix.py` gives: the intercept,
and one or two *terms* for each node. A *ridge* is a prior's precision. The *champion* is the version in service, and a
*challenger* is a refit that may replace it.
"""

import numpy as np

from wardcast.bayes import Structure
from wardcast.log_odds import logit
from wardcast.model.count_inheritance import find_shared_parents
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.base import WARM_START_SHARE
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.design_matrix import list_term_nodes

_INTERCEPT_RIDGE = 1.0
"""Next to nothing, but enough to keep a first Newton step finite."""
_CENTRE_DEVIATION = 0.5


def stated_weight_prior(interval: OutcomeInterval, base_rate: float) -> GaussianWeights:
    """Return the independent priors that the model file states, with the intercept centred on `base_rate`."""
    settings = interval.outcome_spec.weights
    names = interval.structure.names
    term_priors = [settings.nodes.get(names[node], settings) for node in list_term_nodes(interval.structure)[1:]]
    centres = [prior.centre for prior in term_priors]
    ridges = [prior.ridge for prior in term_priors]
    return GaussianWeights(np.array([logit(np.array(base_rate)), *centres]), np.diag([_INTERCEPT_RIDGE, *ridges]))


def unfitted_prior(interval: OutcomeInterval) -> GaussianWeights:
    """Return the prior of a model that is served with no fit.

    A base rate that the model file states is taken to be right within about 1 in log odds. One onset is the label of
    many slices, so the prior is as many times as strong. Otherwise the first onset alone would set the rate.
    """
    prior = stated_weight_prior(interval, base_rate=interval.prior_means[1])
    if interval.outcome_name in interval.spec.priors:
        prior.precision[0, 0] *= interval.slices_per_onset
    return prior


def fitting_prior(interval: OutcomeInterval, base_rate: float) -> GaussianWeights:
    """Return the prior for a fit. Unless the model file states a `centre`, the weights share one that is learned.

    Two unrelated findings each deserve a weight near 1, and two hundred that overlap deserve next to none.
    """
    prior = stated_weight_prior(interval, base_rate)
    settings = interval.outcome_spec.weights
    if "centre" in settings.model_fields_set:
        return prior
    term_names = [interval.structure.names[node] for node in list_term_nodes(interval.structure)]
    shares_centre = np.array([name in interval.spec.nodes and name not in settings.nodes for name in term_names])
    covariance = np.diag(1 / np.diag(prior.precision)) + _CENTRE_DEVIATION**2 * np.outer(shares_centre, shares_centre)
    return GaussianWeights(prior.mean, np.linalg.inv(covariance).astype(np.float64))


def warm_start_prior(
    champion: GaussianWeights, champion_interval: OutcomeInterval, interval: OutcomeInterval
) -> GaussianWeights:
    """Return a challenger's prior, which pulls the weights of unchanged tables to the champion's.

    The weights of tables with new parents start afresh. The intercept starts at the champion's, and is free to move.
    """
    nodes = interval.structure.nodes
    term_nodes = list_term_nodes(interval.structure).tolist()
    kept = [
        term for term, node in enumerate(term_nodes) if node and nodes[node] == champion_interval.structure.nodes[node]
    ]
    prior = stated_weight_prior(interval, base_rate=0.5)
    prior.mean[[0, *kept]] = champion.mean[[0, *kept]]
    prior.precision[np.ix_(kept, kept)] = WARM_START_SHARE * champion.precision[np.ix_(kept, kept)]
    return prior


def inherit_weights(
    prior: GaussianWeights,
    interval: OutcomeInterval,
    old: GaussianWeights,
    old_interval: OutcomeInterval,
    restarted: set[str],
) -> GaussianWeights:
    """Return `prior` with the weights of unchanged tables taken from an earlier model.

    They are moved to make up for the nodes that are gone. A node that only has new parents starts new weights, so the
    others need not make up for it. Nor need they for the `restarted` nodes.
    """
    shared_parents = find_shared_parents(interval, old_interval)
    unchanged = {node.name for node in interval.structure.nodes if shared_parents.get(node.name) == node.parents}
    unchanged -= restarted
    terms = _number_terms(interval.structure)
    old_terms = _number_terms(old_interval.structure)

    def keeps_its_meaning(name: str) -> bool:
        is_in_both = name in interval.spec.nodes and name in old_interval.spec.nodes
        return is_in_both and interval.node_meaning(name) == old_interval.node_meaning(name)

    kept = [number for term, number in terms.items() if term[0] in unchanged]
    kept_in_old = [old_terms[term] for term in terms if term[0] in unchanged]
    dropped = [
        number for (name, _), number in old_terms.items() if name not in unchanged and not keeps_its_meaning(name)
    ]
    mean = prior.mean.copy()
    precision = prior.precision.copy()
    mean[kept] = old.mean_without(dropped, kept_in_old)
    precision[np.ix_(kept, kept)] = old.precision[np.ix_(kept_in_old, kept_in_old)]
    return GaussianWeights(mean, precision)


def _number_terms(structure: Structure) -> dict[tuple[str, bool], int]:
    """Return each term's place, by its node's name and whether it is the term for being measured."""
    term_nodes = list_term_nodes(structure).tolist()
    return {(structure.names[node], term >= len(structure.nodes)): term for term, node in enumerate(term_nodes)}
