"""The worker behind `wardcast run ingest`: reads raw events from one Kafka topic, and publishes their facts to another.

A *fact* is one value of a variable of the model, and its *known time* is when it became available, such as when a
result was reported. The updaters (the workers that score patients and learn) consume the facts topic. Refused events go
to the store, as dead letters. After each batch the relay also publishes a *watermark*: the time up to which every
partition of the events topic has been read. The updaters move the model's clock, its idea of now, no further than the
watermark, so they never close a time step while one of its events still waits in a slow partition.

Under the wall clock, the watermark follows the times at which the broker received the events. Under the events clock,
which is for feeding in recorded data, it follows the times written in the events. All times are ms since the epoch, and
`ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from wardcast.arrays import Ints
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.transport.intake_counter import IntakeCounter
from wardcast.ingest.transport.record_reading import RecordReader, RecordsReading, read_receipt_time
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import ALWAYS, SECOND, wall_clock_time
from wardcast.service.kafka import fact_messages
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.kafka.publisher import KafkaPublisher, OutgoingMessage
from wardcast.store.feeds import dead_letters, unmapped_events
from wardcast.store.feeds.partitions import PartitionProgress
from wardcast.store.sql import locks
from wardcast.store.sql.bulk import checksum

_MAX_RESOURCES_PER_MESSAGE = 1000
_IDLE_AFTER = 2 * SECOND
"""A relay that has seen no progress for this long is idle."""
_IDLE_COMMIT_INTERVAL = SECOND // 2
"""How often an idle relay still commits and publishes a watermark."""
_MAX_PUBLISH_SKEW = 100
"""Milliseconds by which a publisher's messages to different partitions may overtake each other."""


class _EventTimeSample(NamedTuple):
    """The latest known time that any worker had read, and the wall-clock time at which this worker saw that."""

    seen_at: int
    latest_known: int


