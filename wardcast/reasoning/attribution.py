"""Shares out the difference between two patients' log odds among the nodes in which they differ, so that it adds up.

A *node* is one feature, and a *finding* is its state. An *interval* is the stretch between two horizons, such as 6 to
12 hours ahead, and has its own predictor. A node's share is its baseline Shapley value (Sundararajan and Najmi 2020):
the mean, over orders of changing the nodes, of what changing it does. So if changing it never lowers the risk, its
share is never negative.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch
from wardcast.log_odds import expit, logit
from wardcast.predictors.abilities import AdditiveLogOdds
from wardcast.predictors.forecast import predict_horizons
from wardcast.reasoning.subject import Subject

_NEGLIGIBLE_LOG_ODDS = 1e-12
"""A share below this is only rounding, and could have either sign."""
_MAX_UNKNOWN_COMBINATIONS = 500
"""A risk may be summed over the states of all its unknown nodes. Past this many, few such risks are asked for."""
_SHORTEST_SECANT = 1e-7


class Attribution(NamedTuple):
    """Each of the model's nodes' share in a difference of log odds."""

    at_horizon: Floats  # for each node
    by_interval: Floats  # interval x node; it has no rows unless the predictors' log odds are sums


def attribute_difference(subject: Subject, reference: Subject) -> Attribution:
    """Return each node's share in the log odds of a subject's risk less those of a reference's."""
    predictors = list_additive_predictors(subject)
    if not predictors:
        shares = _estimate_shares(subject, reference)
        return Attribution(_drop_rounding(shares), np.empty((0, len(shares))))
    by_interval = _drop_rounding(
        np.array([predictor.attribute_log_odds(subject.findings, reference.findings) for predictor in predictors])
    )
    both_findings = np.array([subject.findings, reference.findings])
    end, start = np.column_stack([predictor.compute_log_odds(both_findings) for predictor in predictors])
    return Attribution(_weigh_intervals(start, end) @ by_interval, by_interval)


def list_additive_predictors(subject: Subject) -> list[AdditiveLogOdds]:
    """Return the predictor of each interval up to the horizon, or none if their log odds are not sums."""
    return [forecast.predictor for forecast in subject.forecasts if isinstance(forecast.predictor, AdditiveLogOdds)]


def predict_mixed_risks(subject: Subject, other: Subject, node_sets: Sequence[Sequence[str]]) -> Floats:
    """Return the subject's risk with each set of nodes as they are in `other`. Equal sets are worked out once."""
    rows = {nodes: row for row, nodes in enumerate(dict.fromkeys(map(frozenset, node_sets)))}
    risks = _predict_risks(subject, subject.build_mixed_batch(other, list(rows)))
    return risks[[rows[frozenset(nodes)] for nodes in node_sets]]


def _predict_risks(subject: Subject, features: FeatureBatch) -> Floats:
    """Return each row's risk at the horizon, whichever of its findings are unobserved."""
    if predictors := list_additive_predictors(subject):
        hazards = expit(np.array([predictor.compute_log_odds(features.findings) for predictor in predictors]))
        risks: Floats = 1 - np.prod(1 - hazards, axis=0)
        return risks
    return predict_horizons(subject.forecasts, features)[:, subject.horizon_index]


def _weigh_intervals(start: Floats, end: Floats) -> Floats:
    """Return a positive weight for each interval, by which their moves in log odds add up to that at the horizon.

    An interval's cumulative hazard is the softplus of its log odds. Those hazards add up, and the log odds at the
    horizon are the inverse softplus of their sum. The chain rule is exact if each slope is taken as a secant.
    """
    if len(start) == 1:
        return np.ones(1)
    horizon_start, horizon_end = np.log(np.expm1(np.logaddexp(0, [start, end]).sum(axis=1, keepdims=True)))
    return _find_softplus_secants(start, end) / _find_softplus_secants(horizon_start, horizon_end)


def _find_softplus_secants(start: Floats, end: Floats) -> Floats:
    is_short = np.abs(end - start) < _SHORTEST_SECANT
    secants = (np.logaddexp(0, end) - np.logaddexp(0, start)) / np.where(is_short, 1, end - start)
    return np.where(is_short, expit((start + end) / 2), secants)


def _estimate_shares(subject: Subject, reference: Subject) -> Floats:
    """Return shares that add up, for a predictor that can only be asked for risks."""
    shares = np.zeros(len(subject.findings))
    nodes = subject.list_differing_nodes(reference)
    if not nodes:
        return shares
    node_sets = [[], nodes, *([node] for node in nodes)]
    patient_log_odds, reference_log_odds, *with_one_changed = logit(
        predict_mixed_risks(subject, reference, node_sets)
    ).tolist()
    lone_effects = patient_log_odds - np.array(with_one_changed)

    states = subject.model.discretiser.states
    unknown_at_one_end = [node for node in nodes if node not in subject.evidence or node not in reference.evidence]
    columns = [subject.node_columns[node] for node in nodes]
    if prod(len(states[node]) for node in unknown_at_one_end) > _MAX_UNKNOWN_COMBINATIONS:
        shares[columns] = _spread_remainder(lone_effects, patient_log_odds - reference_log_odds)
    else:
        shares[columns] = _walk_two_orders(subject, reference, nodes, lone_effects)
    return shares


def _walk_two_orders(subject: Subject, reference: Subject, nodes: Sequence[str], lone_effects: Floats) -> Floats:
    """Return each node's mean effect over one order of changing the nodes and its reverse.

    That is the Shapley value if nodes interact only in pairs. Those that do nothing when changed alone come first in
    both orders, so that a finding which the others make irrelevant gets no share.
    """
    weakest_first = np.argsort(np.abs(lone_effects), kind="stable").tolist()
    idle = [place for place in weakest_first if abs(lone_effects[place]) < _NEGLIGIBLE_LOG_ODDS]
    active = weakest_first[len(idle) :]
    orders = [idle + active, idle[::-1] + active[::-1]]
    node_sets = [[nodes[place] for place in order[:count]] for order in orders for count in range(len(nodes) + 1)]
    walks = logit(predict_mixed_risks(subject, reference, node_sets)).reshape(len(orders), -1)
    shares = np.zeros(len(nodes))
    for order, walk in zip(orders, walks, strict=True):
        shares[order] -= np.diff(walk) / len(orders)
    return shares


def _spread_remainder(lone_effects: Floats, total: float) -> Floats:
    """Return the effects of changing each node alone, with what they lack of the total shared out by their sizes."""
    sizes = np.abs(lone_effects) + _NEGLIGIBLE_LOG_ODDS**2
    shares: Floats = lone_effects + (total - lone_effects.sum()) * sizes / sizes.sum()
    return shares


def _drop_rounding(shares: Floats) -> Floats:
    return np.where(np.abs(shares) < _NEGLIGIBLE_LOG_ODDS, 0.0, shares)
