"""Reads a pandas DataFrame as a table of text, in memory, by the same rules as the typed cells of a Parquet file."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow

from wardcast.errors import WardcastError
from wardcast.ingest.files.parquet import format_column
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn, CodedTable
from wardcast.ingest.tables.parsing.csv_files import Table, check_width
from wardcast.ingest.tables.parsing.typed_cells import format_cell

_UNIT_AT_END = re.compile(r"\s*[(\[].*[)\]]$")


@dataclass(frozen=True)
class FrameTable(InputFile):
    """A copy of a DataFrame's cells. Its path is only a name, and its rows are numbered from 0, as `iloc` does."""

    header: tuple[str, ...]
    columns: tuple[CodedColumn, ...] = field(repr=False)

    is_in_memory = True

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str) -> Self:
        """Copy a DataFrame. Each level of its index that has a name is a column too.

        >>> frame = pd.DataFrame({"age": [61.0, None], 7: [True, False]}, pd.Index(["007", "008"], name="patient"))
        >>> table = FrameTable.from_frame(frame, "cohort")
        >>> table.header, [column.to_list() for column in table.columns]
        (('patient', 'age', '7'), [['007', '008'], ['61', ''], ['true', 'false']])
        """
        header = []
        columns = []
        try:
            check_width(frame.shape[1])
            for heading, values in iter_columns(frame):
                if values.dtype.kind == "m":  # a length of time, which a table gives as a number with a unit
                    header.append(f"{_UNIT_AT_END.sub('', heading)} (days)")
                    columns.append(_encode_values(values / pd.Timedelta(days=1)))
                else:
                    header.append(heading)
                    columns.append(_encode_values(values))
        except WardcastError as error:
            raise WardcastError(f"{name} cannot be read: {error}") from None
        return cls(Path(name), 0, tuple(header), tuple(columns))

    @contextmanager
    def open_table(self, encoding: str | None, *, quoted: bool = True) -> Iterator[Table]:
        """Open it. Unlike a file, it keeps its empty rows, so that each row keeps its number."""
        rows = zip(*(column.to_list() for column in self.columns), strict=True)
        yield Table(list(self.header), enumerate(map(list, rows)))

    def read_columns(self, encoding: str | None) -> CodedTable:
        """Return the columns that it already holds."""
        row_count = len(self.columns[0].codes) if self.columns else 0
        return CodedTable(list(self.header), list(self.columns), np.arange(row_count))


def iter_columns(frame: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Yield the heading and values of each named level of the index that no column repeats, and then each column's."""
    headings = [format_heading(label) for label in frame.columns]
    for level, name in enumerate(frame.index.names):
        if name is not None and format_heading(name) not in headings:
            yield format_heading(name), pd.Series(frame.index.get_level_values(level))
    for position, heading in enumerate(headings):
        yield heading, frame.iloc[:, position]


def format_heading(label: Hashable) -> str:
    """Return a column's label as text. The parts of one with several levels, as `agg` makes, are joined.

    >>> format_heading(("lactate", "max")), format_heading(("age", "")), format_heading(3)
    ('lactate_max', 'age', '3')
    """
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(filter(None, map(format_value, parts)))


def format_values(values: pd.Series) -> list[str]:
    """Return a column's cells as text. NaN, None, NA and NaT are empty."""
    return _encode_values(values).to_list()


def _encode_values(values: pd.Series) -> CodedColumn:
    if isinstance(values.dtype, pd.CategoricalDtype):
        texts = [*format_values(pd.Series(values.cat.categories)), ""]  # the code of a missing value is -1
        return CodedColumn.from_cells(map(texts.__getitem__, values.cat.codes.tolist()))
    has_one_type = values.dtype.kind in "biufM" or isinstance(values.dtype, pd.StringDtype)
    if has_one_type and not isinstance(values.dtype, pd.SparseDtype):
        array = pyarrow.array(values, from_pandas=True)
        return format_column(array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array)
    return CodedColumn.from_cells(map(format_value, values.tolist()))


def format_value(value: Any) -> str:
    """Return one value of any type as text, which is empty if the value is missing."""
    if isinstance(value, str):
        return value.strip()
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, np.datetime64 | pd.Timestamp):
        value = pd.Timestamp(value).to_pydatetime(warn=False)
    elif isinstance(value, np.floating):
        value = float(str(value))  # by way of its shortest text, so that 36.6 does not become 36.599998
    elif isinstance(value, np.generic):
        value = value.item()
    return format_cell(value)
