"""The parents of some interaction tables, and the way from a case to its cell in each.

A table's *parent* is a grouping of one node's states. The simplest is a yes/no test, such as "lactate above 4". A table
has a *cell* for each combination of its parents' groups, and the cells of all the tables lie in one flat array. A
*case* has a state for each node of the outcome's network.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask, States, inlined, kernel
from wardcast.predictors.regression.gaussian_weights import chunk_rows

_Cells = NDArray[np.int32]

_CASES_IN_A_BLOCK = 512
_FEWEST_CASES_FOR_STEPS = 4
"""With fewer, it is quicker to take the cases one at a time."""
_NO_CELL = -1
_NO_FLOATS = np.empty(0)


class Parent(NamedTuple):
    """A grouping of one node's states.

    Attributes:
        node: Its number in the outcome's network.
        groups: For each of the node's states, the number of its group.
        shares: For each group, its share of the cases. Where the node is unobserved, the table is averaged by these.
            If they are all 0, the table then adds nothing.

    """

    node: int
    groups: NDArray[np.integer]
    shares: Floats


class LayoutArrays(NamedTuple):
    """A layout as the compiled loops read it. Parents are numbered through all the tables."""

    parent_starts: Ints  # each table's first parent, and then the number of parents
    cell_starts: Ints  # each table's first cell, and then the number of cells
    nodes: Ints  # for each parent
    group_counts: Ints  # for each parent
    strides: Ints  # for each parent, how far apart the cells of neighbouring groups are
    offsets: NDArray[np.int32]  # parent x state: what the state adds to the cell's place
    shares: Floats  # parent x group


class _Steps(NamedTuple):
    """A layout as sums of *steps*: from some state of a node on, the place of a case's cell moves by so much.

    A yes/no test is one or two steps. The processor compares many cases' states with a threshold at once, where it
    would look their offsets up one at a time.
    """

    first_cells: _Cells  # for each table, the cell of a case whose states are all 0
    starts: Ints  # each table's first step, and then the number of steps
    nodes: Ints  # for each step
    thresholds: States  # for each step, the first state that takes it
    moves: _Cells  # for each step


class _CaseBlock(NamedTuple):
    """Some cases, few enough to fit the processor's cache."""

    columns: States  # node x case
    is_complete: Mask  # for each node, whether all of these cases observe it
    cells: _Cells  # room for each case's cell in one table


class Spread(NamedTuple):
    """Room for `spread_case` to list the cells of the largest table."""

    cells: Ints
    shares: Floats


