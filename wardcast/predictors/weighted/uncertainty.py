"""How sure the `weighted` read-out is of its log odds.

They are a *base*, which is a sum of log likelihood ratios from the Dirichlet tables, each times a regression weight,
plus the interaction tables. The doubt about each of those three adds to the variance, and so do unobserved inputs.

Each *case* (time step of a patient) is a training example, and one onset is the label of `slices_per_onset` of them.
They are not independent, so the data's share of each variance is multiplied by that number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, States
from wardcast.bayes.uncertainty import row_sizes
from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder, find_missing_cells, sum_over_cells
from wardcast.predictors.weighted.interactions.attribution import measure_unobserved_spread
from wardcast.predictors.weighted.interactions.tuning import PSEUDO_ONSETS
from wardcast.predictors.weighted.parameters import WeightedParameters
from wardcast.predictors.weighted.pooled_priors import log_ratio_variances, pair_cells
from wardcast.predictors.weighted.weight_priors import stated_weight_prior

_TABLE_VARIANCE_SHARE = 0.17
"""Tables correct each other's errors, so their sum varies by only a share of what they would apart. With this one, the
intervals are as wide as a bootstrap's on the training folds of three data sets."""


class _UnobservedNodes(NamedTuple):
    shares: Floats  # node x state: the share of the cases
    effects: Floats  # node x state: what it adds on average, without the interaction tables
    variances: Floats  # for each node, the doubt about those effects: from its parents, its ratios and its weights


@dataclass(frozen=True, eq=False)
class LogOddsUncertainty:
    """The variances of one predictor's log odds. `counts` and `pseudo_counts` are flat arrays of its tables' cells."""

    interval: OutcomeInterval
    design: DesignMatrixBuilder
    parameters: WeightedParameters
    counts: Floats
    pseudo_counts: Floats

    def measure_base(self, cases: States, cells: Ints) -> Floats:
        """Return the variance of each case's base and starting effects, given its cell in each Dirichlet table."""
        projected = self.design.build_from_cells(cells) @ self._covariance_root
        variances: Floats = np.einsum("ij,ij->i", projected, projected) + sum_over_cells(self._cell_variances, cells)
        starting = self.parameters.order.starting
        if len(starting.nodes):
            variances += starting.measure_variances(cases, self.interval.slices_per_onset)
        return variances

    @cached_property
    def interaction_variances(self) -> Floats:
        """What each cell of the interaction tables adds to the variance of a case that falls in it."""
        tables = self.parameters.tables
        onsets = tables.information / self.interval.slices_per_onset
        return _TABLE_VARIANCE_SHARE * self.parameters.recipe.rate / (onsets + PSEUDO_ONSETS)

    def measure_unobserved(self, cases: States) -> Floats:
        """Return the variance that each case's unobserved nodes add, if they vary independently of each other."""
        unobserved = self._unobserved_nodes
        spread = measure_unobserved_spread(self.parameters.tables, cases, unobserved.effects, unobserved.shares)
        variances: Floats = spread + ((cases == UNOBSERVED) * unobserved.variances).sum(axis=1)
        return variances

    @cached_property
    def state_shares(self) -> list[Floats]:
        """For each node, the share of the cases in each of its states."""
        structure = self.interval.structure
        counts = self.counts + self.pseudo_counts
        totals = [structure.sum_over_parents(counts, name) for name in structure.names]
        return [total / total.sum() for total in totals]

    @cached_property
    def _unobserved_nodes(self) -> _UnobservedNodes:
        """What is not known of each node's part in the base, when it is unobserved."""
        structure = self.interval.structure
        node_count = len(structure.nodes)
        cells, flat_states = pair_cells(structure)
        nodes = structure.cell_nodes[cells[0]]
        states = flat_states - structure.state_offsets[nodes]
        counts = (self.counts + self.pseudo_counts)[cells[0]]
        cell_shares = counts / np.bincount(nodes, counts)[nodes]  # as cases with no onset have them

        def average_by_node(values: Floats) -> Floats:
            return np.bincount(nodes, cell_shares * values, node_count).astype(np.float64)

        stated_effects = self.parameters.order.stated_effects
        cell_effects = self.design.weigh_cells(self.parameters.weights.mean)[cells[0]]
        shares = np.zeros(stated_effects.shape)
        effects = np.zeros(stated_effects.shape)
        np.add.at(shares, (nodes, states), cell_shares)
        np.add.at(effects, (nodes, states), cell_shares * cell_effects)
        effects /= np.maximum(shares, 1e-300)

        deviations = cell_effects - effects[nodes, states]
        log_ratios = np.add(*self.design.log_ratios)[cells[0]]
        weight_variances = (self._covariance_root[:node_count] ** 2).sum(axis=1)
        variances = average_by_node(deviations**2 + self._cell_variances[cells[0]])
        variances += average_by_node(log_ratios**2) * weight_variances
        return _UnobservedNodes(shares, effects + stated_effects, variances)

    @cached_property
    def _cell_variances(self) -> Floats:
        """What the doubt about each cell's log likelihood ratio adds to the variance, and a 0 for no cell."""
        value_weights, measured_weights = self.design.spread_weights(self.parameters.weights.mean)
        is_missing = np.append(find_missing_cells(self.interval.structure), False)
        variances: Floats = np.where(is_missing, measured_weights, value_weights) ** 2 * self._log_ratio_variances
        return variances

    @cached_property
    def _log_ratio_variances(self) -> Floats:
        """The variance of each cell's log likelihood ratio, and a 0 for no cell."""
        structure = self.design.network.structure
        probabilities = self.design.network.tables
        data_sizes = row_sizes(structure, self.counts)[structure.rows]
        total_sizes = row_sizes(structure, self.counts + self.pseudo_counts)[structure.rows]
        inflation = 1 + (self.interval.slices_per_onset - 1) * data_sizes / total_sizes
        log_probability_variances = (1 - probabilities) / probabilities / (total_sizes + 1) * inflation
        cells = pair_cells(structure).cells
        variances = np.zeros(structure.size + 1)
        variances[cells] = log_ratio_variances(log_probability_variances[cells])
        return variances

    @cached_property
    def _covariance_root(self) -> Floats:
        """A square root of the weights' covariance, with the data's share multiplied by `slices_per_onset`.

        The precision is scaled so that the prior's is the identity. The data's share of an eigenvalue `p` is then
        `(p - 1) / p`. Row 0 is the intercept's, and each node but the outcome has the row of its own number.
        """
        # The base rate of 0.5 is arbitrary: it moves only the prior's mean.
        prior_deviations = np.diag(stated_weight_prior(self.interval, 0.5).precision) ** -0.5
        precisions, axes = np.linalg.eigh(
            self.parameters.weights.precision * np.outer(prior_deviations, prior_deviations)
        )
        data_shares = (1 - 1 / precisions).clip(0)
        variances = (1 + (self.interval.slices_per_onset - 1) * data_shares) / precisions
        root: Floats = prior_deviations[:, None] * axes * np.sqrt(variances)
        return root
