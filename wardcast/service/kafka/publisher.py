"""Publishes messages to one Kafka topic, and tells the caller when the brokers have acknowledged them."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock, Thread
from typing import Any, NamedTuple

from kafka import KafkaProducer
from kafka.errors import KafkaError

from wardcast.records.times import SECOND
from wardcast.service.kafka.connection import build_client_options, connect_client
from wardcast.service.kafka.topics import MAX_MESSAGE_BYTES, topic_name
from wardcast.service.settings import Settings

_BATCH_BYTES = 2**20
_CLOSE_WAIT_SECONDS = 0.5


class OutgoingMessage(NamedTuple):
    """A Kafka record to publish. If it names no partition, the producer chooses one, by the key if there is one."""

    value: bytes
    key: bytes | None = None
    partition: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class KafkaPublisher:
    """An idempotent producer that waits for every in-sync replica. It connects on first use, and after a failure.

    `topic` is the name without its prefix, such as `events`. A message waits up to `linger_ms` for others to share
    its request, and fails if it is not acknowledged within `WARDCAST_PATIENCE`, the lag that the service tolerates.
    """

    def __init__(self, settings: Settings, topic: str, *, linger_ms: int = 0) -> None:
        self._topic = topic_name(settings, topic)
        self._timeout_ms = settings.patience
        self._options = build_client_options(settings) | {
            "acks": "all",
            "enable_idempotence": True,
            "allow_auto_create_topics": False,
            "compression_type": "zstd",
            "batch_size": _BATCH_BYTES,
            "linger_ms": linger_ms,
            "max_request_size": MAX_MESSAGE_BYTES,
            "bootstrap_timeout_ms": self._timeout_ms // 2,
            "max_block_ms": self._timeout_ms // 2,
            "request_timeout_ms": self._timeout_ms // 2,
            "delivery_timeout_ms": self._timeout_ms,
            "reconnect_backoff_max_ms": SECOND,
            "metrics_enabled": False,
        }
        self._producer: KafkaProducer | None = None
        self._producer_lock = Lock()
        self._producer_has_failed = False

    def send(self, message: OutgoingMessage) -> Future[None]:
        """Start publishing a message. Return a future that ends when the brokers have it, or with the error."""
        acknowledged: Future[None] = Future()
        acknowledged.set_running_or_notify_cancel()  # so that no waiter can cancel it

        def on_success(_: Any) -> None:
            acknowledged.set_result(None)

        def on_failure(error: Exception) -> None:
            self._producer_has_failed = True
            acknowledged.set_exception(error)

        producer = self._ensure_producer()
        delivery = producer.send(self._topic, message.value, message.key, list(message.headers), message.partition)
        delivery.add_callback(on_success).add_errback(on_failure)
        return acknowledged

    def send_all(self, messages: Iterable[OutgoingMessage]) -> None:
        """Publish messages, and return once the brokers have them all. If it raises, they may have any of them."""
        producer = self._ensure_producer()
        try:
            deliveries = [
                producer.send(self._topic, message.value, message.key, list(message.headers), message.partition)
                for message in messages
            ]
            producer.flush(self._timeout_ms / SECOND)
            for delivery in deliveries:
                delivery.get(timeout=0)  # raises if this message failed
        except BaseException:
            self._producer_has_failed = True
            raise

    def close(self) -> None:
        """Close the producer, waiting half a second at most.

        Closing waits for unsent messages, which after a failure lasts until they time out. So it goes on in a thread.
        """
        producer = self._producer
        if not producer:
            return
        self._producer = None
        closer = Thread(target=_close_producer, args=(producer, 2 * self._timeout_ms / SECOND), daemon=True)
        closer.start()
        closer.join(_CLOSE_WAIT_SECONDS)

    def _ensure_producer(self) -> KafkaProducer:
        """Return the producer, connecting if need be. A failed one may have lost its sequence, so is replaced."""
        with self._producer_lock:
            if self._producer_has_failed:
                self.close()
                self._producer_has_failed = False
            if not self._producer:
                self._producer = connect_client(KafkaProducer, **self._options)
            return self._producer


def _close_producer(producer: KafkaProducer, timeout_seconds: float) -> None:
    with suppress(KafkaError):
        producer.close(timeout_seconds)
