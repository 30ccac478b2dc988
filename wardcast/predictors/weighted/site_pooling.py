"""Pools the weights and interaction tables of the `weighted` read-out across sites, and prepares them to leave one.

Counts add up exactly, and these do not. The weights multiply the sites' Gaussian likelihoods. Each cell of the tables
averages the sites' fits by how much each knew of it, so one that mostly one hospital's patients fall in takes that
hospital's value. What a site has learned step by step since a shared start is added, as if one store took every step.

The *base* is the weighted sum of the counts' log likelihood ratios. A *case* is one training example.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Counts
from wardcast.errors import WardcastError
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.pooling import DisclosureLimit, SiteContribution, find_common_intercept
from wardcast.predictors.regression.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.design_matrix import find_missing_cells, list_term_nodes
from wardcast.predictors.weighted.interactions.layout import TableLayout
from wardcast.predictors.weighted.interactions.tables import InteractionTables
from wardcast.predictors.weighted.interactions.tuning import PSEUDO_ONSETS
from wardcast.predictors.weighted.orders import NetworkOrder
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.pooled_priors import pair_cells
from wardcast.predictors.weighted.weight_priors import fitting_prior

if TYPE_CHECKING:
    from wardcast.predictors.weighted.predictor import WeightedNaiveBayes

    _Contributions = Sequence[SiteContribution[WeightedNaiveBayes]]


def pool_parameters(interval: OutcomeInterval, counts: Counts, contributions: "_Contributions") -> WeightedParameters:
    """Return the parameters that go with the pooled `counts`. `calibrate_intercept` has yet to be applied."""
    order = NetworkOrder.from_counts(interval, counts)
    shares = order.starting.shares
    if len(shares.mean):
        shares = shares.pool([part.select(lambda n: n.parameters.order.starting.shares) for part in contributions])
        shares = shares.bounded_by(np.zeros(len(shares.mean)))
    largest = max(contributions, key=lambda part: part.share * part.network.count_gains(part.start).sum())
    return WeightedParameters(
        weights=_pool_weights(contributions),
        tables=_pool_tables(interval, counts, contributions),
        order=replace(order, starting=replace(order.starting, shares=shares)),
        recipe=largest.network.parameters.recipe,
    ).put_in_order()


def calibrate_intercept(pooled: "WeightedNaiveBayes", contributions: "_Contributions") -> WeightedParameters:
    """Return the parameters with the intercept at which the sites' cases, together, expect the onsets that they had.

    Each site's own model is taken to be calibrated there. Its counts say how far the pooled one is from it on average.
    """
    label_counts = []
    offsets = []
    for part in contributions:
        gains = replace(pooled.total_counts, values=part.network.count_gains(part.start))
        information = _gain_information(part.network, part.start)
        negatives, onsets = gains.by_state(pooled.interval.outcome_name)
        label_counts.append([part.share * (negatives + onsets), part.share * onsets])
        offsets.append(
            _average_log_odds(pooled, gains, information) - _average_log_odds(part.network, gains, information)
        )
    weights = pooled.parameters.weights
    mean = weights.mean.copy()
    mean[0] += find_common_intercept(np.array(label_counts), np.array(offsets))
    return replace(pooled.parameters, weights=replace(weights, mean=mean))


def withhold_parameters(
    network: "WeightedNaiveBayes", start: "WeightedNaiveBayes", counts: Counts, limit: DisclosureLimit
) -> WeightedParameters:
    """Return a network's parameters with nothing learned, since `start`, of any weight or cell that few patients have.

    `counts` are the network's, with their small cells rounded.
    """
    interval = network.interval
    structure = interval.structure
    parameters = network.parameters
    gains = network.count_gains(start)
    measured_counts = np.bincount(structure.cell_nodes, gains * ~find_missing_cells(structure))
    is_rare = (measured_counts > 0) & (measured_counts < limit.min_cases)
    rare_terms = np.flatnonzero(is_rare[list_term_nodes(structure)]).tolist()
    weights = parameters.weights.without_evidence_on(rare_terms, _find_starting_weights(network, start))

    tables = parameters.tables
    information = _gain_information(network, start)
    negatives, onsets = replace(counts, values=gains).by_state(interval.outcome_name)
    information_per_case = negatives * onsets / max(negatives + onsets, 1) ** 2
    is_small = (information > 0) & (information < limit.min_cases * information_per_case)
    start_values = start.parameters.tables.values if _has_same_tables(network, start) else 0.0
    tables = InteractionTables(
        _with_shares_of(tables.layout, counts),
        np.where(is_small, start_values, tables.values),
        tables.information - information * is_small,
    )
    order = NetworkOrder.from_counts(interval, counts).with_shares_of(parameters.order)
    return replace(parameters, weights=weights, tables=tables, order=order).put_in_order()


def _has_learned(network: "WeightedNaiveBayes") -> bool:
    return bool(network.total_counts.values.any())


def _list_averaging_shares(contributions: "_Contributions") -> list[float]:
    """Return the shares, with those of the fits from priors scaled up if they come to less than 1.

    A step that was taken from a whole start would overshoot from a part of one.
    """
    is_fit = [not _has_learned(part.start) for part in contributions]
    total = sum(part.share for part in contributions if not _has_learned(part.start))
    scale = 1 / total if 0 < total < 1 else 1.0
    return [part.share * (scale if scales else 1.0) for part, scales in zip(contributions, is_fit, strict=True)]


def _find_starting_weights(network: "WeightedNaiveBayes", start: "WeightedNaiveBayes") -> GaussianWeights:
    """Return the weights from which a network learned. For a fit they are its prior, scaled as by its recipe."""
    if _has_learned(start):
        return start.parameters.weights
    prior = fitting_prior(network.interval, base_rate=0.5)
    recipe = network.parameters.recipe
    mean = prior.mean * recipe.base_share * recipe.slope
    mean[0] = network.weight_vector[0]  # a fit centres this prior on its own rate
    return GaussianWeights(mean, prior.precision)


def _pool_weights(contributions: "_Contributions") -> GaussianWeights:
    """Return the product of the sites' likelihoods and one prior, whose centre is the mean of the fits' own."""
    parts = [
        SiteContribution(part.network.parameters.weights, _find_starting_weights(part.network, part.start), share)
        for part, share in zip(contributions, _list_averaging_shares(contributions), strict=True)
    ]
    fits = [part for part, source in zip(parts, contributions, strict=True) if not _has_learned(source.start)] or parts
    centre = np.average([fit.start.mean for fit in fits], axis=0, weights=[fit.share for fit in fits])
    return GaussianWeights(centre, fits[0].start.precision).pool(parts)


def _pool_tables(interval: OutcomeInterval, counts: Counts, contributions: "_Contributions") -> InteractionTables:
    """Return the tables, with each cell's values weighted by their information and the pseudo-events of a fit."""
    first = contributions[0].network
    pseudo_events = PSEUDO_ONSETS * interval.slices_per_onset
    weighted_values = np.zeros(len(first.parameters.tables.values))
    weights = np.zeros(len(weighted_values))
    information = np.zeros(len(weighted_values))
    for part, share in zip(contributions, _list_averaging_shares(contributions), strict=True):
        signed_networks = [(1, part.network), (-1, part.start)] if _has_learned(part.start) else [(1, part.network)]
        for sign, network in signed_networks:
            if not _has_same_tables(network, first):
                raise WardcastError(
                    f"They have different interaction tables for {interval.name}. Fit each site with `wardcast fit "
                    "--like FIT`, giving all the same FIT. From a store, take a version from before it relearned them."
                )
            tables = network.parameters.tables
            weighted_values += sign * share * (tables.information + pseudo_events) * tables.values
            weights += sign * share * (tables.information + pseudo_events)
        information += part.share * _gain_information(part.network, part.start)
    layout = _with_shares_of(first.parameters.tables.layout, counts)
    return InteractionTables(layout, weighted_values / np.maximum(weights, pseudo_events), information)


