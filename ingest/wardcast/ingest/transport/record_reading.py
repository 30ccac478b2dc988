"""Reads a batch of the events topic's records for one model, and sorts out what is to be published, kept and counted.

Most records are one simple Observation each, and those are read together as columns. Every other record, and any that
the columns decline, is read by itself, as the HTTP receiver would read it. So only that way is anything refused, or
kept for an unmapped code.

A record's *receipt time* is when the broker received it. Times are ms since the epoch, and `ALWAYS` and `NEVER` are
minus and plus infinity.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from wardcast.arrays import Ints
from wardcast.ingest.batch_reading import decode_simple_observations
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_splitting import MAX_EVENT_BYTES
from wardcast.ingest.items import EventItem
from wardcast.ingest.mapping.survey import EventNotes
from wardcast.ingest.transport.messages import (
    RECOVERED_HEADER,
    RESENT_HEADER,
    RESOURCE_KEY_HEADER,
    ItemScreen,
    decode_message,
)
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.records.events import NO_RECEIPT_TIME, DeadLetter, Event, UnmappedEvent
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, MINUTE, NEVER

_LOG_APPEND_TIME = 1
"""Kafka's code for a timestamp that the broker set, and not the publisher."""
_MAX_RECORDS_PER_RUN = 4000
_MAX_RUN_SPAN = MINUTE
"""A run's columns are all judged at its earliest receipt time, so they decline what came much later than that."""


@dataclass
class RecordsReading:
    """All that one model read in some records."""

    resources: list[ResourceBatch] = field(default_factory=list)  # in the order of the records
    dead_letters: list[DeadLetter] = field(default_factory=list)
    unmapped: list[UnmappedEvent] = field(default_factory=list)
    still_unmapped: list[UnmappedEvent] = field(default_factory=list)  # among the events that were sent again
    # What to count, of the events that came for the first time: the items, and the resources read as columns.
    items_to_count: list[EventItem] = field(default_factory=list)
    columns_to_count: list[ResourceBatch] = field(default_factory=list)
    latest_known_by_partition: dict[int, int] = field(default_factory=dict)  # when its latest fact became known

    def note_known_time(self, partition: int, known: int) -> None:
        """Take note that a fact from one of the events topic's partitions became known at this time."""
        self.latest_known_by_partition[partition] = max(known, self.latest_known_by_partition.get(partition, ALWAYS))


