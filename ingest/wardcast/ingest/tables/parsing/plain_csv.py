"""Reads a plain CSV file by column with pyarrow. It gives what `csv_files` would, or leaves the file to that module.

A file is plain if its headings are its first line, each further line is a row with a cell for each of them, and no
quoted cell holds the separator.
"""

import csv
import re
from typing import IO, Any

import numpy as np

from wardcast.ingest.tables.parsing.coded_columns import CodedColumn, CodedTable
from wardcast.ingest.tables.parsing.csv_files import MAX_LINE_LENGTH, Table

MIN_BYTES = 2**20
"""A smaller file is read by rows in less time than pyarrow takes to load."""

_QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*+)"')
_BLOCK_BYTES = 2**20


def read_plain_csv(stream: IO[bytes], table: Table) -> CodedTable | None:
    """Return the columns of a stream of UTF-8, or None if it is not plain. `table` is the same file, just opened."""
    header = table.header
    raw_table = _split_cells(stream, table.separator, len(header)) if table.last_header_line == 1 else None
    if not raw_table:
        return None

    columns = []
    longest_line = len(header) + 1
    for raw_column in raw_table.columns:
        raw_cells = raw_column.chunk(0).dictionary.to_pylist()
        longest_cell = max(map(len, raw_cells))
        longest_line += longest_cell
        cells = _clean_cells(raw_cells)
        if cells is None or longest_cell >= csv.field_size_limit() or longest_line > MAX_LINE_LENGTH:
            return None
        codes = np.concatenate([np.from_dlpack(chunk.indices) for chunk in raw_column.chunks], dtype=np.int32)
        columns.append(CodedColumn(cells, codes))

    could_repeat_headings = np.ones(raw_table.num_rows, np.bool_)
    for column in columns:
        could_repeat_headings &= column.match(set(header).__contains__)
        if not could_repeat_headings.any():
            line_numbers = np.arange(raw_table.num_rows) + 2
            return CodedTable(header, columns, line_numbers, table.separator).without_empty_rows()
    return None


def _split_cells(stream: IO[bytes], separator: str, width: int) -> Any:
    """Return the lines after the first as a `pyarrow.Table` of dictionaries, or None if one has another width."""
    import pyarrow.csv

    names = list(map(str, range(width)))
    coded_text = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    splitting = pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False)
    coding = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, coded_text))
    memory = pyarrow.system_memory_pool()
    blocks: list[Any] = []
    # pyarrow is given whole lines in memory, since it would read a stream from a thread that outlives an error.
    while block := stream.read(_BLOCK_BYTES):
        rest_of_line = stream.readline(MAX_LINE_LENGTH)
        if len(rest_of_line) == MAX_LINE_LENGTH:
            return None
        block += rest_of_line
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, skip_rows=0 if blocks else 1, column_names=names
        )
        try:
            blocks.append(pyarrow.csv.read_csv(pyarrow.py_buffer(block), reading, splitting, coding, memory))
        except pyarrow.ArrowException:
            return None
    return pyarrow.concat_tables(blocks).unify_dictionaries(memory)


def _clean_cells(raw_cells: list[str]) -> list[str] | None:
    """Return cells without their quotes and outer spaces, or None if one holds anything that is not plain."""
    text = "".join(raw_cells)
    if "\0" in text or "\ufeff" in text:
        return None
    if '"' not in text:
        return list(map(str.strip, raw_cells))
    cells = []
    for cell in raw_cells:
        if quoted := _QUOTED_CELL.fullmatch(cell):
            cell = quoted[1].replace('""', '"')
        elif cell.lstrip(" ").startswith('"'):
            return None
        cells.append(cell.strip())
    return cells
