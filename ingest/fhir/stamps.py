"""FHIR dates and times to instants."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.model.times import DAY, HOUR, to_instant

_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?")
_YEARS = range(1800, 2500)
ZONE_REACH = 14 * HOUR
"""How far any time zone is from UTC."""


class Stamp(Struct, frozen=True):
    """An instant, or a whole day, month or year in an unknown time zone."""

    start: int
    length: int = 0

    @property
    def earliest(self) -> int:
        return self.start - ZONE_REACH if self.length else self.start

    @property
    def middle(self) -> int:
        return self.start + self.length // 2


@lru_cache(maxsize=4096)
def read_stamp(text: str) -> Stamp:
    try:
        if date := _DATE.fullmatch(text):
            moment = datetime(int(date[1]), int(date[2] or 1), int(date[3] or 1), tzinfo=UTC)
            length = DAY if date[3] else 30 * DAY if date[2] else 365 * DAY
        else:
            moment, length = datetime.fromisoformat(text), 0
    except ValueError:
        raise WardcastError(f'has the time "{text[:40]}". Send ISO 8601, such as 2025-03-04T09:30:00Z.') from None
    if moment.tzinfo is None:
        raise WardcastError(f'has the time "{text[:40]}", with no time zone. Add Z or an offset such as +01:00.')
    if moment.year not in _YEARS:
        raise WardcastError(f'has the time "{text[:40]}", outside the years {_YEARS[0]} to {_YEARS[-1]}.')
    return Stamp(to_instant(moment), length)
