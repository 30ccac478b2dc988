"""What a worker is handed, and the stored offsets that decide whether it may commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace
from psycopg.errors import LockNotAvailable
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.service.logs import log
from wardcast.store import partitions, postgres
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.store.partitions import Partition, Topic


class Part(NamedTuple):
    """All that one partition holds in [start, end). Offsets may have gaps, as transactions and compaction leave."""

    start: int
    end: int
    records: Sequence[Any]
    caught_up: bool  # it held nothing more at the batch's `looked` time


@dataclass(frozen=True)
class Batch:
    """A part for each partition that the worker owns, even with no records."""

    parts: dict[int, Part] = field(repr=False)
    looked: int

    @property
    def size(self) -> int:
        return sum(len(part.records) for part in self.parts.values())

    @property
    def moves(self) -> bool:
        return any(part.end != part.start for part in self.parts.values())

    def emptied(self) -> "Batch":
        """Return the batch that follows this one if nothing more has come."""
        return Batch({n: Part(p.end, p.end, (), p.caught_up) for n, p in self.parts.items()}, self.looked)


@dataclass(frozen=True)
class Offsets:
    store: Store
    stored: StoredModel
    topic: Topic
    epoch: str
    shape: tuple[str, int]  # the topic's id, and how many partitions it has
    patience: int

    def read(self) -> list[int]:
        with self.store.read() as connection:
            return [row.position for row in self._current(connection)]

    def _current(self, connection: Connection) -> list[Partition]:
        rows = partitions.of_topic(connection, self.stored.id, self.topic)
        if not rows or rows[0].epoch != self.epoch:
            raise WardcastError("The store was recovered or restored, or has a new model. Start this service again.")
        return rows

    def claim(self, connection: Connection, batch: Batch) -> tuple[list[Partition], list[Partition]]:
        """Lock a batch's partitions and move them past it. Return those, unsaved, and the other workers'."""
        starts = {number: part.start for number, part in batch.parts.items()}
        rows = partitions.claim(connection, self.stored.id, self.topic, self.epoch, starts)
        own = [
            replace(row, position=part.end, messages=row.messages + len(part.records))
            for row in rows
            if (part := batch.parts.get(row.number))
        ]
        return own, [row for row in rows if row.number not in starts]

    def save(self, connection: Connection, rows: Sequence[Partition]) -> None:
        partitions.save(connection, self.stored.id, self.topic, rows)

    def after_failure(self, error: Exception) -> None:
        if isinstance(getattr(error, "orig", None), LockNotAvailable):
            with self.store.write() as connection:
                if evicted := postgres.evict_frozen(connection, self.patience):
                    log.warning("Ended %d transactions of services that have frozen.", evicted)
