"""Splits a table into one event for each row. `row_reader` later reads each event on its own.

A table that the site file or a shipped layout maps is split by `exports`. For any other, the headings decide its
layout: long (a row for each measurement), wide (a column for each variable) or OMOP.

An event here is a `TableRow` as JSON. A dead letter is the record of a row or a file that was refused, and why.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from wardcast.errors import WardcastError
from wardcast.ingest.files.listing import TableFinder
from wardcast.ingest.files.skipped import OTHER_EXPORT_TABLE, OTHER_OMOP_TABLE, SkippedFile, UnreadRows
from wardcast.ingest.files.sources import InputFile
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.tables.exports.catalogue import find_mapping
from wardcast.ingest.tables.exports.mapped_events import MappedTable
from wardcast.ingest.tables.formats import omop
from wardcast.ingest.tables.parsing.csv_files import (
    ABOVE_HEADER_MESSAGE,
    WRONG_ENCODING_MESSAGE,
    Table,
    describe_misalignment,
)
from wardcast.ingest.tables.parsing.headings import column_role, find_long_columns, parse_heading, plain_name
from wardcast.ingest.tables.profiles import (
    PROFILE_BATCH_ROWS,
    LongTableProfile,
    OmopTableProfile,
    TableProfile,
    WideTableProfile,
)
from wardcast.ingest.tables.rows import TableRow, encode_row, refuse_row
from wardcast.records.events import DeadLetter, Event

_CONCEPT_HEADINGS = ("concept_id", "vocabulary_id", "concept_code")

SplitResult = Event | DeadLetter | SkippedFile | UnreadRows


def split_table(
    file: InputFile, stem: str, encoding: str | None, finder: TableFinder, site: Site
) -> Iterator[SplitResult]:
    """Yield an event for each row of a table, or a dead letter for a row or a whole file that cannot be read.

    The file is read twice. The first pass builds its profile, such as how it spells dates, and finds any damage before
    a row has been yielded. In a wide table with no column of patients, row N (from 0) gets the id "`stem`-N".
    """
    try:
        with file.open_table(encoding) as table:
            header = table.header
        mapped = find_mapping(site.tables, file, header)
        if mapped is None:
            yield from _split_by_headings(file, stem, encoding, finder)
        elif mapped.mapping.read:
            yield from MappedTable(file, header, mapped, finder, encoding).split()
        else:
            yield SkippedFile(file.path, OTHER_EXPORT_TABLE)
    except UnicodeError:
        yield DeadLetter.for_whole_event(str(file.path), f"This file {WRONG_ENCODING_MESSAGE}", b"")
    except WardcastError as error:
        yield DeadLetter.for_whole_event(str(file.path), f"This table cannot be read: {error}", b"")


def is_table_of_events(file: InputFile, encoding: str | None, site: Site) -> bool:
    """Return whether a table is long, or is part of an export. One that is wide or unreadable is not."""
    try:
        with file.open_table(encoding) as table:
            header = table.header
        if find_mapping(site.tables, file, header):
            return True
        return _make_row_template(header, file.name, is_beside_person_table=False).layout != "wide"
    except (UnicodeError, WardcastError):
        return False


def make_wide_template(file: InputFile, encoding: str | None, site: Site) -> TableRow | None:
    """Return a row with no cells, which holds what a wide table's rows share, or None if the table is not wide."""
    with file.open_table(encoding) as table:
        header = table.header
    if find_mapping(site.tables, file, header):
        return None
    template = _make_row_template(header, file.name, bool(TableFinder([file]).find(file.path.parent, "person")))
    return template if template.layout == "wide" else None


def name_patient(stem: str, row_number: int) -> str:
    """Return the id that is made up for a wide table's row, or nothing if the table, having patients, has no `stem`."""
    return stem and f"{stem}-{row_number}"


def _split_by_headings(file: InputFile, stem: str, encoding: str | None, finder: TableFinder) -> Iterator[SplitResult]:
    """Split a long, wide or OMOP table."""
    path = file.path
    with file.open_table(encoding) as table:
        template = _make_row_template(table.header, stem, bool(finder.find(path.parent, "person")))
        if template.layout == "omop" and template.name not in omop.CDM_TABLES:
            yield SkippedFile(path, OTHER_OMOP_TABLE)
            return
        profile = _build_profile(template, table)
    if isinstance(profile, OmopTableProfile):
        profile.vocabulary = _load_vocabulary(finder.find(path.parent, "concept"), encoding, profile.concept_ids)
    with file.open_table(encoding) as table:
        yield from _encode_rows(path, template, table, profile)


