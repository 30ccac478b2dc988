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


@lru_cache(maxsize=4096)
def iso_time(cell: str, order: str | None) -> str:
    """Write a date, with its time and offset if it has them, in ISO 8601.

    >>> iso_time("4 Mar 2025 9:30 PM UTC", None), iso_time("03/04/2025", "day_first")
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
