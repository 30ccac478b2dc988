"""A CSV file to one event for each row."""

import csv
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from gzip import BadGzipFile
from itertools import islice
from pathlib import Path
from typing import IO

from wardcast.errors import WardcastError
from wardcast.ingest.files.skipped import OTHER_OMOP_TABLE, SkippedFile
from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.parsing.csv_files import WRONG_ENCODING_MESSAGE, CsvTable, describe_misalignment, open_table
from wardcast.ingest.tables.parsing.headings import column_role, find_long_columns, parse_heading
from wardcast.ingest.tables.profiles import LongTableProfile, OmopTableProfile, TableProfile, WideTableProfile
from wardcast.ingest.tables.rows import TableRow, encode_row
from wardcast.records.events import DeadLetter, Event

TextOpener = Callable[[Path], AbstractContextManager[IO[str]]]


def split_table(path: Path, stem: str, open_text: TextOpener) -> Iterator[Event | DeadLetter | SkippedFile]:
    """Read the file twice: first for its habits, such as how it spells dates, and to refuse it whole if it is damaged.

    A table that names no patients names them by its `stem`.
    """
    try:
        with open_table(open_text(path)) as table:
            template = _template(path, table.header, stem)
            if template.layout == "omop" and template.name not in omop.CDM_TABLES:
                yield SkippedFile(path, OTHER_OMOP_TABLE)
                return
            habits = _gather_habits(template, table)
        if isinstance(habits, OmopTableProfile):
            habits.vocabulary = _vocabulary(path, open_text, habits.concept_ids)
        with open_table(open_text(path)) as table:
            yield from _events(path, template, table, habits)
    except UnicodeError:
        yield DeadLetter.for_whole_event(str(path), f"This file {WRONG_ENCODING_MESSAGE}", b"")
    except (WardcastError, csv.Error, EOFError, zlib.error, BadGzipFile) as error:
        yield DeadLetter.for_whole_event(str(path), f"This table cannot be read: {error}", b"")


def _gather_habits(template: TableRow, table: CsvTable) -> TableProfile:
    header, separator = table.header, table.separator
    habits: TableProfile
    if template.layout == "long":
        habits = LongTableProfile(template, header, separator, find_long_columns(header))
    else:
        habits = (OmopTableProfile if template.layout == "omop" else WideTableProfile)(template, header, separator)
    while batch := [_padded(cells, header) for _, cells in islice(table.rows, 1000)]:
        habits.observe_rows(batch)
    habits.finish()
    return habits


def _padded(cells: list[str], header: Sequence[str]) -> list[str]:
    return cells if len(cells) >= len(header) else cells + [""] * (len(header) - len(cells))


def _events(path: Path, row: TableRow, table: CsvTable, habits: TableProfile) -> Iterator[Event | DeadLetter]:
    header = table.header
    stem = row.name if row.layout == "wide" else ""
    may_stop_early = row.layout == "long" and _has_unit_after_value(header)
    for line, cells in table.rows_above_header:
        yield _refused(f"{path}:{line}", "lies above the headings. Move or remove it.", cells)
    for count, (line, cells) in enumerate(table.rows):
        problem = None if len(cells) == len(header) else describe_misalignment(cells, header)
        if problem and not (may_stop_early and len(cells) < len(header)):
            yield _refused(f"{path}:{line}", problem, cells)
            continue
        habits.fill_row(row, _padded(cells, header))
        row.short = problem is not None
        if stem:
            row.name = f"{stem}-{count}"
        yield Event(f"{path}:{line}", encode_row(row))


def _refused(where: str, reason: str, cells: Sequence[str]) -> DeadLetter:
    return DeadLetter.for_whole_event(where, f"This row {reason}", "\t".join(cells).encode())


def _has_unit_after_value(header: Sequence[str]) -> bool:
    """Whether a unit in its own column shows that a short row's value is in its own too. With no units, none can."""
    columns = find_long_columns(header)
    return all(columns.get("unit", len(header)) > columns.get(role, 0) for role in ("value", "number"))


def _template(path: Path, header: list[str], stem: str) -> TableRow:
    """Return a row with no cells, in the layout that the headings show."""
    if repeated := [name for name, count in Counter(map(parse_heading, filter(None, header))).items() if count > 1]:
        raise WardcastError(f'two columns are headed "{repeated[0][0]}". Rename or remove one.')
    if table := omop.detect_cdm_table(path, {parse_heading(heading)[0] for heading in header}):
        return TableRow({}, "omop", table)
    roles = Counter(filter(None, map(column_role, header)))
    if roles["patient"] > 1:
        raise WardcastError("two columns could name the patient. Rename or remove one.")
    named, dated = bool(roles["patient"] or roles["id"]), bool(roles["time"] or roles["date"])
    columns = find_long_columns(header)
    if columns.keys() & {"value", "number"} and (roles["variable"] or roles["code"]):
        if not (named and dated):
            raise WardcastError("a table of measurements needs the columns patient, time, variable or code, and value.")
        return TableRow(
            {}, "long", by_id=not roles["patient"], has_units="unit" in columns, has_status="status" in columns
        )
    return TableRow({}, "wide", "" if named else stem, not roles["patient"], dated)


def _vocabulary(path: Path, open_text: TextOpener, wanted: set[str]) -> dict[str, str]:
    """Return the `system|code` of some concepts, from a concept table beside this one."""
    codes: dict[str, str] = {}
    for other in sorted(path.parent.iterdir()):
        if other.name.partition(".")[0].casefold() == "concept" and other.is_file():
            codes |= _concept_codes(other, open_text, wanted)
    return {concept: code for concept, code in codes.items() if concept != "0"}


def _concept_codes(path: Path, open_text: TextOpener, wanted: set[str]) -> dict[str, str]:
    try:
        with open_table(open_text(path), quoted=False) as table:
            names = [heading.casefold() for heading in table.header]
            if not {"concept_id", "vocabulary_id", "concept_code"} <= set(names):
                return {}
            own, system, code = map(names.index, ("concept_id", "vocabulary_id", "concept_code"))
            rows = (_padded(cells, names) for _, cells in table.rows)
            keyed = ((omop.normalise_key(cells[own]), cells) for cells in rows)
            return {concept: f"{cells[system]}|{cells[code]}" for concept, cells in keyed if concept in wanted}
    except UnicodeError:
        raise WardcastError(f"{path.name}, which explains its concepts, {WRONG_ENCODING_MESSAGE}") from None
    except WardcastError as error:
        raise WardcastError(f"in {path.name}, which explains its concepts, {error}") from None
