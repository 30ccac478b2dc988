"""How a hazard's parents become the terms of a discrete-time logistic regression. Two read-outs share it.

The *hazard* is the probability of an onset in one time step, given none before. The *clock* is the parent that counts
time in the episode, if there is one. The other parents are the *covariates*. The *baseline* is the log odds over time
with every covariate term at its mean. A *period* begins at the start and at each time when the covariates' effects may
change. A node's *order* says which way the model file calls it worse.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network, Node
from wardcast.features.discretisation import MISSING
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.networks import list_stated_arcs
from wardcast.model.ordering import NodeOrder, find_normal_state, list_ordered_nodes, order_node
from wardcast.predictors.regression.gaussian_weights import chunk_rows
from wardcast.spec.clinical import find_effects
from wardcast.spec.schema import ModelSpec, PriorSpec, RegressionPriorSpec


class NodeCoding(NamedTuple):
    """The regression's terms for one covariate."""

    matrix: Floats  # state x term
    names: list[str]
    ordered_term_count: int  # how many of the first terms are steps up an ordered scale


def _code_node(node: Node, is_declared_ordered: bool) -> NodeCoding:
    """Code ordered states as a step up from each to the next, and any other state as an indicator."""
    known_count = len(node.states) - (MISSING in node.states)  # "missing" comes last, and is never in the order
    matrix = np.eye(len(node.states))
    names = [f"{node.name}={state}" for state in node.states]
    if not (is_declared_ordered or known_count == 2):
        return NodeCoding(matrix, names, 0)
    matrix[:known_count, :known_count] = np.tri(known_count)
    for state in range(1, known_count):
        names[state] += f" against {node.states[state - 1]}"
    return NodeCoding(matrix[:, 1:], names[1:], known_count - 1)  # the lowest state is the reference