class KafkaRelay:
    """Turns batches of the events topic into messages on the facts topic. The Kafka worker calls `handle` for each."""

    def __init__(
        self,
        get_readers: Callable[[], SiteReaders],
        model_index: int,
        counter: IntakeCounter,
        offsets: StoredOffsets,
        facts_publisher: KafkaPublisher,
        facts_partition_count: int,
        *,
        use_wall_clock: bool,
    ) -> None:
        """`get_readers` returns the readers that are in force, of which the one at `model_index` is this relay's."""
        self._get_readers = get_readers
        self._model_index = model_index
        self._counter = counter
        self._offsets = offsets
        self._facts_publisher = facts_publisher
        self._facts_partition_count = facts_partition_count
        self._use_wall_clock = use_wall_clock
        self._guard = None if use_wall_clock else ClockGuard(offsets.store, offsets.stored_model)
        self._last_commit_at = ALWAYS
        self._last_progress_at = ALWAYS
        self._event_time_samples: deque[_EventTimeSample] = deque(maxlen=20)  # filled only under the events clock

    def handle(self, batch: ConsumerBatch) -> None:
        """Publish the facts in a batch of events, and commit its offsets. An empty batch can still move the watermark.

        1. Read the events.
        2. Publish their facts, and wait for the brokers.
        3. Commit the offsets with the dead letters and the events to keep, if no other worker has moved them.
        4. Publish a watermark that says how far all the workers have come.

        A failure after step 2 publishes the same facts again. Each carries its event's receipt time, partition and
        offset, so a repeat changes nothing.
        """
        now = wall_clock_time()
        if batch.advances_offsets:
            self._last_progress_at = now
        elif self._can_skip_empty_batch(now):
            return
        reading = self._read_events(batch, now)
        if reading.resources:
            self._facts_publisher.send_all(self._build_fact_messages(ResourceBatch.concatenate(reading.resources)))
        partitions = self._commit(batch, reading, now)
        self._counter.count_items(reading.items_to_count, reading.columns_to_count)  # a batch that fails is read again
        self._last_commit_at = wall_clock_time()
        if not self._use_wall_clock:
            self._sample_event_time(partitions)
        self._publish_watermark(partitions)

    def _can_skip_empty_batch(self, now: int) -> bool:
        """Return whether the relay is idle and has only just committed."""
        is_idle = now - self._last_progress_at > _IDLE_AFTER
        return is_idle and 0 <= now - self._last_commit_at < _IDLE_COMMIT_INTERVAL

    def _read_events(self, batch: ConsumerBatch, now: int) -> RecordsReading:
        """Read every record in a batch."""
        records = [record for part in batch.parts.values() for record in part.records]
        return RecordReader(self._get_readers(), self._model_index, self._guard, now).read(records)

    def _build_fact_messages(self, resources: ResourceBatch) -> Iterator[OutgoingMessage]:
        """Yield the resources as messages, each addressed to the partition of all its patients."""
        partitions = find_fact_partitions(resources, self._facts_partition_count)
        for partition in np.unique(partitions).tolist():
            positions = np.flatnonzero(partitions == partition)
            for start in range(0, len(positions), _MAX_RESOURCES_PER_MESSAGE):
                content = resources.take(positions[start : start + _MAX_RESOURCES_PER_MESSAGE])
                # This epoch is no time. It names one run of the facts topic, and updaters skip messages of any other.
                yield OutgoingMessage(fact_messages.encode_message(self._offsets.epoch, content), partition=partition)

    def _commit(self, batch: ConsumerBatch, reading: RecordsReading, now: int) -> list[PartitionProgress]:
        """Store a batch's offsets, times and dead letters in one transaction.

        Return the progress of every events partition, other workers' too, in order of number.
        """
        offsets = self._offsets
        model_id = offsets.stored_model.id
        with offsets.store.write() as connection:
            locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, model_id, shared=True)
            claimed, of_other_workers = offsets.claim(connection, batch)
            advanced = [self._advance_times(progress, batch, reading, now) for progress in claimed]
            offsets.save(connection, advanced)
            dead_letters.save(connection, model_id, reading.dead_letters)
            unmapped_events.save(connection, reading.unmapped)
            unmapped_events.save(connection, reading.still_unmapped, are_read_again=True)
        return sorted(advanced + of_other_workers, key=lambda progress: progress.number)

    def _advance_times(
        self, progress: PartitionProgress, batch: ConsumerBatch, reading: RecordsReading, now: int
    ) -> PartitionProgress:
        """Return a partition's progress with its times moved as far as they can go without passing an unread event."""
        part = batch.parts[progress.number]
        received = progress.received_until
        if part.records and (last_received := read_receipt_time(part.records[-1])):
            received = max(received, min(last_received, now))
        latest_known = reading.latest_known_by_partition.get(progress.number, ALWAYS)
        if part.is_caught_up:
            # A quiet partition must not hold the clock back. It had nothing more when its end offset was read, so
            # it holds nothing that was sent before what the other partitions had given by then.
            received = max(received, batch.end_offsets_read_at)
            for sample in self._event_time_samples:
                if sample.seen_at + _MAX_PUBLISH_SKEW <= batch.end_offsets_read_at:
                    latest_known = max(latest_known, sample.latest_known)
        watermark = received if self._use_wall_clock else latest_known
        return replace(progress, received_until=received, watermark=max(progress.watermark, watermark))

    def _sample_event_time(self, partitions: Sequence[PartitionProgress]) -> None:
        """Remember the latest known time of any partition, if it has moved, for quiet partitions to follow."""
        latest_known = max(progress.watermark for progress in partitions)
        samples = self._event_time_samples
        if not samples or latest_known > samples[-1].latest_known:
            self._last_progress_at = self._last_commit_at
            samples.append(_EventTimeSample(self._last_commit_at, latest_known))

    def _publish_watermark(self, partitions: Sequence[PartitionProgress]) -> None:
        """Tell every facts partition how far the slowest events partition has been read."""
        watermark = fact_messages.WatermarkMessage(
            time=min(progress.watermark for progress in partitions),
            received_before=min(progress.received_until for progress in partitions),
            event_offsets=[progress.next_offset for progress in partitions],
        )
        value = fact_messages.encode_message(self._offsets.epoch, watermark)
        self._facts_publisher.send_all(
            OutgoingMessage(value, partition=number) for number in range(self._facts_partition_count)
        )


def find_fact_partitions(resources: ResourceBatch, partition_count: int) -> Ints:
    """Return the partition of the facts topic to which each resource goes, which is its patient's."""
    # The last is for the index -1, of the resources with no patient.
    checksums = np.array([*map(checksum, resources.patient_ids), 0])[resources.rows["patient"]]
    # Those, such as a Location or a deletion, are routed by their own keys.
    checksums[resources.other_positions] = [checksum(other.patient or other.key) for other in resources.others]
    tombstone_digests = resources.rows["digest"][resources.is_tombstone_row].tolist()  # which have only these
    checksums[resources.is_tombstone_row] = list(map(crc32, tombstone_digests))
    partitions: Ints = checksums % partition_count
    return partitions
