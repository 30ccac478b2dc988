"""Parses and formats instants and durations.

Throughout Wardcast both are whole milliseconds in an `int`. An instant counts from the epoch: 1 January 1970 in UTC.
"""

import re
import time
from datetime import UTC, datetime, timedelta

from wardcast.errors import WardcastError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY + 6 * HOUR
MAX_ZONE_OFFSET = 14 * HOUR
"""The furthest that any time zone is from UTC."""
MAX_AGE_YEARS = 125
"""An age above this is taken to be an error in the data."""
MASKED_AGE_YEARS = 90
"""What an age is read as if de-identification has masked it as over 89."""
_SHIFTED_AGE_YEARS = (299, 315)
"""MIMIC-III masks an age by moving the birth to 300 years before the first admission. Later ones come up to 12 on."""

ALWAYS = -(2**52)
"""Minus infinity for instants: it is before every real one, and still exact as a float."""
NEVER = 2**52
"""Plus infinity for instants, such as the end of a stay that has not ended."""

_DURATION = re.compile(r"(?P<number>\d{1,9}(?:\.\d{1,9})?) ?(?P<unit>y|d|h|min|s)")
_DURATION_UNITS = {"y": YEAR, "d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND}  # longest first
_MAX_DURATION = 200 * YEAR
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def parse_duration(text: object) -> int:
    """Return the milliseconds in a duration such as `90min`, `6h`, `30d` or `5y`. A year is 365.25 days."""
    if match := _DURATION.fullmatch(str(text).strip().lower()):
        duration = round(float(match["number"]) * _DURATION_UNITS[match["unit"]])
        if duration <= _MAX_DURATION:
            return duration
    raise WardcastError(
        f'"{text}" is not a duration of up to 200 years. Write a number and s, min, h, d or y, such as 6h.'
    )


def format_duration(length: int) -> str:
    """Write milliseconds in the longest unit that divides them. Up to three days are given in hours, as on a ward.

    >>> [format_duration(d) for d in (90 * MINUTE, 2 * DAY, 30 * DAY, 5 * YEAR)]
    ['90min', '48h', '30d', '5y']
    """
    for unit, unit_length in _DURATION_UNITS.items():
        if unit == "d" and length <= 3 * DAY:
            continue
        if length and length % unit_length == 0:
            return f"{length // unit_length}{unit}"
    return f"{length / SECOND:g}s"


def to_instant(moment: datetime) -> int:
    """Return a datetime, which must have a time zone, as ms since the epoch."""
    return (moment - _EPOCH) // _MILLISECOND


def parse_instant(text: str) -> int:
    """Return the instant in an ISO 8601 time with an offset, such as `format_instant` writes."""
    return to_instant(datetime.fromisoformat(text))


def to_datetime(instant: int) -> datetime:
    """Return ms since the epoch as a datetime in UTC."""
    return _EPOCH + instant * _MILLISECOND


def format_instant(instant: int) -> str:
    """Write an instant in ISO 8601, in UTC, with milliseconds only if it has some.

    >>> format_instant(DAY)
    '1970-01-02T00:00:00Z'
    """
    precision = "milliseconds" if instant % SECOND else "seconds"
    return to_datetime(instant).isoformat(timespec=precision).removesuffix("+00:00") + "Z"


def wall_clock_time() -> int:
    """Return this computer's time in ms since the epoch. In a replay, the model goes by the events' times."""
    return time.time_ns() // 1_000_000


def is_masked_birth_date(born: int, years: float) -> bool:
    """Return whether a birth date that gives an age of `years` was moved back to mask an age over 89.

    The first day of a century is a placeholder for no date, whatever age it gives.
    """
    birth = to_datetime(born)
    is_placeholder = (birth.year % 100, birth.month, birth.day) == (0, 1, 1)
    return is_masked_age(years) and not is_placeholder


def is_masked_age(years: float) -> bool:
    """Return whether an age is one of about 300 years, which stands for any age over 89."""
    youngest, oldest = _SHIFTED_AGE_YEARS
    return youngest <= years <= oldest


def parse_time_range(text: str) -> tuple[int, int]:
    """Return the first and last instants of an ISO 8601 time that a person typed, in UTC unless it says otherwise.

    A date alone covers its whole day. With a time of day, the two instants are the same.

    >>> first, last = parse_time_range("1970-01-02")
    >>> first // HOUR, last // HOUR
    (24, 47)
    """
    text = text.strip().upper()
    try:
        moment = datetime.fromisoformat(text)
        first = to_instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise WardcastError(f'"{text[:40]}" is not an ISO 8601 time. Write it like 2025-03-01T08:00Z.') from None
    is_date_only = len(text) <= len("YYYY-MM-DD")
    last = first + DAY - 1 if is_date_only else first
    return first, last
