"""Feeds the updater from the facts topic in Kafka. Several workers may do so at once, each with its own partitions.

The topic holds two kinds of message: resources, and *watermarks*. A watermark is ingest's promise that it has published
everything up to some time to that partition. The store's clock moves only as far as the earliest watermark of all the
partitions, so no *slice* (a patient's time step) closes while some of its facts are still on their way.

The store has a `PartitionProgress` row for each partition, with its offset, its watermark, and how far its patients
have been processed. The rows commit in the same transaction as the batch, so each message takes effect exactly once.
Two of a row's times are not on the store's clock, but are times at which Kafka received events: those from before
`received_until` have been read, and those from before `applied_until` are also reflected in the risks.

A *stop* is a time at which the workers wait for a *revision* (a model update), when the clock follows the events'
times. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import ALWAYS, NEVER, SECOND
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.kafka.fact_messages import WatermarkMessage, decode_message
from wardcast.service.logs import log
from wardcast.store.feeds.partitions import PartitionProgress
from wardcast.store.records import patients
from wardcast.updater.engine.core import Updater
from wardcast.updater.engine.partition_assignment import PartitionAssignment
from wardcast.updater.runners.metrics import record_commit_metrics

_MIN_INGEST_LAG = SECOND
"""A watermark that is further than this behind its own time of publishing shows that ingest has a backlog."""


class FactsConsumer:
    """One worker's handler for the batches that it fetches from the facts topic."""

    def __init__(self, updater: Updater, offsets: StoredOffsets) -> None:
        self._updater = updater
        self._offsets = offsets
        # Whether a commit has work even with no new message: to catch up with the watermarks, or to rescore patients.
        self._has_pending_work = True

    def handle(self, batch: ConsumerBatch) -> float:
        """Commit a fetched batch. Then commit empty ones, for as long as each brings a new version or passes a stop.

        Return the seconds for which the worker should let the next batch gather.
        """
        updater = self._updater
        gathering_seconds = find_gathering_seconds(batch, self._offsets.epoch, self._offsets.patience)
        while batch.advances_offsets or self._has_pending_work:
            clock_before = updater.clock
            version_before = updater.version.number
            stopped_short = self._commit(batch)
            if updater.version.number != version_before:
                log.info("Version %d of %s is in service.", updater.version.number, updater.version.model.name)
            elif not (stopped_short and updater.clock > clock_before):
                break
            batch = batch.next_empty_batch()
            self._has_pending_work = True
        return gathering_seconds

    def _commit(self, batch: ConsumerBatch) -> bool:
        """Apply a batch and store its offsets, all or nothing. Return whether it stopped short of the watermarks."""
        updater = self._updater
        arrivals, watermarks = self._decode(batch)
        with updater.transaction() as connection:
            # 1. Lock this worker's partitions, and take in their watermarks.
            owned_rows, other_rows = self._offsets.claim(connection, batch)
            owned_rows = [_apply_watermarks(row, watermarks.get(row.number, ())) for row in owned_rows]
            all_rows = owned_rows + other_rows

            # 2. Decide how far to go: to the earliest watermark, unless a revision must be made on the way.
            target = max(updater.clock, min(row.watermark for row in all_rows))
            now = min(target, self._find_next_stop(connection, target, all_rows, arrivals))
            # Short of the target, some facts that were read may not be in the risks, so `applied_until` does not move.
            applied_until = min(row.received_until for row in all_rows) if now == target else ALWAYS

            # 3. Store that progress with the offsets, and apply the batch.
            owned_rows = [
                replace(
                    row,
                    processed_until=max(row.processed_until, now),
                    applied_until=max(row.applied_until, applied_until),
                )
                for row in owned_rows
            ]
            self._offsets.save(connection, owned_rows)
            assignment = PartitionAssignment(
                partition_count=len(all_rows),
                owned_partitions=frozenset(batch.parts),
                others_processed_until=min((row.processed_until for row in other_rows), default=NEVER),
                applied_until=min(row.applied_until for row in owned_rows + other_rows),
                processing_time=updater.clock_policy.read_processing_time(),
            )
            updater.apply_and_rescore(arrivals, now, assignment=assignment)

        record_commit_metrics(updater, arrivals)
        is_behind = any(
            updater.clock < row.watermark or updater.applied_until < row.received_until for row in owned_rows
        )
        self._has_pending_work = is_behind or updater.is_rescoring
        return now < target

    def _decode(self, batch: ConsumerBatch) -> tuple[ResourceBatch, dict[int, list[WatermarkMessage]]]:
        """Return a batch's resources, and its watermarks by partition.

        Messages of an ended *epoch*, from before a change of model or a recovery, are skipped. Ingest sends them again.
        """
        arrivals: list[ResourceBatch] = []
        watermarks: dict[int, list[WatermarkMessage]] = {}
        for partition, part in batch.parts.items():
            for record in part.records:
                match decode_message(self._offsets.epoch, record.value):
                    case ResourceBatch() as resources:
                        arrivals.append(resources)
                    case WatermarkMessage() as watermark:
                        watermarks.setdefault(partition, []).append(watermark)
        return ResourceBatch.concatenate(arrivals), watermarks

    def _find_next_stop(
        self, connection: Connection, target: int, rows: Sequence[PartitionProgress], arrivals: ResourceBatch
    ) -> int:
        """Return the time at which this worker must wait for a revision, or `NEVER`."""
        updater = self._updater
        if updater.mode.frozen:
            return NEVER
        furthest_worker = max(row.processed_until for row in rows)
        find_first_work = partial(self._find_first_work, connection, arrivals)
        return updater.clock_policy.next_stop(updater.clock, target, furthest_worker, find_first_work)

    def _find_first_work(self, connection: Connection, arrivals: ResourceBatch) -> int:
        """Return the earliest time at which a timer or an arriving fact changes any patient, or `NEVER`."""
        known_times = arrivals.rows["known"][arrivals.is_plain].tolist()
        known_times += [time for resource in arrivals.others for time in resource.known_times()]
        first_known = min((time for time in known_times if time != ALWAYS), default=NEVER)
        earliest_timer = patients.earliest_timer(connection, self._updater.stored_model.id)
        return min(earliest_timer, first_known)


def find_gathering_seconds(batch: ConsumerBatch, epoch: str, patience: int) -> float:
    """Return how long to wait after a batch: not at all, unless this worker has caught up and ingest has not.

    More facts are then on their way, and a larger batch scores each patient once for more of them. The wait is at most
    half of ingest's lag, and a twentieth of the `patience`, which is in ms.
    """
    if not all(part.is_caught_up for part in batch.parts.values()):
        return 0.0
    records = next((part.records for part in batch.parts.values() if part.records), ())
    for record in reversed(records):
        watermark = decode_message(epoch, record.value)
        if isinstance(watermark, WatermarkMessage):
            ingest_lag: int = record.timestamp - watermark.received_before
            is_behind = watermark.received_before != ALWAYS and ingest_lag > _MIN_INGEST_LAG
            return min(ingest_lag / 2, patience / 20) / SECOND if is_behind else 0.0
    return 0.0


def _apply_watermarks(row: PartitionProgress, watermarks: Sequence[WatermarkMessage]) -> PartitionProgress:
    """Move a partition's row up to its watermarks. Several ingest workers send them, so a later one may say less."""
    for watermark in watermarks:
        row = replace(
            row,
            watermark=max(row.watermark, watermark.time),
            received_until=max(row.received_until, watermark.received_before),
            source_offsets=list(map(max, row.source_offsets, watermark.event_offsets)),
        )
    return row
