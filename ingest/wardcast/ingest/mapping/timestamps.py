"""Parses a feed's ISO 8601 dates and times into instants (ms since the epoch), and judges whether they can be used.

A time may be a placeholder such as 1900-01-01, too coarse for the model, or in the future. The HL7 v2 and table
readers rewrite their times as ISO 8601 first, so that these rules hold for every format.

`now` is when the event was received. It is NEVER (plus infinity) for a file, and ALWAYS is minus infinity.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import overload

from msgspec import Struct

from wardcast.arrays import Ints, Mask
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.records.times import (
    ALWAYS,
    DAY,
    HOUR,
    MAX_ZONE_OFFSET,
    MINUTE,
    NEVER,
    YEAR,
    format_instant,
    to_instant,
    wall_clock_time,
)

_DATE_ONLY = re.compile(r"(?P<year>\d{4})(?:-(?P<month>\d\d)(?:-(?P<day>\d\d))?)?")
_HOUR_24 = re.compile(r"(?<=\d[T ])24(?=:00(?::00(?:[.,]0+)?)?(?:[Z+-]|$))")
"""The "24" in a time of 24:00, which means the midnight at the end of a day."""
_VALID_YEARS = range(1800, 2500)
_VALID_BIRTH_YEARS = range(1700, 2500)
"""A birth date may have been moved 300 years back, to mask an age over 89."""
_MIN_RESOLUTION_FOR_DATES = 7 * DAY
"""A model whose time step (with none, its shortest horizon) is at least this long reads a bare date as noon UTC."""
_SEND_TIME_OF_DAY = "Send the time of day too: a day alone serves only a model whose step is a week or more."
_MAX_CLOCK_SKEW = 15 * MINUTE
"""How far a sender's clock may run ahead of ours."""

