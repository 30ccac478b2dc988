"""A cohort's follow-up and ages, as times. An error's message continues a sentence."""

import re

from ingest.tables.cells import plain_number
from ingest.tables.rows import Row
from wardcast.errors import WardcastError
from wardcast.model.times import DAY, HOUR, YEAR, format_instant, to_datetime

ORIGIN = "2000-01-01T12:00:00Z"
"""When the episodes of a table with no dates begin."""
_LENGTHS = {"h": HOUR, "d": DAY, "w": 7 * DAY, "mo": YEAR / 12, "y": YEAR}


def unit_length(unit: str) -> float | None:
    return next((length for stem, length in _LENGTHS.items() if unit.casefold().startswith(stem)), None)


def _number(row: Row, cell: str, what: str) -> float:
    if not re.fullmatch(r"\d{1,7}(\.\d*)?", text := plain_number(cell, row.decimal), re.ASCII):
        raise WardcastError(f'gives {what} as "{cell[:40]}", which is not a number of 0 or more.')
    return float(text)


def length_of(row: Row, unit: str | None, cell: str, what: str = "follow_up") -> int:
    if not (length := unit_length(unit or "")):
        raise WardcastError(
            'gives follow_up with no unit. Head it "follow_up (days)", or hours, weeks, months or years.'
        )
    if (total := round(_number(row, cell, what) * length)) > 200 * YEAR:
        raise WardcastError(f"gives a {what} of over 200 years.")
    return total


def birth_date(row: Row, start: int, cell: str) -> str:
    """Return the birth date of one whose age at the start is in a cell."""
    if (age := _number(row, cell, "age")) > 125:
        raise WardcastError(f"gives an age of {age:g}, which is implausible.")
    day = to_datetime(start)
    birthday = day.replace(year=day.year - int(age), day=min(day.day, 28) if day.month == 2 else day.day)
    return format_instant(round(birthday.timestamp() * 1000 - age % 1 * YEAR))[:10]
