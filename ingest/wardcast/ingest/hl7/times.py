"""Writes a message's times in ISO 8601, in the right time zone. An error's message continues a sentence."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.mapping.timestamps import drop_placeholder_date
from wardcast.records.times import HOUR, MINUTE, to_instant

_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:(\d\d)(\.\d{1,6})?)?([+-]\d\d:?\d\d|Z)?", re.ASCII)
_CLOCKS_DIFFER = 2 * MINUTE


class _Written(NamedTuple):
    local: str  # a date, or a date and a time of day
    offset: str

    @property
    def needs_zone(self) -> bool:
        return "T" in self.local and not self.offset


@lru_cache(maxsize=256)  # a message repeats one time in each result
def _split(text: str, field: str) -> _Written | None:
    """Return a time's ISO 8601 parts, or None if it is empty or a placeholder."""
    if not text.strip("0"):
        return None
    if not (match := _TIME.fullmatch(text)):
        raise WardcastError(f'has the time "{text[:40]}" in {field}. Send YYYYMMDDHHMMSS+ZZZZ.')
    day = "-".join(filter(None, match.group(1, 2, 3)))
    if not match[4]:
        return _Written(day, "") if drop_placeholder_date(day) else None
    local = f"{day}T{match[4]}:{match[5] or '00'}:{match[6] or '00'}{match[7] or ''}"
    return _Written(local, match[8] or "") if drop_placeholder_date(local + (match[8] or "Z")) else None


class Hl7TimeConverter:
    """A time with no offset is in the site's zone.

    It takes the offset of MSH-7 instead if the site has no zone, or if that offset shows the sender to be in another.
    UTC does not show that, since interface engines stamp MSH-7 in UTC and leave the other times local.
    """

    def __init__(self, sent: str, zone: tzinfo | None, now: int) -> None:
        """`sent` is MSH-7, and `now` is when the message was received."""
        self._zone = zone
        self._now = now
        self._offset = ""
        self._sent: datetime | None = None
        with suppress(WardcastError, ValueError, OverflowError):
            if (header := _split(sent, "MSH-7")) and header.offset:
                self._offset = header.offset
                self._sent = datetime.fromisoformat(header.local + header.offset)
                if zone and self._sent.utcoffset() not in (timedelta(0), self._sent.astimezone(zone).utcoffset()):
                    self._zone = None

    def to_iso(self, text: str, field: str) -> str | None:
        """Return a time for `Stamps` to read, or None if there is none. `field` names it in an error."""
        if not (written := _split(text, field)):
            return None
        if not written.needs_zone:
            return written.local + written.offset
        if not self._zone:
            if not self._offset:
                raise WardcastError(
                    f'has "{text}" in {field}, and no time zone there or in MSH-7. Set time_zone in the site file.'
                )
            return written.local + self._offset
        second = self._second_reading(written)
        return second.isoformat() if second and self._has_just_passed(second) else written.local

    def to_iso_for_ordering(self, text: str, field: str) -> str | None:
        """Like `iso`, but all times in the hour that autumn repeats are equal, since 01:10 may follow 01:50."""
        written = _split(text, field)
        if written and written.needs_zone and (second := self._second_reading(written)):
            return second.replace(minute=0, second=0, microsecond=0, fold=0).isoformat()
        return self.to_iso(text, field)

    def _second_reading(self, written: _Written) -> datetime | None:
        """Return the later meaning of a local time that occurs twice, or None if it does not."""
        if self._zone is None:
            return None
        try:
            first = datetime.fromisoformat(written.local).replace(tzinfo=self._zone)
        except ValueError:
            return None
        second = first.replace(fold=1)
        return second if second.timestamp() > first.timestamp() else None

    def _has_just_passed(self, moment: datetime) -> bool:
        """Whether a moment came before an exact MSH-7 or, with none, in the hour before the message was received."""
        if self._sent:
            return to_instant(moment) <= to_instant(self._sent) + _CLOCKS_DIFFER
        return -_CLOCKS_DIFFER <= self._now - to_instant(moment) < HOUR - _CLOCKS_DIFFER
