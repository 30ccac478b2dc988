"""The one thread that applies a live feed's events in `wardcast serve`, with many requests to a commit.

The HTTP and MLLP receivers call `submit`, and acknowledge an event only when its future resolves, which is after the
commit. When no events come the thread still applies an empty batch every second, so that under the wall clock risks age
and time steps close.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from threading import Condition, Thread
from typing import NamedTuple, Self

from wardcast.records.events import DeadLetter, UnmappedEvent
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import SECOND
from wardcast.service.logs import log_failure
from wardcast.store.feeds import unmapped_events
from wardcast.updater.engine.clock import ClockPolicy, EventTimeClock, ProcessingTimeClock
from wardcast.updater.engine.core import Updater
from wardcast.updater.runners.metrics import record_commit_metrics

_IDLE_TICK_SECONDS = 1.0

log = logging.getLogger("wardcast")


class _Request(NamedTuple):
    resources: Sequence[Resource]
    dead_letters: Sequence[DeadLetter]
    unmapped: Sequence[UnmappedEvent]
    result: Future[list[bool]]


class LiveWriter:
    """Queues events from any thread, and applies them from its own. Use it as a context manager, which runs the thread.

    Args:
        updater: The engine, which no other thread may call meanwhile.
        read_time: Returns the computer's time, for the clock to follow. With None, it follows the events.
        patience: After this many ms without finishing a batch, the writer counts as behind.

    """

    def __init__(self, updater: Updater, read_time: Callable[[], int] | None, patience: int) -> None:
        self.updater = updater
        self._clock_policy: ClockPolicy = (
            ProcessingTimeClock(read_time) if read_time else EventTimeClock(updater.schedule)
        )
        self._patience_seconds = patience / SECOND
        self._is_failing = False
        self._last_batch_at = time.monotonic()
        self._queue: list[_Request] = []
        self._is_stopping = False
        self._condition = Condition()  # guards the two above
        self._thread = Thread(target=self._run, name="writer")

    def __enter__(self) -> Self:
        processing_time = self._clock_policy.read_processing_time()
        self._apply([], processing_time)
        while self.updater.is_rescoring:  # score everyone again before serving, since the settings may have changed
            self._apply([], processing_time)
        self._last_batch_at = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        self._thread.join()

    def is_behind(self) -> bool:
        """Return whether risks must be served as stale: commits fail or have stalled, or the clock is in the future."""
        has_stalled = time.monotonic() - self._last_batch_at > self._patience_seconds
        return self._is_failing or has_stalled or self._clock_policy.is_in_future(self.updater.clock)

    def submit(
        self, resources: Sequence[Resource], letters: Sequence[DeadLetter], unmapped: Sequence[UnmappedEvent] = ()
    ) -> Future[list[bool]]:
        """Queue an event's resources, and the dead letters for any parts of it that could not be read.

        `unmapped` holds the event if it is to be kept for an unmapped code.
        The future resolves after the commit, to whether each resource was accepted as the current version.
        """
        request = _Request(resources, letters, unmapped, Future())
        request.result.set_running_or_notify_cancel()  # a sender who hangs up cannot cancel it
        with self._condition:
            self._queue.append(request)
            self._condition.notify()
        return request.result

    def _run(self) -> None:
        is_last_batch = False
        while not is_last_batch:
            with self._condition:
                self._condition.wait_for(self._has_work, _IDLE_TICK_SECONDS)
                # Everything received before this time is in the batch, so the clock never passes a backlog.
                processing_time = self._clock_policy.read_processing_time()
                batch = self._queue
                self._queue = []
                is_last_batch = self._is_stopping
            self._apply_and_answer(batch, processing_time)  # even an empty batch picks up a promoted version
            self._last_batch_at = time.monotonic()

    def _has_work(self) -> bool:
        return bool(self._queue) or self._is_stopping or self.updater.is_rescoring

    def _apply_and_answer(self, batch: list[_Request], processing_time: int) -> None:
        """Apply some requests in one commit, and resolve their futures. If that fails, try each by itself."""
        try:
            accepted = iter(self._apply(batch, processing_time))
        except Exception as error:
            log_failure("A batch was not applied.", error)
            if len(batch) > 1:  # one request that cannot be applied must not fail the others
                for request in batch:
                    self._apply_and_answer([request], processing_time)
                return
            self._is_failing = True
            for request in batch:
                request.result.set_exception(error)
        else:
            self._is_failing = False
            for request in batch:
                request.result.set_result([next(accepted) for _ in request.resources])

    def _apply(self, batch: list[_Request], processing_time: int) -> list[bool]:
        """Commit some requests, and return whether each of their resources was accepted."""
        updater = self.updater
        resources = [resource for request in batch for resource in request.resources]
        dead_letters = [letter for request in batch for letter in request.dead_letters]
        now = self._clock_policy.time_after_batch(resources, processing_time)
        arrivals = ResourceBatch.from_resources(resources)
        version_before = updater.version.number
        unmapped = [event for request in batch for event in request.unmapped]
        with updater.transaction() if unmapped else nullcontext() as connection:
            accepted = updater.apply_and_rescore(arrivals, now, dead_letters)
            if connection:
                unmapped_events.save(connection, unmapped)
        if updater.version.number != version_before:
            log.info("Version %d of %s is in service.", updater.version.number, updater.version.model.name)
        record_commit_metrics(updater, arrivals)
        return accepted
