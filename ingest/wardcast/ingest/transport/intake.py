"""Takes a live event from HTTP or MLLP, within the limits, and hands it on."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import count
from math import ceil
from threading import Lock
from typing import Any

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.transport.messages import EventReading, ItemScreen, read_message
from wardcast.records.events import Event
from wardcast.records.times import ALWAYS, wall_clock_time

SubmitReadings = Callable[[Sequence[EventReading]], Sequence[Future[list[bool]]] | Future[None]]
"""Takes each model's reading. Gives each one's word on whether its resources stand or, if the event is only queued,
one future that resolves to None."""

_BURST = 10
"""Seconds' worth of the rate that may come at once."""
_BYTES_AN_ITEM = 4096


class IntakeLimitError(Exception):
    """An event was not taken. Unless there is a time after which to retry, it never will be."""

    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class EventIntake:
    def __init__(
        self,
        readers: Sequence[EventReader],
        submit: SubmitReadings,
        now: Callable[[], int],
        rate: int,
        reporting_readers: int = 0,
        screens: Sequence[ItemScreen | None] = (),
    ) -> None:
        """A stamp far ahead of `now` is refused. `rate` is in resources or messages a second.

        The sender is told what the first `heard` readers made of an event: by default, all.
        `screens` has a further check for each reader, if any is wanted.
        """
        self._readers, self._submit, self._now, self._rate = readers, submit, now, rate
        self._heard, self.resource_types = (
            reporting_readers or len(readers),
            {kind for reader in readers for kind in reader.resource_types},
        )
        self._screens = screens or [None] * len(readers)
        self._numbers, self._received = count(), ALWAYS
        self._paid_until, self._lock = 0.0, Lock()

    def check_rate(self) -> None:
        if (wait := self._paid_until - time.monotonic()) > 0:
            limit = f"{self._rate:,} resources a second (WARDCAST_RATE_LIMIT)"
            raise IntakeLimitError(f"Events are coming faster than the limit of {limit}. Send it again.", ceil(wait))

    def accept_event(
        self, where: str, body: bytes, key: str | None = None
    ) -> tuple[EventReading, Future[list[bool] | None]]:
        """The future resolves once the event is durable for every model."""
        self.check_rate()
        self._received = max(self._received, wall_clock_time())  # a clock that is set back must not reorder arrivals
        event = Event(where, body, key, (self._received, 0, next(self._numbers)))
        readings = [
            read_message(reader, event, self._now()).apply_screen(screen)
            for reader, screen in zip(self._readers, self._screens, strict=True)
        ]
        first = readings[0]
        with self._lock:
            cost = max(1, len(first.items), first.size_bytes // _BYTES_AN_ITEM) / self._rate
            self._paid_until = max(self._paid_until, time.monotonic() - _BURST) + cost
        if first.too_large:
            raise IntakeLimitError(first.to_dead_letter().refusals[0].reason)
        told = [one for one in readings[: self._heard] if len(one.items) == len(first.items)]
        picks = (
            [min(range(len(told)), key=lambda own: _rank(told[own].items[i])) for i in range(len(first.items))]
            if told[1:]
            else None
        )
        merged = first._replace(items=[told[own].items[i] for i, own in enumerate(picks)]) if picks else first
        stored = self._submit(readings)
        if isinstance(stored, Future):
            return merged, _after([stored], lambda: None)

        def stands() -> list[bool]:
            if not picks:
                return stored[0].result()
            results = {id(reading): iter(one.result()) for reading, one in zip(readings, stored, strict=True)}
            each = [[[next(results[id(one)]) for _ in resources_of(item)] for item in one.items] for one in told]
            return [won for i, own in enumerate(picks) for won in each[own][i]]

        return merged, _after(stored, stands)


def _rank(item: EventItem) -> int:
    """One model's refusal must be heard, and one that ignores what another reads need not be."""
    return 0 if refusal_of(item) else 2 if ignored_reason_of(item) else 1


def _after(waiting: Sequence[Future[Any]], result: Callable[[], list[bool] | None]) -> Future[list[bool] | None]:
    done = Future[list[bool] | None]()
    done.set_running_or_notify_cancel()

    def go_on(_: object = None) -> None:
        if unfinished := next((one for one in waiting if not one.done()), None):
            unfinished.add_done_callback(go_on)
        elif error := next(filter(None, (one.exception() for one in waiting)), None):
            done.set_exception(error)
        else:
            done.set_result(result())

    go_on()
    return done