def _has_same_tables(network: "WeightedNaiveBayes", other: "WeightedNaiveBayes") -> bool:
    layouts = (network.parameters.tables.layout, other.parameters.tables.layout)
    return all(
        np.array_equal(*(getattr(layout, name) for layout in layouts)) for name in ("parent_starts", "nodes", "groups")
    )


def _gain_information(network: "WeightedNaiveBayes", start: "WeightedNaiveBayes") -> Floats:
    """Return the information that each cell of a network's tables has gained since `start`."""
    information = network.parameters.tables.information
    if not _has_same_tables(network, start):
        return information
    return (information - start.parameters.tables.information).clip(0)


def _with_shares_of(layout: TableLayout, counts: Counts) -> TableLayout:
    """Return the layout with each group's share of the cases taken from some counts."""
    state_counts = [counts.by_state(name) + 1e-9 for name in counts.structure.names]
    shares = np.zeros_like(layout.shares)
    for row, (node, groups) in enumerate(zip(layout.nodes.tolist(), layout.groups, strict=True)):
        if layout.shares[row].any():  # otherwise the table adds nothing where the node is unobserved
            shares[row] = np.bincount(groups[groups >= 0], state_counts[node], shares.shape[1])
            shares[row] /= shares[row].sum()
    return replace(layout, shares=shares)


def _average_log_odds(network: "WeightedNaiveBayes", counts: Counts, information: Floats) -> float:
    """Return the mean log odds of some counted cases, each weighted by about risk x (1 - risk).

    `information` is that weight's sum in each cell of the interaction tables.
    """
    structure = network.interval.structure
    negatives, onsets = counts.by_state(network.interval.outcome_name)
    if not (negatives and onsets):
        return 0.0
    # The mean of risk x (1 - risk) is near enough a blend of the classes, with each given the other's share.
    negative_cells, onset_cells = pair_cells(structure).cells
    blend = np.zeros(structure.size)
    blend[negative_cells] = (
        counts.values[negative_cells] * onsets / negatives + counts.values[onset_cells] * negatives / onsets
    ) / (negatives + onsets)
    log_odds = network.weight_vector[0] + blend @ network.design.weigh_cells(network.weight_vector)[:-1]
    stated_effects = network.parameters.order.stated_effects
    for node in np.flatnonzero(stated_effects.any(axis=1)).tolist():
        state_shares = structure.sum_over_parents(blend, structure.names[node])
        log_odds += state_shares @ stated_effects[node, : len(state_shares)]
        log_odds += (1 - state_shares.sum()) * stated_effects[node, -1]
    tables = network.parameters.tables
    return float(log_odds + len(tables) * (information @ tables.values) / max(information.sum(), 1e-300))
