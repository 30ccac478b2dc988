"""`InputFile`: one thing that a command reads, and the one way to open any table as headings and rows of text.

It is a file of text, a Parquet table or a workbook's sheet, on disk or in an archive. `listing` finds them.
`data_frames` makes one from a pandas DataFrame.
"""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from wardcast.errors import WardcastError
from wardcast.ingest.event_splitting import DAMAGED_STREAM_ERRORS
from wardcast.ingest.files import parquet, workbooks
from wardcast.ingest.files.opening import StoredFile
from wardcast.ingest.tables.parsing import plain_csv
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn, CodedTable
from wardcast.ingest.tables.parsing.csv_files import Table, find_table_in_rows, open_table


@dataclass(frozen=True)
class InputFile(ABC):
    """A file, or what stands for one. It holds nothing open, so it can be sent to another process."""

    path: Path  # as the user is told. It need not be on disk: export.zip/labs.csv, or stays.xlsx/Labs for a sheet
    size: int  # in bytes, for showing progress

    is_in_memory: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What its table is called, such as "LABEVENTS" for LABEVENTS.csv.gz."""
        return Path(self.path.absolute().name.removesuffix(".gz")).stem

    @abstractmethod
    def open_table(self, encoding: str | None, *, quoted: bool = True) -> AbstractContextManager[Table]:
        """Open it as a table, whose rows are streamed. It may be opened any number of times.

        `encoding` and `quoted` are for text, as `csv_files.open_table` explains. Opening or reading raises
        `UnicodeError` for text in another encoding, and for any other fault a `WardcastError` whose message follows
        "This table cannot be read:".
        """

    def read_columns(self, encoding: str | None) -> CodedTable:
        """Read the whole table, by column. It raises what `open_table` does."""
        with self.open_table(encoding) as table:
            return CodedTable.from_rows(table)


DataSource = Path | InputFile
"""What a workflow is given to read: a path, or a table that is already in memory."""


def path_of(source: DataSource) -> Path:
    """Return the path by which the user knows a source."""
    return source.path if isinstance(source, InputFile) else source


@dataclass(frozen=True)
class TextFile(InputFile):
    """A file of CSV, FHIR or HL7 v2."""

    stored: StoredFile

    @contextmanager
    def open_table(self, encoding: str | None, *, quoted: bool = True) -> Iterator[Table]:
        """Open it as CSV."""
        try:
            with open_table(self.stored.open_text(encoding), quoted=quoted) as table:
                yield table
        except UnicodeError:
            raise
        except csv.Error as error:
            raise WardcastError(str(error)) from None
        except DAMAGED_STREAM_ERRORS as error:
            raise WardcastError(f"it is cut off or damaged ({error}). Copy or export it again.") from None

    def read_columns(self, encoding: str | None) -> CodedTable:
        """Read it as CSV, in one step if it is large and plain."""
        with self.open_table(encoding) as table:
            if self.size >= plain_csv.MIN_BYTES:
                # Reading it by rows reports any damage, in its proper place among the other faults.
                with suppress(UnicodeError, *DAMAGED_STREAM_ERRORS), self.stored.open(encoding) as (stream, _):
                    if columns := plain_csv.read_plain_csv(stream, table):
                        return columns
            return CodedTable.from_rows(table)


@dataclass(frozen=True)
class ParquetTable(InputFile):
    """A Parquet file, or all the parts of a table that was written as several. Its path is then their folder's."""

    header: tuple[str, ...]
    parts: tuple[StoredFile, ...]

    @contextmanager
    def open_table(self, encoding: str | None, *, quoted: bool = True) -> Iterator[Table]:
        """Open the parts as one table."""
        with closing(parquet.read_rows(self.parts)) as rows:
            yield Table(list(self.header), rows)

    def read_columns(self, encoding: str | None) -> CodedTable:
        """Read the parts as one table, without ever making rows."""
        batches = list(parquet.read_column_batches(self.parts))
        if not (batches and self.header):
            return super().read_columns(encoding)
        columns = list(map(CodedColumn.concatenate, zip(*batches, strict=True)))
        row_numbers = np.arange(len(columns[0].codes)) + 1
        return CodedTable(list(self.header), columns, row_numbers).without_empty_rows()


@dataclass(frozen=True)
class WorkbookSheet(InputFile):
    """A sheet that holds a table. If it is its workbook's only one, it goes by the workbook's path and name."""

    workbook: workbooks.Workbook
    sheet_name: str

    @property
    def name(self) -> str:
        """What its table is called. A dot in a sheet's name does not begin a suffix."""
        return super().name if self.path == self.workbook.stored.path else self.sheet_name

    @contextmanager
    def open_table(self, encoding: str | None, *, quoted: bool = True) -> Iterator[Table]:
        """Open the sheet, skipping any titles above its headings."""
        with closing(self.workbook.read_rows(self.sheet_name)) as rows:
            table = find_table_in_rows(rows)
            if table is None:
                raise WardcastError("it has changed while it was being read.")
            yield table


@dataclass(frozen=True)
class RefusedFile(InputFile):
    """A file that may well hold data, but cannot be read. It is reported as a refusal, and not just skipped."""

    reason: str  # in words that follow "This file cannot be read:"

    def open_table(self, encoding: str | None, *, quoted: bool = True) -> AbstractContextManager[Table]:
        """Raise the reason."""
        raise WardcastError(self.reason)