@dataclass(frozen=True, eq=False)
class TableLayout:
    """The parents of each table. The last parent of a table varies fastest in its cells.

    Attributes:
        parent_starts: Each table's first parent, and then the number of parents.
        nodes: Each parent's node.
        groups: Parent x state: the state's group, or -1 beyond the node's states.
        shares: Parent x group: see `Parent`.

    """

    parent_starts: Ints
    nodes: Ints
    groups: States
    shares: NDArray[np.float32]

    @classmethod
    def from_parents(cls, tables: Sequence[Sequence[Parent]]) -> Self:
        """Return the layout of tables that each have one or more parents."""
        parents = [parent for table in tables for parent in table]
        groups = np.full((len(parents), max((len(parent.groups) for parent in parents), default=1)), -1, np.int8)
        shares = np.zeros((len(parents), max((len(parent.shares) for parent in parents), default=1)), np.float32)
        for row, parent in enumerate(parents):
            groups[row, : len(parent.groups)] = parent.groups
            shares[row, : len(parent.shares)] = parent.shares
        nodes = np.array([parent.node for parent in parents], np.int64)
        return cls(np.cumsum([0, *map(len, tables)], dtype=np.int64), nodes, groups, shares)

    def __len__(self) -> int:
        return len(self.parent_starts) - 1

    @cached_property
    def parents(self) -> list[list[Parent]]:
        """Each table's parents."""
        shares = self.arrays.shares
        parents = [
            Parent(node, groups[groups >= 0], shares[row, : groups.max() + 1])
            for row, (node, groups) in enumerate(zip(self.nodes.tolist(), self.groups, strict=True))
        ]
        return [parents[start:stop] for start, stop in pairwise(self.parent_starts.tolist())]

    @cached_property
    def arrays(self) -> LayoutArrays:
        """The form that the compiled loops read."""
        group_counts = self.groups.max(axis=1).astype(np.int64) + 1
        strides = np.empty(len(group_counts), np.int64)
        cell_starts = np.zeros(len(self) + 1, np.int64)
        _number_cells(self.parent_starts, group_counts, strides, cell_starts)
        offsets = (self.groups * strides[:, None]).astype(np.int32)
        shares = self.shares.astype(np.float64)
        return LayoutArrays(self.parent_starts, cell_starts, self.nodes, group_counts, strides, offsets, shares)

    @cached_property
    def _steps(self) -> _Steps:
        arrays = self.arrays
        moves = np.diff(arrays.offsets, axis=1) * (self.groups[:, 1:] >= 0)
        parents, lower_states = np.nonzero(moves)
        first_offsets = np.diff(np.append(0, arrays.offsets[:, 0].cumsum())[self.parent_starts])
        return _Steps(
            first_cells=(arrays.cell_starts[:-1] + first_offsets).astype(np.int32),
            starts=np.searchsorted(parents, self.parent_starts),
            nodes=self.nodes[parents],
            thresholds=(lower_states + 1).astype(np.int8),
            moves=moves[parents, lower_states],
        )

    @property
    def cell_count(self) -> int:
        """The number of cells in all the tables."""
        return int(self.arrays.cell_starts[-1])

    @cached_property
    def _most_cells(self) -> int:
        return int(np.diff(self.arrays.cell_starts).max(initial=1))

    def make_spread(self) -> Spread:
        """Return new scratch space for `spread_case`."""
        return Spread(np.empty(self._most_cells, np.int64), np.empty(self._most_cells))

    def cells_of(self, table: int) -> slice:
        """Return where one table's cells lie."""
        return slice(*self.arrays.cell_starts[table : table + 2].tolist())

    def sum_cells(self, cases: States, first: Floats, second: Floats = _NO_FLOATS) -> Floats:
        """Return, as 2 x case, the sum over the tables of what each of two arrays holds in the case's cell.

        Two are looked up at once so that the cells are found once. With no `second`, its sums are 0.
        """
        sums = np.zeros((2, len(cases)))
        if not len(self):
            return sums
        spread = self.make_spread()
        if len(cases) < _FEWEST_CASES_FOR_STEPS:
            _sum_case_by_case(self.arrays, spread, cases, first, second, sums)
            return sums
        for rows, block in _split_into_blocks(cases):
            _sum_cells(self.arrays, self._steps, spread, block, first, second, sums[0, rows], sums[1, rows])
        return sums

    def tally(self, cases: States, first: Floats, second: Floats) -> Floats:
        """Return, as 2 x cell, the sum over each cell's cases of two arrays that have an amount for each case."""
        tallies = np.zeros((self.cell_count, 2))
        spread = self.make_spread()
        for rows, block in _split_into_blocks(cases):
            _tally_cells(self.arrays, self._steps, spread, block, first[rows], second[rows], tallies)
        return tallies.T


def _split_into_blocks(cases: States) -> Iterator[tuple[slice, _CaseBlock]]:
    """Yield the rows of each block of cases, and the block."""
    for rows in chunk_rows(len(cases), _CASES_IN_A_BLOCK):
        columns = np.ascontiguousarray(cases[rows].T)
        is_complete = columns.min(axis=1) != UNOBSERVED
        yield rows, _CaseBlock(columns, is_complete, np.empty(columns.shape[1], np.int32))


@kernel
def _number_cells(parent_starts: Ints, group_counts: Ints, strides: Ints, cell_starts: Ints) -> None:
    for table in range(len(parent_starts) - 1):
        size = 1
        for parent in range(parent_starts[table + 1] - 1, parent_starts[table] - 1, -1):
            strides[parent] = size
            size *= group_counts[parent]
        cell_starts[table + 1] = cell_starts[table] + size


