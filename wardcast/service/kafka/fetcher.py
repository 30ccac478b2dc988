"""Reads a Kafka consumer's partitions in batches, each with the exact offsets at which it starts and ends.

A batch may commit only if it starts at the offsets in the store (see `batches`), so its start must never be in doubt.
`faust_app` calls the fetcher in a loop, on the consumer's thread.
"""

import asyncio
from collections.abc import Callable

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from wardcast.errors import WardcastError
from wardcast.records.times import SECOND, wall_clock_time
from wardcast.service.kafka.batches import ConsumerBatch, PartitionBatch

TICK_MILLISECONDS = 100
"""A worker is handed a batch this often even when no record comes, so that work that is due by time gets done."""
_MAX_RECORDS_PER_PARTITION = 500
_GATHER_SECONDS = 0.01
"""How long to wait after the first record for those that were sent with it."""


class BatchFetcher:
    """Fetches consecutive batches from whichever partitions the consumer group has assigned to this consumer.

    `stored_offsets` reads the store, and returns the next offset of every partition, by its number.

    Every seek and fetch happens within `fetch_batch`, one after another. But a rebalance may call `rewind` at any
    `await`, so the fetch checks for that after waiting, and drops a batch that was begun before it.
    """

    def __init__(self, consumer: AIOKafkaConsumer, stored_offsets: Callable[[], list[int]]) -> None:
        self._consumer = consumer
        self._read_stored_offsets = stored_offsets
        # Where the next batch starts, by partition number. None means that the store must be asked.
        self._next_offsets: dict[int, int] | None = None
        # Where the brokers last said that each partition ends, and when they were asked, in ms since the epoch.
        self._end_offsets: dict[int, int] = {}
        self._end_offsets_read_at = 0

    def rewind(self) -> None:
        """Make the next batch start from the offsets in the store."""
        self._next_offsets = None

    async def fetch_batch(self) -> ConsumerBatch | None:
        """Return the next batch, after waiting up to a tick for a record. Return None if a rebalance interrupted it.

        Raises a `WardcastError` if the stored offsets no longer fit the topic.
        """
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
        """Seek if need be, wait for a first record, and then take what each assigned partition has ready."""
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

        first_records = await consumer.getmany(timeout_ms=TICK_MILLISECONDS, max_records=1)
        await self._refresh_end_offsets(assigned)
        if first_records:
            await asyncio.sleep(_GATHER_SECONDS)

        parts = {}
        for topic_partition in assigned:
            further_records = await consumer.getmany(topic_partition, max_records=_MAX_RECORDS_PER_PARTITION)
            if self._next_offsets is not start_offsets:  # rewound meanwhile
                return None
            async with asyncio.timeout(TICK_MILLISECONDS / SECOND):  # a new assignment has no position until we seek
                end = await consumer.position(topic_partition)
            parts[topic_partition.partition] = PartitionBatch(
                start=start_offsets[topic_partition.partition],
                end=end,
                records=first_records.get(topic_partition, []) + further_records.get(topic_partition, []),
                is_caught_up=end >= self._latest_end_offset(topic_partition),
            )
        if self._next_offsets is not start_offsets:
            return None
        self._next_offsets = {number: part.end for number, part in parts.items()}
        return ConsumerBatch(parts, self._end_offsets_read_at)

    async def _seek_to_stored_offsets(self, assigned: list[TopicPartition]) -> None:
        """Move the consumer and `_next_offsets` to the store's offsets, unless `rewind` is called during the read."""
        self._next_offsets = {}  # not None, so that a rewind shows
        self._end_offsets_read_at = 0
        stored_offsets = await asyncio.to_thread(self._read_stored_offsets)
        if self._next_offsets is None:
            return
        if assigned[-1].partition >= len(stored_offsets):
            raise WardcastError(f"{assigned[0].topic} has been given more partitions. Run `wardcast recover`.")
        for topic_partition in assigned:
            offset = stored_offsets[topic_partition.partition]
            self._consumer.seek(topic_partition, offset)
            self._next_offsets[topic_partition.partition] = offset

    async def _refresh_end_offsets(self, assigned: list[TopicPartition]) -> None:
        """Ask the brokers where each partition ends, unless they were asked within the last tick."""
        now = wall_clock_time()
        age = now - self._end_offsets_read_at  # negative if the machine's clock was set back
        if 0 <= age < TICK_MILLISECONDS:
            return
        end_offsets = await self._consumer.end_offsets(assigned)
        self._end_offsets = {topic_partition.partition: end for topic_partition, end in end_offsets.items()}
        self._end_offsets_read_at = now

    def _latest_end_offset(self, topic_partition: TopicPartition) -> int:
        """Return the offset that the consumer must reach to have read all that a partition holds.

        The brokers' end offset stops at a publisher's open transaction, behind which other events may wait. The
        high-water mark lies past it.
        """
        high_water_mark: int = self._consumer.highwater(topic_partition) or 0
        return max(self._end_offsets[topic_partition.partition], high_water_mark)
