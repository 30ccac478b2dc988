"""Lists the pairs of cells that the model file's `worse` puts in order, within each interaction table.

A table's *parents* group the states of some nodes, and it has a *cell* for each combination of their groups. If every
table keeps the order along every parent, so does their sum.
"""

from functools import lru_cache
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, States, compiled
from wardcast.predictors.regression.isotonic import fit_isotonic
from wardcast.predictors.weighted.interactions.layout import TableLayout


@compiled
def list_ordered_cells(nodes: Ints, groups: NDArray[np.int8], group_counts: Ints, signs: States) -> Ints:
    """Return a row of (better, worse) for each ordered pair of one table's cells.

    The first three have a row for each of its parents, and `groups` a column for each state. `signs` is node x state:
    1 if the risk may only rise from that state to the next, -1 if it may only fall, else 0.
    """
    cell_count = 1
    for group_count in group_counts:
        cell_count *= group_count
    step_count = min(signs.shape[1], groups.shape[1] - 1)
    pairs = np.empty((len(nodes) * step_count * cell_count, 2), np.int64)
    pair_count = 0
    stride = cell_count
    for parent in range(len(nodes)):
        period = stride
        stride //= group_counts[parent]
        for state in range(step_count):
            sign = signs[nodes[parent], state]
            lower = groups[parent, state] * stride
            upper = groups[parent, state + 1] * stride
            if sign and lower != upper:
                for outer in range(0, cell_count, period):
                    for cell in range(outer, outer + stride):
                        pairs[pair_count, 0] = cell + (lower if sign > 0 else upper)
                        pairs[pair_count, 1] = cell + (upper if sign > 0 else lower)
                        pair_count += 1
    return pairs[:pair_count]


def order_tables(layout: TableLayout, values: Floats, weights: Floats, signs: States) -> Floats:
    """Return the cells' values with neighbours pooled, by their positive `weights`, until each table is in order."""
    if not (len(layout) and signs.any()):
        return values
    return fit_isotonic(values, weights, *_list_all_pairs(layout, signs.tobytes(), signs.shape[1]))


@lru_cache(maxsize=8)  # one layout serves many revisions
def _list_all_pairs(layout: TableLayout, packed_signs: bytes, width: int) -> tuple[Ints, Ints]:
    """Return the pairs of all the tables, and the row at which each table's pairs start."""
    signs = np.frombuffer(packed_signs, np.int8).reshape(-1, width).copy()  # read-only arrays are compiled anew
    arrays = layout.arrays
    pairs = [
        list_ordered_cells(layout.nodes[parents], layout.groups[parents], arrays.group_counts[parents], signs) + first
        for parents, first in zip(starmap(slice, pairwise(layout.parent_starts)), arrays.cell_starts, strict=False)
    ]
    return np.concatenate(pairs), np.cumsum([0, *map(len, pairs)], dtype=np.int64)
