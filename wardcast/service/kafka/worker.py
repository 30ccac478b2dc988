"""Keeps a Faust app running beside a service's HTTP server, and decides what a failure means."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from threading import Event, Thread
from typing import Self

from prometheus_client import Counter, Gauge, Histogram

from wardcast.errors import WardcastError
from wardcast.records.times import SECOND
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.kafka.faust_app import BatchApp
from wardcast.service.kafka.topics import TopicAdmin, open_topic_admin
from wardcast.service.logs import log, log_failure
from wardcast.service.settings import Settings
from wardcast.store.sql.bulk import WriteConflictError

_CHECK_EVERY = 1.0
_PAUSE = 0.5
"""Seconds between tries after a failure."""

_messages = Counter("wardcast_messages", "Kafka messages taken and committed", ["topic"])
_failures = Counter("wardcast_batch_failures", "Batches that were rolled back, to be read again", ["cause"])
_conflicts, _errors = _failures.labels("conflict"), _failures.labels("error")
_seconds = Histogram("wardcast_batch_duration_seconds", "Time to handle a batch that held messages")
_owned = Gauge("wardcast_partitions_owned", "Partitions that this worker reads", ["model"])


class KafkaWorker:
    """A batch that fails is never passed over: the worker goes back to the stored offsets, for as long as it takes.

    A `WardcastError` needs a person, so it ends the worker, and `ended` holds it.
    """

    def __init__(self, settings: Settings, offsets: StoredOffsets, handle: Callable[[ConsumerBatch], None]) -> None:
        self._settings, self._offsets, self._handle = settings, offsets, handle
        self._patience = settings.patience / SECOND
        self._read_at = self._handled_at = -self._patience
        self._failures: set[type[Exception]] = set()
        self._admin, self._checked_at = ExitStack(), 0.0
        self._topics: TopicAdmin | None = None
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
        with self._admin:
            while not self._stopping.is_set():
                try:
                    self._check_topic()
                    asyncio.run(self._run_app())
                except Exception as error:
                    self._failed("Kafka cannot be read. The worker will keep trying.", error)
                    self._stopping.wait(_PAUSE)

    def _check_topic(self) -> None:
        """Offsets mean nothing in another topic of the same name, and reading on from them would skip messages."""
        offsets = self._offsets
        try:
            self._topics = self._topics or self._admin.enter_context(open_topic_admin(self._settings))
        except WardcastError:
            raise ConnectionError from None
        if (shape := self._topics.fetch_shape(offsets.topic)) != offsets.topic_shape:
            if not shape[1]:  # a broker that is starting may say so too
                raise LookupError
            change = "was made again" if shape[0] != offsets.topic_shape[0] else "has been given more partitions"
            raise WardcastError(f"{self._topics.full_name(offsets.topic)} {change}. Run `wardcast recover`.")
        self._checked_at = time.monotonic()

    def _failed(self, what: str, error: Exception) -> None:
        if isinstance(error, WardcastError):
            if not self._stopping.is_set():
                self._stopping.set()
                self.ended.set_exception(error)
        elif type(error) not in self._failures:  # each kind is logged once, until a batch commits again
            self._failures.add(type(error))
            log_failure(what, error)

    async def _run_app(self) -> None:
        stored = self._offsets.stored_model
        group = f"wardcast.{self._offsets.topic}.{stored.model.name}.{stored.token}"
        app = BatchApp(self._settings, self._offsets, group, self._take)
        starting, began = asyncio.ensure_future(app.start()), time.monotonic()
        try:
            while not self._stopping.is_set():
                await asyncio.sleep(0.1)
                if reason := app.crash_reason or (starting.done() and starting.exception()):
                    raise reason
                if time.monotonic() - max(began, self._read_at) > 2 * self._patience and not app.batch_lock.locked():
                    raise TimeoutError
        finally:
            async with app.batch_lock:
                with suppress(Exception):
                    await asyncio.wait_for(app.stop(), 5)
            starting.add_done_callback(lambda task: task.cancelled() or task.exception())  # or asyncio logs it again

    async def _take(self, batch: ConsumerBatch | Exception) -> bool:
        try:
            if isinstance(batch, Exception):
                raise batch
            self._read_at = time.monotonic()
            if not self._stopping.is_set():
                await asyncio.to_thread(self._commit, batch)
            return True
        except WriteConflictError:
            _conflicts.inc()
            log.info("Another worker got to a batch first, so it was rolled back.")
        except Exception as error:
            _errors.inc()
            self._failed("A batch failed. It will be read again until it commits.", error)
            with suppress(Exception):
                await asyncio.to_thread(self._offsets.evict_frozen_lock_holders, error)
            await asyncio.sleep(_PAUSE)
        return False

    def _commit(self, batch: ConsumerBatch) -> None:
        if (partitions := list(batch.parts)) != self._partitions:
            log.info("Reading the partitions %s of %s.", partitions, self._offsets.topic)
            _owned.labels(self._offsets.stored_model.model.name).set(len(partitions))
            self._partitions = partitions
        if (began := time.monotonic()) - self._checked_at > _CHECK_EVERY:
            self._check_topic()
        if batch.parts:
            self._handle(batch)
        self._handled_at = self._read_at = time.monotonic()
        if batch.record_count:
            _messages.labels(self._offsets.topic).inc(batch.record_count)
            _seconds.observe(self._handled_at - began)
        if self._failures:
            log.info("Batches are committing again.")
            self._failures.clear()
