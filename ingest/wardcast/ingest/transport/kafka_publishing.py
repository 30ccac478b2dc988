"""Puts events on the Kafka events topic, with their bodies as they were sent. `KafkaRelay` reads them from there."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import count

from msgspec import msgpack, structs

from wardcast.ingest.items import resources_of
from wardcast.ingest.transport.messages import RECOVERED_HEADER, RESENT_HEADER, RESOURCE_KEY_HEADER, EventReading
from wardcast.records.events import Event
from wardcast.service.kafka.bulk_publisher import BulkPublisher
from wardcast.service.kafka.publisher import KafkaPublisher, OutgoingMessage

_MAX_BATCH_EVENTS = 2000
_MAX_BATCH_BYTES = 900_000
_BATCHES_PER_SECOND = 20
"""Under a rate limit, batches are made small enough for about this many to go each second."""
_MIN_PAUSE_SECONDS = 0.002
"""The pause before a batch, which gives it a later time of receipt than the batch before."""


def publish_reading(publisher: KafkaPublisher, readings: Sequence[EventReading]) -> Future[None]:
    """Publish a live event, and return a future that resolves once the brokers have it.

    It is published once, however many models read it. Their `readings` serve only to choose the message's key. A
    refused event is published too, since it is the relay that stores those, as dead letters.
    """
    event = readings[0].event
    # The key sends all versions of a resource to one partition, so that one broker's clock orders them.
    resources = (resource for reading in readings for item in reading.items for resource in resources_of(item))
    key = next((resource.key.encode() for resource in resources), None)
    headers = [(RESOURCE_KEY_HEADER, event.key.encode())] if event.key else []
    return publisher.send(OutgoingMessage(event.body, key=key, headers=headers))


def republish_events(publisher: KafkaPublisher, events: Iterable[Event], *, are_recovered: bool = False) -> None:
    """Publish stored events again, each with a header that says where and when it first arrived.

    They go through the events topic so that a recovery can read them again like any other event. `are_recovered`
    says that they were not refused, but kept for an unmapped code.
    """

    def to_message(event: Event) -> OutgoingMessage:
        event_without_body = msgpack.encode(structs.replace(event, body=b""))
        headers = [(RESENT_HEADER, event_without_body)]
        if are_recovered:
            headers.append((RECOVERED_HEADER, b"1"))
        return OutgoingMessage(event.body, headers=headers)

    publisher.send_all(map(to_message, events))


def publish_in_order(
    publisher: BulkPublisher,
    partitions: int,
    events: Iterable[bytes],
    rate: float | None = None,
    acknowledged: Callable[[int], None] = lambda done: None,
) -> int:
    """Publish event bodies so that their times of receipt follow their order, and return how many there were.

    Kafka keeps order only within a partition. So each batch goes to one of the topic's `partitions`, in rotation, and
    the next is not sent until the brokers have it. `rate` is the most events to send a second. After each batch,
    `acknowledged` is called with the total so far.
    """
    max_events = _MAX_BATCH_EVENTS
    if rate:
        max_events = min(max_events, max(1, int(rate / _BATCHES_PER_SECOND)))
    remaining = iter(events)
    published_count = 0
    started_at = time.monotonic()
    for batch_number in count(random.randrange(partitions)):
        bodies = _take_batch(remaining, max_events)
        if not bodies:
            break
        seconds_until_due = started_at + published_count / rate - time.monotonic() if rate else 0
        time.sleep(max(_MIN_PAUSE_SECONDS, seconds_until_due))
        publisher.send_batch(bodies, partition=batch_number % partitions)
        published_count += len(bodies)
        acknowledged(published_count)
    return published_count


def _take_batch(bodies: Iterator[bytes], max_events: int) -> list[bytes]:
    """Take bodies from the iterator until there are `max_events`, or they pass `_MAX_BATCH_BYTES`."""
    batch = []
    size_bytes = 0
    for body in bodies:
        batch.append(body)
        size_bytes += len(body)
        if len(batch) == max_events or size_bytes > _MAX_BATCH_BYTES:
            break
    return batch
