"""A Faust app whose agent is handed whole batches, read from the offsets in the store.

Faust is the stream-processing library that runs the Kafka consumer group. Its own consumer reads aborted
transactions, starts from offsets kept in Kafka, and spends more on passing each message to an agent than Wardcast
spends on applying it. The subclasses here change those three things. Their methods override Faust's.

`KafkaWorker` starts a `BatchApp`. Each batch then goes from `BatchFetcher`, on Faust's consumer thread, through
`_BatchConsumer.getmany`, which wraps it as a single Faust message, to the agent, which calls the worker's handler.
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
from wardcast.store.feeds.partitions import TopicKind

BatchHandler = Callable[[ConsumerBatch | Exception], Awaitable[bool]]
"""Takes a batch, or the error that stopped one from being fetched.

It returns True to read on from the batch's end, or False to go back to the offsets in the store.
"""

_MIN_SESSION_TIMEOUT = 6 * SECOND
"""A stock broker's `group.min.session.timeout.ms`. It refuses a group member that asks for less."""
_MAX_PARTITION_FETCH_BYTES = 256 * 1024
_HANDOVER_WAIT_SECONDS = 1
"""How long the consumer waits for the agent to take a batch, before it fetches the next."""


class _BatchConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    """The thread that talks to the brokers. It owns the aiokafka consumer, and the `BatchFetcher` that reads it."""

    def _create_worker_consumer(self, transport: object) -> AIOKafkaConsumer:
        settings = self.app.settings
        patience = settings.patience  # the lag that is tolerated, in ms
        consumer = AIOKafkaConsumer(
            **build_client_options(settings),
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",  # so that offsets lost to retention are an error, never a silent skip
            fetch_max_wait_ms=TICK_MILLISECONDS,
            max_partition_fetch_bytes=_MAX_PARTITION_FETCH_BYTES,
            session_timeout_ms=max(patience // 2, _MIN_SESSION_TIMEOUT),
            heartbeat_interval_ms=min(SECOND, patience // 8),
            rebalance_timeout_ms=patience,
            request_timeout_ms=2 * patience,
            metadata_max_age_ms=patience,
        )
        offsets = self.app.offsets
        self.batch_fetcher = BatchFetcher(
            consumer, offsets.read, target_seconds=patience / SECOND / 8, reads_events=offsets.topic == TopicKind.EVENTS
        )
        return consumer

    def on_crash(self, *_: object, **__: object) -> None:
        """Do nothing. Faust would print the error's message, which may hold patient data. The worker logs it safely."""

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        """Go back to the stored offsets after a rebalance, since another worker may have moved them."""
        self.batch_fetcher.rewind()
        await super().on_partitions_assigned(assigned, generation_id)


class _BatchConsumer(driver.Consumer):  # type: ignore[misc]
    """Gives Faust one message for each batch, and keeps no offsets in Kafka."""

    def _new_consumer_thread(self) -> _BatchConsumerThread:
        return _BatchConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Do nothing. `BatchFetcher` seeks to the stored offsets, after every assignment."""
        return {}

    async def verify_all_partitions_active(self) -> None:
        """Do nothing. Faust would look for commits to Kafka, and there are none."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        """Fetch one batch, yield it for the agent, and rewind if the handler asks for that. Faust loops on this."""
        app = self.app
        thread = self._thread
        if not self.flow_active:  # Faust pauses the flow during a rebalance
            await self.wait(self.can_resume_flow)
        try:
            batch = await thread.call_thread(thread.batch_fetcher.fetch_batch)
        except Exception as error:
            await app.handle_batch(error)
            return

        if batch and not batch.parts:
            # This worker owns no partition for a message to come from. The handler must still learn that it is alive.
            await app.handle_batch(batch)
        elif batch:
            # A rebalance may drop the message. Then the next batch does not start at the stored offsets, and fails.
            partition = TP(app.topic_name, min(batch.parts))
            app.batch_taken.clear()
            yield partition, _wrap_as_message(batch, partition, app.consumer_generation_id)
            with suppress(TimeoutError):
                await asyncio.wait_for(app.batch_taken.wait(), _HANDOVER_WAIT_SECONDS)

        async with app.batch_lock:  # waits for the agent to finish its batch
            if app.must_rewind:
                app.must_rewind = False
                await thread.call_thread(thread.batch_fetcher.rewind)


def _wrap_as_message(batch: ConsumerBatch, partition: TP, generation_id: int) -> ConsumerMessage:
    """Return a Faust message whose value is the whole batch. Any partition that the worker owns can carry it."""
    return ConsumerMessage(
        topic=partition.topic,
        partition=partition.partition,
        offset=0,
        timestamp=0.0,
        timestamp_type=0,
        headers=[],
        key=None,
        value=batch,
        checksum=None,
        serialized_key_size=0,
        serialized_value_size=0,
        tp=partition,
        generation_id=generation_id,
    )


class _BatchTransport(driver.Transport):  # type: ignore[misc]
    Consumer = _BatchConsumer


class BatchApp(faust.App):  # type: ignore[misc]
    """Reads the topic of `offsets` as a member of the consumer group `group`, and calls `handle` with each batch."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        """Starts Faust without its producer, since `KafkaPublisher` does all the publishing."""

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
        self.settings = settings
        self.offsets = offsets
        self.handle_batch = handle
        self.topic_name = topic_name(settings, offsets.topic)
        # These three keep the consumer in step with the agent.
        self.batch_taken = asyncio.Event()  # set once the agent has begun the latest batch
        self.batch_lock = asyncio.Lock()  # held while the agent handles a batch
        self.must_rewind = False  # a batch did not commit, so the next must start from the stored offsets

        @self.agent(self.topic(self.topic_name, acks=False), name=offsets.topic.value)  # type: ignore[untyped-decorator]
        async def agent(batches: Any) -> None:
            async for batch in batches:
                async with self.batch_lock:
                    self.batch_taken.set()
                    can_read_on = await handle(batch)
                    if not can_read_on:
                        self.must_rewind = True

    def _new_transport(self) -> _BatchTransport:
        return _BatchTransport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Do nothing. Faust would make folders for its tables, and this app has none."""
