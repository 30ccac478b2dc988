"""Rewrites HL7 v2 times, such as 20250304093000, in ISO 8601, and decides which time zone each is in.

`TimestampParser` then reads the result, as it does for FHIR. Most HL7 times have no UTC offset. So in autumn, when the
clocks go back, an hour of local times occurs twice, and the message's own time must show which is meant.

Error messages start with a verb ("has the time ..."), because the caller puts the segment's name before them.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.mapping.timestamps import drop_placeholder_date
from wardcast.records.times import HOUR, MINUTE, to_instant

_HL7_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(?:(\d\d)(\.\d{1,6})?)?([+-]\d\d:?\d\d|Z)?", re.ASCII)
_CLOCK_TOLERANCE = 2 * MINUTE
"""How far apart two systems' clocks may be."""


class _IsoTime(NamedTuple):
    local: str  # a date, or a date and a time of day
    offset: str  # from UTC; empty if none was sent

    @property
    def needs_zone(self) -> bool:
        return "T" in self.local and not self.offset


@lru_cache(maxsize=256)  # a message repeats one time in each result
def _parse_hl7_time(text: str, field_name: str) -> _IsoTime | None:
    """Return a time's parts in ISO 8601, or None if it is empty or a placeholder."""
    if not text.strip("0"):
        return None
    match = _HL7_TIME.fullmatch(text)
    if not match:
        raise WardcastError(f'has the time "{text[:40]}" in {field_name}. Send YYYYMMDDHHMMSS+ZZZZ.')
    year, month, day, hour, minute, second, fraction, offset = match.groups(default="")
    date = "-".join(filter(None, (year, month, day)))
    if not hour:
        return _IsoTime(date, "") if drop_placeholder_date(date) else None
    local = f"{date}T{hour}:{minute or '00'}:{second or '00'}{fraction}"
    return _IsoTime(local, offset) if drop_placeholder_date(local + (offset or "Z")) else None


class Hl7TimeConverter:
    """Converts the times in one message. `sent_text` is its MSH-7, and `now` is its receipt, in ms since the epoch.

    A time with no offset is in the site's `zone`. It takes the offset of MSH-7 instead if the site has no zone, or if
    that offset shows the sender to be in another. UTC does not show that, since interface engines stamp MSH-7 in UTC
    and leave the other times local.
    """

    def __init__(self, sent_text: str, zone: tzinfo | None, now: int) -> None:
        self._zone = zone
        self._now = now
        self._sender_offset = ""
        self._sent_at: datetime | None = None  # only if MSH-7 has an offset
        with suppress(WardcastError, ValueError, OverflowError):
            sent = _parse_hl7_time(sent_text, "MSH-7")
            if sent and sent.offset:
                self._sender_offset = sent.offset
                self._sent_at = datetime.fromisoformat(sent.local + sent.offset)
                if zone and self._sent_at.utcoffset() not in (timedelta(0), self._sent_at.astimezone(zone).utcoffset()):
                    self._zone = None

    def to_iso(self, text: str, field_name: str) -> str | None:
        """Return a time in ISO 8601, or None if it is empty or a placeholder. `field_name` names it in an error.

        A time in the site's zone is left without an offset, unless it is the second occurrence of a repeated time.
        """
        time = _parse_hl7_time(text, field_name)
        if not time:
            return None
        if not time.needs_zone:
            return time.local + time.offset
        if not self._zone:
            if not self._sender_offset:
                raise WardcastError(
                    f'has "{text}" in {field_name}, and no time zone there or in MSH-7. Set time_zone in the site file.'
                )
            return time.local + self._sender_offset
        second_occurrence = self._find_second_occurrence(time)
        if second_occurrence and self._had_passed_when_sent(second_occurrence):
            return second_occurrence.isoformat()
        return time.local

    def to_iso_for_ordering(self, text: str, field_name: str) -> str | None:
        """Return a time as `to_iso` does, but make all times in the repeated hour equal.

        There 01:10 may come after 01:50, so such times must not decide which of two versions is the later.
        """
        time = _parse_hl7_time(text, field_name)
        if time and time.needs_zone and (repeated := self._find_second_occurrence(time)):
            return repeated.replace(minute=0, second=0, microsecond=0, fold=0).isoformat()
        return self.to_iso(text, field_name)

    def _find_second_occurrence(self, time: _IsoTime) -> datetime | None:
        """Return the later meaning of a local time that occurs twice, or None if it occurs only once."""
        if self._zone is None:
            return None
        try:
            first = datetime.fromisoformat(time.local).replace(tzinfo=self._zone)
        except ValueError:
            return None
        second = first.replace(fold=1)
        return second if second.timestamp() > first.timestamp() else None

    def _had_passed_when_sent(self, moment: datetime) -> bool:
        """Return whether a moment came before MSH-7 or, if that has no offset, in the hour before the receipt."""
        if self._sent_at:
            return to_instant(moment) <= to_instant(self._sent_at) + _CLOCK_TOLERANCE
        age_at_receipt = self._now - to_instant(moment)
        return -_CLOCK_TOLERANCE <= age_at_receipt < HOUR - _CLOCK_TOLERANCE
