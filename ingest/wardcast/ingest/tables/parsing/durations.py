"""A cohort's follow-up and ages, as times. An error's message continues a sentence."""

import re

from wardcast.errors import WardcastError
from wardcast.ingest.tables.parsing.cells import normalise_number
from wardcast.ingest.tables.rows import TableRow
from wardcast.records.times import DAY, HOUR, MAX_AGE_YEARS, YEAR, format_instant, to_datetime

UNDATED_EPISODE_START = "2000-01-01T12:00:00Z"
"""When the episodes of a table with no dates begin."""
_UNIT_LENGTHS = {
    r"h|hrs?|hours?": HOUR,
    r"d|days?": DAY,
    r"w|wks?|weeks?": 7 * DAY,
    r"mos?|mons?|mths?|months?": YEAR / 12,
    r"a|y|yrs?|years?": YEAR,
}


def milliseconds_per_unit(unit: str) -> float | None:
    """Return the milliseconds in a unit of time, or None if the text does not begin with one.

    >>> milliseconds_per_unit("Days since surgery") == DAY, milliseconds_per_unit("decades")
    (True, None)
    """
    for spellings, length in _UNIT_LENGTHS.items():
        if re.match(rf"({spellings})(?![a-z])", unit.casefold()):
            return length
    return None


def years_per_unit(age_unit: str | None) -> float | None:
    """Return the years in the unit that follows the heading `age`, or None if it is no unit of time."""
    if not age_unit or age_unit.casefold().startswith("at "):  # as in "age (at diagnosis)"
        return 1.0
    length = milliseconds_per_unit(age_unit.casefold().removeprefix("in "))
    return length and length / YEAR


def _number(row: TableRow, cell: str, what: str) -> float:
    if not re.fullmatch(r"\d{1,7}(\.\d*)?([eE][+-]?\d\d?)?", text := normalise_number(cell, row.decimal), re.ASCII):
        raise WardcastError(f'gives {what} as "{cell[:40]}", which is not a number of 0 or more.')
    return float(text)


def parse_duration_cell(row: TableRow, unit: str | None, cell: str, what: str = "follow_up") -> int:
    """Return a cell's length of time in milliseconds."""
    if not (length := milliseconds_per_unit(unit or "")):
        raise WardcastError(f'gives {what} with no unit. Head it "{what} (days)", or hours, weeks, months or years.')
    if (total := round(_number(row, cell, what) * length)) > 200 * YEAR:
        raise WardcastError(f"gives a {what} of over 200 years.")
    return total


def birth_date_from_age(row: TableRow, start: int, unit: str | None, cell: str) -> str:
    """Return the birth date of a patient whose age at `start` is in a cell. A bound such as ">89" is read as 89."""
    if not (unit_years := years_per_unit(unit)):
        raise WardcastError(f'gives age in "{unit}". Head it "age (years)", or months, weeks or days.')
    # Rounding keeps 24 months from becoming a hair under 2 years.
    age = round(_number(row, cell.lstrip("<>= ").removesuffix("+"), "age") * unit_years, 9)
    if age > MAX_AGE_YEARS:
        raise WardcastError(f'gives an age of {age:g} years, which is implausible. For days, head it "age (days)".')
    day = to_datetime(start)
    birthday = day.replace(year=day.year - int(age), day=min(day.day, 28) if day.month == 2 else day.day)
    return format_instant(round(birthday.timestamp() * 1000 - age % 1 * YEAR))[:10]
