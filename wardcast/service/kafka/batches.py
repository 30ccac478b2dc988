"""The batches of Kafka records that a worker is handed, and the stored offsets that decide whether one may commit.

Offsets are kept in the store (the database), not in Kafka. A worker saves a batch's results and its new offsets in
one transaction, and only if the stored offsets are still where the batch starts. So each record takes effect exactly
once, even if two workers believe that they own its partition.
"""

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
    """Every record that one partition holds from the offset `start` up to, but not including, `end`.

    There may be fewer than `end - start`, since Kafka's transactions and compaction leave gaps in the offsets.
    """

    start: int
    end: int
    records: Sequence[Any]  # aiokafka's `ConsumerRecord`s
    is_caught_up: bool  # the partition held nothing past `end` at `ConsumerBatch.end_offsets_read_at`


@dataclass(frozen=True)
class ConsumerBatch:
    """The result of one fetch: a part for each partition that the worker owns, even for those with no new records."""

    parts: dict[int, PartitionBatch] = field(repr=False)  # by partition number; not in the repr, as it is patient data
    end_offsets_read_at: int  # when the brokers were asked where the partitions end, in ms since the epoch

    @property
    def record_count(self) -> int:
        """The number of records in all the parts together."""
        return sum(len(part.records) for part in self.parts.values())

    @property
    def advances_offsets(self) -> bool:
        """Whether any partition's offset moves. It can move with no records, over a gap."""
        return any(part.end != part.start for part in self.parts.values())

    def next_empty_batch(self) -> "ConsumerBatch":
        """Return a batch with no records that starts where this one ends, so that a worker can commit again."""
        empty_parts = {
            number: PartitionBatch(start=part.end, end=part.end, records=(), is_caught_up=part.is_caught_up)
            for number, part in self.parts.items()
        }
        return ConsumerBatch(empty_parts, self.end_offsets_read_at)


@dataclass(frozen=True)
class StoredOffsets:
    """Reads and moves one model's offsets in one topic. The store has a row of progress for each partition.

    A change of model or a recovery resets the offsets, and gives them a new *epoch*, which is a random id. A worker
    that started in an older epoch can neither read nor move them.
    """

    store: Store
    stored_model: StoredModel
    topic: TopicKind
    epoch: str  # as it was when this worker started
    topic_shape: tuple[str, int]  # Kafka's id for the topic, and how many partitions it has
    patience: int  # for how many ms another service's transaction may stall before it is ended by force

    def read(self) -> list[int]:
        """Return the next offset to read in each partition, by its number. Raise if the epoch has ended."""
        with self.store.read() as connection:
            rows = partitions.load_for_topic(connection, self.stored_model.id, self.topic)
        if not rows or rows[0].epoch != self.epoch:
            raise WardcastError("The store was recovered or restored, or has a new model. Start this service again.")
        return [row.next_offset for row in rows]

    def claim(
        self, connection: Connection, batch: ConsumerBatch
    ) -> tuple[list[PartitionProgress], list[PartitionProgress]]:
        """Lock a batch's partitions until the transaction ends, and return two lists of rows.

        The first has the batch's partitions, moved past the batch but not yet saved: pass them to `save`. The second
        has the topic's other partitions, as stored. Raises `WriteConflictError` if the stored offsets are not where
        the batch starts, as when another worker has committed it.
        """
        starts = {number: part.start for number, part in batch.parts.items()}
        rows = partitions.lock_at_offsets(connection, self.stored_model.id, self.topic, self.epoch, starts)
        claimed_rows = []
        other_rows = []
        for row in rows:
            part = batch.parts.get(row.number)
            if part is None:
                other_rows.append(row)
            else:
                claimed_rows.append(
                    replace(row, next_offset=part.end, message_count=row.message_count + len(part.records))
                )
        return claimed_rows, other_rows

    def save(self, connection: Connection, rows: Sequence[PartitionProgress]) -> None:
        """Write the rows that `claim` moved, in the same transaction."""
        partitions.save(connection, self.stored_model.id, self.topic, rows)

    def evict_frozen_lock_holders(self, error: Exception) -> None:
        """If `error` is a time-out on a PostgreSQL lock, end the transactions that have stalled for `patience`.

        A process that is frozen, and not dead, keeps its locks, and would block its partitions' next owner.
        """
        driver_error = getattr(error, "orig", None)  # SQLAlchemy wraps it
        if not isinstance(driver_error, LockNotAvailable):
            return
        with self.store.write() as connection:
            if ended_count := postgres.terminate_stalled_transactions(connection, self.patience):
                log.warning("Ended %d transactions of services that have frozen.", ended_count)
