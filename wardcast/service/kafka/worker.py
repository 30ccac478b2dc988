"""Keeps a Faust app running beside a service's HTTP server, and decides what a failure means."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Event, Thread
from typing import Self

from prometheus_client import Counter, Gauge, Histogram

from wardcast.errors import WardcastError
from wardcast.model.times import SECOND
from wardcast.service.kafka.batches import Batch, Offsets
from wardcast.service.kafka.faust_app import BatchApp
from wardcast.service.logs import log, log_failure
from wardcast.service.settings import Settings
from wardcast.store.bulk import ConflictError

_PAUSE = 0.5
"""Seconds between tries after a failure."""

_messages = Counter("wardcast_messages", "Kafka messages taken and committed", ["topic"])
_failures = Counter("wardcast_batch_failures", "Batches that were rolled back, to be read again", ["cause"])
_seconds = Histogram("wardcast_batch_duration_seconds", "Time to handle a batch that held messages")
_owned = Gauge("wardcast_partitions_owned", "Partitions that this worker reads")


class Worker:
    """A batch that fails is never passed over: the worker goes back to the stored offsets, for as long as it takes.

    A `WardcastError` needs a person, so it ends the worker, and `ended` holds it.
    """

    def __init__(self, settings: Settings, offsets: Offsets, handle: Callable[[Batch], None]) -> None:
        self._settings, self._offsets, self._handle = settings, offsets, handle
        self._patience = settings.patience / SECOND
        self._read_at = self._handled_at = -self._patience
        self._failure: type[Exception] | None = None
        self._partitions: list[int] | None = None
        self._stopping, self._thread = Event(), Thread(target=self._run, name="worker", daemon=True)
        self.ended: Future[None] = Future()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Finish the batch in hand and leave the group. If a server hangs, the next owner redoes that batch."""
        self._stopping.set()
        self._thread.join(self._patience)

    def is_reading(self) -> bool:
        return time.monotonic() - self._read_at < self._patience

    def is_committing(self) -> bool:
        return time.monotonic() - self._handled_at < self._patience

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                asyncio.run(self._run_app())
            except Exception as error:
                log_failure("The Kafka consumer stopped, and will be started again.", error)
                self._stopping.wait(_PAUSE)

    async def _run_app(self) -> None:
        stored = self._offsets.stored
        group = f"wardcast.{self._offsets.topic}.{stored.model.name}.{stored.token}"
        app = BatchApp(self._settings, self._offsets, group, self._take)
        starting, began = asyncio.ensure_future(app.start()), time.monotonic()
        try:
            while not self._stopping.is_set():
                await asyncio.sleep(0.1)
                if reason := app.crash_reason or (starting.done() and starting.exception()):
                    raise reason
                if time.monotonic() - max(began, self._read_at) > 2 * self._patience and not app.busy.locked():
                    raise TimeoutError
        finally:
            async with app.busy:
                with suppress(Exception):
                    await asyncio.wait_for(app.stop(), 5)
            starting.add_done_callback(lambda task: task.cancelled() or task.exception())  # or asyncio logs it again

    async def _take(self, batch: Batch | Exception) -> bool:
        try:
            if isinstance(batch, Exception):
                raise batch
            self._read_at = time.monotonic()
            if not self._stopping.is_set():
                await asyncio.to_thread(self._commit, batch)
            return True
        except WardcastError as error:
            if not self._stopping.is_set():
                self._stopping.set()
                self.ended.set_exception(error)
        except ConflictError:
            _failures.labels("conflict").inc()
            log.info("Another worker got to a batch first, so it was rolled back.")
        except Exception as error:
            _failures.labels("error").inc()
            if type(error) is not self._failure:
                log_failure("A batch failed. It will be read again until it commits.", error)
            self._failure = type(error)
            with suppress(Exception):
                await asyncio.to_thread(self._offsets.after_failure, error)
            await asyncio.sleep(_PAUSE)
        return False

    def _commit(self, batch: Batch) -> None:
        if (partitions := list(batch.parts)) != self._partitions:
            log.info("Reading the partitions %s of %s.", partitions, self._offsets.topic)
            _owned.set(len(partitions))
            self._partitions = partitions
        began = time.monotonic()
        if batch.parts:
            self._handle(batch)
        self._handled_at = self._read_at = time.monotonic()
        if batch.size:
            _messages.labels(self._offsets.topic).inc(batch.size)
            _seconds.observe(self._handled_at - began)
        if self._failure:
            log.info("Batches are committing again.")
            self._failure = None
