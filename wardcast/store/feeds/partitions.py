"""Stores how far each Kafka partition has been read.

Offsets live here and not in Kafka, so that they commit in one transaction with the work that was done for them.

Each message in the facts topic carries an *epoch*, a label for one generation of messages. Changing the model or
recovering from lost offsets starts a new one: workers skip the messages of older epochs, and the events that they came
from are read again. A *watermark* is a time up to which a partition's messages are complete, and so up to which the
model's *clock* (the time to which its patients have been processed) may move. Times are ms since 1970, and `ALWAYS`,
minus infinity, means none yet.
"""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, msgpack
from msgspec.structs import astuple
from sqlalchemy import Connection, bindparam, delete, func, select, update

from wardcast.records.times import ALWAYS
from wardcast.store.sql.bulk import WriteConflictError, upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import partitions

ENDED_EPOCH = ""
"""The epoch of partitions whose waiting events must be read again."""

_partition = partitions.c
_PROGRESS_COLUMNS = _partition[
    "number", "identity", "epoch", "position", "messages", "time", "received", "settled", "applied", "sources"
]
"""The column for each field of `PartitionProgress`, in order. The last is MessagePack."""
_OF_TOPIC = (_partition.model == bindparam("model_id"), _partition.topic == bindparam("topic"))
_SELECT_TOPIC = PreparedStatement(select(*_PROGRESS_COLUMNS).where(*_OF_TOPIC).order_by(_partition.number))
_LOCK = PreparedStatement(
    select(_partition.number)
    .where(*_OF_TOPIC, _partition.number.in_(bindparam("numbers", expanding=True)))
    .order_by(_partition.number)
    .with_for_update()
)


class TopicKind(StrEnum):
    """Which of a model's two topics: ingest reads the events and writes the facts, which the updaters read."""

    EVENTS = "events"
    FACTS = "facts"


class PartitionProgress(Struct, frozen=True):
    """How far one partition has been read, and what that means for the clock."""

    number: int
    topic_id: str  # Kafka's id for the topic, which tells it from another of the same name
    epoch: str  # messages of any other are skipped
    next_offset: int  # the next offset to read
    message_count: int = 0  # how many have been read
    watermark: int = ALWAYS  # as far as this partition goes, the clock may move up to here
    received_until: int = ALWAYS  # every event that Kafka received before this time has been read
    processed_until: int = ALWAYS  # the clock up to which its patients have been processed
    applied_until: int = ALWAYS  # every event that Kafka received before this time is in their risks
    source_offsets: Sequence[int] = ()  # facts topic only: it has the facts up to this offset of each events partition


def load_for_topic(connection: Connection, model_id: int, topic: TopicKind) -> list[PartitionProgress]:
    """Return the progress of each of a topic's partitions, in order of number."""
    progress = []
    for *fields, packed_sources in _SELECT_TOPIC.run(connection, model_id=model_id, topic=topic.value):
        fields.append(msgpack.decode(packed_sources))
        progress.append(PartitionProgress(*fields))
    return progress


def save(connection: Connection, model_id: int, topic: TopicKind, progress: Sequence[PartitionProgress]) -> None:
    """Store the progress of some of a topic's partitions."""
    rows = []
    for partition in progress:
        *fields, source_offsets = astuple(partition)
        rows.append((model_id, topic.value, *fields, msgpack.encode(source_offsets)))
    upsert_rows(connection, partitions, rows)


def latest_watermark(connection: Connection, model_id: int) -> int:
    """Return the furthest that any partition has let the clock go, or ALWAYS if the model is not on Kafka."""
    latest = connection.scalar(select(func.max(_partition.time)).where(_partition.model == model_id))
    return ALWAYS if latest is None else latest


def lock_at_offsets(
    connection: Connection, model_id: int, topic: TopicKind, epoch: str, start_offsets: dict[int, int]
) -> list[PartitionProgress]:
    """Lock a batch's partitions until the commit, pass them through `check_offsets`, and return the whole topic.

    This is what fences a worker that has lost its partitions: their new owner has moved the offsets on.
    """
    _LOCK.run(connection, model_id=model_id, topic=topic.value, numbers=list(start_offsets))
    progress = load_for_topic(connection, model_id, topic)
    check_offsets(progress, epoch, start_offsets)
    return progress


def check_offsets(progress: Sequence[PartitionProgress], epoch: str, start_offsets: dict[int, int]) -> None:
    """Raise `WriteConflictError` unless each partition of a batch is in its epoch, at the offset where it starts."""
    stored_offsets = {
        partition.number: partition.next_offset
        for partition in progress
        if partition.number in start_offsets and partition.epoch == epoch
    }
    if stored_offsets != start_offsets:
        raise WriteConflictError


def remove_all(connection: Connection, model_id: int) -> None:
    """Forget a model's offsets in both topics."""
    connection.execute(delete(partitions).where(_partition.model == model_id))


def end_epoch(connection: Connection, model_id: int) -> None:
    """Have the workers skip the facts and watermarks that wait in Kafka, and read their events again."""
    connection.execute(update(partitions).where(_partition.model == model_id).values(epoch=ENDED_EPOCH))


def move_to_successor(connection: Connection, old_model_id: int, new_model_id: int) -> None:
    """Hand the topics to a model's successor. Facts that wait were read for the old model, so their epoch ends."""
    query = update(partitions).where(_partition.model == old_model_id)
    connection.execute(query.values(model=new_model_id, epoch=ENDED_EPOCH))
