"""A CSV file, as people save it, to one event for each row."""

import csv
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from gzip import BadGzipFile
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ingest.tables import omop
from ingest.tables.cells import Spelling, is_blank
from ingest.tables.headings import heading_of, rank_of, role_of
from ingest.tables.rows import Row, encode_row
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter, Event

MAX_LINE = 2**20
MOST_COLUMNS = 2000
_TOP_LINES = 50
_SEPARATORS = ",;\t|"

OpenText = Callable[[Path], AbstractContextManager[IO[str]]]
Numbered = Iterator[tuple[int, list[str]]]


def table_events(path: Path, stem: str, open_text: OpenText) -> Iterator[Event | DeadLetter]:
    """Read the file twice: first for how it spells dates and numbers, and to refuse it whole if it is damaged.

    A table that names no patients names them by its `stem`.
    """
    try:
        spelling, concepts = Spelling(), set[str]()
        with open_table(path, open_text) as (header, rows, mark):
            template = _template(path, header)
            if template.layout == "omop" and template.name not in omop.TABLES:
                yield Event(str(path), encode_row(template))
                return
            coded = [i for i, heading in enumerate(header) if heading.casefold().endswith("concept_id")]
            told = [i for i, heading in enumerate(header) if not _is_label(heading)]
            while some := [cells for _, cells in islice(rows, 1000)]:
                spelling.see({cells[i] for cells in some for i in told})
                concepts.update(cells[i].removesuffix(".0") for cells in some for i in coded)
        template.dates, template.decimal = spelling.dates, spelling.decimal or ("?" if mark == ";" else None)
        template.name = template.name if template.layout == "omop" else template.name and stem
        vocabulary = _vocabulary(path, open_text, concepts) if template.layout == "omop" else {}
        with open_table(path, open_text) as (header, rows, _):
            yield from _events(path, template, header, rows, vocabulary)
    except UnicodeError:
        reason = "This file is not text in the encoding given, by default UTF-8. Try --encoding cp1252, or utf-16."
        yield DeadLetter.whole(str(path), reason, b"")
    except (WardcastError, csv.Error, EOFError, zlib.error, BadGzipFile) as error:
        yield DeadLetter.whole(str(path), f"This table cannot be read: {error}", b"")


def _is_label(heading: str) -> bool:
    """Ids and codes, such as 995.91, say nothing of how numbers are spelled."""
    name = heading_of(heading)[0]
    return role_of(heading) in ("patient", "code", "variable", "id") or name.endswith(("_id", "source_value"))


def _events(
    path: Path, row: Row, header: list[str], rows: Numbered, vocabulary: dict[str, str]
) -> Iterator[Event | DeadLetter]:
    stem = row.name if row.layout == "wide" else ""
    if row.layout == "long":
        first = {role_of(heading): heading for heading in sorted(header, key=rank_of, reverse=True)}
        header = [heading if first[role_of(heading)] == heading and role_of(heading) else "" for heading in header]
    for count, (line, cells) in enumerate(rows):
        if any(cells[len(header) :]):
            reason = (
                f"This row has {len(cells)} cells under {len(header)} headings. Quote a cell that holds the separator."
            )
            yield DeadLetter.whole(f"{path}:{line}", reason, "\t".join(cells).encode())
            continue
        row.row = {
            heading: cell for heading, cell in zip(header, cells, strict=False) if heading and not is_blank(cell)
        }
        if row.layout == "omop":  # pandas writes an id as 7.0 once its column has a gap
            row.row = {h: c.removesuffix(".0") if h.casefold().endswith("_id") else c for h, c in row.row.items()}
            row.row |= {
                f"{h}:code": vocabulary[c]
                for h, c in row.row.items()
                if c in vocabulary and h.casefold().endswith("concept_id")
            }
        if row.layout == "wide":
            row.blank = [heading for heading in header if heading and heading not in row.row]
        if stem:
            row.name = f"{stem}-{count}"
        if row.row:
            yield Event(f"{path}:{line}", encode_row(row))


def _template(path: Path, header: list[str]) -> Row:
    if table := omop.table_of(path, {heading_of(heading)[0] for heading in header}):
        return Row({}, "omop", table)
    roles = Counter(filter(None, map(role_of, header)))
    if repeated := [name for name, count in Counter(map(heading_of, filter(None, header))).items() if count > 1]:
        raise WardcastError(f'two columns are headed "{repeated[0][0]}". Rename or remove one.')
    if roles["patient"] > 1:
        raise WardcastError("two columns could name the patient. Rename or remove one.")
    named, dated = bool(roles["patient"] or roles["id"]), bool(roles["time"] or roles["date"])
    if roles["value"] and (roles["variable"] or roles["code"]):
        if not (named and dated):
            raise WardcastError("a table of measurements needs the columns patient, time, variable or code, and value.")
        return Row({}, "long", by_id=not roles["patient"], has_units=bool(roles["unit"]))
    return Row({}, "wide", "" if named else "row", not roles["patient"], dated)


@contextmanager
def open_table(path: Path, open_text: OpenText, *, quoted: bool = True) -> Iterator[tuple[list[str], Numbered, str]]:
    """Yield the headings, the filled rows under them with their line numbers, and the separator."""
    with open_text(path) as file:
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


def _vocabulary(path: Path, open_text: OpenText, wanted: set[str]) -> dict[str, str]:
    """Return the `system|code` of some concepts, from a concept table beside this one."""
    codes: dict[str, str] = {}
    for other in (
        one for one in path.parent.iterdir() if one.name.partition(".")[0].casefold() == "concept" and one.is_file()
    ):
        with open_table(other, open_text, quoted=False) as (header, rows, _):
            names = [heading.casefold() for heading in header]
            if {"concept_id", "vocabulary_id", "concept_code"} <= set(names):
                own, system, code = map(names.index, ("concept_id", "vocabulary_id", "concept_code"))
                codes |= {cells[own]: f"{cells[system]}|{cells[code]}" for _, cells in rows if cells[own] in wanted}
    return {concept: code for concept, code in codes.items() if concept != "0"}
