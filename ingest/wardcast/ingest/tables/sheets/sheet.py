"""`Sheet`: a whole table in memory, as columns of text.

It is for the commands that read a table as it is, and not as a model's events, such as `model init`, `learn` and
`elicit`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.files.listing import find_one_table
from wardcast.ingest.files.sources import DataSource, path_of
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, CellFormatDetector, is_blank, normalise_number
from wardcast.ingest.tables.parsing.coded_columns import CodedTable
from wardcast.ingest.tables.parsing.csv_files import WRONG_ENCODING_MESSAGE, NumberedRows, Table, describe_misalignment

MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class Sheet:
    """A table's cells by heading. Every column has one cell for each row."""

    path: Path
    columns: dict[str, list[str]]
    line_numbers: list[int]  # of each row in the file, for errors
    decimal_mark: str | None  # as `CellFormatDetector` found it

    @classmethod
    def read(cls, source: DataSource, encoding: str | None = None) -> "Sheet":
        """Read a table, leaving out any column that has no heading. One damaged row refuses the whole file."""
        file = find_one_table(source)
        path = path_of(source)
        try:
            with file.open_table(encoding) as table:
                columns, line_numbers = _read_columns(table)
        except UnicodeError:
            raise WardcastError(f"{path} {WRONG_ENCODING_MESSAGE}") from None
        except (WardcastError, OSError) as error:
            raise WardcastError(f"Cannot read {path}: {error}") from None
        if not line_numbers:
            raise WardcastError(f"{path} has no rows under its headings.")
        cell_format = CellFormatDetector(table.separator)
        cell_format.observe(set[str]().union(*columns.values()))
        return cls(path, columns, line_numbers, cell_format.decimal_mark)

    def find_heading(self, name: str) -> str:
        """Return the heading that is `name` in any letter case. Raise an error unless there is exactly one."""
        if name in self.columns:
            return name
        matches = [heading for heading in self.columns if heading.casefold() == name.casefold()]
        if len(matches) != 1:
            raise WardcastError(f'{self.path} needs one column headed "{name}". {suggest_choice(name, self.columns)}')
        return matches[0]

    def numbered_cells(self, heading: str) -> Iterator[tuple[int, str]]:
        """Return each of a column's cells, after its line number."""
        return zip(self.line_numbers, self.columns[heading], strict=True)

    def is_yes_no_column(self, heading: str) -> bool:
        """Return whether a column holds both yes and no, and nothing else but blanks."""
        return has_only_yes_and_no(cell for cell in set(self.columns[heading]) if not is_blank(cell))

    def parse_number(self, cell: str) -> float | None:
        """Return a cell's number, NaN if it is blank, or None if it is not a number. An ambiguous one is refused."""
        if cell not in self._number_by_cell:
            self._number_by_cell[cell] = self._parse_new_number(cell)
        return self._number_by_cell[cell]

    @cached_property
    def _number_by_cell(self) -> dict[str, float | None]:
        return {}

    def _parse_new_number(self, cell: str) -> float | None:
        if is_blank(cell):
            return math.nan
        try:
            text = normalise_number(cell, self.decimal_mark)
        except WardcastError as error:
            raise WardcastError(f"{self.path} {error}") from None
        try:
            number = float(text)
        except ValueError:
            return None
        return None if math.isnan(number) or "_" in text else number  # Python also reads "+nan" and "1_000"

    def parse_numeric_column(self, heading: str) -> list[float] | None:
        """Return a column's numbers, with NaN for blanks, or None if any other cell is not a finite number."""
        cells = self.columns[heading]
        numbers = {cell: self.parse_number(cell) for cell in set(cells)}
        usable = {cell: number for cell, number in numbers.items() if number is not None and not math.isinf(number)}
        return list(map(usable.__getitem__, cells)) if len(usable) == len(numbers) else None


def has_only_yes_and_no(cells: Iterable[str]) -> bool:
    """Return whether the cells hold at least one yes, at least one no, and nothing else."""
    words = {cell.casefold() for cell in cells}
    return bool(words & YES_WORDS and words & NO_WORDS) and words <= YES_WORDS | NO_WORDS


def _read_columns(table: Table) -> tuple[dict[str, list[str]], list[int]]:
    """Return a table's cells by heading, and each row's line number."""
    if table.rows_above_header:
        line_number, _ = table.rows_above_header[0]
        raise WardcastError(f"line {line_number} is a row above the headings. Move or remove it.")
    header = table.header
    headings = [heading for heading in header if heading]
    if len(set(headings)) < len(headings):
        raise WardcastError("two columns have the same heading. Rename or remove one.")
    coded = CodedTable.from_rows(table._replace(rows=_check_rows(table)))
    columns = {
        # A spreadsheet marks text with a leading quote.
        heading: column._replace(cells=[cell.removeprefix("'") for cell in column.cells]).to_list()
        for heading, column in zip(header, coded.columns, strict=True)
        if heading
    }
    return columns, coded.line_numbers.tolist()


def _check_rows(table: Table) -> NumberedRows:
    """Yield a table's rows, and raise at the first that is misaligned or is one too many."""
    header = table.header
    for row_count, (line_number, cells) in enumerate(table.rows):
        if len(cells) != len(header) and (misalignment := describe_misalignment(cells, header)):
            raise WardcastError(f"line {line_number} {misalignment}")
        if row_count * len(header) > MAX_CELLS:
            raise WardcastError(f"it has over {MAX_CELLS:,} cells, which is the limit.")
        yield line_number, cells
