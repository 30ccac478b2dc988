"""Instants and durations. Both are whole milliseconds; an instant counts from 1970 in UTC."""

import re
import time
from datetime import UTC, datetime, timedelta

from wardcast.errors import WardcastError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY + 6 * HOUR
MAX_AGE_YEARS = 125
"""In years. Nobody is older."""

ALWAYS = -(2**52)
"""Before every instant, and still exact as a float."""
NEVER = 2**52

_UNITS = {"y": YEAR, "d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def parse_duration(text: object) -> int:
    """Read a duration such as `90min`, `6h`, `30d` or `5y`. A year is 365.25 days."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?(y|d|h|min|s)", str(text).strip().lower())
    if not match or (length := round(float(match[1]) * _UNITS[match[2]])) > 200 * YEAR:
        raise WardcastError(
            f'"{text}" is not a duration of up to 200 years. Write a number and s, min, h, d or y, such as 6h.'
        )
    return length


def format_duration(length: int) -> str:
    """Write a duration as clinicians say it.

    >>> [format_duration(d) for d in (90 * MINUTE, 2 * DAY, 30 * DAY, 5 * YEAR)]
    ['90min', '48h', '30d', '5y']
    """
    for name, unit in _UNITS.items():
        if length and length % unit == 0 and not (name == "d" and length <= 3 * DAY):
            return f"{length // unit}{name}"
    return f"{length / SECOND:g}s"


def to_instant(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def parse_instant(text: str) -> int:
    """Read a time that `format_instant` wrote."""
    return to_instant(datetime.fromisoformat(text))


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MILLISECOND


def format_instant(instant: int) -> str:
    """Write an instant in ISO 8601, in UTC.

    >>> format_instant(DAY)
    '1970-01-02T00:00:00Z'
    """
    return to_datetime(instant).isoformat(timespec="milliseconds" if instant % SECOND else "seconds")[:-6] + "Z"


def wall_clock_time() -> int:
    return time.time_ns() // 1_000_000


def years_between(born: int, then: int) -> float:
    """Return an age in years that turns over on the birthday, whatever the leap years."""
    birth, moment = to_datetime(born), to_datetime(then)

    def birthday(year: int) -> int:
        return to_instant(datetime(year, birth.month, 1, tzinfo=UTC)) + (birth.day - 1) * DAY

    year = moment.year if birthday(moment.year) <= then else moment.year - 1
    return year - birth.year + (then - birthday(year)) / (birthday(year + 1) - birthday(year))


def parse_time_range(text: str) -> tuple[int, int]:
    """Read a time that a person typed, in UTC unless it says otherwise. A date runs to its last moment.

    >>> first, last = parse_time_range("1970-01-02")
    >>> first // HOUR, last // HOUR
    (24, 47)
    """
    try:
        moment = datetime.fromisoformat(text := text.strip().upper())
        first = to_instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise WardcastError(f'"{text[:40]}" is not an ISO 8601 time. Write it like 2025-03-01T08:00Z.') from None
    return first, first + (DAY - 1) * (len(text) <= 10)