@dataclass(frozen=True)
class RecordReader:
    """Reads aiokafka's records for the model at `model_index` among the `readers`.

    Under the events clock it has a `guard`, since one mistyped year would move the clock for everyone. Under the wall
    clock it has none, and refuses what is dated far ahead of its receipt time or, failing that, of `now`.
    """

    readers: SiteReaders
    model_index: int
    guard: ClockGuard | None
    now: int

    @property
    def _screen(self) -> ItemScreen | None:
        return self.guard.refuse_outliers if self.guard else None

    def read(self, records: Sequence[Any]) -> RecordsReading:
        """Return what some records hold, read in the order given."""
        reading = RecordsReading()
        receipt_times = np.array([read_receipt_time(record) for record in records], np.int64)
        for run in _split_into_runs(receipt_times):
            self._read_run(records[run], receipt_times[run], reading)
        return reading

    def _read_run(self, records: Sequence[Any], receipt_times: Ints, reading: RecordsReading) -> None:
        """Add to `reading` some records that came at about the same time. A record's *place* is its index in these."""
        plain, plain_places, is_simple = self._read_columns(records, receipt_times)
        reading.columns_to_count.append(plain)
        partitions = plain.rows["arrival"][:, 1]
        for partition in np.unique(partitions).tolist():
            reading.note_known_time(partition, int(plain.rows["known"][partitions == partition].max()))

        others: list[Resource] = []
        other_places: list[int] = []
        guarded_count = 0  # how many of the plain resources the guard has seen, since it must see all in order
        for earlier_count, place in enumerate(np.delete(np.arange(len(records)), plain_places).tolist()):
            plain_count = place - earlier_count
            if self.guard and plain_count > guarded_count:
                self.guard.accept_plain(plain[guarded_count:plain_count])
                guarded_count = plain_count
            resources = self._read_record(records[place], int(receipt_times[place]), is_simple[place], reading)
            others += resources
            other_places += [place] * len(resources)
        if self.guard:
            self.guard.accept_plain(plain[guarded_count:])

        resources_in_run = ResourceBatch.concatenate([plain, ResourceBatch.from_resources(others)])
        if others and len(plain):
            resources_in_run = resources_in_run.take(np.append(plain_places, other_places).argsort(kind="stable"))
        reading.resources.append(resources_in_run)

    def _read_columns(self, records: Sequence[Any], receipt_times: Ints) -> tuple[ResourceBatch, Ints, list[bool]]:
        """Return the resources that need no closer look, their places, and which records are simple Observations."""
        reader = self.readers.readers[self.model_index]
        bodies = [
            record.value if record.value and not record.headers and len(record.value) <= MAX_EVENT_BYTES else b""
            for record in records
        ]
        columns = decode_simple_observations(reader.decoder, bodies)
        if self.guard:
            now, cutoff = NEVER, self.guard.surely_accepted_until
        else:
            now, cutoff = int(np.where(receipt_times, receipt_times, self.now).min()), NEVER
        taken = reader.read_columns(columns, now, cutoff, self.readers.is_surely_not_kept)
        plain = taken.resources
        places = taken.places

        arrivals = plain.rows["arrival"]
        arrivals[:, 0] = receipt_times[places]
        arrivals[:, 1] = np.array([record.partition for record in records])[places]
        arrivals[:, 2] = np.array([record.offset for record in records])[places]
        arrivals[:, 3] = 0  # the resource's index in its event
        is_simple = np.zeros(len(records), np.bool_)
        is_simple[columns.places] = True
        return plain, places, is_simple.tolist()

    def _read_record(self, record: Any, received: int, is_simple: bool, reading: RecordsReading) -> list[Resource]:
        """Return one record's resources, and add to `reading` what else it gives."""
        clock = NEVER if self.guard else received or self.now  # a time far ahead of this is refused
        if resent_event := _to_resent_event(record):
            if not self.guard and RECOVERED_HEADER in dict(record.headers):
                clock = resent_event.received or clock
            resources = self._reread_event(resent_event, clock, reading)
        else:
            resources = self._read_new_event(_to_event(record, received), clock, is_simple, reading)
        for resource in resources:
            _, last_known = resource.known_time_range()
            reading.note_known_time(record.partition, last_known)
        return resources

    def _read_new_event(self, event: Event, clock: int, is_simple: bool, reading: RecordsReading) -> list[Resource]:
        reader = self.readers.readers[self.model_index]
        if is_simple:  # the other models' relays may read it as columns, and so never come for a shared copy
            message = decode_message(reader.decoder, event, is_shared=False)
        else:
            message = self.readers.shared_decoder.decode(event)
        with EventNotes() as notes:
            event_reading = message.read(reader, clock).apply_screen(self._screen)
        resources = event_reading.resources()
        reading.items_to_count += event_reading.items
        letter = event_reading.to_dead_letter()
        if letter.refusals:
            reading.dead_letters.append(letter)
        if unmapped := self.readers.select_to_keep(event, notes, resources):
            reading.unmapped.append(unmapped)
        return resources

    def _reread_event(self, event: Event, clock: int, reading: RecordsReading) -> list[Resource]:
        rereading = self.readers.reread(self.model_index, event, clock, self._screen)
        reading.dead_letters.append(rereading.letter)  # even with no refusals, since that deletes the stored one
        if rereading.unmapped:
            reading.still_unmapped.append(rereading.unmapped)
        return rereading.resources


def read_receipt_time(record: Any) -> int:
    """Return when the broker received a Kafka record, or `NO_RECEIPT_TIME` if it bears only its publisher's time.

    Such a record dates from before the topic was set to use the broker's time. It holds the watermark back until its
    partition has caught up.
    """
    return int(record.timestamp) if record.timestamp_type == _LOG_APPEND_TIME else NO_RECEIPT_TIME


def _split_into_runs(receipt_times: Ints) -> Iterator[slice]:
    """Yield consecutive stretches of records, each received within about a minute of its first."""
    start = 0
    while start < len(receipt_times):
        times = receipt_times[start : start + _MAX_RECORDS_PER_RUN]
        is_far = np.abs(times - times[0]) > _MAX_RUN_SPAN
        count = int(is_far.argmax()) if is_far.any() else len(times)
        yield slice(start, start + count)
        start += count


def _to_event(record: Any, received: int) -> Event:
    """Return the event in a Kafka record."""
    key = dict(record.headers).get(RESOURCE_KEY_HEADER)
    return Event(
        where=f"{record.topic} partition {record.partition} offset {record.offset}",
        body=record.value or b"",
        key=key.decode(errors="replace") if key else None,
        arrival=(received, record.partition, record.offset),
    )


def _to_resent_event(record: Any) -> Event | None:
    """Return the event as it first came, if the record is a dead letter that was sent again. Otherwise return None."""
    if record.headers and (encoded_event := dict(record.headers).get(RESENT_HEADER)):
        with suppress(DecodeError):
            return replace(msgpack.decode(encoded_event, type=Event), body=record.value or b"")
    return None
