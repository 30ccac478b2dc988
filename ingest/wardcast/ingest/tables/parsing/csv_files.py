"""Opens a CSV file as people save it: finds its separator and its line of headings, and detects damaged rows.

A workbook's sheet has titles and repeated headings too, so `find_table_in_rows` treats its rows in the same way.

Errors here begin in lower case ("it has over ..."), because the caller puts "This table cannot be read:" or the like
before them.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.headings import column_role

MAX_LINE_LENGTH = 2**20
MAX_COLUMNS = 2000
ABOVE_HEADER_MESSAGE = "lies above the headings. Move or remove it."
WRONG_ENCODING_MESSAGE = "is not text in the encoding given, by default UTF-8. Try --encoding cp1252, or utf-16."

TOP_LINES = 50
"""The headings must be among this many lines at the top of a file."""
_MIN_HEADER_SCORE = 2
_SEPARATORS = ",;\t|"
_HEADING_START = re.compile(r"[^\W\d]|\d{3,6}-\d(?!\d)")
"""A heading begins with a letter, or with a LOINC code."""
_MAX_HEADING_LENGTH = 100
_MAX_WORDS_IN_HEADING = 6
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n])"[^"]*+(?:""[^"]*+)*+(?:"(?![^,;\t|\r\n])|\Z)')
_CELL_BREAK = re.compile(r"[,;\t|\r\n]")
_PROSE_HEADING = re.compile(r"report|text|narrative|findings|impression|conclusion", re.IGNORECASE)
"""A column with such a heading is expected to hold several lines of prose."""

NumberedRows = Iterator[tuple[int, list[str]]]
"""Each row's line number, from 1, and its cells."""


class Table(NamedTuple):
    """An open table of any format, as text. Its `rows` can be iterated once."""

    header: list[str]
    rows: NumberedRows  # under the headings, less the empty ones; a row may have more or fewer cells than `header`
    separator: str = ""  # of a CSV file
    rows_above_header: Sequence[tuple[int, list[str]]] = ()  # those that look like data, and not like a title
    last_header_line: int = 0  # the number of the line on which a CSV file's headings end


@contextmanager
def open_table(text: AbstractContextManager[IO[str]], *, quoted: bool = True) -> Iterator[Table]:
    """Open a text file as a table, skipping any titles above its headings.

    With `quoted` false, a quote in a tab-separated file is an ordinary character, as in OMOP's vocabulary files.
    Raises `WardcastError` for a damaged file, and `UnicodeError` for one in another encoding.
    """
    with text as file:
        lines = _read_lines(file)
        top_lines = list(islice(lines, TOP_LINES))
        header_index, separator = _find_header_line(_hide_quoted_prose(top_lines))
        if not separator:
            raise WardcastError(f"its first {TOP_LINES} lines hold no row of headings.")
        quoting: Any = csv.QUOTE_MINIMAL if quoted or separator != "\t" else csv.QUOTE_NONE
        reader = csv.reader(
            chain(top_lines[header_index:], lines),
            delimiter=separator,
            quoting=quoting,
            skipinitialspace=True,
            strict=True,
        )
        header = [cell.strip() for cell in next(reader)]
        check_width(len(header))
        lines_above = [_split_line(line, separator) for line in top_lines[:header_index]]
        rows = _drop_empty_and_repeated(_read_rows(reader, header, header_index), header)
        data_rows_above = _list_data_rows(enumerate(lines_above, start=1), len(header))
        yield Table(header, rows, separator, data_rows_above, last_header_line=header_index + reader.line_num)


def find_table_in_rows(rows: NumberedRows) -> Table | None:
    """Return the table in rows that are already split into cells, or None if they begin with no row of headings."""
    top_rows = list(islice(rows, TOP_LINES))
    scores = [_score_as_header(cells) for _, cells in top_rows]
    if max(scores, default=0) < _MIN_HEADER_SCORE:
        return None
    header_index = scores.index(max(scores))
    _, header = top_rows[header_index]
    check_width(len(header))
    rows_below = _drop_empty_and_repeated(chain(top_rows[header_index + 1 :], rows), header)
    return Table(header, rows_below, rows_above_header=_list_data_rows(top_rows[:header_index], len(header)))


def check_width(column_count: int) -> None:
    """Refuse a table that has too many columns."""
    if column_count > MAX_COLUMNS:
        raise WardcastError(f"it has over {MAX_COLUMNS:,} columns, which is the limit.")


def looks_like_table(head: str) -> bool:
    """Return whether the first characters of a file are those of a table. This is for files whose names do not say."""
    lines = [line for line in head.splitlines()[:TOP_LINES] if line.strip()]
    if "\0" in head or not lines:
        return False
    header_index, separator = _find_header_line(lines)
    lines_below = lines[header_index + 1 :]
    if not separator or not lines_below:
        return False
    header = _split_line(lines[header_index], separator)
    has_known_headings = len(set(filter(None, map(column_role, header)))) >= 3
    aligned_count = sum(len(_split_line(line, separator)) == len(header) for line in lines_below)
    has_aligned_rows = aligned_count >= 0.9 * len(lines_below) and aligned_count > header_index
    is_prose = max(len(heading.split()) for heading in header) > _MAX_WORDS_IN_HEADING
    is_markdown = lines[header_index].startswith(("#", "|"))
    return not (is_prose or is_markdown) and (has_known_headings or has_aligned_rows)


