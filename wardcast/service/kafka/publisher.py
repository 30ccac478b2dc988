"""Publishes to one topic, and tells when the brokers have each message."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock, Thread
from typing import NamedTuple

from kafka import KafkaProducer
from kafka.errors import KafkaError

from wardcast.records.times import SECOND
from wardcast.service.kafka.connection import build_client_options, connect_client
from wardcast.service.kafka.topics import MAX_MESSAGE_BYTES, topic_name
from wardcast.service.settings import Settings


class OutgoingMessage(NamedTuple):
    value: bytes
    key: bytes | None = None
    partition: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class KafkaPublisher:
    def __init__(self, settings: Settings, topic: str, *, linger_ms: int = 0) -> None:
        """A message waits up to `linger` milliseconds for others to share its request."""
        self._topic, self._timeout = topic_name(settings, topic), settings.patience
        self._options = build_client_options(settings) | {
            "acks": "all",
            "enable_idempotence": True,
            "allow_auto_create_topics": False,
            "compression_type": "zstd",
            "batch_size": 2**20,
            "linger_ms": linger_ms,
            "max_request_size": MAX_MESSAGE_BYTES,
            "bootstrap_timeout_ms": self._timeout // 2,
            "max_block_ms": self._timeout // 2,
            "request_timeout_ms": self._timeout // 2,
            "delivery_timeout_ms": self._timeout,
            "reconnect_backoff_max_ms": SECOND,
            "metrics_enabled": False,
        }
        self._lock, self._failed = Lock(), False
        self._producer: KafkaProducer | None = None

    def send(self, message: OutgoingMessage) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def failed(error: Exception) -> None:
            self._failed = True
            done.set_exception(error)

        value, key, partition, headers = message
        sent = self._current().send(self._topic, value, key, list(headers), partition)
        sent.add_callback(lambda _: done.set_result(None)).add_errback(failed)
        return done

    def send_all(self, messages: Iterable[OutgoingMessage]) -> None:
        """Return once the brokers have every message. If it raises, they may have any of them."""
        producer = self._current()
        try:
            sent = [producer.send(self._topic, m.value, m.key, list(m.headers), m.partition) for m in messages]
            producer.flush(self._timeout / SECOND)
            for one in sent:
                one.get(0)
        except BaseException:
            self._failed = True
            raise

    def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            # Closing waits for what is unsent, which after a failure lasts until it times out.
            (closer := Thread(target=_close, args=(producer, 2 * self._timeout / SECOND), daemon=True)).start()
            closer.join(0.5)

    def _current(self) -> KafkaProducer:
        """A producer that has failed may have lost its place in its sequence, so it is replaced."""
        with self._lock:
            if self._failed:
                self.close()
                self._failed = False
            self._producer = self._producer or connect_client(KafkaProducer, **self._options)
            return self._producer


def _close(producer: KafkaProducer, seconds: float) -> None:
    with suppress(KafkaError):
        producer.close(seconds)
