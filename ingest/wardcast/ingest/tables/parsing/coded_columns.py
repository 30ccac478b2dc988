"""Holds a table as dictionary-encoded columns, so that whatever is done to a cell is done once for all its repeats."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Ints, Mask
from wardcast.distinct_rows import find_distinct_rows
from wardcast.ingest.tables.parsing.csv_files import Table

_BATCH_CELLS = 2**15


class CodedColumn(NamedTuple):
    """A column of text. One of its `cells` may be listed more than once."""

    cells: list[str]
    codes: NDArray[np.int32]  # for each row, the place of its cell in `cells`

    @classmethod
    def from_cells(cls, cells: Iterable[str]) -> Self:
        """Encode a cell for each row.

        >>> CodedColumn.from_cells(["yes", "no", "yes"])
        CodedColumn(cells=['yes', 'no'], codes=array([0, 1, 0], dtype=int32))
        """
        code_by_cell = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(code_by_cell.__getitem__, cells), np.int32)
        return cls(list(code_by_cell), codes)

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        """Join one or more columns end to end."""
        if len(columns) == 1:
            return columns[0]
        joined = cls.from_cells(cell for column in columns for cell in column.cells)
        recodings = np.split(joined.codes, np.cumsum([len(column.cells) for column in columns[:-1]]))
        codes = [recoding[column.codes] for recoding, column in zip(recodings, columns, strict=True)]
        return cls(joined.cells, np.concatenate(codes))

    def to_list(self) -> list[str]:
        """Return each row's cell."""
        cells: list[str] = np.array(self.cells, np.object_)[self.codes].tolist()
        return cells

    def match(self, is_wanted: Callable[[str], bool]) -> Mask:
        """Return whether each row's cell passes a test."""
        return np.fromiter(map(is_wanted, self.cells), np.bool_, len(self.cells))[self.codes]

    def select(self, rows: Mask) -> Self:
        """Return some rows, without the cells that only the others use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return type(self)([self.cells[code] for code in used.tolist()], codes.astype(np.int32))


@dataclass(frozen=True, eq=False)
class CodedTable:
    """What a `Table` streams, held by column. Every cell of a column is used by some row.

    A row with too many or too few cells is cut or padded to fit.
    """

    header: list[str]
    columns: list[CodedColumn]
    line_numbers: Ints
    separator: str = ""
    rows_above_header: Sequence[tuple[int, list[str]]] = ()
    misfits: dict[int, list[str]] = field(default_factory=dict)  # the cells of each such row, by its place from 0

    def __len__(self) -> int:
        return len(self.line_numbers)

    @classmethod
    def from_rows(cls, table: Table) -> Self:
        """Read all the rows of an open table."""
        width = len(table.header)
        code_by_cell = [defaultdict[str, int](count().__next__) for _ in range(width)]
        batches = [np.empty((width, 0), np.int32)]
        line_numbers: list[int] = []
        misfits = {}
        while batch := list(islice(table.rows, max(_BATCH_CELLS // max(width, 1), 64))):
            rows = []
            for line_number, cells in batch:
                if len(cells) != width:
                    misfits[len(line_numbers)] = cells
                    cells = (cells + [""] * width)[:width]
                rows.append(cells)
                line_numbers.append(line_number)
            codes = np.empty((width, len(rows)), np.int32)
            for index, column in enumerate(zip(*rows, strict=True)):
                codes[index] = list(map(code_by_cell[index].__getitem__, column))
            batches.append(codes)
        columns = list(map(CodedColumn, map(list, code_by_cell), np.hstack(batches)))
        numbers = np.array(line_numbers, np.int64)
        return cls(table.header, columns, numbers, table.separator, table.rows_above_header, misfits)

    def without_empty_rows(self) -> Self:
        """Return the rows that have a cell which is not empty. The table must have no misfits."""
        if any(all(column.cells) for column in self.columns):
            return self
        is_kept = np.zeros(len(self), np.bool_)
        for column in self.columns:
            is_kept |= column.match(bool)
        if is_kept.all():
            return self
        columns = [column.select(is_kept) for column in self.columns]
        return type(self)(self.header, columns, self.line_numbers[is_kept], self.separator, self.rows_above_header)

    def list_combinations(self, indexes: Sequence[int]) -> tuple[list[tuple[str, ...]], Ints]:
        """Return the combinations of cells that rows have in some columns, and each row's place in that list."""
        columns = [self.columns[index] for index in indexes]
        if len(columns) == 1:
            return list(zip(columns[0].cells)), columns[0].codes.astype(np.int64)
        if not columns:
            return [()], np.zeros(len(self), np.int64)
        distinct = find_distinct_rows(len(self), (column.codes for column in columns))
        cells = (CodedColumn(column.cells, column.codes[distinct.examples]).to_list() for column in columns)
        return list(zip(*cells, strict=True)), distinct.groups
