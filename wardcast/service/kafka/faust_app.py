"""A Faust app whose agent is handed whole batches, read from the offsets in the store.

Faust's own consumer reads aborted transactions, starts from offsets kept in Kafka, and spends more on passing
each message to an agent than Wardcast spends on applying it. These subclasses change those three things.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from wardcast.records.times import SECOND
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.kafka.connection import build_client_options
from wardcast.service.kafka.fetcher import TICK_MILLISECONDS, BatchFetcher
from wardcast.service.kafka.topics import topic_name
from wardcast.service.settings import Settings

BatchHandler = Callable[[ConsumerBatch | Exception], Awaitable[bool]]
"""Takes a batch, or what stopped one from being read. Returns whether to go on from it, not from the store."""

_SHORTEST_SESSION = 6 * SECOND
"""A stock broker's `group.min.session.timeout.ms`. It refuses a group member that asks for less."""


class _Thread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_worker_consumer(self, transport: object) -> AIOKafkaConsumer:
        settings = self.app.settings
        consumer = AIOKafkaConsumer(
            **build_client_options(settings),
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",  # so that offsets lost to retention are an error, never a silent skip
            fetch_max_wait_ms=TICK_MILLISECONDS,
            max_partition_fetch_bytes=2**18,
            session_timeout_ms=max(settings.patience // 2, _SHORTEST_SESSION),
            heartbeat_interval_ms=min(1000, settings.patience // 8),
            rebalance_timeout_ms=settings.patience,
            request_timeout_ms=2 * settings.patience,
            metadata_max_age_ms=settings.patience,
        )
        self.fetching = BatchFetcher(consumer, self.app.offsets.read)
        return consumer

    def on_crash(self, *_: object, **__: object) -> None:
        """This would print the error as it is. The worker logs it instead."""

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.fetching.rewind()
        await super().on_partitions_assigned(assigned, generation_id)


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}  # `BatchFetcher` seeks, after every assignment

    async def verify_all_partitions_active(self) -> None:
        """Faust would look for commits to Kafka, and there are none."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        app, thread = self.app, self._thread
        if not self.flow_active:
            await self.wait(self.can_resume_flow)
        try:
            batch = await thread.call_thread(thread.fetching.fetch_batch)
        except Exception as error:
            await app.handle_batch(error)
            return
        if batch and not batch.parts:
            await app.handle_batch(batch)
        elif batch:
            # A rebalance may drop the message. Then the next batch does not start at the stored offsets, and fails.
            carrier = TP(app.topic_name, min(batch.parts))
            app.batch_taken.clear()
            generation = app.consumer_generation_id
            yield (
                carrier,
                ConsumerMessage(*carrier, 0, 0.0, 0, [], None, batch, None, 0, 0, carrier, generation_id=generation),
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(app.batch_taken.wait(), 1)
        async with app.batch_lock:
            if app.must_rewind:
                app.must_rewind = False
                await thread.call_thread(thread.fetching.rewind)


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class BatchApp(faust.App):  # type: ignore[misc]
    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False

    def __init__(self, settings: Settings, offsets: StoredOffsets, group: str, handle: BatchHandler) -> None:
        super().__init__(
            group,
            broker=[f"kafka://{server}" for server in build_client_options(settings)["bootstrap_servers"]],
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            loop=asyncio.get_running_loop(),
        )
        self.settings, self.offsets, self.handle_batch = settings, offsets, handle
        self.topic_name = topic_name(settings, offsets.topic)
        self.batch_taken, self.batch_lock, self.must_rewind = asyncio.Event(), asyncio.Lock(), False

        @self.agent(self.topic(self.topic_name, acks=False), name=offsets.topic.value)  # type: ignore[untyped-decorator]
        async def agent(batches: Any) -> None:
            async for batch in batches:
                async with self.batch_lock:
                    self.batch_taken.set()
                    self.must_rewind |= not await handle(batch)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """There are no tables to keep."""
