"""Takes a live event from HTTP or MLLP, within the limits, and hands it on."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from math import ceil
from threading import Lock
from typing import Any

from ingest.messages import Reading, read_message
from ingest.reader import Reader
from wardcast.model.events import Event
from wardcast.model.times import ALWAYS, wall_time

Submit = Callable[[Reading], Future[list[bool]] | Future[None]]
"""Resolves once the event is durable: to whether each resource stands or, if it is only queued, to None."""

_BURST = 10
"""Seconds' worth of the rate that may come at once."""
_BYTES_AN_ITEM = 4096


class LimitError(Exception):
    """An event was not taken. Unless there is a time after which to retry, it never will be."""

    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Intake:
    def __init__(self, reader: Reader, submit: Submit, now: Callable[[], int], rate: int) -> None:
        """A stamp far ahead of `now` is refused. `rate` is in resources or messages a second."""
        self.reader, self._submit, self._now, self._rate = reader, submit, now, rate
        self._numbers, self._received = count(), ALWAYS
        self._paid_until, self._lock = 0.0, Lock()

    def check_rate(self) -> None:
        if (wait := self._paid_until - time.monotonic()) > 0:
            limit = f"{self._rate:,} resources a second (WARDCAST_RATE_LIMIT)"
            raise LimitError(f"Events are coming faster than the limit of {limit}. Send it again.", ceil(wait))

    def hand_over(self, where: str, body: bytes, key: str | None = None) -> tuple[Reading, Future[Any]]:
        self.check_rate()
        self._received = max(self._received, wall_time())  # a clock that is set back must not reorder arrivals
        event = Event(where, body, key, (self._received, 0, next(self._numbers)))
        reading = read_message(self.reader, event, self._now())
        with self._lock:
            cost = max(1, len(reading.items), reading.size // _BYTES_AN_ITEM) / self._rate
            self._paid_until = max(self._paid_until, time.monotonic() - _BURST) + cost
        if reading.too_large:
            raise LimitError(reading.letter().refusals[0].reason)
        return reading, self._submit(reading)
