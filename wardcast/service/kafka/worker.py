"""Consumes a Kafka topic in a background thread, beside a service's HTTP server, and decides what a failure means.

The ingest and updater services each run one `KafkaWorker` for each model, and give it the function that commits a
batch. The worker keeps a Faust app (see `faust_app`) running, and starts another if that one crashes or falls silent.
"""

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

_TOPIC_CHECK_SECONDS = 1.0
_APP_CHECK_SECONDS = 0.1
_RETRY_PAUSE_SECONDS = 0.5
_APP_STOP_TIMEOUT_SECONDS = 5

_committed_messages = Counter("wardcast_messages", "Kafka messages taken and committed", ["topic"])
_failed_batches = Counter("wardcast_batch_failures", "Batches that were rolled back, to be read again", ["cause"])
_batch_conflicts = _failed_batches.labels("conflict")
_batch_errors = _failed_batches.labels("error")
_batch_seconds = Histogram("wardcast_batch_duration_seconds", "Time to handle a batch that held messages")
_partitions_owned = Gauge("wardcast_partitions_owned", "Partitions that this worker reads", ["model"])


class KafkaWorker:
    """Reads one topic for one model, for the length of a `with` block, and calls `handle` with each batch.

    `offsets` names the topic and the model, and reads their offsets, which are kept in the database and not in Kafka.

    `handle` must commit the batch's work together with its offsets, or raise. A batch that fails is never skipped:
    the worker goes back to the stored offsets and tries again, for as long as it takes. But a `WardcastError` needs
    an operator, so it stops the worker, and is set on the future `ended`.

    `handle` may return some seconds to wait before the next batch is fetched.
    """

    def __init__(
        self, settings: Settings, offsets: StoredOffsets, handle: Callable[[ConsumerBatch], float | None]
    ) -> None:
        self._settings = settings
        self._offsets = offsets
        self._handle = handle
        self._patience_seconds = settings.patience / SECOND  # `WARDCAST_PATIENCE`: the longest tolerated pause

        # Readings of `time.monotonic`. They start far enough back that a new worker is not ready.
        self._last_read_at = -self._patience_seconds
        self._last_commit_at = -self._patience_seconds
        self._topic_checked_at = 0.0

        self._logged_error_types: set[type[Exception]] = set()  # since the last commit
        self._owned_partitions: list[int] | None = None
        self._topic_admin: TopicAdmin | None = None  # connected on first use
        self._connections = ExitStack()
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="worker", daemon=True)
        self.ended: Future[None] = Future()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Finish the current batch and leave the consumer group. If a server hangs, the next owner redoes the batch."""
        self._stopping.set()
        self._thread.join(self._patience_seconds)

    def is_reading(self) -> bool:
        """Return whether a batch, even an empty one, has come from Kafka within `WARDCAST_PATIENCE`."""
        return time.monotonic() - self._last_read_at < self._patience_seconds

    def is_committing(self) -> bool:
        """Return whether a batch, even an empty one, has been handled without error within `WARDCAST_PATIENCE`."""
        return time.monotonic() - self._last_commit_at < self._patience_seconds

    def _run(self) -> None:
        """Run one Faust app after another until the worker is stopped. This is the thread's body."""
        with self._connections:
            while not self._stopping.is_set():
                try:
                    self._check_topic_is_unchanged()
                    asyncio.run(self._run_app())
                except Exception as error:
                    self._report_failure("Kafka cannot be read. The worker will keep trying.", error)
                    self._stopping.wait(_RETRY_PAUSE_SECONDS)

    async def _run_app(self) -> None:
        """Run a Faust app until the worker is stopped. Raise if the app crashes, or goes too long with no batch."""
        stored = self._offsets.stored_model
        group = f"wardcast.{self._offsets.topic}.{stored.model.name}.{stored.cache_namespace}"
        app = BatchApp(self._settings, self._offsets, group, self._process_batch)
        startup = asyncio.ensure_future(app.start())
        started_at = time.monotonic()
        try:
            while not self._stopping.is_set():
                await asyncio.sleep(_APP_CHECK_SECONDS)
                if app.crash_reason:
                    raise app.crash_reason
                if startup.done() and (startup_error := startup.exception()):
                    raise startup_error
                silent_seconds = time.monotonic() - max(started_at, self._last_read_at)
                is_handling_batch = app.batch_lock.locked()
                if silent_seconds > 2 * self._patience_seconds and not is_handling_batch:
                    raise TimeoutError
        finally:
            async with app.batch_lock:  # waits for the current batch
                with suppress(Exception):
                    await asyncio.wait_for(app.stop(), _APP_STOP_TIMEOUT_SECONDS)
            # Retrieve any exception from the task, or asyncio logs it again.
            startup.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _process_batch(self, batch: ConsumerBatch | Exception) -> bool:
        """Commit a batch, or report why none was fetched. Return False to go back to the stored offsets."""
        try:
            if isinstance(batch, Exception):
                raise batch
            self._last_read_at = time.monotonic()
            if not self._stopping.is_set():
                pause_seconds = await asyncio.to_thread(self._commit, batch)
                if pause_seconds:
                    await asyncio.to_thread(self._stopping.wait, pause_seconds)
            return True
        except WriteConflictError:
            _batch_conflicts.inc()
            log.info("Another worker got to a batch first, so it was rolled back.")
        except Exception as error:
            _batch_errors.inc()
            self._report_failure("A batch failed. It will be read again until it commits.", error)
            with suppress(Exception):
                await asyncio.to_thread(self._offsets.evict_frozen_lock_holders, error)
            await asyncio.sleep(_RETRY_PAUSE_SECONDS)
        return False

    def _commit(self, batch: ConsumerBatch) -> float | None:
        """Pass a batch to the service's handler, record its success for probes and metrics, and return its pause."""
        self._report_partitions(list(batch.parts))
        started_at = time.monotonic()
        if started_at - self._topic_checked_at > _TOPIC_CHECK_SECONDS:
            self._check_topic_is_unchanged()
        pause_seconds = self._handle(batch) if batch.parts else None

        finished_at = time.monotonic()
        self._last_commit_at = finished_at
        self._last_read_at = finished_at  # so that a slow batch does not look like silence from Kafka
        if batch.record_count:
            _committed_messages.labels(self._offsets.topic).inc(batch.record_count)
            _batch_seconds.observe(finished_at - started_at)
        if self._logged_error_types:
            log.info("Batches are committing again.")
            self._logged_error_types.clear()
        return pause_seconds

    def _report_partitions(self, partitions: list[int]) -> None:
        """Log which partitions this worker owns, and update their gauge, if they have changed."""
        if partitions != self._owned_partitions:
            log.info("Reading the partitions %s of %s.", partitions, self._offsets.topic)
            _partitions_owned.labels(self._offsets.stored_model.model.name).set(len(partitions))
            self._owned_partitions = partitions

    def _check_topic_is_unchanged(self) -> None:
        """Raise a `WardcastError` if the topic has been made again, or given more partitions.

        Offsets mean nothing in another topic of the same name, and reading on from them would skip messages. Trouble
        that may pass is raised as another type of error, so that the worker tries again.
        """
        if self._topic_admin is None:
            try:
                self._topic_admin = self._connections.enter_context(open_topic_admin(self._settings))
            except WardcastError:
                raise ConnectionError from None

        topic = self._offsets.topic
        expected_id, expected_partition_count = self._offsets.topic_shape
        topic_id, partition_count = self._topic_admin.fetch_shape(topic)
        if topic_id != expected_id or partition_count != expected_partition_count:
            if partition_count == 0:  # the topic is gone, but a broker that is starting may say so too
                raise LookupError
            change = "was made again" if topic_id != expected_id else "has been given more partitions"
            raise WardcastError(f"{self._topic_admin.full_name(topic)} {change}. Run `wardcast recover`.")
        self._topic_checked_at = time.monotonic()

    def _report_failure(self, message: str, error: Exception) -> None:
        """Stop the worker for a `WardcastError`. Log any other type of error once, until a batch commits again."""
        if isinstance(error, WardcastError):
            if not self._stopping.is_set():
                self._stopping.set()
                self.ended.set_exception(error)
        elif type(error) not in self._logged_error_types:
            self._logged_error_types.add(type(error))
            log_failure(message, error)
