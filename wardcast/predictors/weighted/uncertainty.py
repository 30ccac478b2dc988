"""How sure the `weighted` read-out is of its log odds: the doubt about its weights, its tables and unobserved inputs.

That method's log odds are a sum of log likelihood ratios from the tables, each times a regression weight.

Each *slice* (time step) of a patient is a training example, and one onset is the label of `slices_per_onset` of them.
They are not independent, so the data's share of each variance is multiplied by that number.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.bayes.uncertainty import row_sizes
from wardcast.predictors.gaussian_weights import GaussianWeights, chunk_rows
from wardcast.predictors.weighted.design_matrix import DesignMatrixBuilder
from wardcast.predictors.weighted.pooled_priors import log_ratio_variances, pair_cells
from wardcast.predictors.weighted.weight_priors import stated_weight_prior

_SLICES_IN_CACHE = 256
"""How many slices' terms are worked on at once. With more, the time goes on fetching memory."""


@dataclass(frozen=True, eq=False)
class LogOddsUncertainty:
    """The variances of one predictor's log odds. `counts` and `pseudo_counts` are flat arrays of its tables' cells."""

    design: DesignMatrixBuilder
    weights: GaussianWeights
    counts: Floats
    pseudo_counts: Floats
    slices_per_onset: int

    def predict_with_variances(self, findings: States) -> tuple[Floats, Floats]:
        """Return each slice's hazard, and the variance of its log odds from the weights and the tables alone."""
        hazards = np.empty(len(findings))
        variances = np.empty(len(findings))
        for rows in chunk_rows(len(findings), _SLICES_IN_CACHE):
            design, from_tables = self.design.build_with_variances(
                findings[rows], self.weights.mean, self._log_ratio_variances
            )
            hazards[rows] = self.weights.predict(design)
            projected = design @ self._covariance_root
            variances[rows] = np.einsum("ij,ij->i", projected, projected) + from_tables
        return hazards, variances

    @cached_property
    def unobserved_node_variances(self) -> Floats:
        """For each node, the variance that it adds to the log odds of a slice in which it is unobserved.

        That is the spread between its states, as slices with no onset have them, plus the mean doubt about a state's
        ratio and about the node's weight.
        """
        structure = self.design.network.structure
        node_count = len(structure.nodes)
        cells = pair_cells(structure).cells[0]
        node_of_cell = structure.offsets.searchsorted(cells, "right") - 1
        counts = (self.counts + self.pseudo_counts)[cells]
        shares = counts / np.bincount(node_of_cell, counts)[node_of_cell]
        log_ratios = self.design.log_ratios[cells]

        def average_by_node(values: Floats) -> Floats:
            return np.bincount(node_of_cell, shares * values, node_count).astype(np.float64)

        deviations = log_ratios - average_by_node(log_ratios)[node_of_cell]
        term_variances = average_by_node(deviations**2 + self._log_ratio_variances[cells])
        weight_variances = (self._covariance_root[:node_count] ** 2).sum(axis=1)
        from_terms = term_variances * self.weights.mean[:node_count] ** 2
        variances: Floats = from_terms + average_by_node(log_ratios**2) * weight_variances
        return variances

    @cached_property
    def _log_ratio_variances(self) -> Floats:
        """The variance of each of the design's `log_ratios`."""
        structure = self.design.network.structure
        probabilities = self.design.network.tables
        data_sizes = row_sizes(structure, self.counts)[structure.rows]
        total_sizes = row_sizes(structure, self.counts + self.pseudo_counts)[structure.rows]
        inflation = 1 + (self.slices_per_onset - 1) * data_sizes / total_sizes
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
        prior_deviations = np.diag(stated_weight_prior(self.design.interval, 0.5).precision) ** -0.5
        precisions, axes = np.linalg.eigh(self.weights.precision * np.outer(prior_deviations, prior_deviations))
        data_shares = (1 - 1 / precisions).clip(0)
        variances = (1 + (self.slices_per_onset - 1) * data_shares) / precisions
        root: Floats = prior_deviations[:, None] * axes * np.sqrt(variances)
        return root