@inlined
def _find_cells(layout: LayoutArrays, steps: _Steps, table: int, block: _CaseBlock) -> bool:
    """Fill in each case's cell in one table, and return whether all have one. An unobserved parent gives `_NO_CELL`."""
    cells = block.cells
    cells[:] = steps.first_cells[table]
    for step in range(steps.starts[table], steps.starts[table + 1]):
        states = block.columns[steps.nodes[step]]
        threshold = steps.thresholds[step]
        move = steps.moves[step]
        for row in range(len(cells)):
            cells[row] += move if states[row] >= threshold else 0
    all_have_cells = True
    for parent in range(layout.parent_starts[table], layout.parent_starts[table + 1]):
        if not block.is_complete[layout.nodes[parent]]:
            all_have_cells = False
            states = block.columns[layout.nodes[parent]]
            for row in range(len(cells)):
                cells[row] = _NO_CELL if states[row] == UNOBSERVED else cells[row]
    return all_have_cells


@inlined
def spread_case(layout: LayoutArrays, table: int, case: States, spread: Spread) -> int:
    """List the cells of one table that a case falls in, with its share in each, and return how many there are.

    There is one, unless some of the table's parents are unobserved. Then the case is spread over their groups.
    """
    spread.cells[0] = layout.cell_starts[table]
    spread.shares[0] = 1.0
    count = 1
    for parent in range(layout.parent_starts[table], layout.parent_starts[table + 1]):
        state = case[layout.nodes[parent]]
        if state != UNOBSERVED:
            for entry in range(count):
                spread.cells[entry] += layout.offsets[parent, state]
            continue
        for group in range(layout.group_counts[parent] - 1, -1, -1):  # group 0 comes last, and overwrites its source
            for entry in range(count):
                spread.cells[group * count + entry] = spread.cells[entry] + group * layout.strides[parent]
                spread.shares[group * count + entry] = spread.shares[entry] * layout.shares[parent, group]
        count *= layout.group_counts[parent]
    return count


@kernel
def _sum_cells(
    layout: LayoutArrays,
    steps: _Steps,
    spread: Spread,
    block: _CaseBlock,
    first: Floats,
    second: Floats,
    first_sums: Floats,
    second_sums: Floats,
) -> None:
    for table in range(len(layout.cell_starts) - 1):
        all_have_cells = _find_cells(layout, steps, table, block)
        _add_cell_values(block.cells, first, first_sums)
        if len(second):
            _add_cell_values(block.cells, second, second_sums)
        if all_have_cells:
            continue
        for row, found_cell in enumerate(block.cells):
            if found_cell == _NO_CELL:
                count = spread_case(layout, table, block.columns[:, row], spread)
                first_sums[row] += _average_spread(spread, count, first)
                second_sums[row] += _average_spread(spread, count, second)


@kernel
def _sum_case_by_case(
    layout: LayoutArrays, spread: Spread, cases: States, first: Floats, second: Floats, sums: Floats
) -> None:
    for row in range(len(cases)):
        first_sum = 0.0
        second_sum = 0.0
        for table in range(len(layout.cell_starts) - 1):
            count = spread_case(layout, table, cases[row], spread)
            first_sum += _average_spread(spread, count, first)
            second_sum += _average_spread(spread, count, second)
        sums[0, row] = first_sum
        sums[1, row] = second_sum


@inlined
def _average_spread(spread: Spread, count: int, values: Floats) -> float:
    """Return the mean of the first `count` cells' values, by their shares, or 0 if there are no `values`."""
    mean = 0.0
    for entry in range(count if len(values) else 0):
        mean += spread.shares[entry] * values[spread.cells[entry]]
    return mean


@inlined
def _add_cell_values(cells: _Cells, values: Floats, sums: Floats) -> None:
    for row in range(len(cells)):
        if cells[row] >= 0:
            sums[row] += values[np.uint32(cells[row])]  # an unsigned index needs no check for a negative one


@kernel
def _tally_cells(
    layout: LayoutArrays,
    steps: _Steps,
    spread: Spread,
    block: _CaseBlock,
    first: Floats,
    second: Floats,
    tallies: Floats,
) -> None:
    cells = block.cells
    for table in range(len(layout.cell_starts) - 1):
        _find_cells(layout, steps, table, block)
        for row in range(len(cells)):
            if cells[row] >= 0:
                tallies[np.uint32(cells[row]), 0] += first[row]
                tallies[np.uint32(cells[row]), 1] += second[row]
                continue
            for entry in range(spread_case(layout, table, block.columns[:, row], spread)):
                cell = spread.cells[entry]
                share = spread.shares[entry]
                tallies[cell, 0] += share * first[row]
                tallies[cell, 1] += share * second[row]
