"""What a worker is handed, and the stored offsets that decide whether it may commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace
from psycopg.errors import LockNotAvailable
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.service.logs import log
from wardcast.store.database import Store
from wardcast.store.feeds import partitions
from wardcast.store.feeds.partitions import PartitionProgress, TopicKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import postgres


class PartitionBatch(NamedTuple):
    """All that one partition holds in [start, end). Offsets may have gaps, as transactions and compaction leave."""

    start: int
    end: int
    records: Sequence[Any]
    is_caught_up: bool  # it held nothing more at the batch's `looked` time


@dataclass(frozen=True)
class ConsumerBatch:
    """A part for each partition that the worker owns, even with no records."""

    parts: dict[int, PartitionBatch] = field(repr=False)
    end_offsets_read_at: int

    @property
    def record_count(self) -> int:
        return sum(len(part.records) for part in self.parts.values())

    @property
    def advances_offsets(self) -> bool:
        return any(part.end != part.start for part in self.parts.values())

    def next_empty_batch(self) -> "ConsumerBatch":
        """Return the batch that follows this one if nothing more has come."""
        return ConsumerBatch(
            {n: PartitionBatch(p.end, p.end, (), p.is_caught_up) for n, p in self.parts.items()},
            self.end_offsets_read_at,
        )


@dataclass(frozen=True)
class StoredOffsets:
    store: Store
    stored_model: StoredModel
    topic: TopicKind
    epoch: str
    topic_shape: tuple[str, int]  # the topic's id, and how many partitions it has
    patience: int

    def read(self) -> list[int]:
        with self.store.read() as connection:
            return [row.position for row in self._current(connection)]

    def _current(self, connection: Connection) -> list[PartitionProgress]:
        rows = partitions.load_for_topic(connection, self.stored_model.id, self.topic)
        if not rows or rows[0].epoch != self.epoch:
            raise WardcastError("The store was recovered or restored, or has a new model. Start this service again.")
        return rows

    def claim(
        self, connection: Connection, batch: ConsumerBatch
    ) -> tuple[list[PartitionProgress], list[PartitionProgress]]:
        """Lock a batch's partitions and move them past it. Return those, unsaved, and the other workers'."""
        starts = {number: part.start for number, part in batch.parts.items()}
        rows = partitions.lock_at_offsets(connection, self.stored_model.id, self.topic, self.epoch, starts)
        own = [
            replace(row, position=part.end, messages=row.messages + len(part.records))
            for row in rows
            if (part := batch.parts.get(row.number))
        ]
        return own, [row for row in rows if row.number not in starts]

    def save(self, connection: Connection, rows: Sequence[PartitionProgress]) -> None:
        partitions.save(connection, self.stored_model.id, self.topic, rows)

    def evict_frozen_lock_holders(self, error: Exception) -> None:
        if isinstance(getattr(error, "orig", None), LockNotAvailable):
            with self.store.write() as connection:
                if evicted := postgres.terminate_stalled_transactions(connection, self.patience):
                    log.warning("Ended %d transactions of services that have frozen.", evicted)
