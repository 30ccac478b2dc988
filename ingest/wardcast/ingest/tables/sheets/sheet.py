"""Any CSV file as headings and cells, for the commands that have no model to read it by."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.files.input_files import make_text_opener
from wardcast.ingest.tables.parsing.cells import NO_WORDS, YES_WORDS, CellFormatDetector, is_blank, normalise_number
from wardcast.ingest.tables.parsing.csv_files import WRONG_ENCODING_MESSAGE, describe_misalignment, open_table

MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, list[str]]
    line_numbers: list[int]
    decimal_mark: str | None

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "Sheet":
        if not path.is_file():
            raise WardcastError(f"There is no file {path}.")
        try:
            with open_table(make_text_opener(encoding)(path)) as (header, rows, mark, rows_above):
                if rows_above:
                    raise WardcastError(f"line {rows_above[0][0]} is a row above the headings. Move or remove it.")
                columns: dict[str, list[str]] = {heading: [] for heading in header if heading}
                if len(columns) < sum(map(bool, header)):
                    raise WardcastError("two columns have the same heading. Rename or remove one.")
                spelling, lines = CellFormatDetector(mark), list[int]()
                for line, cells in rows:
                    if problem := describe_misalignment(cells, header):
                        raise WardcastError(f"line {line} {problem}")
                    if len(lines) * len(header) > MAX_CELLS:
                        raise WardcastError(f"it has over {MAX_CELLS:,} cells, which is the limit.")
                    lines.append(line)
                    for heading, cell in zip(header, cells, strict=False):
                        if heading:
                            columns[heading].append(cell.removeprefix("'"))
        except UnicodeError:
            raise WardcastError(f"{path} {WRONG_ENCODING_MESSAGE}") from None
        except (WardcastError, csv.Error, EOFError, OSError) as error:
            raise WardcastError(f"Cannot read {path}: {error}") from None
        if not lines:
            raise WardcastError(f"{path} has no rows under its headings.")
        spelling.observe({cell for cells in columns.values() for cell in cells})
        return cls(path, columns, lines, spelling.decimal_mark)

    def find_heading(self, name: str) -> str:
        """Find a column whatever its letter case."""
        found = [name] if name in self.columns else [own for own in self.columns if own.casefold() == name.casefold()]
        if len(found) != 1:
            raise WardcastError(f'{self.path} needs one column headed "{name}". {suggest_choice(name, self.columns)}')
        return found[0]

    def is_yes_no_column(self, heading: str) -> bool:
        """Whether a column holds both yes and no, and nothing else."""
        cells = {cell.casefold() for cell in self.columns[heading] if not is_blank(cell)}
        return bool(cells & YES_WORDS and cells & NO_WORDS) and cells <= YES_WORDS | NO_WORDS

    def parse_number(self, cell: str) -> float | None:
        """Return NaN for an empty cell, and None for one that is not a number."""
        if is_blank(cell):
            return math.nan
        try:
            text = normalise_number(cell, self.decimal_mark)
        except WardcastError as error:
            raise WardcastError(f"{self.path} {error}") from None
        try:
            return value if not math.isnan(value := float(text)) and "_" not in text else None
        except ValueError:
            return None

    def parse_numeric_column(self, heading: str) -> list[float] | None:
        """Return a column if all its cells are numbers or empty."""
        values = {cell: self.parse_number(cell) for cell in set(self.columns[heading])}
        known = {cell: value for cell, value in values.items() if value is not None and not math.isinf(value)}
        return [known[cell] for cell in self.columns[heading]] if len(known) == len(values) else None