def describe_misalignment(cells: Sequence[str], header: Sequence[str]) -> str | None:
    """Return how a row fails to line up with the headings, in words that follow "This row", or None if it lines up.

    Spare cells that are empty, and missing cells under empty headings, do no harm.
    """
    if any(cells[len(header) :]):
        return f"has {len(cells)} cells under {len(header)} headings. Quote a cell that holds the separator."
    if any(header[len(cells) :]):
        return (
            f"has {len(cells)} cells under {len(header)} headings, so its values may lie under the wrong ones. "
            "Write every separator, also for empty cells."
        )
    return None


def _read_lines(file: IO[str]) -> Iterator[str]:
    """Yield a file's lines without byte order marks, never holding more than `MAX_LINE_LENGTH` characters."""
    while line := file.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise WardcastError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters.")
        if "\0" in line:  # as when UTF-16 is read as UTF-8
            raise UnicodeError
        yield line.removeprefix("\ufeff")


def _split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line, which is first cut short to fit the csv module's limit on a cell."""
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator), [])]


def _hide_quoted_prose(lines: Sequence[str]) -> list[str]:
    """Return some lines without the text of any quoted cell in which a sentence's commas could pass for headings'.

    They are left as they are unless the first line has a heading for prose. The last cell may be cut short.
    """
    if not (lines and _PROSE_HEADING.search(lines[0]) and _CELL_BREAK.search(lines[0].strip())):
        return list(lines)

    def hide(cell: re.Match[str]) -> str:
        return "0" + "\n" * cell[0].count("\n") if _CELL_BREAK.search(cell[0]) else cell[0]

    below = "\n".join(line.rstrip("\r\n") for line in lines[1:])
    return [lines[0], *_QUOTED_CELL.sub(hide, below).split("\n")]


def _find_header_line(lines: Sequence[str]) -> tuple[int, str]:
    """Return the index of the line that is most like headings, and its separator, which is empty if no line is."""
    candidates = [
        (_score_as_header(_split_line(line, separator)), -index, separator)  # negated: the earliest line wins a tie
        for index, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    score, negated_index, separator = max(candidates, default=(0, 0, ""))
    return -negated_index, separator if score >= _MIN_HEADER_SCORE else ""


def _score_as_header(cells: Sequence[str]) -> int:
    """Score one point for each cell that could be a heading, and another if it is one that Wardcast knows."""
    if len(cells) <= 1:
        return 0
    headings = [cell for cell in cells if _HEADING_START.match(cell) and len(cell) <= _MAX_HEADING_LENGTH]
    return len(headings) + sum(column_role(heading) is not None for heading in headings)


def _list_data_rows(rows: Iterable[tuple[int, list[str]]], width: int) -> list[tuple[int, list[str]]]:
    return [(line_number, cells) for line_number, cells in rows if _looks_like_data(cells, width)]


def _looks_like_data(cells: Sequence[str], width: int) -> bool:
    """Return whether a line is as wide as the table, is mostly filled, and holds a number or a date."""
    filled = [cell for cell in cells if cell]
    return len(cells) == width and len(filled) > max(2, width / 2) and any(cell[0].isdigit() for cell in filled)


def _drop_empty_and_repeated(rows: NumberedRows, header: list[str]) -> NumberedRows:
    """Yield the rows that are neither empty nor a repeat of the headings."""
    headings = set(header)
    for line_number, cells in rows:
        if not any(cells) or cells == header:
            continue
        if cells[0] in headings and set(cells) == headings:
            raise WardcastError(f"line {line_number} has the headings again, in another order. Split the file there.")
        yield line_number, cells


def _read_rows(reader: Any, header: Sequence[str], lines_above_header: int) -> NumberedRows:
    """Yield the rows of a `csv.reader` that has read the header."""
    last_line = reader.line_num + lines_above_header
    try:
        for raw_cells in reader:
            first_line = last_line + 1
            last_line = reader.line_num + lines_above_header
            if last_line > first_line:  # a quoted cell holds a line break
                line_count = last_line - first_line + 1
                is_prose = all(
                    _PROSE_HEADING.search(heading)
                    for heading, cell in zip(header, raw_cells, strict=False)
                    if "\n" in cell or "\r" in cell
                )
                if not is_prose and _is_several_rows(raw_cells, line_count, len(header), reader.dialect.delimiter):
                    raise WardcastError(
                        f"a stray quote on line {first_line} joins the rows up to line {last_line}. Remove it."
                    )
            yield last_line, list(map(str.strip, raw_cells))
    except csv.Error as error:
        raise WardcastError(
            f"line {last_line + 1} has a quote that is not closed, or a cell that is too long: {error}."
        ) from None


def _is_several_rows(cells: Sequence[str], line_count: int, width: int, separator: str) -> bool:
    """Return whether a row that spans several lines has just the separators that each would have as a row itself."""
    return separator.join(cells).count(separator) == line_count * (width - 1)
