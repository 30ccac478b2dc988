"""The updater worker: batches of facts and marks in, commits out."""

from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace
from sqlalchemy import Connection

from updater.core import Updater
from updater.metrics import observe_commit
from updater.share import Share
from wardcast.model.resource import Resource
from wardcast.model.times import ALWAYS, NEVER, wall_time
from wardcast.service.kafka import wire
from wardcast.service.kafka.batches import Batch, Offsets
from wardcast.service.logs import log
from wardcast.store import patients
from wardcast.store.partitions import Partition


class Consumer:
    def __init__(self, updater: Updater, offsets: Offsets) -> None:
        self._updater, self._offsets = updater, offsets
        self._waiting = True  # for other workers, or for a revision: so the clock may move without a new message

    def handle(self, batch: Batch) -> None:
        while batch.moves or self._waiting:
            before = self._updater.clock, self._updater.version.number
            stopped_short = self._commit(batch)
            if self._updater.version.number != before[1]:
                log.info("Model version %d is in service.", self._updater.version.number)
            elif not (stopped_short and self._updater.clock > before[0]):
                break
            batch, self._waiting = batch.emptied(), True

    def _commit(self, batch: Batch) -> bool:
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
            share = Share(
                len(rows), frozenset(batch.parts), settled, min(row.applied for row in own + others), wall_time()
            )
            updater.apply(arrivals, now, share=share)
        observe_commit(updater, arrivals)
        is_behind = any(updater.clock < row.time or updater.applied < row.received for row in own)
        self._waiting = is_behind or updater.is_rescoring
        return now < marked

    def _decoded(self, batch: Batch) -> tuple[list[Resource], dict[int, list[wire.Mark]]]:
        arrivals, marks = [], dict[int, list[wire.Mark]]()
        for number, part in batch.parts.items():
            for record in part.records:
                match wire.decode(self._offsets.epoch, record.value):
                    case wire.Facts(resources):
                        arrivals += resources
                    case wire.Mark() as mark:
                        marks.setdefault(number, []).append(mark)
        return arrivals, marks

    def _next_stop(self, connection: Connection, marked: int, furthest: int, arrivals: Sequence[Resource]) -> int:
        """The events' own clock stops at each revision, as a replay's does, so that both learn the same.

        `furthest` is where the foremost worker has got to. No worker leaves a stop until the revision is made.
        """
        updater = self._updater
        every = updater.stored.model.spec.learning.revise_every
        if updater.mode.wall or updater.mode.frozen or marked // every == updater.clock // every:
            return NEVER
        if furthest // every > updater.clock // every:
            return furthest
        known = (time for resource in arrivals for time in resource.times() if time != ALWAYS)
        first = min(patients.first_wake(connection, updater.stored.id), min(known, default=NEVER))
        if updater.clock == ALWAYS:  # it must start before it can pass a revision
            return first
        return (max(first, updater.clock) // every + 1) * every


def _marked(row: Partition, mark: wire.Mark) -> Partition:
    """Several workers send marks, so a later one may say less."""
    sources = list(map(max, row.sources, mark.sources))
    return replace(row, time=max(row.time, mark.time), received=max(row.received, mark.received), sources=sources)
