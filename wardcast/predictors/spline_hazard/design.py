"""The design matrix of a regression with a set of weights for each group, held without its blocks of zeros."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.predictors.hazard_terms import spread_over_weights
from wardcast.predictors.regression.gaussian_weights import sum_gradient_and_hessian


def spread_over_groups(group_shares: Floats, rows: Floats) -> Floats:
    """Return rows with a block of columns for each group, given row x group: how far each belongs to each."""
    return spread_over_weights(np.empty((len(rows), 0)), group_shares, rows)


class _Block(NamedTuple):
    """Some rows of the matrix, in the columns of the groups that they belong to."""

    rows: Ints
    groups: range
    matrix: Floats

    def find_columns(self, width: int) -> slice:
        """Return those columns, if each group has `width` of them."""
        return slice(self.groups.start * width, self.groups.stop * width)


@dataclass(frozen=True, eq=False)
class GroupedDesign:
    """What `spread_over_groups` returns, as a block for each group and one for the rows that belong to several."""

    blocks: list[_Block]
    row_count: int
    group_count: int
    width: int  # how many columns each group has

    @classmethod
    def from_shares(cls, group_shares: Floats, rows: Floats) -> Self:
        """Take the arguments of `spread_over_groups`."""
        row_count, group_count = group_shares.shape
        is_member = group_shares != 0
        is_shared = is_member.sum(axis=1) > 1
        blocks = []
        for group in range(group_count):
            members = np.flatnonzero(is_member[:, group] & ~is_shared)
            blocks.append(_Block(members, range(group, group + 1), rows[members] * group_shares[members, group, None]))
        shared = np.flatnonzero(is_shared)
        blocks.append(_Block(shared, range(group_count), spread_over_groups(group_shares[shared], rows[shared])))
        return cls([block for block in blocks if len(block.rows)], row_count, group_count, rows.shape[1])

    def transform(self, matrix: Floats) -> Self:
        """Return its product with a matrix that mixes no two groups' weights."""
        width = matrix.shape[1] // self.group_count
        blocks = [
            block._replace(matrix=block.matrix @ matrix[block.find_columns(self.width), block.find_columns(width)])
            for block in self.blocks
        ]
        return type(self)(blocks, self.row_count, self.group_count, width)

    def multiply(self, weights: Floats) -> Floats:
        """Return its product with a vector of all the groups' weights."""
        products = np.zeros(self.row_count)
        for block in self.blocks:
            block_weights = weights[block.find_columns(self.width)]
            if block_weights.any():
                products[block.rows] = block.matrix @ block_weights
        return products

    def sum_gradient_and_hessian(
        self, labels: States, sample_weights: Floats, weights: Floats, offsets: Floats
    ) -> tuple[Floats, Floats]:
        """Return the log likelihood's gradient in the weights, and its negated Hessian."""
        gradient = np.zeros(len(weights))
        hessian = np.zeros((len(weights), len(weights)))
        for block in self.blocks:
            rows = block.rows
            columns = block.find_columns(self.width)
            block_gradient, block_hessian = sum_gradient_and_hessian(
                block.matrix, labels[rows], sample_weights[rows], weights[columns], offsets[rows]
            )
            gradient[columns] += block_gradient
            hessian[columns, columns] += block_hessian
        return gradient, hessian
