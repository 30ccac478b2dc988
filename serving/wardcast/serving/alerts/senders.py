"""The ways to send one change to an alert: a signed webhook, or Kafka."""

import hmac
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import NamedTuple

import httpx
import msgspec

from wardcast.records.times import SECOND
from wardcast.service.background.periodic import run_periodically
from wardcast.service.settings import Settings
from wardcast.store.alerting.alerts import AlertChange

_UNAVAILABLE = (408, 429, 502, 503, 504)
"""These speak of the receiver. Any other answer may be about the one message."""


class DeliveryFailure(NamedTuple):
    problem: str  # for logs and operators, so it quotes neither the message nor the address
    is_refusal: bool = False  # the receiver is up, and may take other messages
    retry_after: int = 0  # milliseconds for which it asks to be left alone


AlertSender = Callable[[AlertChange], DeliveryFailure | None]
"""Returns None once the destination has the change. It may also fail by raising."""


def sign_webhook(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    """Sign a message as the Standard Webhooks specification has it."""
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{b64encode(digest).decode()}"


def post_webhook(client: httpx.Client, url: str, keys: Sequence[bytes], change: AlertChange) -> DeliveryFailure | None:
    """Post a change with one signature for each key. Only a 2xx is a success."""
    body = msgspec.json.encode(change)
    timestamp = int(time.time())
    headers = {
        "content-type": "application/json",
        "webhook-id": change.id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(sign_webhook(key, change.id, timestamp, body) for key in keys),
    }
    with client.stream("POST", url, content=body, headers=headers) as response:
        if response.is_success:
            return None
        problem = f"HTTP {response.status_code}"
        if response.status_code not in _UNAVAILABLE:
            return DeliveryFailure(problem, is_refusal=True)
        seconds = response.headers.get("retry-after", "")
        return DeliveryFailure(problem, retry_after=int(seconds) * SECOND if seconds.isdecimal() else 0)


@contextmanager
def open_kafka_sender(settings: Settings) -> Iterator[AlertSender]:
    from wardcast.service.kafka.publisher import KafkaPublisher, OutgoingMessage
    from wardcast.service.kafka.topics import ALERTS_TOPIC, open_topic_admin

    @cache
    def ensure_topic() -> None:
        with open_topic_admin(settings) as topics:
            topics.ensure_topic(ALERTS_TOPIC)

    def send(change: AlertChange) -> None:
        ensure_topic()
        headers = [("id", change.id.encode())]
        publisher.send_all([OutgoingMessage(msgspec.json.encode(change), change.alert.id.encode(), headers=headers)])

    with (
        closing(KafkaPublisher(settings, ALERTS_TOPIC)) as publisher,
        run_periodically(1, ensure_topic, "The alerts topic could not be made."),
    ):
        yield send