class CovariateCoding:
    """How the states of the outcome's parents become the regression's terms, and the prior of their weights.

    The weights are the baseline's (the intercept, then a step for each later state of the clock), then each covariate
    term's effect at the start, and then its change at each time in the model file's `changes_at`.

    Attributes:
        prior: The outcome's entry under `priors`.
        settings: Its `regression`, or the defaults.
        orders: The order of each of the network's nodes that has one, by node number.
        clock: The clock's node number, or None.
        clock_cuts: The cuts between the clock's states, in steps.
        covariates: The other parents' node numbers.
        codings: Each covariate's terms.
        baseline_terms: Clock state x baseline term.
        period_terms: Clock state x period: 1 where the period has begun.
        term_names: The name of each covariate term.
        prior_precision: The precision of the prior over all the weights.

    """

    def __init__(self, interval: OutcomeInterval, orders: Mapping[int, NodeOrder]) -> None:
        self.orders = orders
        names = interval.structure.names
        node_specs = interval.spec.nodes
        self.prior = interval.spec.priors.get(interval.outcome_name, PriorSpec())
        self.settings = self.prior.regression or RegressionPriorSpec()

        self.clock = next((node for node in interval.sparse_parents if node_specs[names[node]].elapsed), None)
        self.clock_cuts = [] if self.clock is None else interval.discretiser.cuts[names[self.clock]]
        first_steps = np.floor([-1, *self.clock_cuts]) + 1  # of each of the clock's states
        self.baseline_terms = np.tri(len(first_steps))
        self._period_starts = [0, *self.settings.changes_at]
        self.period_terms = (first_steps[:, None] >= self._period_starts).astype(np.float64)

        self.covariates = self._list_covariates(interval)
        codings = [self._code_covariate(interval, covariate) for covariate in self.covariates]
        self._matrices = [coding.matrix for coding in codings]
        self.term_names = [name for coding in codings for name in coding.names]
        self.codings = codings
        self.prior_precision = _invert_by_blocks(self.build_prior_covariance(self.settings))

    def _list_covariates(self, interval: OutcomeInterval) -> list[int]:
        return [node for node in interval.sparse_parents if node != self.clock]

    def _code_covariate(self, interval: OutcomeInterval, covariate: int) -> NodeCoding:
        node = interval.structure.nodes[covariate]
        is_number = interval.spec.nodes[node.name].cuts is not None
        return _code_node(node, is_number or node.name in self.settings.ordered or covariate in self.orders)

    def build_prior_covariance(self, settings: RegressionPriorSpec) -> Floats:
        """Return the weights' prior covariance. The steps of one ordered covariate correlate, which favours a line."""
        groups: list[int] = []  # terms with the same number correlate
        for coding in self.codings:
            first_term = len(groups)
            groups += [first_term] * coding.ordered_term_count
            groups += range(len(groups), first_term + len(coding.names))
        straightness = settings.straightness
        correlation = np.equal.outer(groups, groups) * straightness + np.eye(len(groups)) * (1 - straightness)

        baseline_variances = np.square([settings.intercept_sd, *[settings.baseline_sd] * len(self.clock_cuts)])
        period_variances = np.square([settings.effect_sd, *[settings.change_sd] * len(settings.changes_at)])
        first_effect = len(baseline_variances)
        covariance = np.diag(np.pad(baseline_variances, (0, len(period_variances) * len(groups))))
        covariance[first_effect:, first_effect:] = np.kron(np.diag(period_variances), correlation)
        return covariance

    def advance_clock(self, elapsed: float, step_count: int) -> Ints:
        """Return the clock's state in each step of a forecast that begins `elapsed` steps into the episode."""
        return np.searchsorted(self.clock_cuts, elapsed + np.arange(step_count))

    def read_clock(self, cases: States) -> Ints:
        """Return the clock's state in each case, which is 0 if there is no clock."""
        return np.zeros(len(cases), np.int64) if self.clock is None else cases[:, self.clock].astype(np.int64)

    def estimate_base_rate(self, onsets: float, cases: float) -> float:
        """Return the hazard on which the intercept's prior is centred: the stated one, or else the one counted."""
        if isinstance(self.prior.rows, list):
            return self.prior.rows[1] / sum(self.prior.rows)
        return (onsets + 0.5) / (cases + 1)

    def build_order_constraints(self) -> tuple[Floats, Floats]:
        """Return an invertible matrix and some bounds. Weights keep the orders if `matrix @ weights >= bounds`.

        The matrix adds up each term's effect and its changes so far, for each period, and turns the sum so that worse
        is higher. A row that no order constrains has a bound of minus infinity.
        """
        signs = np.ones(len(self.term_names))
        least_effects = np.full(len(self.term_names), -np.inf)
        first_term = 0
        for covariate, terms_by_state in zip(self.covariates, self._matrices, strict=True):
            if order := self.orders.get(covariate):
                steps = slice(first_term, first_term + len(order.signs))
                signs[steps] = order.signs
                least_effects[steps] = order.least_log_odds
            first_term += terms_by_state.shape[1]

        period_ranks = np.argsort(self._period_starts, kind="stable").argsort()  # `changes_at` need not be sorted
        has_begun = np.greater_equal.outer(period_ranks, period_ranks)
        first_effect = len(self.baseline_terms)
        matrix = np.eye(len(self.prior_precision))
        matrix[first_effect:, first_effect:] = np.kron(has_begun, np.diag(signs))
        return matrix, np.concatenate([np.full(first_effect, -np.inf), np.tile(least_effects, len(period_ranks))])

    def encode(self, states: States | Ints) -> Floats:
        """Return the covariate terms, as row x term, of rows that give each covariate's state."""
        terms = [matrix[states[:, column]] for column, matrix in enumerate(self._matrices)]
        return np.hstack([np.empty((len(states), 0)), *terms])

    def sum_terms(self, states: States, weights: Floats) -> Floats:
        """Return `weights.T @ encode(states)`, at little cost for a covariate that has one state in every row."""
        sums = np.outer(weights.sum(axis=0), self.encode(states[:1]))
        first_terms = np.cumsum([0, *(matrix.shape[1] for matrix in self._matrices)])
        for column in np.flatnonzero((states != states[0]).any(axis=0)):
            terms = self._matrices[column].take(states[:, column], axis=0)
            sums[:, first_terms[column] : first_terms[column + 1]] = weights.T @ terms
        return sums

    def encode_expected(self, network: Network, cases: States) -> Floats:
        """Return the covariate terms of whole cases, with an unobserved covariate at its expectation given the rest."""
        states = cases[:, self.covariates]
        terms = self.encode(states)
        incomplete_rows = np.flatnonzero((states == UNOBSERVED).any(axis=1))
        for chunk in chunk_rows(len(incomplete_rows)):
            rows = incomplete_rows[chunk]
            marginals = network.run(self.covariates, cases[rows]).marginals
            expected_terms = [
                marginals[:, network.structure.state_slice(covariate)] @ matrix
                for covariate, matrix in zip(self.covariates, self._matrices, strict=True)
            ]
            terms[rows] = np.hstack(expected_terms)
        return terms


