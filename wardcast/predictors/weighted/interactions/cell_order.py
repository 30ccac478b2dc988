"""Lists the pairs of cells that the model file's `worse` puts in order, within each interaction table.

A table's *parents* group the states of some nodes, and it has a *cell* for each combination of their groups. If every
table keeps the order along every parent, so does their sum.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from wardcast.arrays import Floats, Ints, States
from wardcast.predictors.isotonic import fit_isotonic
from wardcast.predictors.weighted.interactions.layout import Parent, TableLayout

_GroupOrder = tuple[int, tuple[tuple[int, int], ...]]
"""A parent's number of groups, and each pair of them that is in order, as (better, worse)."""


def list_ordered_cells(parents: Sequence[Parent], signs: States) -> Ints:
    """Return a row of (better, worse) for each ordered pair of one table's cells.

    `signs` is node x state: 1 if the risk may only rise from that state to the next, -1 if it may only fall, else 0.
    """
    return _pair_cells(tuple(_order_groups(parent, signs[parent.node]) for parent in parents))


def order_tables(layout: TableLayout, values: Floats, weights: Floats, signs: States) -> Floats:
    """Return the cells' values with neighbours pooled, by their positive `weights`, until each table is in order."""
    if not (len(layout) and signs.any()):
        return values
    return fit_isotonic(values, weights, *_list_all_pairs(layout, signs.tobytes(), signs.shape[1]))


@lru_cache(maxsize=8)  # one layout serves many revisions
def _list_all_pairs(layout: TableLayout, packed_signs: bytes, width: int) -> tuple[Ints, Ints]:
    """Return the pairs of all the tables, and the row at which each table's pairs start."""
    signs = np.frombuffer(packed_signs, np.int8).reshape(-1, width)
    pairs = [
        list_ordered_cells(parents, signs) + first_cell
        for parents, first_cell in zip(layout.parents, layout.arrays.cell_starts[:-1], strict=True)
    ]
    return np.concatenate(pairs), np.cumsum([0, *map(len, pairs)], dtype=np.int64)


def _order_groups(parent: Parent, step_signs: States) -> _GroupOrder:
    groups = parent.groups.tolist()
    steps = zip(groups, groups[1:], step_signs.tolist(), strict=False)
    pairs = {(lower, upper) if sign > 0 else (upper, lower) for lower, upper, sign in steps if sign and lower != upper}
    return max(groups) + 1, tuple(sorted(pairs))


@lru_cache(maxsize=4096)
def _pair_cells(group_orders: tuple[_GroupOrder, ...]) -> Ints:
    shape = [group_count for group_count, _ in group_orders]
    cells = np.arange(prod(shape)).reshape(shape)
    pairs = [
        np.column_stack([cells.take(better, axis).ravel(), cells.take(worse, axis).ravel()])
        for axis, (_, group_pairs) in enumerate(group_orders)
        for better, worse in group_pairs
    ]
    return np.concatenate([np.empty((0, 2), np.int64), *pairs])
