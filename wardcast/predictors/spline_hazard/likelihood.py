"""All that a logistic regression keeps of its training examples: a quadratic approximation of their log likelihood.

It has no row for any patient. Two of them add up to that of both sets of examples, and one can be faded, as counts can.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wardcast.arrays import Floats, States
from wardcast.predictors.spline_hazard.design import GroupedDesign


@dataclass(frozen=True, eq=False)
class QuadraticLikelihood:
    """The function `slope @ weights - weights @ information @ weights / 2`."""

    information: Floats
    slope: Floats

    @classmethod
    def flat(cls, weight_count: int) -> Self:
        """Return the likelihood of no examples."""
        return cls(np.zeros((weight_count, weight_count)), np.zeros(weight_count))

    @classmethod
    def around(
        cls, weights: Floats, design: GroupedDesign, labels: States, sample_weights: Floats, offsets: Floats
    ) -> Self:
        """Return the Taylor expansion at some `weights`. No sample weight may be negative."""
        gradient, hessian = design.sum_gradient_and_hessian(labels, sample_weights, weights, offsets)
        return cls(hessian, gradient + hessian @ weights)

    def plus(self, other: "QuadraticLikelihood", share: float = 1.0) -> Self:
        """Return the sum of this and a share of another. A share of -1 takes the other back."""
        return type(self)(self.information + share * other.information, self.slope + share * other.slope)

    def fade(self, kept_share: float) -> Self:
        """Return the likelihood in which each example weighs a share of what it did."""
        return type(self)(self.information * kept_share, self.slope * kept_share)

    def transform(self, matrix: Floats) -> Self:
        """Return it as a function of new weights, of which the present ones are `matrix @ new`."""
        return type(self)(matrix.T @ self.information @ matrix, matrix.T @ self.slope)

    def make_concave(self, weights: Floats) -> Self:
        """Return it without any negative information, and with the same gradient at `weights`.

        An example that is taken back is expanded at other weights than when it was added, so too much may be taken.
        """
        units = np.sqrt(np.abs(np.diag(self.information))).clip(min=1e-6)
        eigenvalues, directions = np.linalg.eigh(self.information / np.outer(units, units))
        directions = directions * units[:, None]
        excess = (directions * np.maximum(-eigenvalues, 0)) @ directions.T
        return type(self)(self.information + excess, self.slope + excess @ weights)
