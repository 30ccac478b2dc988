"""How far each Kafka partition has been read. Offsets live here, so that they commit with the work they stand for."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, msgpack
from msgspec.structs import astuple
from sqlalchemy import Connection, bindparam, delete, func, select, update

from wardcast.records.times import ALWAYS
from wardcast.store.sql.bulk import WriteConflictError, upsert_rows
from wardcast.store.tables import partitions

ENDED_EPOCH = ""
"""The epoch of partitions whose waiting events must be read again."""

c = partitions.c
_OF_TOPIC = select(*list(c)[2:]).where(c.model == bindparam("own"), c.topic == bindparam("topic")).order_by(c.number)


class TopicKind(StrEnum):
    EVENTS = "events"
    FACTS = "facts"


class PartitionProgress(Struct, frozen=True):
    number: int
    identity: str  # Kafka's id for the topic, which tells it from another of the same name
    epoch: str  # names this line of facts. Messages of any other are passed over
    position: int  # the next offset to read
    messages: int = 0  # how many have been taken
    time: int = ALWAYS  # as far as this partition goes, the clock may move up to here
    received: int = ALWAYS  # and every event received before this time has been taken
    settled: int = ALWAYS  # the clock up to which its patients are settled
    applied: int = ALWAYS  # every event received before this time is in their risks
    sources: Sequence[int] = ()  # for facts: the events offsets up to which it has taken all that was meant for it


def load_for_topic(connection: Connection, model: int, topic: TopicKind) -> list[PartitionProgress]:
    rows = connection.execute(_OF_TOPIC, {"own": model, "topic": topic.value})
    return [PartitionProgress(*(*row[:-1], msgpack.decode(row[-1]))) for row in rows]


def latest_watermark(connection: Connection, model: int) -> int:
    """Return the furthest that any partition has let the clock go, or ALWAYS if the model is not on Kafka."""
    latest = connection.scalar(select(func.max(c.time)).where(c.model == model))
    return ALWAYS if latest is None else latest


def lock_at_offsets(
    connection: Connection, model: int, topic: TopicKind, epoch: str, starts: dict[int, int]
) -> list[PartitionProgress]:
    """Lock some partitions until the commit, provided that each is still at the offset where a batch starts.

    This is what fences a worker that has lost them: their new owner has moved on. Returns the whole topic.
    """
    keys = select(c.number).where(c.model == model, c.topic == topic.value, c.number.in_(starts)).order_by(c.number)
    connection.execute(keys.with_for_update()).all()
    rows = load_for_topic(connection, model, topic)
    check_offsets(rows, epoch, starts)
    return rows


def check_offsets(rows: Sequence[PartitionProgress], epoch: str, starts: dict[int, int]) -> None:
    if {row.number: row.position for row in rows if row.number in starts and row.epoch == epoch} != starts:
        raise WriteConflictError


def save(connection: Connection, model: int, topic: TopicKind, rows: Sequence[PartitionProgress]) -> None:
    upsert_rows(
        connection, partitions, [(model, topic.value, *astuple(row)[:-1], msgpack.encode(row.sources)) for row in rows]
    )


def remove_all(connection: Connection, model: int) -> None:
    connection.execute(delete(partitions).where(c.model == model))


def end_epoch(connection: Connection, model: int) -> None:
    """Have the workers pass over the facts and marks that wait, and read their events again."""
    connection.execute(update(partitions).where(c.model == model).values(epoch=ENDED_EPOCH))


def move_to_successor(connection: Connection, old: int, new: int) -> None:
    """Hand the topics to a model's successor. Facts that wait were read for the old model, so their epoch ends."""
    connection.execute(update(partitions).where(c.model == old).values(model=new, epoch=ENDED_EPOCH))
