"""Finds the headings and the separator of a CSV file, as people save it."""

import csv
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from typing import IO, Any

from ingest.tables.headings import role_of
from wardcast.errors import WardcastError

MAX_LINE = 2**20
MOST_COLUMNS = 2000
NOT_TEXT = "is not text in the encoding given, by default UTF-8. Try --encoding cp1252, or utf-16."
_TOP_LINES = 50
_SEPARATORS = ",;\t|"

Numbered = Iterator[tuple[int, list[str]]]


@contextmanager
def open_table(
    text: AbstractContextManager[IO[str]], *, quoted: bool = True
) -> Iterator[tuple[list[str], Numbered, str]]:
    """Yield the headings, the filled rows under them with their line numbers, and the separator."""
    with text as file:
        lines = _lines(file)
        top = list(islice(lines, _TOP_LINES))
        found = [(_headings(line, mark), -i, mark) for i, line in enumerate(top) for mark in _SEPARATORS]
        count, skipped, mark = max(found, default=(0, 0, ""))
        if count < 2:
            raise WardcastError(f"its first {_TOP_LINES} lines hold no row of headings.")
        quoting: Any = csv.QUOTE_MINIMAL if quoted or mark != "\t" else csv.QUOTE_NONE
        reader = csv.reader(
            chain(top[-skipped:], lines), delimiter=mark, quoting=quoting, skipinitialspace=True, strict=True
        )
        header = [cell.strip() for cell in next(reader)]
        if len(header) > MOST_COLUMNS:
            raise WardcastError(f"it has over {MOST_COLUMNS:,} columns, which is the limit.")
        yield header, _filled(reader, header, -skipped), mark


def _filled(reader: Any, header: list[str], skipped: int) -> Numbered:
    line = reader.line_num + skipped
    try:
        for raw in reader:
            line, cells = reader.line_num + skipped, [cell.strip() for cell in raw]
            if any(cells) and cells != header:
                yield line, cells + [""] * (len(header) - len(cells))
    except csv.Error as error:
        raise WardcastError(
            f"line {line + 1} has a quote that is not closed, or a cell that is too long: {error}."
        ) from None


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise WardcastError(f"a line is over the limit of {MAX_LINE:,} characters.")
        if "\0" in line:
            raise UnicodeError
        yield line.removeprefix("\ufeff")


def _headings(line: str, mark: str) -> int:
    """Score a line as the headings: each cell that could be one, and twice over if it has a known meaning."""
    cells = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=mark), [])]
    likely = [cell for cell in cells if re.match(r"[^\W\d]|\d{3,6}-\d(?!\d)", cell) and len(cell) <= 100]
    return len(likely) + sum(role_of(cell) is not None for cell in likely) if len(cells) > 1 else 0
