"""ISO 8601 dates and times to instants."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.records.times import ALWAYS, DAY, HOUR, MINUTE, NEVER, YEAR, format_instant, to_instant, wall_clock_time

_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?")
_YEARS = range(1800, 2500)
_ZONE_REACH = 14 * HOUR
"""How far any time zone is from UTC."""
_DATES_SUFFICE = 7 * DAY
"""A model whose slices or horizons are at least this long reads a bare date as noon UTC."""
_SKEW = 15 * MINUTE
_END_OF_DAY = re.compile(r"(?<=\d[T ])24(?=:00(?::00(?:[.,]0+)?)?(?:[Z+-]|$))")
_PLACEHOLDERS = (
    "0000",
    "9999",
    # The days from which .NET, Windows, SQL Server, MUMPS, VMS and spreadsheets count, and the days on which a
    # western time zone shows them.
    "0001-01-01",
    "1601-01-01",
    "1753-01-01",
    "1840-12-31",
    "1841-01-01",
    "1858-11-17",
    "1899-12-29",
    "1899-12-30",
    "1899-12-31",
    "1900-01-00",
    "1900-01-01",
    # Unix time 0. Only this instant: people were born on that day.
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00.000Z",
    "1970-01-01T00:00:00+00",
    # "Until further notice".
    "2999-12-31",
    "4712-12-31",
)
_NO_END = ("2099-12-31", "1970-01-01T00:00:00")
"""What databases write for an end that has not come, beside the placeholders of any date."""


def drop_placeholder_date(text: str | None) -> str | None:
    """Return an ISO 8601 date or time, or None if it is one that systems write where they have no date.

    >>> drop_placeholder_date("2025-03-04"), drop_placeholder_date("1899-12-30T00:00:00"), drop_placeholder_date("")
    ('2025-03-04', None, None)
    """
    return text if text and not text.startswith(_PLACEHOLDERS) else None


def drop_placeholder_end(text: str | None) -> str | None:
    """Return the end of a period, or None if it is one that systems write for an end that has not come."""
    return None if text and text.startswith(_NO_END) else drop_placeholder_date(text)


class ParsedTimestamp(Struct, frozen=True):
    """An instant, or a whole day, month or year in an unknown time zone."""

    start: int
    length: int = 0

    @property
    def earliest(self) -> int:
        return self.start - _ZONE_REACH if self.length else self.start

    @property
    def middle(self) -> int:
        return self.start + self.length // 2

    @property
    def latest(self) -> int:
        return self.start + self.length + _ZONE_REACH if self.length else self.start


class TimestampParser:
    """An error's message continues a sentence that names what holds the time."""

    def __init__(self, layout: Layout, zone: tzinfo | None) -> None:
        self._zone, self._takes_dates = zone, layout.time_resolution >= _DATES_SUFFICE
        self._ahead = 12 * HOUR + _ZONE_REACH if self._takes_dates else _SKEW
        self.parse = lru_cache(maxsize=4096)(self._read)

    def _read(self, text: str) -> ParsedTimestamp:
        try:
            if date := _DATE.fullmatch(text):
                moment = datetime(int(date[1]), int(date[2] or 1), int(date[3] or 1), tzinfo=UTC)
                length = DAY if date[3] else 30 * DAY if date[2] else 365 * DAY
            elif ":" not in text and "T" not in text:  # Python would read 20250304 as midnight
                raise ValueError
            elif _END_OF_DAY.search(text):
                moment, length = datetime.fromisoformat(_END_OF_DAY.sub("00", text)) + timedelta(days=1), 0
            else:
                moment, length = datetime.fromisoformat(text), 0
        except (ValueError, OverflowError):
            raise WardcastError(f'has the time "{text[:40]}". Send ISO 8601, such as 2025-03-04T09:30:00Z.') from None
        if not (moment.tzinfo or self._zone):
            raise WardcastError(
                f'has the time "{text[:40]}", with no time zone. Add an offset, or set time_zone in the site file.'
            )
        if moment.year not in _YEARS:
            raise WardcastError(f'has the time "{text[:40]}", outside the years {_YEARS[0]} to {_YEARS[-1]}.')
        return ParsedTimestamp(to_instant(moment.replace(tzinfo=moment.tzinfo or self._zone)), length)

    def is_precise_enough(self, text: str) -> bool:
        """Whether a time is exact enough for the model. A placeholder is not."""
        return not text.startswith(_PLACEHOLDERS) and self.parse(text).length <= (DAY if self._takes_dates else 0)

    def require_instant(self, text: str | None, element: str) -> int:
        """Return a time that must be there, and be exact enough for the model. `element` names it in an error."""
        if not text:
            raise WardcastError(f"has no {element}. Send when it happened.")
        if text.startswith(_PLACEHOLDERS):
            raise WardcastError(f'has no {element}: "{text[:40]}" stands for no date. Send when it happened.')
        if not self.is_precise_enough(text):
            wanted = "the day" if self._takes_dates else "the time of day"
            raise WardcastError(f'gives {element} as "{text}", too coarse for this model. Send {wanted} too.')
        return self.parse(text).middle

    def earliest_instant(self, text: str | None) -> int | None:
        """Return the first instant that a date or time can mean, or None if it is absent or a placeholder."""
        return self.parse(text).earliest if text and not text.startswith(_PLACEHOLDERS) else None

    def is_credible(self, time: int, now: int, about: int = ALWAYS) -> bool:
        """Return whether a record can have been written at `time`.

        Where no clock runs, `now` is NEVER. A time in the future is then still credible within a year of the time that
        the record is `about`, since de-identified data is often shifted by a century.
        """
        if now != NEVER:
            return time <= now + self._ahead
        return time <= about + YEAR or time <= wall_clock_time() + self._ahead

    def parse_version_time(self, text: str | None, now: int, about: int = ALWAYS) -> int | None:
        """Return a time that only orders versions, or None if it is absent, unreadable or not credible."""
        try:
            time = self.earliest_instant(text)
        except WardcastError:
            return None
        return time if time is not None and self.is_credible(time, now, about) else None

    def check_not_in_future(self, times: Iterable[int], now: int) -> None:
        for time in times:
            if time > now + self._ahead:
                raise WardcastError(
                    f"is stamped {format_instant(time)}, ahead of the clock's "
                    f"{format_instant(now)}. Check the sender's clock and time zone."
                )
