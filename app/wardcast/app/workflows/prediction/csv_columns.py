"""Writes a CSV file from columns, exactly as `output_files.write_csv` would from rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np

from wardcast.app.workflows.output_files import replace_atomically
from wardcast.arrays import Floats, Ints
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.spreadsheets import escape_formula

OutputColumn = CodedColumn | Floats | Ints

_ROWS_AT_A_TIME = 2**13
_PLAIN_TEXT = re.compile(r"\w[\w .:/+-]*")
"""Such a cell, as most ids are, needs no quotes and is no formula."""


def write_csv_columns(
    path: Path, columns: Mapping[str, OutputColumn], *, protected_paths: Iterable[DataSource] = ()
) -> None:
    """Write two or more columns through `replace_atomically`. NaN is an empty cell, and no text runs as a formula."""
    cells_by_column = [_format_column(column) for column in columns.values()]
    with (
        replace_atomically(path, protected_paths=protected_paths) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        file.write(",".join(map(_format_text, columns)) + "\r\n")
        for cells in zip(*cells_by_column, strict=True):
            file.write("\r\n".join(map(",".join, zip(*cells, strict=True))) + "\r\n")


def _format_column(column: OutputColumn) -> Iterator[list[str]]:
    """Yield a column's cells as the file has them, some thousands at a time."""
    if isinstance(column, CodedColumn):
        texts = np.array(list(map(_format_text, column.cells)), np.object_)
        for first in range(0, len(column.codes), _ROWS_AT_A_TIME):
            yield texts[column.codes[first : first + _ROWS_AT_A_TIME]].tolist()
    else:
        for first in range(0, len(column), _ROWS_AT_A_TIME):
            yield _format_numbers(column[first : first + _ROWS_AT_A_TIME])


def _format_text(cell: str) -> str:
    if not cell or _PLAIN_TEXT.fullmatch(cell):
        return cell
    line = io.StringIO()
    csv.writer(line).writerow([escape_formula(cell)])
    return line.getvalue().removesuffix("\r\n")


def _format_numbers(numbers: Floats | Ints) -> list[str]:
    """Return each number as `repr` writes it, or nothing for NaN.

    msgspec finds the same digits several times as fast, but spells very small and very large numbers otherwise.

    >>> _format_numbers(np.array([0.25, np.nan, 1e-5, 1.0]))
    ['0.25', '', '1e-05', '1.0']
    """
    values = numbers.tolist()
    cells = msgspec.json.encode(values)[1:-1].decode().replace("null", "").split(",")
    sizes = np.abs(numbers)
    for row in np.flatnonzero((sizes < 1e-4) | (sizes >= 1e16)).tolist():
        cells[row] = repr(values[row])
    return cells