_PLACEHOLDER_DATES = (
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
"""The starts of the texts that systems write where they have no date."""
_PLACEHOLDER_ENDS = ("2099-12-31", "1970-01-01T00:00:00")
"""Further placeholders, which databases write only for an end that has not come."""


def drop_placeholder_date(text: str | None) -> str | None:
    """Return an ISO 8601 date or time as it is, or None if it is empty or a placeholder for no date.

    >>> drop_placeholder_date("2025-03-04"), drop_placeholder_date("1899-12-30T00:00:00"), drop_placeholder_date("")
    ('2025-03-04', None, None)
    """
    return text if text and not text.startswith(_PLACEHOLDER_DATES) else None


def drop_placeholder_end(text: str | None) -> str | None:
    """Return the end of a period as it is, or None if it is empty or a placeholder for an end that has not come."""
    return None if text and text.startswith(_PLACEHOLDER_ENDS) else drop_placeholder_date(text)


class ParsedTimestamp(Struct, frozen=True):
    """An exact instant, or a whole day, month or year in an unknown time zone."""

    start: int  # ms since the epoch. For a day, month or year, its start in UTC
    length: int = 0  # in ms, and 0 for an exact instant

    @property
    def earliest(self) -> int:
        """The first instant that it can mean, in any time zone."""
        return self.start - MAX_ZONE_OFFSET if self.length else self.start

    @property
    def middle(self) -> int:
        """The best single instant for it. For a day, that is noon UTC."""
        return self.start + self.length // 2

    @property
    def latest(self) -> int:
        """The last instant that it can mean, in any time zone."""
        return self.start + self.length + MAX_ZONE_OFFSET if self.length else self.start


class TimestampParser:
    """Parses times for one model, whose time resolution decides whether a date alone is precise enough.

    `parse(text)` returns a `ParsedTimestamp`, and the other methods build on it. `zone` is for times that have no
    offset, and without it they are refused. A refusal is a `WardcastError` whose message has no subject ("has the
    time..."), since the reader puts the resource's name first.
    """

    def __init__(self, layout: Layout, zone: tzinfo | None) -> None:
        self._zone = zone
        self.resolution = layout.time_resolution
        self.accepts_dates = layout.time_resolution >= _MIN_RESOLUTION_FOR_DATES
        # How far ahead of the clock a time may be. Today's date is read as noon UTC, which in the most easterly zone
        # can be 26 hours away.
        self._future_tolerance = 12 * HOUR + MAX_ZONE_OFFSET if self.accepts_dates else _MAX_CLOCK_SKEW
        self.parse = lru_cache(maxsize=4096)(self._parse_uncached)

    def parse_birth_date(self, text: str) -> ParsedTimestamp:
        """Parse a date of birth, which may be earlier than any other time."""
        return self._parse_uncached(text, _VALID_BIRTH_YEARS)

    def _parse_uncached(self, text: str, valid_years: range = _VALID_YEARS) -> ParsedTimestamp:
        try:
            moment, length = _parse_iso_8601(text)
        except (ValueError, OverflowError):
            raise WardcastError(f'has the time "{text[:40]}". Send ISO 8601, such as 2025-03-04T09:30:00Z.') from None
        zone = moment.tzinfo or self._zone
        if not zone:
            raise WardcastError(
                f'has the time "{text[:40]}", with no time zone. Add an offset, or set time_zone in the site file.'
            )
        if moment.year not in valid_years:
            raise WardcastError(f'has the time "{text[:40]}", outside the years {valid_years[0]} to {valid_years[-1]}.')
        return ParsedTimestamp(to_instant(moment if moment.tzinfo else moment.replace(tzinfo=zone)), length)

    def is_precise_enough(self, text: str) -> bool:
        """Return whether a time has a time of day or, if the model accepts dates, a day. A placeholder has neither."""
        if text.startswith(_PLACEHOLDER_DATES):
            return False
        return self.parse(text).length <= (DAY if self.accepts_dates else 0)

    def require_instant(self, text: str | None, element: str) -> int:
        """Return the instant for a time that must be present and precise enough. `element` names it in a refusal."""
        if not text:
            raise WardcastError(f"has no {element}. Send when it happened.")
        if text.startswith(_PLACEHOLDER_DATES):
            raise WardcastError(f'has no {element}: "{text[:40]}" stands for no date. Send when it happened.')
        if not self.is_precise_enough(text):
            cure = "Send the day too." if self.accepts_dates else _SEND_TIME_OF_DAY
            raise WardcastError(f'gives {element} as "{text}", too coarse for this model. {cure}')
        return self.parse(text).middle

    def require_instant_or_day(self, text: str | None, element: str) -> tuple[int, int]:
        """Return when something happened, and from when a risk may use that. They differ only for a bare date.

        If that is too coarse for the model, they are the day's first and last milliseconds. With no time zone, the day
        starts as it does in UTC, and ends once it has ended everywhere.
        """
        day = self.parse(text) if text and not (self.accepts_dates or text.startswith(_PLACEHOLDER_DATES)) else None
        if day and day.length == DAY:
            return self._find_midnight(day.start), self._find_last_moment(day.start)
        instant = self.require_instant(text, element)
        return instant, instant

    def _find_midnight(self, utc_midnight: int) -> int:
        """Return when a day begins in the site's zone, given when it does in UTC."""
        return to_instant(datetime.fromtimestamp(utc_midnight // 1000, UTC).replace(tzinfo=self._zone or UTC))

    def _find_last_moment(self, utc_midnight: int) -> int:
        return self._find_midnight(utc_midnight + DAY) + (0 if self._zone else MAX_ZONE_OFFSET) - 1

    def _ends_present_day(self, time: int, now: int) -> bool:
        """Return whether a time is the last moment of a day that has begun, as `require_instant_or_day` gives it."""
        days = (now - now % DAY + shift for shift in (-DAY, 0, DAY))
        margin = _MAX_CLOCK_SKEW if self._zone else MAX_ZONE_OFFSET
        return any(self._find_last_moment(day) == time and self._find_midnight(day) <= now + margin for day in days)

    def earliest_instant(self, text: str | None) -> int | None:
        """Return the first instant that a date or time can mean, or None if it is absent or a placeholder."""
        return self.parse(text).earliest if text and not text.startswith(_PLACEHOLDER_DATES) else None

    @overload
    def is_credible(self, time: int, now: int, about: int = ALWAYS) -> bool: ...
    @overload
    def is_credible(self, time: Ints, now: int, about: Ints) -> Mask: ...
    def is_credible(self, time: int | Ints, now: int, about: int | Ints = ALWAYS) -> bool | Mask:
        """Return whether a record can have been written at `time`: not in the future, allowing for clock skew.

        `about` is when the thing that the record describes happened. For a file, where `now` is NEVER, the computer's
        time serves instead. A future time is then still credible up to a year after `about`, since de-identified data
        is often shifted by a century.
        """
        if now != NEVER:
            return time <= now + self._future_tolerance
        return (time <= about + YEAR) | (time <= wall_clock_time() + self._future_tolerance)

    def credible_instant(self, text: str | None, now: int, about: int = ALWAYS) -> int | None:
        """Return the first instant that a text can mean, or None if it is absent, unreadable or not credible."""
        try:
            time = self.earliest_instant(text)
        except WardcastError:
            return None
        return time if time is not None and self.is_credible(time, now, about) else None

    def check_not_in_future(self, times: Iterable[int], now: int) -> None:
        """Refuse the first of these times that is further ahead of `now` than clock skew or time zones explain.

        What is dated only by today is known at the end of today, which is no fault.
        """
        for time in times:
            if time > now + self._future_tolerance and not self._ends_present_day(time, now):
                raise WardcastError(
                    f"is stamped {format_instant(time)}, ahead of the clock's "
                    f"{format_instant(now)}. Check the sender's clock and time zone."
                )


def _parse_iso_8601(text: str) -> tuple[datetime, int]:
    """Return where a date or time starts, and its length in ms. Raise ValueError if it is not ISO 8601."""
    if date := _DATE_ONLY.fullmatch(text):
        start = datetime(int(date["year"]), int(date["month"] or 1), int(date["day"] or 1), tzinfo=UTC)
        if date["day"]:
            return start, DAY
        return start, 30 * DAY if date["month"] else 365 * DAY
    if ":" not in text and "T" not in text:  # Python would read 20250304 as midnight
        raise ValueError
    if "24:" in text and _HOUR_24.search(text):
        return datetime.fromisoformat(_HOUR_24.sub("00", text)) + timedelta(days=1), 0
    return datetime.fromisoformat(text), 0
