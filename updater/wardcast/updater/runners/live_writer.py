"""The one thread that applies a live feed's events, many requests to a commit."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Condition, Thread
from typing import NamedTuple, Self

from wardcast.records.events import DeadLetter
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, MINUTE, SECOND
from wardcast.service.logs import log_failure
from wardcast.updater.engine.core import Updater
from wardcast.updater.runners.metrics import record_commit_metrics

_TICK = 1.0
"""Seconds between clock ticks while no events come."""

log = logging.getLogger("wardcast")


class _Request(NamedTuple):
    resources: Sequence[Resource]
    letters: Sequence[DeadLetter]
    done: Future[list[bool]]


class LiveWriter:
    """`wall` gives the time of receipt. Without it, the clock follows the events.

    After `patience` with no progress, it is behind.
    """

    def __init__(self, updater: Updater, wall: Callable[[], int] | None, patience: int) -> None:
        self.updater, self._wall, self._patience = updater, wall, patience / SECOND
        self._failing, self._alive = False, time.monotonic()
        self._waiting: list[_Request] = []
        self._changed, self._stopping = Condition(), False
        self._thread = Thread(target=self._run, name="writer")

    def __enter__(self) -> Self:
        now = self._wall() if self._wall else ALWAYS
        self._apply([], now)
        while self.updater.is_rescoring:  # no answer may predate the settings in force
            self._apply([], now)
        self._alive = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def is_behind(self) -> bool:
        return self._failing or time.monotonic() - self._alive > self._patience or self._is_in_the_future()

    def _is_in_the_future(self) -> bool:
        """Whether the store's clock, which never goes back, is ahead of the wall's."""
        return self._wall is not None and self.updater.clock > self._wall() + MINUTE

    def submit(self, resources: Sequence[Resource], letters: Sequence[DeadLetter]) -> Future[list[bool]]:
        """Queue an event's content. The future resolves, to whether each resource stands, after the commit."""
        request = _Request(resources, letters, Future())
        request.done.set_running_or_notify_cancel()  # a sender who hangs up cannot cancel it
        with self._changed:
            self._waiting.append(request)
            self._changed.notify()
        return request.done

    def _run(self) -> None:
        stopping = False
        while not stopping:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping or self.updater.is_rescoring, _TICK)
                # Everything received before this time is in the batch, so the clock never passes a backlog.
                received = self._wall() if self._wall else ALWAYS
                batch, self._waiting, stopping = self._waiting, [], self._stopping
            self._attempt(batch, received)  # even an empty batch takes up a promotion
            self._alive = time.monotonic()

    def _attempt(self, batch: list[_Request], received: int) -> None:
        try:
            won = iter(self._apply(batch, received))
        except Exception as error:
            log_failure("A batch was not applied.", error)
            if len(batch) > 1:  # one request that cannot be applied must not fail the others
                for request in batch:
                    self._attempt([request], received)
                return
            self._failing = True
            for request in batch:
                request.done.set_exception(error)
        else:
            self._failing = False
            for request in batch:
                request.done.set_result([next(won) for _ in request.resources])

    def _apply(self, batch: list[_Request], received: int) -> list[bool]:
        updater, resources = self.updater, [resource for request in batch for resource in request.resources]
        now = (
            received if self._wall else max((resource.known_time_range()[1] for resource in resources), default=ALWAYS)
        )
        before = updater.version.number
        won = updater.apply(resources, now, [letter for request in batch for letter in request.letters])
        if updater.version.number != before:
            updater.apply((), now)
            log.info("Model version %d is in service.", updater.version.number)
        record_commit_metrics(updater, resources)
        return won