def _make_row_template(header: list[str], stem: str, is_beside_person_table: bool) -> TableRow:
    """Decide the table's layout from its headings. Return a row with no cells, which holds what all its rows share."""
    for (name, _unit), count in Counter(parse_heading(heading) for heading in header if heading).items():
        if count > 1:
            raise WardcastError(f'two columns are headed "{name}". Rename or remove one.')
    if cdm_table_name := omop.detect_cdm_table(set(map(plain_name, header)), is_beside_person_table):
        return TableRow({}, layout="omop", name=cdm_table_name)

    role_counts = Counter(map(column_role, header))
    if role_counts["patient"] > 1:
        raise WardcastError("two columns could name the patient. Rename or remove one.")
    has_patients = bool(role_counts["patient"] or role_counts["id"])
    has_times = bool(role_counts["time"] or role_counts["date"])
    by_id = not role_counts["patient"]
    long_columns = find_long_columns(header)
    has_values = "value" in long_columns or "number" in long_columns
    is_long = has_values and (role_counts["variable"] or role_counts["code"])
    if not is_long:
        return TableRow({}, layout="wide", name="" if has_patients else stem, by_id=by_id, dated=has_times)
    if not (has_patients and has_times):
        raise WardcastError("a table of measurements needs the columns patient, time, variable or code, and value.")
    return TableRow(
        {}, layout="long", by_id=by_id, has_units="unit" in long_columns, has_status="status" in long_columns
    )


def _build_profile(template: TableRow, table: Table) -> TableProfile:
    """Make the first pass: show every row to a profile of the right layout, which also completes `template`."""
    header = table.header
    profile: TableProfile
    if template.layout == "long":
        profile = LongTableProfile(template, header, table.separator, find_long_columns(header))
    elif template.layout == "omop":
        profile = OmopTableProfile(template, header, table.separator)
    else:
        profile = WideTableProfile(template, header, table.separator)
    while batch := [_pad_to_header(cells, header) for _, cells in islice(table.rows, PROFILE_BATCH_ROWS)]:
        profile.observe_rows(batch)
    profile.finish()
    return profile


def _encode_rows(path: Path, row: TableRow, table: Table, profile: TableProfile) -> Iterator[Event | DeadLetter]:
    """Make the second pass: yield each row's event or dead letter. `row` is the template, refilled for each row."""
    header = table.header
    patient_id_stem = row.name if row.layout == "wide" else ""
    allows_short_rows = row.layout == "long" and _can_verify_short_rows(header)
    for line_number, cells in table.rows_above_header:
        yield refuse_row(f"{path}:{line_number}", ABOVE_HEADER_MESSAGE, cells)
    for row_number, (line_number, cells) in enumerate(table.rows):
        where = f"{path}:{line_number}"
        misalignment = None if len(cells) == len(header) else describe_misalignment(cells, header)
        if misalignment and not (allows_short_rows and len(cells) < len(header)):
            yield refuse_row(where, misalignment, cells)
            continue
        profile.fill_row(row, _pad_to_header(cells, header))
        row.short = misalignment is not None
        if patient_id_stem:
            row.name = name_patient(patient_id_stem, row_number)
        yield Event(where, encode_row(row))


def _pad_to_header(cells: list[str], header: Sequence[str]) -> list[str]:
    return cells if len(cells) >= len(header) else cells + [""] * (len(header) - len(cells))


def _can_verify_short_rows(header: Sequence[str]) -> bool:
    """Return whether a long table's rows may stop early, and be left for `formats.long` to judge.

    A unit that lies in its own column shows that the value before it does too, so the unit must come after the value.
    A table with no units passes here, and each short measurement in it is refused there.
    """
    columns = find_long_columns(header)
    unit_index = columns.get("unit", len(header))
    return all(unit_index > columns.get(role, 0) for role in ("value", "number"))


def _load_vocabulary(
    concept_tables: Sequence[InputFile], encoding: str | None, concept_ids: set[str]
) -> dict[str, omop.VocabularyEntry]:
    """Return the entry of each of these OMOP concepts that one of the export's `concept` tables lists."""
    entries: dict[str, omop.VocabularyEntry] = {}
    for file in concept_tables:
        entries |= _read_concept_table(file, encoding, concept_ids)
    entries.pop("0", None)  # OMOP's "no matching concept"
    return entries


def _read_concept_table(
    file: InputFile, encoding: str | None, concept_ids: set[str]
) -> dict[str, omop.VocabularyEntry]:
    """Return the entries of the concepts asked for, by id; nothing if the file lacks the columns for that."""
    try:
        with file.open_table(encoding, quoted=False) as table:
            header = [heading.casefold() for heading in table.header]
            if not set(header).issuperset(_CONCEPT_HEADINGS):
                return {}
            id_index, system_index, code_index = map(header.index, _CONCEPT_HEADINGS)
            name_index = header.index("concept_name") if "concept_name" in header else None
            entries = {}
            for _, given_cells in table.rows:
                cells = _pad_to_header(given_cells, header)
                concept_id = omop.normalise_key(cells[id_index])
                if concept_id in concept_ids:
                    name = "" if name_index is None else cells[name_index]
                    entries[concept_id] = omop.VocabularyEntry(f"{cells[system_index]}|{cells[code_index]}", name)
            return entries
    except UnicodeError:
        raise WardcastError(f"{file.path.name}, which explains its concepts, {WRONG_ENCODING_MESSAGE}") from None
    except WardcastError as error:
        raise WardcastError(f"in {file.path.name}, which explains its concepts, {error}") from None
