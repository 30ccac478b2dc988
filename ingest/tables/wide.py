"""A wide table's row, with a column for each variable, to entries. An error's message continues a sentence."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ingest.fhir.elements import Concept
from ingest.tables.cells import plain_number
from ingest.tables.entries import Entries, Entry
from ingest.tables.headings import heading_of
from ingest.tables.rows import Row
from wardcast.errors import WardcastError
from wardcast.model.times import DAY, HOUR, YEAR, format_instant, to_datetime

ORIGIN = "2000-01-01T12:00:00Z"
"""When the episodes of a table with no dates begin."""
YES, NO = (
    {"1", "1.0", "1,0", "yes", "y", "true", "t", "positive", "present"},
    {"0", "0.0", "0,0", "no", "n", "false", "f", "negative", "absent"},
)
LENGTHS = {"h": HOUR, "d": DAY, "w": 7 * DAY, "mo": YEAR / 12, "y": YEAR}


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
        if name not in ("age", "follow_up", "followup") and (column := column_of(name))
    ]
    if not filled and "age" not in cells and not any(column_of(heading_of(heading)[0]) for heading in row.blank):
        raise WardcastError(f"has no column that names a variable of {spec.name}, or one of its codes.")
    starts, outcomes = spec.episode.starts, spec.labels
    began = next((cell for column, _, cell in filled if column.name == starts and not _is_flag(cell)), None)
    time = roles.get("time") or began or (None if row.dated else ORIGIN)
    end = roles.get("end")
    follow_up = cells.get("follow_up") or cells.get("followup")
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
        variable, entry = (
            spec.variables[column.name],
            Entry(column.kind, column.code, cell, time=time, known=roles.get("known")),
        )
        if variable.is_occurrence or variable.is_stay:
            if cell.casefold() in NO:
                continue
            is_outcome = column.name in outcomes and cell.casefold() in YES
            if is_outcome and not end:
                raise WardcastError(
                    f"says that {column.name} happened, but not when. Give its date, or a follow_up column."
                )
            when = end if is_outcome else began or time if _is_flag(cell) else cell
            entry = entry._replace(time=when, end=end if column.name == starts else None)
        elif column.name in outcomes and end:
            entry = entry._replace(time=end)
        yield entry._replace(unit=variable.unit if unit is None and column.is_named else unit)
    if "age" in cells and all(column.kind != "birthDate" for column, _, _ in filled):
        yield Entry(
            "birthDate",
            value=_birth(stamps.instant(reader.iso(row, began or time), "time"), _number(row, cells["age"][1], "age")),
        )


def _is_flag(cell: str) -> bool:
    return cell.casefold() in YES | NO


def _number(row: Row, cell: str, what: str) -> float:
    if not re.fullmatch(r"\d{1,7}(\.\d*)?", text := plain_number(cell, row.decimal), re.ASCII):
        raise WardcastError(f'gives {what} as "{cell[:40]}", which is not a number of 0 or more.')
    return float(text)


def length_of(row: Row, unit: str | None, cell: str, what: str = "follow_up") -> int:
    if not (length := next((one for stem, one in LENGTHS.items() if (unit or "").casefold().startswith(stem)), None)):
        raise WardcastError(
            'gives follow_up with no unit. Head it "follow_up (days)", or hours, weeks, months or years.'
        )
    if (total := round(_number(row, cell, what) * length)) > 200 * YEAR:
        raise WardcastError(f"gives a {what} of over 200 years.")
    return total


def _birth(start: int, age: float) -> str:
    if age > 125:
        raise WardcastError(f"gives an age of {age:g}, which is implausible.")
    day = to_datetime(start)
    birthday = day.replace(year=day.year - int(age), day=min(day.day, 28) if day.month == 2 else day.day)
    return format_instant(round(birthday.timestamp() * 1000 - age % 1 * YEAR))[:10]
