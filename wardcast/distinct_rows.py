"""Finds the rows of a table that are equal, so that work on them is done once."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Ints

_MAX_KEY = 2**62
_FEW_ROWS = 128


class DistinctRows(NamedTuple):
    """The sets of equal rows."""

    examples: Ints  # the first row of each set
    groups: Ints  # for each row, which set it is in

    def list_members(self) -> list[Ints]:
        """Return the rows of each set, in order."""
        if len(self.examples) <= 1:
            return [np.arange(len(self.groups))] * len(self.examples)
        return np.split(np.argsort(self.groups, kind="stable"), np.bincount(self.groups).cumsum()[:-1])


def find_distinct_rows(row_count: int, columns: Iterable[NDArray[Any]]) -> DistinctRows:
    """Group the rows that are equal in all of some columns of numbers, in sorted order. NaN equals NaN.

    >>> find_distinct_rows(4, [np.array([1, 0, 1, 1]), np.array([np.nan, 2.5, np.nan, 2.5])])
    DistinctRows(examples=array([1, 3, 0]), groups=array([2, 0, 2, 1]))
    """
    keys = np.zeros(row_count, np.int64)
    if row_count <= 1:
        return DistinctRows(keys, keys)
    if row_count <= _FEW_ROWS:
        return _compare_sorted_rows(row_count, list(columns))
    key_count = 1
    for column in columns:
        if column.dtype.kind == "f" or column.itemsize > 4:
            _, codes = np.unique(column, return_inverse=True)
        else:
            codes = column.astype(np.int64) - int(column.min())
        code_count = int(codes.max()) + 1
        if key_count * code_count > _MAX_KEY:
            _, keys = np.unique(keys, return_inverse=True)
            key_count = row_count
        keys = keys * code_count + codes
        key_count *= code_count
    distinct_keys, groups = np.unique(keys, return_inverse=True)
    examples = np.full(len(distinct_keys), row_count)
    np.minimum.at(examples, groups, np.arange(row_count))
    return DistinctRows(examples, groups)


def _compare_sorted_rows(row_count: int, columns: Sequence[NDArray[Any]]) -> DistinctRows:
    """Return what `find_distinct_rows` does, in fewer steps but with a sort on every column."""
    order = np.lexsort(columns[::-1]) if columns else np.arange(row_count)
    is_first = np.zeros(row_count, np.bool_)
    is_first[0] = True
    for dtype in {column.dtype for column in columns}:
        table = np.array([column for column in columns if column.dtype == dtype]).take(order, axis=1)
        differs = table[:, 1:] != table[:, :-1]
        if dtype.kind == "f":
            differs &= ~(np.isnan(table[:, 1:]) & np.isnan(table[:, :-1]))
        is_first[1:] |= differs.any(axis=0)
    groups = np.empty(row_count, np.int64)
    groups[order] = is_first.cumsum() - 1
    return DistinctRows(order[is_first], groups)
