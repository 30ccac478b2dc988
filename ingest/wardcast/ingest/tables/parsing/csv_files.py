"""Finds the headings and the separator of a CSV file, as people save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.headings import column_role

MAX_LINE_LENGTH = 2**20
MAX_COLUMNS = 2000
WRONG_ENCODING_MESSAGE = "is not text in the encoding given, by default UTF-8. Try --encoding cp1252, or utf-16."
_TOP_LINES = 50
_SEPARATORS = ",;\t|"

NumberedRows = Iterator[tuple[int, list[str]]]


class CsvTable(NamedTuple):
    header: list[str]
    rows: NumberedRows  # the filled rows under the headings, each with the cells that it has and its line number
    separator: str
    rows_above_header: list[tuple[int, list[str]]]  # lines above the headings that look like rows, and not like a title


@contextmanager
def open_table(text: AbstractContextManager[IO[str]], *, quoted: bool = True) -> Iterator[CsvTable]:
    """Yield a file as a table. Without `quoted`, a quote between tabs is only a character."""
    with text as file:
        lines = _lines(file)
        top = list(islice(lines, _TOP_LINES))
        start, separator = _find_headings(top)
        if not separator:
            raise WardcastError(f"its first {_TOP_LINES} lines hold no row of headings.")
        quoting: Any = csv.QUOTE_MINIMAL if quoted or separator != "\t" else csv.QUOTE_NONE
        reader = csv.reader(
            chain(top[start:], lines), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        header = [cell.strip() for cell in next(reader)]
        if len(header) > MAX_COLUMNS:
            raise WardcastError(f"it has over {MAX_COLUMNS:,} columns, which is the limit.")
        above = [(number, _cells(line, separator)) for number, line in enumerate(top[:start], start=1)]
        rows_above = [(number, cells) for number, cells in above if _is_row(cells, len(header))]
        yield CsvTable(header, _filled(reader, header, start), separator, rows_above)


def looks_like_table(head: str) -> bool:
    """Tell from a file's beginning whether it is a table, where its name does not say."""
    lines = [line for line in head.splitlines()[:_TOP_LINES] if line.strip()]
    if "\0" in head or not lines:
        return False
    start, separator = _find_headings(lines)
    if not separator or not (below := lines[start + 1 :]):
        return False
    header = _cells(lines[start], separator)
    has_known_headings = len(set(filter(None, map(column_role, header)))) >= 3
    alike = sum(len(_cells(line, separator)) == len(header) for line in below)
    is_prose = max(len(heading.split()) for heading in header) > 6 or lines[start].startswith(("#", "|"))
    return not is_prose and (has_known_headings or (alike >= 0.9 * len(below) and alike > start))


def describe_misalignment(cells: Sequence[str], header: Sequence[str]) -> str | None:
    """Say how a row fails to line up with the headings, in words that continue a sentence. None if it does."""
    if any(cells[len(header) :]):
        return f"has {len(cells)} cells under {len(header)} headings. Quote a cell that holds the separator."
    if any(header[len(cells) :]):
        return (
            f"has {len(cells)} cells under {len(header)} headings, so its values may lie under the wrong ones. "
            "Write every separator, also for empty cells."
        )
    return None


def _find_headings(lines: Sequence[str]) -> tuple[int, str]:
    """Return the index of the line that is most like headings, and its separator, which is empty if none is."""
    scored = [(_heading_score(line, mark), -i, mark) for i, line in enumerate(lines) for mark in _SEPARATORS]
    score, negated_index, separator = max(scored, default=(0, 0, ""))
    return -negated_index, separator if score >= 2 else ""


def _is_row(cells: Sequence[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    return len(cells) == width and len(filled) > max(2, width / 2) and any(cell[0].isdigit() for cell in filled)


def _filled(reader: Any, header: list[str], skipped: int) -> NumberedRows:
    line, headings = reader.line_num + skipped, set(header)
    try:
        for raw in reader:
            first_line = line + 1
            line = reader.line_num + skipped
            cells = list(map(str.strip, raw))
            if line > first_line and _joins_rows(raw, line - first_line + 1, len(header), reader.dialect.delimiter):
                raise WardcastError(f"a stray quote on line {first_line} joins the rows up to line {line}. Remove it.")
            if not any(cells) or cells == header:
                continue
            if cells[0] in headings and set(cells) == headings:
                raise WardcastError(f"line {line} has the headings again, in another order. Split the file there.")
            yield line, cells
    except csv.Error as error:
        raise WardcastError(
            f"line {line + 1} has a quote that is not closed, or a cell that is too long: {error}."
        ) from None


def _joins_rows(cells: Sequence[str], lines: int, width: int, separator: str) -> bool:
    """Whether a row that spans several lines has just the separators that each would have as a row of its own."""
    return separator.join(cells).count(separator) == lines * (width - 1)


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise WardcastError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters.")
        if "\0" in line:
            raise UnicodeError
        yield line.removeprefix("\ufeff")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator), [])]


def _heading_score(line: str, separator: str) -> int:
    """Score a line as the headings: each cell that could be one, and twice over if it has a known meaning."""
    cells = _cells(line, separator)
    likely = [cell for cell in cells if re.match(r"[^\W\d]|\d{3,6}-\d(?!\d)", cell) and len(cell) <= 100]
    return len(likely) + sum(column_role(cell) is not None for cell in likely) if len(cells) > 1 else 0