def _invert_by_blocks(matrix: Floats) -> Floats:
    """Return the inverse of a block-diagonal matrix, in whose blocks no entry is 0."""
    inverse = np.zeros_like(matrix)
    starts = np.flatnonzero(np.diagonal(matrix, 1) == 0) + 1
    for start, stop in pairwise([0, *starts.tolist(), len(matrix)]):
        inverse[start:stop, start:stop] = np.linalg.inv(matrix[start:stop, start:stop])
    return inverse


def spread_over_weights(baseline: Floats, periods: Floats, centred_terms: Floats) -> Floats:
    """Return a column for each weight: the baseline's, then each period's product with each covariate term."""
    effects = periods[:, :, None] * centred_terms[:, None, :]
    return np.hstack([baseline, effects.reshape(len(baseline), periods.shape[1] * centred_terms.shape[1])])


def has_regression_shape(spec: ModelSpec, outcome: str) -> bool:
    """Return whether an outcome has no children, and at most one clock among its parents."""
    arcs = list(list_stated_arcs(spec))
    parents = {arc.parent for arc in arcs if arc.child == outcome}
    clocks = [name for name, node in spec.nodes.items() if node.elapsed and name in parents]
    return len(clocks) <= 1 and not any(arc.parent == outcome for arc in arcs)


def find_orders(interval: OutcomeInterval, counts: Counts) -> dict[int, NodeOrder]:
    """Return the order of each node that has one, by its number."""
    orders = {}
    for name in list_ordered_nodes(interval):
        if order := order_node(interval, name, find_normal_state(interval, name, counts.by_state(name))):
            orders[interval.structure.index(name)] = order
    return orders


def describe_obstacle_to_order(interval: OutcomeInterval, name: str) -> str | None:
    """Return why a node's order cannot be kept and what to do about it, or None if it can."""
    spec = interval.spec
    node = interval.structure.index(name)
    if spec.episode.competing and spec.step:
        return (
            f"A worse {name} may raise a competing event more than {interval.outcome_name}, whose risk then falls. "
            'Remove "worse", or predict one outcome that is any of the events.'
        )
    if spec.nodes[name].elapsed:
        return 'A regression learns freely how the hazard changes with time. Remove "worse" from this node.'
    if find_effects(spec, name, "least_effects") and node not in interval.sparse_parents:
        return f"A least effect needs an arc from {name} to {interval.outcome_name}. Add it, or remove the effect."
    is_treatment = any(spec.variables[variable].treatment for variable in spec.nodes[name].variables)
    if is_treatment and len(interval.structure.children[node]):
        return f'Setting {name} also moves its children, which may pull the other way. Remove "worse", or those arcs.'
    return None
