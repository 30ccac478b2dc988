"""Reads Parquet files as tables of text, a batch of rows at a time.

Spark, DuckDB and the like write one table as a folder of *parts*. They may also move a column into the names of
folders, as in labs/year=2024/part-0.parquet, which is called Hive partitioning.

Errors here begin in lower case, because the caller puts "This table cannot be read:" or the like before them.
"""

import csv
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from wardcast.errors import WardcastError
from wardcast.ingest.event_splitting import DAMAGED_STREAM_ERRORS
from wardcast.ingest.files.opening import MAX_EXPANSION, StoredFile
from wardcast.ingest.tables.parsing.coded_columns import CodedColumn
from wardcast.ingest.tables.parsing.csv_files import check_width
from wardcast.ingest.tables.parsing.typed_cells import SINGLE_DIGITS, format_cell, format_float

SIGNATURES = (b"PAR1\x15", b"PARE")
"""How a Parquet file begins. The second is an encrypted one."""
SUMMARY_FILES = ("_SUCCESS", "_metadata", "_common_metadata")
"""What is written beside the parts of a table, and holds no rows."""
DELTA_LOG = "_delta_log"
"""The folder in which Delta Lake records which of a table's files are current."""

_BATCH_CELLS = 2**18
_BUFFER_BYTES = 2**20
_PART_NAME = re.compile(r"(?:(?:part|chunk|shard|data)[-_.]?)?\d[\d_-]*|part-\d.*|[0-9a-f-]{32,}(?:[-_]\d+)?")
_NUMBERED_NAME = re.compile(r"(?P<table>.+?)[-_.](?:part[-_.]?\d+|0\d{2,}(?:-of-\d+)?)")
_PARTITION_FOLDER = re.compile(r"(?P<heading>\w+)=(?P<cell>.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def find_table_path(part: Path) -> Path:
    """Return the path that stands for the table of which a file may be one part.

    >>> [str(find_table_path(Path(part))) for part in ("labs/year=2024/a.parquet", "labs_0001.parquet", "a.parquet")]
    ['labs', 'labs', 'a.parquet']
    """
    if partition_folders := _find_partition_folders(part):
        return part.parents[len(partition_folders)]
    stem = part.name.partition(".parquet")[0].removesuffix(".snappy").removesuffix(".zstd")
    if part.parent.suffix == ".parquet" or _PART_NAME.fullmatch(stem):
        return part.parent
    numbered = _NUMBERED_NAME.fullmatch(stem)
    return part.with_name(numbered["table"]) if numbered else part


def read_header(part: StoredFile) -> list[str]:
    """Return a file's headings, followed by those in its folders' names. Raise `WardcastError` if it is unreadable."""
    with _open_part(part) as file:
        names = file.schema_arrow.names
    headings = ["" if _PANDAS_INDEX.fullmatch(name) else name.strip() for name in names]
    return headings + list(_read_partition_cells(part.path, names))


def read_rows(parts: Sequence[StoredFile]) -> Generator[tuple[int, list[str]], None, None]:
    """Yield the rows of some files that have the same headings, numbered from 1 through them all, less empty ones."""
    row_number = 0
    with closing(read_column_batches(parts)) as batches:
        for columns in batches:
            for cells in zip(*(column.to_list() for column in columns), strict=True):
                row_number += 1
                if any(cells):
                    yield row_number, list(cells)


def read_column_batches(parts: Sequence[StoredFile]) -> Generator[list[CodedColumn], None, None]:
    """Yield the columns of some files that have the same headings, a batch of rows at a time."""
    for part in parts:
        with _open_part(part) as file:
            names = file.schema_arrow.names
            partition_cells = _read_partition_cells(part.path, names).values()
            for batch in file.iter_batches(_BATCH_CELLS // max(len(names), 1), use_threads=False):
                from_folders = [CodedColumn([cell], np.zeros(len(batch), np.int32)) for cell in partition_cells]
                yield [*map(format_column, batch.columns), *from_folders]


@contextmanager
def _open_part(part: StoredFile) -> Iterator[Any]:
    """Yield a `pyarrow.parquet.ParquetFile` that is within the limits. Any fault in it becomes a `WardcastError`."""
    import pyarrow.parquet

    try:
        with part.open_seekable() as stream:
            metadata = pyarrow.parquet.read_metadata(stream)
            _check_size(metadata, part)
            yield pyarrow.parquet.ParquetFile(
                stream,
                metadata=metadata,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                # Text that repeats is then held once, however long it is.
                read_dictionary=[column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"],
                coerce_int96_timestamp_unit="us",  # nanoseconds would wrap round outside the years 1677 to 2262
                page_checksum_verification=True,
            )
    except (*DAMAGED_STREAM_ERRORS, pyarrow.ArrowException, OSError) as error:
        if "crypt" in str(error).casefold():
            raise WardcastError(f"{part.path.name} is encrypted. Export it without encryption.") from None
        detail = " ".join(str(error).split())[:200].rstrip(".")
        raise WardcastError(f"{part.path.name} is cut off or damaged ({detail}). Copy or export it again.") from None


def _check_size(metadata: Any, part: StoredFile) -> None:
    """Refuse a file whose own description shows it to be a bomb. Each cell counts as at least one byte."""
    check_width(metadata.num_columns)
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # The columns' own descriptions are left alone: pyarrow ends the process on meeting a damaged one there.
    cell_count = metadata.num_columns * sum(group.num_rows for group in row_groups)
    unpacked_size = sum(group.total_byte_size for group in row_groups)
    if max(cell_count, unpacked_size) > part.max_unpacked_size:
        raise WardcastError(
            f"{part.path.name} would grow past the limit of {MAX_EXPANSION} times its size. "
            "If you trust it, save it as CSV."
        )


def format_column(column: Any) -> CodedColumn:
    """Return the cells of a `pyarrow.Array` as text, formatting each distinct value once."""
    import pyarrow

    if isinstance(column.type, pyarrow.BaseExtensionType) or pyarrow.types.is_nested(column.type):
        return CodedColumn.from_cells(_format_values(column))
    if pyarrow.types.is_float16(column.type):
        column = column.cast(pyarrow.float32())
    encoded = column.dictionary_encode()
    # A dictionary from the file also has the values of other batches. A null becomes a value like any other.
    used = encoded.indices.dictionary_encode(null_encoding="encode")
    texts = _format_values(encoded.dictionary.take(used.dictionary))
    return CodedColumn(texts, np.array(np.from_dlpack(used.indices)))


def _format_values(values: Any) -> list[str]:
    import pyarrow

    value_type = values.type
    if pyarrow.types.is_float32(value_type):  # by way of its shortest text, so that 36.6 does not become 36.599998
        return [format_float(float(text or "nan"), SINGLE_DIGITS) for text in values.cast("string").to_pylist()]
    if pyarrow.types.is_timestamp(value_type) and value_type.unit == "ns":  # Python's times stop at microseconds
        values = values.cast(pyarrow.timestamp("us", value_type.tz), safe=False)
    elif pyarrow.types.is_time64(value_type):
        values = values.cast(pyarrow.time64("us"), safe=False)
    elif pyarrow.types.is_duration(value_type):
        values = values.cast(pyarrow.duration("us"), safe=False)
    try:
        texts = [format_cell(value) for value in values.to_pylist()]
    except OverflowError:
        texts = [_format_scalar(scalar) for scalar in values]
    if max(map(len, texts), default=0) > csv.field_size_limit():
        raise WardcastError(f"a cell is over the limit of {csv.field_size_limit():,} characters.")
    return texts


def _format_scalar(scalar: Any) -> str:
    """Return one cell as text. A date such as PostgreSQL's infinity gives words, so that only its row is refused."""
    try:
        return format_cell(scalar.as_py())
    except OverflowError:
        return "beyond the years 1 to 9999"


def _find_partition_folders(part: Path) -> list[re.Match[str]]:
    """Return the unbroken run of folders named heading=cell in which a file lies, the outermost first."""
    folders: list[re.Match[str]] = []
    for name in reversed(part.parent.parts):
        folder = _PARTITION_FOLDER.fullmatch(name)
        if not folder:
            break
        folders.insert(0, folder)
    return folders


def _read_partition_cells(part: Path, own_headings: Sequence[str]) -> dict[str, str]:
    """Return the cells, by heading, that a file's folders give to all its rows and that it does not hold itself."""
    return {
        folder["heading"]: "" if folder["cell"] == _NULL_PARTITION else unquote(folder["cell"])
        for folder in _find_partition_folders(part)
        if folder["heading"] not in own_headings
    }
