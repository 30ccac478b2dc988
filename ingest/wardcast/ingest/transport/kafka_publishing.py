"""Puts events on the events topic, as they were sent."""

import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import count

from msgspec import msgpack, structs

from wardcast.ingest.transport.messages import RESENT_HEADER, RESOURCE_KEY_HEADER, EventReading
from wardcast.records.events import Event
from wardcast.service.kafka.publisher import KafkaPublisher, OutgoingMessage

_EVENTS_A_TURN = 500
_BYTES_A_TURN = 2**20


def publish_reading(publisher: KafkaPublisher, reading: EventReading) -> Future[None]:
    """Publish a request's event, even if it is refused: the workers keep the dead letters."""
    event, resources = reading.event, reading.resources()
    key = resources[0].key.encode() if resources else None  # keeps a resource's versions on one broker's clock
    return publisher.send(
        OutgoingMessage(event.body, key, None, [(RESOURCE_KEY_HEADER, event.key.encode())] if event.key else [])
    )


def republish_dead_letters(publisher: KafkaPublisher, events: Iterable[Event]) -> None:
    """Dead letters go through the events topic, so that a recovery can read them again like any other event."""
    headers = ((event.body, [(RESENT_HEADER, msgpack.encode(structs.replace(event, body=b"")))]) for event in events)
    publisher.send_all(OutgoingMessage(body, headers=own) for body, own in headers)


def publish_in_order(
    publisher: KafkaPublisher,
    partitions: int,
    events: Iterable[bytes],
    rate: float | None = None,
    acknowledged: Callable[[int], None] = lambda done: None,
) -> int:
    """Publish to one partition at a time, so that times of receipt follow the events' order. Return how many."""
    most = min(_EVENTS_A_TURN, max(1, int(rate / 20))) if rate else _EVENTS_A_TURN
    remaining, done, began = iter(events), 0, time.monotonic()
    for turn in count(random.randrange(partitions)):
        messages, size = [], 0
        for event in remaining:
            messages.append(OutgoingMessage(event, partition=turn % partitions))
            if len(messages) == most or (size := size + len(event)) > _BYTES_A_TURN:
                break
        if not messages:
            break
        time.sleep(max(0.002, began + done / rate - time.monotonic() if rate else 0))  # receipts differ by turn
        publisher.send_all(messages)
        acknowledged(done := done + len(messages))
    return done
