"""Adds interaction tables one at a time, each fitted to what the model so far gets wrong: gradient boosting.

A *case* is one time step of a patient. A table's *parents* group the states of a few nodes, and it has a *cell* for
each combination of their groups. A cell's value is a small share of (observed - expected) / (expected + pseudo-events),
in onsets, after neighbouring cells are pooled until the table keeps the model file's order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, States, compiled, kernel
from wardcast.predictors.regression.isotonic import fit_isotonic
from wardcast.predictors.weighted.interactions.cell_order import list_ordered_cells
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.search import (
    SearchArrays,
    SearchSpace,
    SlotParents,
    Slots,
    choose_tests,
    select_parents,
)
from wardcast.predictors.weighted.interactions.tables import InteractionTable, LabelledCases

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


class _BoostedCases(NamedTuple):
    """The cases, as the tables so far leave them. The last three change in place."""

    labels: States
    weights: Floats
    odds: Floats
    amounts: NDArray[np.float32]  # case x (label less risk, risk x (1 - risk)), both times the weight
    total_error: Floats  # one number: the sum of the errors' sizes


class _GrownTables(NamedTuple):
    """Room for some tables of yes/no tests. Each field has a row for each table, and only its start may be used."""

    test_counts: Ints  # 0 where no table was found
    tests: SlotParents
    values: Floats
    information: Floats


class Booster:
    """Grows a list of tables on some cases, and follows every case's odds.

    The search is one compiled loop, so several boosters can grow in threads at the same time.

    Attributes:
        odds: Each case's odds, with the tables so far.

    """

    def __init__(
        self, space: SearchSpace, data: LabelledCases, settings: BoostingSettings, first_tests: Sequence[Parent] = ()
    ) -> None:
        """Start with no tables. A case whose weight is 0 teaches nothing. Each of `first_tests` will begin a table."""
        case_count = len(data.labels)
        self.odds = np.exp(data.offsets)
        self._space = space
        self._settings = settings
        self._first_tests = [space.to_parent(test.node, test.groups) for test in first_tests]
        amounts = np.empty((case_count, 2), np.float32)
        self._cases = _BoostedCases(data.labels, data.weights, self.odds, amounts, np.zeros(1))
        self._sample_size = float(min(max(_SAMPLE_SIZE, int(data.labels.sum())), _MOST_SAMPLED_SHARE * case_count))
        self._random = np.random.default_rng(0)
        _apply_factors(np.zeros(case_count, np.uint16), np.ones(1), self._cases)

    def grow(self, table_count: int) -> Iterator[InteractionTable]:
        """Search for this many more tables, and add those that are found. They are put together only if iterated."""
        shape = (table_count, self._settings.tests)
        most_cells = 2**self._settings.tests
        grown = _GrownTables(
            test_counts=np.zeros(table_count, np.int64),
            tests=SlotParents(
                nodes=np.zeros(shape, np.int64),
                groups=np.zeros((*shape, self._space.width), np.int8),
                group_counts=np.ones(shape, np.int64),
            ),
            values=np.zeros((table_count, most_cells)),
            information=np.zeros((table_count, most_cells)),
        )
        if first_tests := self._first_tests[:table_count]:
            begun = len(first_tests)
            grown.test_counts[:begun] = 1
            given = self._space.group_slots(first_tests)
            grown.tests.nodes[:begun, 0] = given.nodes
            grown.tests.groups[:begun, 0] = given.groups
            grown.tests.group_counts[:begun, 0] = given.group_counts
            del self._first_tests[:begun]
        _grow_tables(self._space.arrays, self._cases, self._settings, self._sample_size, self._random, grown)
        return (self._take_table(grown, table) for table in np.flatnonzero(grown.test_counts).tolist())

    def add_table(self, parents: Sequence[Parent]) -> InteractionTable:
        """Fit the values of a table with these parents, add it, and return it."""
        space = self._space
        return InteractionTable(
            parents, *_add_table(space.arrays, self._cases, self._settings, space.group_slots(parents))
        )

    def _take_table(self, grown: _GrownTables, table: int) -> InteractionTable:
        tests = select_parents(grown.tests, table, grown.test_counts[table])
        cells = slice(tests.group_counts.prod())
        return InteractionTable(
            self._space.group_states(tests), grown.values[table, cells], grown.information[table, cells]
        )


@compiled
def _grow_tables(
    space: SearchArrays,
    cases: _BoostedCases,
    settings: BoostingSettings,
    sample_size: float,
    random: np.random.Generator,
    grown: _GrownTables,
) -> None:
    """Fill in each of the `grown` tables in turn, after any test that it already has, and add it."""
    rows = np.empty(len(cases.odds), np.int64)
    amounts = np.empty_like(cases.amounts)
    for table in range(len(grown.test_counts)):
        draws = random.random(len(rows), np.float32)
        count = _sample_by_error(cases.amounts, draws, cases.total_error[0] / sample_size, rows, amounts)
        room = select_parents(grown.tests, table, settings.tests)
        given_count = grown.test_counts[table]
        test_count = choose_tests(
            space, rows[:count], amounts[:count], settings.pseudo_events, random, room, given_count
        )
        grown.test_counts[table] = test_count
        if test_count:
            values, information = _add_table(space, cases, settings, select_parents(grown.tests, table, test_count))
            for cell in range(len(values)):
                grown.values[table, cell] = values[cell]
                grown.information[table, cell] = information[cell]


@compiled
def _add_table(
    space: SearchArrays, cases: _BoostedCases, settings: BoostingSettings, parents: SlotParents
) -> tuple[Floats, Floats]:
    """Fit a table, add it to the cases' odds, and return its cells' values and information."""
    cells = np.zeros(len(cases.odds), np.uint16)
    cell_count = 1
    for parent in range(len(parents.nodes)):
        group_count = parents.group_counts[parent]
        _refine_cells(space.columns[parents.nodes[parent]], parents.groups[parent], group_count, cells)
        cell_count *= group_count
    sums = np.zeros((_PARTIAL_SUMS, cell_count, 2))
    _sum_by_cell(cells, cases.amounts, sums)

    information = np.empty(cell_count)
    certainties = np.empty(cell_count)
    free_values = np.empty(cell_count)
    for cell in range(cell_count):
        information[cell] = sums[0, cell, 1]
        certainties[cell] = information[cell] + settings.pseudo_events
        free_values[cell] = sums[0, cell, 0] / certainties[cell]
    pairs = list_ordered_cells(parents.nodes, parents.groups, parents.group_counts, space.signs)
    values = fit_isotonic(free_values, certainties, pairs, np.array([0, len(pairs)]))
    factors = np.empty(cell_count)
    for cell in range(cell_count):
        values[cell] *= settings.rate
        factors[cell] = np.exp(values[cell])
    _apply_factors(cells, factors, cases)
    return values, information


@kernel
def _refine_cells(slots: Slots, groups: States, group_count: int, cells: NDArray[np.uint16]) -> None:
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
    """Add up the amounts of each cell's cases, into the first of the partial `sums`."""
    for row in range(len(cells)):
        cell_sums = sums[row % _PARTIAL_SUMS, cells[row]]
        cell_sums[0] += amounts[row, 0]
        cell_sums[1] += amounts[row, 1]
    for part in range(1, _PARTIAL_SUMS):
        for cell in range(sums.shape[1]):
            sums[0, cell, 0] += sums[part, cell, 0]
            sums[0, cell, 1] += sums[part, cell, 1]


@kernel
def _apply_factors(cells: NDArray[np.uint16], factors: Floats, cases: _BoostedCases) -> None:
    """Multiply each case's odds by its cell's factor, and work out its amounts anew."""
    odds = cases.odds
    total_error = 0.0
    for row in range(len(cells)):
        odds[row] *= factors[cells[row]]
        risk = odds[row] / (1 + odds[row])
        error = cases.weights[row] * (cases.labels[row] - risk)
        cases.amounts[row, 0] = error
        cases.amounts[row, 1] = cases.weights[row] * risk * (1 - risk)
        total_error += abs(error)
    cases.total_error[0] = total_error


@kernel
def _sample_by_error(
    amounts: NDArray[np.float32], draws: NDArray[np.float32], spacing: float, rows: Ints, sampled: NDArray[np.float32]
) -> int:
    """Pick a case for each `spacing` of error, into `rows` and `sampled`. Return how many were picked.

    Drawing cases in proportion to the size of their errors loses the least (Ibragimov and Gusev 2019).
    """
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
