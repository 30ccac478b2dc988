"""A CSV file to one event for each row."""

import csv
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from gzip import BadGzipFile
from itertools import islice
from pathlib import Path
from typing import IO

from ingest.tables import omop
from ingest.tables.cells import Spelling, is_blank
from ingest.tables.headings import heading_of, rank_of, role_of
from ingest.tables.opening import NOT_TEXT, Numbered, open_table
from ingest.tables.rows import Row, encode_row
from wardcast.errors import WardcastError
from wardcast.model.events import DeadLetter, Event

OpenText = Callable[[Path], AbstractContextManager[IO[str]]]


def table_events(path: Path, stem: str, open_text: OpenText) -> Iterator[Event | DeadLetter]:
    """Read the file twice: first for how it spells dates and numbers, and to refuse it whole if it is damaged.

    A table that names no patients names them by its `stem`.
    """
    try:
        with open_table(open_text(path)) as (header, rows, mark):
            template, spelling, concepts = _template(path, header), Spelling(mark), set[str]()
            if template.layout == "omop" and template.name not in omop.TABLES:
                yield Event(str(path), encode_row(template))
                return
            coded = [i for i, heading in enumerate(header) if heading.casefold().endswith("concept_id")]
            told = [i for i, heading in enumerate(header) if not _is_label(heading)]
            while some := [cells for _, cells in islice(rows, 1000)]:
                spelling.see({cells[i] for cells in some for i in told})
                concepts.update(cells[i].removesuffix(".0") for cells in some for i in coded)
        template.dates, template.decimal = spelling.dates, spelling.decimal
        template.name = template.name if template.layout == "omop" else template.name and stem
        vocabulary = _vocabulary(path, open_text, concepts) if template.layout == "omop" else {}
        with open_table(open_text(path)) as (header, rows, _):
            yield from _events(path, template, header, rows, vocabulary)
    except UnicodeError:
        yield DeadLetter.whole(str(path), f"This file {NOT_TEXT}", b"")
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


def _vocabulary(path: Path, open_text: OpenText, wanted: set[str]) -> dict[str, str]:
    """Return the `system|code` of some concepts, from a concept table beside this one."""
    codes: dict[str, str] = {}
    for other in (
        one for one in path.parent.iterdir() if one.name.partition(".")[0].casefold() == "concept" and one.is_file()
    ):
        with open_table(open_text(other), quoted=False) as (header, rows, _):
            names = [heading.casefold() for heading in header]
            if {"concept_id", "vocabulary_id", "concept_code"} <= set(names):
                own, system, code = map(names.index, ("concept_id", "vocabulary_id", "concept_code"))
                codes |= {cells[own]: f"{cells[system]}|{cells[code]}" for _, cells in rows if cells[own] in wanted}
    return {concept: code for concept, code in codes.items() if concept != "0"}
