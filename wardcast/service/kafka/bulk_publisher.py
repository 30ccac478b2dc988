"""Publishes whole batches of plain messages, for the commands that send a file's worth of events.

`KafkaPublisher` follows each message to its acknowledgement, which takes several times as long as ingest does to read
one. This hands aiokafka a batch that its compiled code has packed, and waits once.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import Lock

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError as BulkPublishError
from aiokafka.errors import KafkaTimeoutError
from aiokafka.producer.message_accumulator import BatchBuilder

from wardcast.records.times import SECOND, wall_clock_time
from wardcast.service.kafka.connection import build_client_options
from wardcast.service.kafka.topics import topic_name
from wardcast.service.settings import Settings

__all__ = ["BulkPublishError", "BulkPublisher"]

_MAX_PACKED_BYTES = 1_000_000
"""Before compression. It is within a stock broker's limit, which only a single larger message can then pass."""
_CLOSE_WAIT_SECONDS = 0.5


class BulkPublisher:
    """An idempotent producer that waits for every in-sync replica. It connects on first use, and after a failure.

    `topic` is the name without its prefix, such as `events`, and must exist. Any thread may use it that is not running
    an event loop.
    """

    def __init__(self, settings: Settings, topic: str) -> None:
        self._topic = topic_name(settings, topic)
        self._timeout_ms = settings.patience
        self._options = build_client_options(settings)
        self._loop = asyncio.new_event_loop()  # it runs only during a call
        self._producer: AIOKafkaProducer | None = None
        self._lock = Lock()

    def send_batch(self, values: Sequence[bytes], partition: int) -> None:
        """Publish messages to one partition, and return once the brokers have them all.

        Raises `BulkPublishError` if they refuse any, or take longer than `WARDCAST_PATIENCE`. They may then have some.
        """
        with self._lock:
            try:
                self._loop.run_until_complete(self._send(values, partition))
            except BaseException:  # the producer may have lost its sequence
                self._loop.run_until_complete(self._disconnect())
                raise

    def close(self) -> None:
        """Close the connections."""
        with self._lock:
            self._loop.run_until_complete(self._disconnect())
            self._loop.close()

    async def _send(self, values: Sequence[bytes], partition: int) -> None:
        try:
            async with asyncio.timeout(self._timeout_ms / SECOND):
                producer = self._producer or await self._connect()
                for batch in _pack(producer, values):
                    acknowledged = await producer.send_batch(batch, self._topic, partition=partition)
                    await acknowledged
        except TimeoutError:
            raise KafkaTimeoutError from None

    async def _connect(self) -> AIOKafkaProducer:
        self._producer = AIOKafkaProducer(
            **self._options,
            acks="all",
            enable_idempotence=True,
            compression_type="zstd",
            max_batch_size=_MAX_PACKED_BYTES,
            request_timeout_ms=self._timeout_ms // 2,
        )
        await self._producer.start()
        return self._producer

    async def _disconnect(self) -> None:
        """Stop the producer, and give up whatever it has yet to send."""
        if producer := self._producer:
            self._producer = None
            with suppress(TimeoutError, BulkPublishError):
                await asyncio.wait_for(producer.stop(), _CLOSE_WAIT_SECONDS)
            leftovers = asyncio.all_tasks() - {asyncio.current_task()}
            for task in leftovers:
                task.cancel()
            if leftovers:
                await asyncio.wait(leftovers, timeout=_CLOSE_WAIT_SECONDS)
            await producer.client.close()


def _pack(producer: AIOKafkaProducer, values: Sequence[bytes]) -> Iterator[BatchBuilder]:
    """Yield the messages, in order, in as few of Kafka's record batches as will hold them."""
    now = wall_clock_time()
    batch = producer.create_batch()
    for value in values:
        while batch.append(key=None, value=value, timestamp=now) is None:  # an empty batch takes one of any size
            yield batch
            batch = producer.create_batch()
    yield batch
