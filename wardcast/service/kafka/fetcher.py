"""Reads a Kafka consumer's partitions in batches, each with the exact offsets at which it starts and ends.

A batch may commit only if it starts at the offsets in the store (see `batches`), so its start must never be in doubt.
`faust_app` calls the fetcher in a loop, on the consumer's thread.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from wardcast.errors import WardcastError
from wardcast.records.times import SECOND, wall_clock_time
from wardcast.service.kafka.batches import ConsumerBatch, PartitionBatch

TICK_MILLISECONDS = 100
"""A worker is handed a batch this often even when no record comes, so that work that is due by time gets done."""
_GATHER_SECONDS = 0.01
"""How long to wait after the first record for those that were sent with it."""
_EVENT_BATCH_INTERVAL_SECONDS = 0.05
"""Small batches of events come no faster than this, since each costs every updater a commit."""
_MAX_FILL_SECONDS = 0.25
"""How long a batch waits for records that the brokers are known to hold."""
_FILL_POLL_SECONDS = 0.002
_MIN_BATCH_BYTES = 2**18
_FIRST_BATCH_BYTES = 2**20
_MAX_BATCH_BYTES = 2**23
_RECORD_OVERHEAD_BYTES = 200
"""What a record takes in memory besides its value."""


class BatchSizeLimit:
    """How many bytes a batch may hold, so that handling it takes no more than about `target_seconds`.

    A large batch has more events for each patient, and so works through a backlog faster. But it holds its locks, and
    keeps its worker silent, for longer.

    >>> limit = BatchSizeLimit(target_seconds=2)
    >>> for seconds, was_full in [(0.1, True), (0.1, True), (0.1, False), (3.0, True)]:
    ...     limit.adapt(seconds, was_full=was_full)
    ...     print(limit.max_bytes // 2**20, "MiB")
    2 MiB
    4 MiB
    4 MiB
    2 MiB
    """

    def __init__(self, target_seconds: float) -> None:
        self._target_seconds = target_seconds
        self.max_bytes = _FIRST_BATCH_BYTES

    def adapt(self, seconds: float, *, was_full: bool) -> None:
        """Halve the limit after a batch that took too long, or double it after a full one that was quick."""
        if seconds > self._target_seconds:
            self.max_bytes = max(_MIN_BATCH_BYTES, self.max_bytes // 2)
        elif was_full and seconds < self._target_seconds / 2:
            self.max_bytes = min(_MAX_BATCH_BYTES, self.max_bytes * 2)

    def restart(self) -> None:
        """Go back to a small limit, as for partitions whose patients are not yet in memory."""
        self.max_bytes = min(self.max_bytes, _FIRST_BATCH_BYTES)


@dataclass
class _GrowingPart:
    """One partition's records in the batch that is being fetched."""

    start: int
    bytes_left: int  # of its share of the batch
    end: int = 0
    records: list[ConsumerRecord] = field(default_factory=list)

    def add(self, records: Sequence[ConsumerRecord]) -> None:
        self.records += records
        value_bytes = sum([record.serialized_value_size for record in records])
        self.bytes_left -= value_bytes + _RECORD_OVERHEAD_BYTES * len(records)

    @property
    def is_full(self) -> bool:
        return self.bytes_left <= 0


class BatchFetcher:
    """Fetches consecutive batches from whichever partitions the consumer group has assigned to this consumer.

    A batch has all that the partitions held as it began, up to a `BatchSizeLimit`. So it is small while the worker
    keeps up, and large under a backlog.

    Every seek and fetch happens within `fetch_batch`, one after another. But a rebalance may call `rewind` at any
    `await`, so the fetch checks for that after waiting, and drops a batch that was begun before it.

    Args:
        consumer: A member of the group.
        stored_offsets: Reads the store, and returns the next offset of every partition, by its number.
        target_seconds: How long the handling of one batch should take at most.
        reads_events: It reads the events topic, where even an empty batch must say how recently nothing waited.

    """

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        stored_offsets: Callable[[], list[int]],
        target_seconds: float,
        *,
        reads_events: bool,
    ) -> None:
        self._consumer = consumer
        self._read_stored_offsets = stored_offsets
        self._reads_events = reads_events
        self._size_limit = BatchSizeLimit(target_seconds)
        # Where the next batch starts, by partition number. None means that the store must be asked.
        self._next_offsets: dict[int, int] | None = None
        # Where the brokers last said that each partition ends, and when they were asked, in ms since the epoch.
        self._end_offsets: dict[TopicPartition, int] = {}
        self._end_offsets_read_at = 0
        # These describe the last batch.
        self._handed_over_at = 0.0  # by `time.monotonic`, and only of one that had records
        self._was_full = False
        self._is_being_handled = False

    def rewind(self) -> None:
        """Make the next batch start from the offsets in the store."""
        self._next_offsets = None

    async def fetch_batch(self) -> ConsumerBatch | None:
        """Return the next batch, after waiting up to a tick for a record. Return None if a rebalance interrupted it.

        Raises a `WardcastError` if the stored offsets no longer fit the topic.
        """
        if self._is_being_handled:  # the next is asked for once it has been
            self._size_limit.adapt(time.monotonic() - self._handed_over_at, was_full=self._was_full)
            self._is_being_handled = False
        try:
            return await self._fetch()
        except (IllegalStateError, NoOffsetForPartitionError, TimeoutError):  # the partitions changed hands
            self.rewind()
            return None
        except OffsetOutOfRangeError:
            raise WardcastError("Kafka no longer holds the stored offsets. Run `wardcast recover`.") from None
        except BaseException:
            self.rewind()
            raise

    async def _fetch(self) -> ConsumerBatch | None:
        """Seek if need be, wait for a first record, and then take what the assigned partitions hold."""
        consumer = self._consumer
        assigned = sorted(consumer.assignment())
        if not assigned:
            await asyncio.sleep(TICK_MILLISECONDS / SECOND)
            return ConsumerBatch({}, wall_clock_time())

        assigned_numbers = {topic_partition.partition for topic_partition in assigned}
        if self._next_offsets is None or self._next_offsets.keys() != assigned_numbers:
            await self._seek_to_stored_offsets(assigned)
        start_offsets = self._next_offsets
        if start_offsets is None:
            return None

        # Only one, since the client sends no further fetch while records wait. A request for the end offsets would
        # have to queue behind that.
        first_records = await consumer.getmany(timeout_ms=TICK_MILLISECONDS, max_records=1)
        if first_records:
            await asyncio.sleep(self._find_gathering_seconds())
        if first_records or self._reads_events:
            asked_at = wall_clock_time()
            self._end_offsets = await consumer.end_offsets(assigned)
            self._end_offsets_read_at = asked_at

        share_bytes = self._size_limit.max_bytes // len(assigned)
        parts = {partition: _GrowingPart(start_offsets[partition.partition], share_bytes) for partition in assigned}
        for partition, records in first_records.items():
            if partition not in parts:  # it was assigned meanwhile
                self.rewind()
                return None
            parts[partition].add(records)
        await self._fill(parts, start_offsets)
        if self._next_offsets is not start_offsets:
            return None
        return self._finish_batch(parts)

    def _find_gathering_seconds(self) -> float:
        """Return how long to let more records come, after the first of a batch."""
        if self._was_full:
            return 0.0
        if not self._reads_events:
            return _GATHER_SECONDS
        return max(_GATHER_SECONDS, self._handed_over_at + _EVENT_BATCH_INTERVAL_SECONDS - time.monotonic())

    async def _fill(self, parts: dict[TopicPartition, _GrowingPart], start_offsets: dict[int, int]) -> None:
        """Add records until each part is full or has reached its partition's end, or until `rewind` is called."""
        deadline = time.monotonic() + _MAX_FILL_SECONDS
        while True:
            for partition, part in parts.items():
                await self._take_fetched_records(partition, part)
                if self._next_offsets is not start_offsets:
                    return
                async with asyncio.timeout(TICK_MILLISECONDS / SECOND):  # a new assignment has none until we seek
                    part.end = await self._consumer.position(partition)
            is_done = all(part.is_full or part.end >= self._end_offsets[partition] for partition, part in parts.items())
            if is_done or time.monotonic() > deadline:
                return
            await asyncio.sleep(_FILL_POLL_SECONDS)

    async def _take_fetched_records(self, partition: TopicPartition, part: _GrowingPart) -> None:
        """Add to a part the records that the client already holds, until it is full."""
        while not part.is_full:
            # Their size is not known beforehand, so each step takes only as many as it has so far.
            fetched = await self._consumer.getmany(partition, max_records=len(part.records) + 1)
            if not fetched:
                return
            part.add(fetched[partition])

    def _finish_batch(self, parts: dict[TopicPartition, _GrowingPart]) -> ConsumerBatch:
        """Return the batch of these parts, and note that the next starts where they end."""
        finished_parts = {
            partition.partition: PartitionBatch(
                part.start, part.end, part.records, is_caught_up=part.end >= self._latest_end_offset(partition)
            )
            for partition, part in parts.items()
        }
        batch = ConsumerBatch(finished_parts, self._end_offsets_read_at)
        self._next_offsets = {number: part.end for number, part in finished_parts.items()}
        self._was_full = any(part.is_full for part in parts.values())
        if batch.record_count:
            self._handed_over_at = time.monotonic()
            self._is_being_handled = True
        return batch

    async def _seek_to_stored_offsets(self, assigned: list[TopicPartition]) -> None:
        """Move the consumer and `_next_offsets` to the store's offsets, unless `rewind` is called during the read."""
        self._next_offsets = {}  # not None, so that a rewind shows
        self._end_offsets = dict.fromkeys(assigned, 0)
        self._end_offsets_read_at = 0
        self._size_limit.restart()
        stored_offsets = await asyncio.to_thread(self._read_stored_offsets)
        if self._next_offsets is None:
            return
        if assigned[-1].partition >= len(stored_offsets):
            raise WardcastError(f"{assigned[0].topic} has been given more partitions. Run `wardcast recover`.")
        for topic_partition in assigned:
            offset = stored_offsets[topic_partition.partition]
            self._consumer.seek(topic_partition, offset)
            self._next_offsets[topic_partition.partition] = offset

    def _latest_end_offset(self, topic_partition: TopicPartition) -> int:
        """Return the offset that the consumer must reach to have read all that a partition holds.

        The brokers' end offset stops at a publisher's open transaction, behind which other events may wait. The
        high-water mark lies past it.
        """
        high_water_mark: int = self._consumer.highwater(topic_partition) or 0
        return max(self._end_offsets[topic_partition], high_water_mark)
