"""Reads a consumer's partitions in batches that know where they start."""

import asyncio
from collections.abc import Callable

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from wardcast.errors import WardcastError
from wardcast.records.times import SECOND, wall_clock_time
from wardcast.service.kafka.batches import ConsumerBatch, PartitionBatch

TICK_MILLISECONDS = 100
"""Milliseconds. A worker is handed a batch this often even when nothing comes, so that the clock can move."""
_RECORDS_A_PARTITION = 500
_GATHERING = 0.01
"""Seconds to wait after the first record for those that were sent with it."""


class BatchFetcher:
    """Every seek and fetch happens in `next`, one after another, so a batch's start is never in doubt."""

    def __init__(self, consumer: AIOKafkaConsumer, stored_offsets: Callable[[], list[int]]) -> None:
        self._consumer, self._stored_offsets = consumer, stored_offsets
        self._positions: dict[int, int] | None = None
        self._ends: dict[int, int] = {}
        self._looked = 0

    def rewind(self) -> None:
        """Go back to the stored offsets before the next batch."""
        self._positions = None

    async def fetch_batch(self) -> ConsumerBatch | None:
        """Return None if the partitions have changed hands meanwhile."""
        try:
            return await self._next()
        except (IllegalStateError, NoOffsetForPartitionError, TimeoutError):
            self.rewind()
            return None
        except OffsetOutOfRangeError:
            raise WardcastError("Kafka no longer holds the stored offsets. Run `wardcast recover`.") from None
        except BaseException:
            self.rewind()
            raise

    async def _next(self) -> ConsumerBatch | None:
        consumer = self._consumer
        if not (owned := sorted(consumer.assignment())):
            await asyncio.sleep(TICK_MILLISECONDS / SECOND)
            return ConsumerBatch({}, wall_clock_time())
        if self._positions is None or self._positions.keys() != {one.partition for one in owned}:
            self._positions, self._looked = {}, 0
            stored = await asyncio.to_thread(self._stored_offsets)
            if self._positions is None:
                return None
            if owned[-1].partition >= len(stored):
                raise WardcastError(f"{owned[0].topic} has been given more partitions. Run `wardcast recover`.")
            for one in owned:
                consumer.seek(one, stored[one.partition])
                self._positions[one.partition] = stored[one.partition]
        starts = self._positions

        first = await consumer.getmany(timeout_ms=TICK_MILLISECONDS, max_records=1)
        if not 0 <= (now := wall_clock_time()) - self._looked < TICK_MILLISECONDS:
            self._ends = {one.partition: end for one, end in (await consumer.end_offsets(owned)).items()}
            self._looked = now
        if first:
            await asyncio.sleep(_GATHERING)
        parts = {}
        for one in owned:
            records = first.get(one, []) + (await consumer.getmany(one, max_records=_RECORDS_A_PARTITION)).get(one, [])
            if starts is not self._positions:
                return None
            async with asyncio.timeout(TICK_MILLISECONDS / SECOND):  # a new assignment has no position until we seek
                end = await consumer.position(one)
            # The high-water mark lies past an open transaction, behind which other events may wait.
            last = max(self._ends[one.partition], consumer.highwater(one) or 0)
            parts[one.partition] = PartitionBatch(starts[one.partition], end, records, end >= last)
        if starts is not self._positions:
            return None
        self._positions = {number: part.end for number, part in parts.items()}
        return ConsumerBatch(parts, self._looked)
