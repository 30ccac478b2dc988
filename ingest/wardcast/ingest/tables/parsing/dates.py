"""Dates as people and spreadsheets spell them. An error's message continues a sentence."""

import re
from functools import lru_cache

from wardcast.errors import WardcastError

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_CLOCK = (
    r"(?:(?:t|,? | at )(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d{1,9})?))?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_FORMS = [
    re.compile(_WEEKDAY + form + _CLOCK, re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]{3,9})[-/.](?P<day>\d\d?)",
        r"(?P<year>(?:19|2[01])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})\.?,?[- /]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
        r"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/](?P<year>\d{4}|\d\d)",
    )
]
_COMPACT = re.compile(r"(\d{8})t?(\d\d)(\d\d)(\d\d)?(z|[+-]\d{4})?", re.ASCII)
_CLOCK_START = re.compile(r"(?<![\d:])\d\d?(?::\d\d| ?[ap]\.?m\b)", re.IGNORECASE)
_BEFORE_CLOCK = re.compile(r"(?:(?<=\d)t|,?\s+(?:at\s+)?)$", re.IGNORECASE)
_MIDNIGHT = re.compile(
    r"(?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00(?:\.0+)?)? ?am) ?(?:z|utc|[+-][\d:]{2,5})?", re.IGNORECASE
)
_FILLER_YEAR = re.compile(r"(?<!\d)(?:000[01]|1753|1899|1900|1970|9999)(?!\d)")


@lru_cache(maxsize=4096)
def to_iso_8601(cell: str, order: str | None) -> str:
    """Write a date, with its time and offset if it has them, in ISO 8601.

    >>> to_iso_8601("4 Mar 2025 9:30 PM UTC", None), to_iso_8601("03/04/2025", "day_first")
    ('2025-03-04T21:30:00Z', '2025-04-03')
    """
    text = " ".join(cell[:100].casefold().split())
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        return text
    if compact := _COMPACT.fullmatch(text):
        text = f"{compact[1]} {compact[2]}:{compact[3]}:{compact[4] or '00'}{compact[5] or ''}"
    if not (match := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        raise WardcastError(f'has "{cell[:40]}" for a date. Write it as 2025-03-04 or 2025-03-04 09:30.')
    found = match.groupdict()
    if len(found["year"]) == 2:
        raise WardcastError(f'has the date "{cell[:40]}", whose century is ambiguous. Write the year in full.')
    if "first" in found:
        first, other = int(found["first"]), int(found["other"])
        if order is None and first != other and max(first, other) <= 12:
            raise WardcastError(
                f'has the ambiguous date "{cell[:40]}": the day or the month could come first. '
                "Write it as 2025-03-04, or set dates to day_first or month_first in the site file."
            )
        day, month = (first, other) if order == "day_first" or (order is None and first > 12) else (other, first)
    else:
        named = (i for i, name in enumerate(_MONTHS, start=1) if name.startswith(found["month"]))
        day, month = int(found["day"]), int(found["month"]) if found["month"].isdecimal() else next(named, 0)
    date = f"{found['year']}-{month:02}-{day:02}"
    if found["hour"] is None:
        return date
    hour = int(found["hour"])
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] == "p")
    zone = found["zone"] and (found["zone"].lstrip("utcgmz") or "Z")
    return f"{date}T{hour:02}:{found['minute'] or '00'}:{(found['second'] or '00').replace(',', '.')}{zone or ''}"


@lru_cache(maxsize=4096)
def split_date_and_time(cell: str) -> tuple[str, str]:
    """Return a cell's day and its time of day, either of which may be empty.

    >>> split_date_and_time("2025-03-04T09:30Z"), split_date_and_time("9:30 PM"), split_date_and_time("4 Mar 2025")
    (('2025-03-04', '09:30Z'), ('', '9:30 PM'), ('4 Mar 2025', ''))
    """
    if not (clock := _CLOCK_START.search(cell[:100])):
        return cell, ""
    return _BEFORE_CLOCK.sub("", cell[: clock.start()]), cell[clock.start() :]


def is_midnight(clock: str) -> bool:
    return bool(_MIDNIGHT.fullmatch(clock))


def is_placeholder_date(day: str) -> bool:
    """Whether a day is one that spreadsheets and databases put before a time that has none of its own."""
    return bool(_FILLER_YEAR.search(day))


def join_date_and_time(day: str | None, time: str | None) -> str | None:
    """Make one cell of a column of dates and a column of times, each of which may hold both.

    >>> join_date_and_time("2025-03-04 00:00:00", "1899-12-30 13:30"), join_date_and_time("2025-03-04", "0930")
    ('2025-03-04 13:30', '2025-03-04 09:30')
    """
    if not (day and time):
        return day or time
    if time.isdecimal() and len(time) == 4:
        time = f"{time[:2]}:{time[2:]}"
    own_day, clock = split_date_and_time(time)
    if not clock:
        return day if own_day == split_date_and_time(day)[0] else time if len(time) >= 8 else f"{day} {time}"
    return time if own_day and not is_placeholder_date(own_day) else f"{split_date_and_time(day)[0]} {clock}"
