"""The ingest worker: batches of events in, facts and marks out."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.transport.intake_counter import IntakeCounter
from wardcast.ingest.transport.messages import RESENT_HEADER, RESOURCE_KEY_HEADER, read_message, reread_dead_letter
from wardcast.records.events import NO_RECEIPT_TIME, DeadLetter, Event
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, NEVER, SECOND, wall_clock_time
from wardcast.service.kafka import fact_messages
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.kafka.publisher import KafkaPublisher, OutgoingMessage
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.partitions import PartitionProgress
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import batched, checksum

_RESOURCES_A_MESSAGE = 1000
_LOG_APPEND_TIME = 1
_BUSY_FOR = 2 * SECOND
_IDLE_TICK = SECOND // 2
_SKEW = 100
"""Milliseconds by which a publisher's messages to different partitions may overtake each other."""


class KafkaRelay:
    def __init__(
        self,
        reader: EventReader,
        tally: IntakeCounter,
        offsets: StoredOffsets,
        facts: KafkaPublisher,
        partitions: int,
        *,
        use_wall_clock: bool,
    ) -> None:
        self._reader, self._tally, self._offsets, self._facts = reader, tally, offsets, facts
        self._partitions, self._wall = partitions, use_wall_clock
        self._screen = None if use_wall_clock else ClockGuard(offsets.store, offsets.stored_model).refuse_outliers
        self._committed_at = self._busy_at = ALWAYS
        # When we looked, and the latest known time that any worker had read by then.
        self._latest: deque[tuple[int, int]] = deque(maxlen=20)

    def handle(self, batch: ConsumerBatch) -> None:
        """Pass a batch's facts on.

        1. Read the events.
        2. Publish their facts, and wait for the brokers.
        3. Commit the offsets with the dead letters, if no other worker has moved them.
        4. Publish a mark of how far all the workers have come.

        A failure after step 2 publishes the same facts again. They carry their arrival, so a repeat changes nothing.
        """
        now = wall_clock_time()
        if batch.advances_offsets:
            self._busy_at = now
        elif now - self._busy_at > _BUSY_FOR and 0 <= now - self._committed_at < _IDLE_TICK:
            return
        resources, letters, reached = self._read(batch, now)
        self._facts.send_all(self._messages(resources))

        offsets = self._offsets
        with offsets.store.write() as connection:
            locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, offsets.stored_model.id, shared=True)
            own, others = offsets.claim(connection, batch)
            own = [self._moved(row, batch, *reached[row.number]) for row in own]
            offsets.save(connection, own)
            dead_letters.save(connection, offsets.stored_model.id, letters)

        rows, self._committed_at = sorted(own + others, key=lambda row: row.number), wall_clock_time()
        latest = max(row.time for row in rows)
        if not self._wall and (not self._latest or latest > self._latest[-1][1]):
            self._busy_at = self._committed_at
            self._latest.append((self._committed_at, latest))
        mark = fact_messages.WatermarkMessage(
            min(r.time for r in rows), min(r.received for r in rows), [r.position for r in rows]
        )
        value = fact_messages.encode_message(offsets.epoch, mark)
        self._facts.send_all(OutgoingMessage(value, partition=number) for number in range(self._partitions))

    def _read(
        self, batch: ConsumerBatch, now: int
    ) -> tuple[list[Resource], list[DeadLetter], dict[int, tuple[int, int]]]:
        """Also return, for each partition, its last receipt and its latest known time."""
        resources, letters, reached, items = [], [], {}, []
        for number, part in batch.parts.items():
            received = known = ALWAYS
            for record in part.records:
                received = _received(record)
                limit = (received or now) if self._wall else NEVER
                if resent := _resent(record):
                    own, letter = reread_dead_letter(self._reader, resent, limit, self._screen)
                    letters.append(letter)
                else:
                    reading = read_message(self._reader, _event(record, received), limit).apply_screen(self._screen)
                    own = reading.resources()
                    items += reading.items
                    if (letter := reading.to_dead_letter()).refusals:
                        letters.append(letter)
                resources += own
                for resource in own:
                    known = max(known, resource.known_time_range()[1])
            reached[number] = min(received or ALWAYS, now), known
        self._tally.count_items(items)
        return resources, letters, reached

    def _messages(self, resources: Sequence[Resource]) -> Iterator[OutgoingMessage]:
        by_patient = defaultdict(list)
        for resource in resources:
            by_patient[resource.patient or resource.key].append(resource)
        for patient, own in by_patient.items():
            for some in batched(own, _RESOURCES_A_MESSAGE):
                value = fact_messages.encode_message(self._offsets.epoch, fact_messages.FactsMessage(some))
                yield OutgoingMessage(value, patient.encode(), checksum(patient) % self._partitions)

    def _moved(self, row: PartitionProgress, batch: ConsumerBatch, received: int, known: int) -> PartitionProgress:
        """Work out how far the clock may go without passing an event that this partition still holds."""
        if batch.parts[row.number].is_caught_up:
            received = max(received, batch.end_offsets_read_at)
            # It holds nothing that was sent before what other partitions had given by then.
            known = max([known, *(time for seen, time in self._latest if seen + _SKEW <= batch.end_offsets_read_at)])
        received = max(row.received, received)
        return replace(row, received=received, time=max(row.time, received if self._wall else known))


def _received(record: Any) -> int:
    """A message from before the topic took the broker's time holds the clock until its partition has caught up."""
    return int(record.timestamp) if record.timestamp_type == _LOG_APPEND_TIME else NO_RECEIPT_TIME


def _event(record: Any, received: int) -> Event:
    key = dict(record.headers).get(RESOURCE_KEY_HEADER)
    return Event(
        f"{record.topic} partition {record.partition} offset {record.offset}",
        record.value or b"",
        key.decode(errors="replace") if key else None,
        (received, record.partition, record.offset),
    )


def _resent(record: Any) -> Event | None:
    if record.headers and (first := dict(record.headers).get(RESENT_HEADER)):
        with suppress(DecodeError):
            return replace(msgpack.decode(first, type=Event), body=record.value or b"")
    return None
