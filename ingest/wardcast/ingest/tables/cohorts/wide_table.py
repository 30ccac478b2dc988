"""`WideTable`: a whole table with a column for each variable, held by column, with what its profile has found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from wardcast.arrays import Mask
from wardcast.errors import WardcastError
from wardcast.ingest.files.input_files import are_all_tables
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.parsing.coded_columns import CodedTable
from wardcast.ingest.tables.parsing.csv_files import ABOVE_HEADER_MESSAGE, describe_misalignment
from wardcast.ingest.tables.profiles import WideTableProfile
from wardcast.ingest.tables.row_events import make_wide_template, name_patient
from wardcast.ingest.tables.rows import TableRow, refuse_row
from wardcast.records.events import DeadLetter


@dataclass(frozen=True, eq=False)
class WideTable:
    """A wide table. Its rows are numbered from 0, and are those that `row_events` would give."""

    path: Path
    cells: CodedTable
    template: TableRow  # a row with no cells, which holds what all the rows share
    profile: WideTableProfile

    def __len__(self) -> int:
        return len(self.cells)

    @classmethod
    def read(cls, file: InputFile, encoding: str | None, site: Site) -> Self | None:
        """Read a file. Return None if it is of another kind or is damaged, which reading it as events will report."""
        try:
            template = make_wide_template(file, encoding, site) if are_all_tables([file], encoding) else None
            if template is None:
                return None
            cells = file.read_columns(encoding)
        except (UnicodeError, WardcastError):
            return None
        profile = WideTableProfile(template, cells.header, cells.separator)
        profile.observe_columns(cells)
        profile.finish()
        return cls(file.path, cells, template, profile)

    def locate(self, row: int) -> str:
        """Return a row's file and line."""
        return f"{self.path}:{self.cells.line_numbers[row]}"

    def build_row(self, row: int) -> TableRow:
        """Return a whole row."""
        cells = [column.cells[column.codes[row]] for column in self.cells.columns]
        whole_row = self.build_part(self.cells.header, cells)
        whole_row.name = name_patient(self.template.name, row)
        return whole_row

    def build_part(self, headings: Sequence[str], cells: Sequence[str]) -> TableRow:
        """Return a row as it would be if it had only some of its columns."""
        part = replace(self.template)
        self.profile.fill_part(part, headings, cells)
        return part

    def find_blanks(self, index: int) -> Mask:
        """Return whether each row holds no value in a column."""
        heading = self.cells.header[index]
        return self.cells.columns[index].match(lambda cell: not self.build_part([heading], [cell]).row)

    def find_unanswered(self, index: int) -> Mask:
        """Return whether each row holds no value in a column that says "no" elsewhere."""
        heading = self.cells.header[index]
        return self.cells.columns[index].match(lambda cell: bool(self.build_part([heading], [cell]).unanswered))

    def refuse_rows_above_header(self) -> list[DeadLetter]:
        """Return a dead letter for each line above the headings that looks like data."""
        rows = self.cells.rows_above_header
        return [refuse_row(f"{self.path}:{line_number}", ABOVE_HEADER_MESSAGE, cells) for line_number, cells in rows]

    def refuse_misaligned_rows(self) -> dict[int, DeadLetter]:
        """Return a dead letter, by row, for each whose cells do not line up with the headings."""
        return {
            row: refuse_row(self.locate(row), misalignment, cells)
            for row, cells in self.cells.misfits.items()
            if (misalignment := describe_misalignment(cells, self.cells.header))
        }
