"""Adds interaction tables one at a time, each fitted to what the model so far gets wrong: gradient boosting.

A *case* is one time step of a patient. A table's *parents* group the states of a few nodes, and it has a *cell* for
each combination of their groups. A cell's value is a small share of (observed - expected) / (expected + pseudo-events),
in onsets, after neighbouring cells are pooled until the table keeps the model file's order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, States, kernel
from wardcast.predictors.isotonic import fit_isotonic
from wardcast.predictors.weighted.interactions.cell_order import list_ordered_cells
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.search import ErrorSample, SearchSpace, Slots, choose_parents
from wardcast.predictors.weighted.interactions.tables import LabelledCases, Table

_SAMPLE_SIZE = 12_000
"""How many cases a table's tests are chosen on, unless there are more onsets than that. Its values use all."""
_MOST_SAMPLED_SHARE = 0.5
_PARTIAL_SUMS = 4
"""Successive cases tend to share a cell. They add to different copies of its sums, so that none waits for the last."""


class BoostingSettings(NamedTuple):
    """How tables are made."""

    tests: int  # the most yes/no tests in a table
    rate: float  # the share of its cells' errors that a table corrects
    pseudo_events: float  # how many expected onsets a cell needs to be half believed


class Booster:
    """Grows a list of tables on some cases, and follows every case's odds.

    Attributes:
        tables: The tables so far.
        odds: Each case's odds, with those tables.

    """

    def __init__(
        self, space: SearchSpace, data: LabelledCases, settings: BoostingSettings, first_tests: Sequence[Parent] = ()
    ) -> None:
        """Start with no tables. A case whose weight is 0 teaches nothing. Each of `first_tests` will begin a table."""
        self.tables: list[Table] = []
        self.odds = np.exp(data.offsets)
        self._space = space
        self._labels = data.labels
        self._weights = data.weights
        self._settings = settings
        self._first_tests = [space.to_parent(test.node, test.groups) for test in first_tests]
        self._amounts = np.empty((len(data.labels), 2), np.float32)  # as in `ErrorSample`
        self._sample_size = min(max(_SAMPLE_SIZE, int(data.labels.sum())), _MOST_SAMPLED_SHARE * len(data.labels))
        self._random = np.random.default_rng(0)
        self._draws = np.empty(len(data.labels), np.float32)
        self._sample_room = ErrorSample(np.empty(len(data.labels), np.int64), np.empty_like(self._amounts))
        self._multiply_odds(np.zeros(len(data.labels), np.uint16), np.ones(1))

    def grow(self, table_count: int) -> None:
        """Search for this many more tables, and add those that are found."""
        settings = self._settings
        for _ in range(table_count):
            first_test = self._first_tests.pop(0) if self._first_tests else None
            sample = self._sample_errors()
            parents = choose_parents(
                self._space, sample, settings.tests, settings.pseudo_events, self._random, first_test
            )
            if parents:
                self.add_table(parents)

    def add_table(self, parents: Sequence[Parent]) -> None:
        """Fit the values of a table with these parents, and add it."""
        space = self._space
        cells = np.zeros(len(self.odds), np.uint16)
        cell_count = 1
        for parent in parents:
            _refine_cells(space.columns[parent.node], space.group_slots(parent), len(parent.shares), cells)
            cell_count *= len(parent.shares)
        sums = np.zeros((_PARTIAL_SUMS, cell_count, 2))
        _sum_by_cell(cells, self._amounts, sums)
        errors, information = sums.sum(axis=0).T
        certainties = information + self._settings.pseudo_events
        pairs = list_ordered_cells(parents, space.signs)
        values = self._settings.rate * fit_isotonic(errors / certainties, certainties, pairs, np.array([0, len(pairs)]))
        self.tables.append(Table(parents, values, information))
        self._multiply_odds(cells, np.exp(values))

    def _multiply_odds(self, cells: NDArray[np.uint16], factors: Floats) -> None:
        self._total_error = _apply_factors(cells, factors, self._labels, self._weights, self.odds, self._amounts)

    def _sample_errors(self) -> ErrorSample:
        """Draw cases in proportion to the size of their errors, which loses the least (Ibragimov and Gusev 2019)."""
        spacing = self._total_error / self._sample_size
        rows, amounts = self._sample_room
        self._random.random(dtype=np.float32, out=self._draws)
        count = _sample_by_error(self._amounts, self._draws, spacing, rows, amounts)
        return ErrorSample(rows[:count], amounts[:count])


@kernel
def _refine_cells(slots: Slots, groups: Slots, group_count: int, cells: NDArray[np.uint16]) -> None:
    """Split each case's cell by its slot's group. Comparing slots is much quicker than looking their groups up."""
    for row in range(len(cells)):
        cells[row] = cells[row] * group_count + groups[0]
    for slot in range(1, len(groups)):
        if groups[slot] != groups[slot - 1]:
            threshold = np.uint8(slot)
            move = np.int16(np.int64(groups[slot]) - np.int64(groups[slot - 1]))
            for row in range(len(cells)):
                cells[row] += move if slots[row] >= threshold else 0


@kernel
def _sum_by_cell(cells: NDArray[np.uint16], amounts: NDArray[np.float32], sums: Floats) -> None:
    for row in range(len(cells)):
        cell_sums = sums[row % _PARTIAL_SUMS, cells[row]]
        cell_sums[0] += amounts[row, 0]
        cell_sums[1] += amounts[row, 1]


@kernel
def _apply_factors(
    cells: NDArray[np.uint16],
    factors: Floats,
    labels: States,
    weights: Floats,
    odds: Floats,
    amounts: NDArray[np.float32],
) -> float:
    """Multiply each case's odds by its cell's factor, and fill in its `amounts`. Return the errors' total size."""
    total_error = 0.0
    for row in range(len(cells)):
        odds[row] *= factors[cells[row]]
        risk = odds[row] / (1 + odds[row])
        error = weights[row] * (labels[row] - risk)
        amounts[row, 0] = error
        amounts[row, 1] = weights[row] * risk * (1 - risk)
        total_error += abs(error)
    return total_error


@kernel
def _sample_by_error(
    amounts: NDArray[np.float32], draws: NDArray[np.float32], spacing: float, rows: Ints, sampled: NDArray[np.float32]
) -> int:
    """Pick a case for each `spacing` of error, into `rows` and `sampled`. Return how many were picked."""
    count = 0
    for row in range(len(amounts)):
        rows[count] = row  # written even if it is not picked, since a branch that is hard to guess costs more
        count += draws[row] * spacing < abs(amounts[row, 0])
    for position in range(count):
        error = amounts[rows[position], 0]
        curvature = amounts[rows[position], 1]
        cases_stood_for = max(1.0, spacing / abs(error))
        sampled[position, 0] = error * cases_stood_for
        sampled[position, 1] = curvature * cases_stood_for
    return count
