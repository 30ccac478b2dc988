"""The model file's `starting_effects`: what an input is taken to do to the risk before any data has shown it.

They are for inputs that a fit never saw, and for a model that ships with no fit. Each such node adds its stated curve
of log odds, times a *share* that starts at 1. The shares are coefficients of the same logistic regression as the
weights, so learning can double a stated effect or take it away, though never turn it over.

A *node* is one feature, and its *states* are its bins. A *case* has a state for each node of the outcome's network.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.learned_network import NamedArrays
from wardcast.predictors.regression.gaussian_weights import DesignMatrix, GaussianWeights

_SHARE_DEVIATION = 0.5
"""The prior standard deviation of a share."""

Regression = Callable[[GaussianWeights, DesignMatrix, Floats], GaussianWeights]
"""Returns a posterior, given a prior, a design matrix and each coefficient's lowest value."""


@dataclass(frozen=True, eq=False)
class StartingEffects:
    """The stated curves, and what has been learned of their shares.

    Attributes:
        curves: Node x state: the log odds as stated, against the best state. The last column, for unobserved, has their
            mean.
        shares: The posterior over the shares of the `nodes`.

    """

    curves: Floats
    shares: GaussianWeights

    @classmethod
    def from_curves(cls, interval: OutcomeInterval, curves: Floats) -> Self:
        """Return the effects as they are stated."""
        node_count = int(curves.any(axis=1).sum())
        # One onset is the label of many cases, so the prior must be as many times as strong to count for its worth.
        precision = interval.slices_per_onset / _SHARE_DEVIATION**2
        return cls(curves, GaussianWeights(np.ones(node_count), precision * np.eye(node_count)))

    @cached_property
    def nodes(self) -> Ints:
        """The numbers of the nodes that have starting effects."""
        return np.flatnonzero(self.curves.any(axis=1))

    @property
    def effects(self) -> Floats:
        """The `curves`, each times its share."""
        effects = self.curves.copy()
        effects[self.nodes] *= self.shares.mean[:, None]
        return effects

    def build_design(self, cases: States) -> Floats:
        """Return case x share: the stated log odds that each share multiplies."""
        return self.curves[self.nodes, cases[:, self.nodes]]

    def measure_variances(self, cases: States, cases_per_onset: int) -> Floats:
        """Return what the doubt about the shares adds to the variance of each case's log odds."""
        projected = self.build_design(cases) @ self._covariance_root
        variances: Floats = cases_per_onset * (projected**2).sum(axis=1)
        return variances

    @cached_property
    def _covariance_root(self) -> Floats:
        return np.linalg.cholesky(np.linalg.inv(self.shares.precision)).astype(np.float64)

    def regress_with(
        self, weights: GaussianWeights, design: DesignMatrix, lowest: Floats, cases: States, regression: Regression
    ) -> tuple[GaussianWeights, Self]:
        """Return the weights and these effects after a `regression` on both together.

        The regression's offsets must leave the starting effects out.
        """
        own_design = self.build_design(cases)
        if not own_design.any():
            return regression(weights, design, lowest), self
        count = len(weights.mean)
        corner = np.zeros((count, len(self.nodes)))
        prior = GaussianWeights(
            np.concatenate([weights.mean, self.shares.mean]),
            np.block([[weights.precision, corner], [corner.T, self.shares.precision]]),
        )
        joint_design = np.column_stack([design, own_design.astype(design.dtype)])
        joint = regression(prior, joint_design, np.concatenate([lowest, np.zeros(len(self.nodes))]))
        shares = GaussianWeights(joint.mean[count:], joint.precision[count:, count:])
        return GaussianWeights(joint.mean[:count], joint.precision[:count, :count]), replace(self, shares=shares)

    def inherit(self, old: Self, old_numbers: dict[int, int]) -> Self:
        """Return these effects with an earlier model's shares, given the old number of each node that is unchanged."""
        old_places = {node: place for place, node in enumerate(old.nodes.tolist())}
        kept = [place for place, node in enumerate(self.nodes.tolist()) if old_numbers.get(node) in old_places]
        kept_in_old = [old_places[old_numbers[node]] for node in self.nodes[kept].tolist()]
        mean = self.shares.mean.copy()
        precision = self.shares.precision.copy()
        mean[kept] = old.shares.mean[kept_in_old]
        precision[np.ix_(kept, kept)] = old.shares.precision[np.ix_(kept_in_old, kept_in_old)]
        return replace(self, shares=GaussianWeights(mean, precision))

    def save(self) -> NamedArrays:
        """Return what the model file does not state, as arrays. There are none if it states no starting effects."""
        if not len(self.nodes):
            return {}
        return {
            "starting.mean_effects": self.curves[:, -1],
            "starting.shares": self.shares.mean,
            "starting.precision": self.shares.precision,
        }

    def restore(self, arrays: NamedArrays) -> Self:
        """Return these effects with all that `save` put in the arrays."""
        if not len(self.nodes):
            return self
        curves = np.column_stack([self.curves[:, :-1], arrays["starting.mean_effects"]])
        return type(self)(curves, GaussianWeights(arrays["starting.shares"], arrays["starting.precision"]))
