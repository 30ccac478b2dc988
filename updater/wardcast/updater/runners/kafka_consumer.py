"""The updater worker: batches of facts and marks in, commits out."""

from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, NEVER, wall_clock_time
from wardcast.service.kafka import fact_messages
from wardcast.service.kafka.batches import ConsumerBatch, StoredOffsets
from wardcast.service.logs import log
from wardcast.store.feeds.partitions import PartitionProgress
from wardcast.store.records import patients
from wardcast.updater.engine.core import Updater
from wardcast.updater.engine.partition_assignment import PartitionAssignment
from wardcast.updater.runners.metrics import record_commit_metrics


class FactsConsumer:
    def __init__(self, updater: Updater, offsets: StoredOffsets) -> None:
        self._updater, self._offsets = updater, offsets
        self._waiting = True  # for other workers, or for a revision: so the clock may move without a new message

    def handle(self, batch: ConsumerBatch) -> None:
        while batch.advances_offsets or self._waiting:
            before = self._updater.clock, self._updater.version.number
            stopped_short = self._commit(batch)
            if self._updater.version.number != before[1]:
                log.info("Model version %d is in service.", self._updater.version.number)
            elif not (stopped_short and self._updater.clock > before[0]):
                break
            batch, self._waiting = batch.next_empty_batch(), True

    def _commit(self, batch: ConsumerBatch) -> bool:
        """Apply a batch and store its offsets, all or nothing. Return whether the clock stopped short of the marks."""
        updater, offsets = self._updater, self._offsets
        arrivals, marks = self._decoded(batch)
        with updater.transaction() as connection:
            own, others = offsets.claim(connection, batch)
            own = [reduce(_marked, marks.get(row.number, ()), row) for row in own]
            rows = own + others
            marked = max(updater.clock, min(row.time for row in rows))
            now = min(marked, self._next_stop(connection, marked, max(row.settled for row in rows), arrivals))
            received = min(row.received for row in rows) if now == marked else ALWAYS
            own = [replace(row, settled=max(row.settled, now), applied=max(row.applied, received)) for row in own]
            offsets.save(connection, own)
            settled = min((row.settled for row in others), default=NEVER)
            share = PartitionAssignment(
                len(rows), frozenset(batch.parts), settled, min(row.applied for row in own + others), wall_clock_time()
            )
            updater.apply(arrivals, now, assignment=share)
        record_commit_metrics(updater, arrivals)
        is_behind = any(updater.clock < row.time or updater.applied_until < row.received for row in own)
        self._waiting = is_behind or updater.is_rescoring
        return now < marked

    def _decoded(self, batch: ConsumerBatch) -> tuple[list[Resource], dict[int, list[fact_messages.WatermarkMessage]]]:
        arrivals, marks = [], dict[int, list[fact_messages.WatermarkMessage]]()
        for number, part in batch.parts.items():
            for record in part.records:
                match fact_messages.decode_message(self._offsets.epoch, record.value):
                    case fact_messages.FactsMessage(resources):
                        arrivals += resources
                    case fact_messages.WatermarkMessage() as mark:
                        marks.setdefault(number, []).append(mark)
        return arrivals, marks

    def _next_stop(self, connection: Connection, marked: int, furthest: int, arrivals: Sequence[Resource]) -> int:
        """The events' own clock stops at each revision, as a replay's does, so that both learn the same.

        `furthest` is where the foremost worker has got to. No worker leaves a stop until the revision is made.
        """
        updater = self._updater
        every = updater.stored_model.model.spec.learning.revise_every
        if updater.mode.wall_clock or updater.mode.frozen or marked // every == updater.clock // every:
            return NEVER
        if furthest // every > updater.clock // every:
            return furthest
        known = (time for resource in arrivals for time in resource.known_times() if time != ALWAYS)
        first = min(patients.earliest_timer(connection, updater.stored_model.id), min(known, default=NEVER))
        if updater.clock == ALWAYS:  # it must start before it can pass a revision
            return first
        return (max(first, updater.clock) // every + 1) * every


def _marked(row: PartitionProgress, mark: fact_messages.WatermarkMessage) -> PartitionProgress:
    """Several workers send marks, so a later one may say less."""
    sources = list(map(max, row.sources, mark.event_offsets))
    return replace(
        row, time=max(row.time, mark.time), received=max(row.received, mark.received_before), sources=sources
    )
