"""A wide table's row, with a column for each variable, to entries. An error's message continues a sentence."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ingest.fhir.elements import Concept
from ingest.tables.cells import NO, YES, is_flag
from ingest.tables.entries import Entries, Entry
from ingest.tables.headings import FOLLOW_UP, heading_of
from ingest.tables.lengths import ORIGIN, birth_date, length_of
from ingest.tables.rows import Row
from wardcast.errors import WardcastError
from wardcast.model.times import format_instant


class Column(NamedTuple):
    name: str  # the variable's
    kind: str
    code: Concept
    is_named: bool  # by the variable's own name, and not a code
    unit: str | None = None  # in brackets after that name


def wide_entries(
    reader: Entries, row: Row, roles: Mapping[str, str], column_of: Callable[[str], Column | None]
) -> Iterator[Entry]:
    spec, stamps = reader.terms.spec, reader.terms.stamps
    cells = {heading_of(heading)[0]: (heading_of(heading)[1], cell) for heading, cell in row.row.items()}
    filled = [
        (column, unit, cell)
        for (name, unit), cell in zip(map(heading_of, row.row), row.row.values(), strict=True)
        if name not in ("age", *FOLLOW_UP) and (column := column_of(name))
    ]
    if not filled and "age" not in cells and not any(column_of(heading_of(heading)[0]) for heading in row.blank):
        raise WardcastError(f"has no column that names a variable of {spec.name}, or one of its codes.")
    starts, outcomes = spec.episode.starts, spec.labels
    began = next((cell for column, _, cell in filled if column.name == starts and not is_flag(cell)), None)
    time = roles.get("time") or began or (None if row.dated else ORIGIN)
    end = roles.get("end")
    follow_up = next((cells[name] for name in FOLLOW_UP if name in cells), None)
    if follow_up:
        end = format_instant(stamps.instant(reader.iso(row, began or time), "time") + length_of(row, *follow_up))
    # A row of a cohort is an episode. One of a flow sheet, which has times and nothing more, is not.
    if (
        (not row.dated or follow_up)
        and all(column.name != starts for column, _, _ in filled)
        and (own := column_of(starts))
    ):
        filled.append((own, None, "yes"))

    for column, unit, cell in filled:
        variable = spec.variables[column.name]
        entry = Entry(column.kind, column.code, cell, time=time, known=roles.get("known"))
        if variable.is_occurrence or variable.is_stay:
            if cell.casefold() in NO:
                continue
            is_outcome = column.name in outcomes and cell.casefold() in YES
            if is_outcome and not end:
                raise WardcastError(
                    f"says that {column.name} happened, but not when. Give its date, or a follow_up column."
                )
            when = end if is_outcome else began or time if is_flag(cell) else cell
            entry = entry._replace(time=when, end=end if column.name == starts else None)
        elif column.name in outcomes and end:
            entry = entry._replace(time=end)
        yield entry._replace(unit=variable.unit if unit is None and column.is_named else unit)
    if "age" in cells and all(column.kind != "birthDate" for column, _, _ in filled):
        start = stamps.instant(reader.iso(row, began or time), "time")
        yield Entry("birthDate", value=birth_date(row, start, cells["age"][1]))
