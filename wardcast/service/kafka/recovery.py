"""Ties a stored model to the topics, finds where the two no longer agree, and mends that."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_duration, format_instant, wall_clock_time
from wardcast.service.kafka.topics import TopicAdmin, TopicMetadata
from wardcast.store.database import Store
from wardcast.store.feeds import partitions
from wardcast.store.feeds.partitions import ENDED_EPOCH, PartitionProgress, TopicKind
from wardcast.store.learning import holds
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import locks

PartitionsByTopic = Mapping[TopicKind, Sequence[PartitionProgress]]


class TopicFault(Enum):
    REPLACED = "is not the topic that the store was reading: it was made again, or this is another cluster"
    REPARTITIONED = "has a different number of partitions from when the store first read it"
    TRUNCATED = "ends before the store's offsets: Kafka has lost messages, or was restored from an older copy"
    EXPIRED = "has dropped messages that were not yet read, through retention or deletion"


class RecoveryReport(NamedTuple):
    faults: list[str]
    events_to_reread: int  # about how many events will be read again
    loss_description: str | None


def diagnose_topic(rows: Sequence[PartitionProgress], contents: TopicMetadata) -> TopicFault | None:
    if rows[0].identity != contents.topic_id:
        return TopicFault.REPLACED
    if len(rows) != len(contents.end_offsets):
        return TopicFault.REPARTITIONED
    if any(row.position > contents.end_offsets[row.number] for row in rows):
        return TopicFault.TRUNCATED
    return TopicFault.EXPIRED if any(row.position < contents.start_offsets[row.number] for row in rows) else None


def load_partitions(connection: Connection, model: int) -> PartitionsByTopic:
    return {topic: partitions.load_for_topic(connection, model, topic) for topic in TopicKind}


def find_topic_faults(
    before: PartitionsByTopic, contents: Mapping[TopicKind, TopicMetadata], after: PartitionsByTopic
) -> Iterator[tuple[TopicKind, TopicFault]]:
    """Judge by offsets read `before` and `after` the contents, since workers move on meanwhile."""
    for topic in TopicKind:
        fault = before[topic] and after[topic] and diagnose_topic(before[topic], contents[topic])
        if isinstance(fault, TopicFault) and fault == diagnose_topic(after[topic], contents[topic]):
            yield topic, fault


def describe_fault(topics: TopicAdmin, topic: TopicKind, fault: TopicFault) -> str:
    return f"{topics.full_name(topic)} {fault.value}."


def attach_to_topics(store: Store, stored: StoredModel, topics: TopicAdmin, reading: TopicKind) -> PartitionsByTopic:
    """Make sure that a worker can go on from the stored offsets. Return the partitions."""
    with store.read() as connection:
        before = load_partitions(connection, stored.id)
    contents = {topic: topics.ensure_topic(topic) for topic in TopicKind}
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        rows = load_partitions(connection, stored.id)
        if not rows[TopicKind.FACTS] or rows[TopicKind.FACTS][0].epoch == ENDED_EPOCH:
            starts, lost = _starts(rows, contents[TopicKind.EVENTS], again=True)
            if lost:
                raise WardcastError(f"{_loss(connection, stored)} Run `wardcast recover`.")
            _begin_epoch(connection, stored, contents, starts)
        else:
            for topic, fault in find_topic_faults(before, contents, rows):
                if topic == reading or fault != TopicFault.EXPIRED:
                    raise WardcastError(f"{describe_fault(topics, topic, fault)} Run `wardcast recover`.")
        return load_partitions(connection, stored.id)


def recover_offsets(store: Store, stored: StoredModel, topics: TopicAdmin, *, accept_loss: bool) -> RecoveryReport:
    """Move the offsets to where the topics can be read.

    Lost facts are made again from their events. Lost events are passed over only if the loss is accepted, and
    then every outcome's lessons are held, because a lost onset would read as "no outcome".
    """
    for topic in TopicKind:
        topics.ensure_topic(topic)
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)  # no offset moves from here on
        rows, contents = (
            load_partitions(connection, stored.id),
            {topic: topics.ensure_topic(topic) for topic in TopicKind},
        )
        found = dict(find_topic_faults(rows, contents, rows))
        if not rows[TopicKind.FACTS] or not (found or rows[TopicKind.FACTS][0].epoch == ENDED_EPOCH):
            return RecoveryReport([], 0, None)
        again = found != {TopicKind.EVENTS: TopicFault.EXPIRED} or rows[TopicKind.FACTS][0].epoch == ENDED_EPOCH
        starts, lost = _starts(rows, contents[TopicKind.EVENTS], again=again)
        told = [describe_fault(topics, *pair) for pair in found.items()]
        loss = _loss(connection, stored) if lost else None
        if loss and not accept_loss:
            cure = "Run `wardcast recover --accept-loss`, then publish them again if you can."
            raise WardcastError(" ".join([*told, loss, cure]))
        if again:
            _begin_epoch(connection, stored, contents, starts)
        else:
            moved = [replace(row, position=starts[row.number]) for row in rows[TopicKind.EVENTS]]
            partitions.save(connection, stored.id, TopicKind.EVENTS, moved)
        if loss:
            _hold_lessons(connection, stored, loss)
        reread = sum(max(0, row.position - start) for row, start in zip(rows[TopicKind.EVENTS], starts, strict=False))
        return RecoveryReport(told, reread, loss)


def _starts(rows: PartitionsByTopic, events: TopicMetadata, *, again: bool) -> tuple[list[int], bool]:
    """Return where to read each events partition from, and whether any events are lost.

    To read `again` is to go back to the oldest event whose facts some updater has yet to take.
    """
    if not rows[TopicKind.EVENTS]:
        return events.start_offsets, False
    wanted = [row.position for row in rows[TopicKind.EVENTS]]
    if rows[TopicKind.EVENTS][0].identity != events.topic_id or any(map(int.__gt__, wanted, events.end_offsets)):
        return events.start_offsets, True
    if again:
        wanted = [min(offsets) for offsets in zip(wanted, *(row.sources for row in rows[TopicKind.FACTS]), strict=True)]
    pairs = list(zip_longest(wanted, events.start_offsets, fillvalue=0))
    return [max(pair) for pair in pairs], any(offset < first for offset, first in pairs)


def _begin_epoch(
    connection: Connection, stored: StoredModel, contents: Mapping[TopicKind, TopicMetadata], starts: list[int]
) -> None:
    epoch, events, facts = secrets.token_hex(6), contents[TopicKind.EVENTS], contents[TopicKind.FACTS]
    partitions.remove_all(connection, stored.id)
    rows = [PartitionProgress(number, events.topic_id, epoch, start) for number, start in enumerate(starts)]
    partitions.save(connection, stored.id, TopicKind.EVENTS, rows)
    rows = [
        PartitionProgress(number, facts.topic_id, epoch, end, sources=starts)
        for number, end in enumerate(facts.end_offsets)
    ]
    partitions.save(connection, stored.id, TopicKind.FACTS, rows)


def _loss(connection: Connection, stored: StoredModel) -> str:
    applied = models.load_progress(connection, stored.id).applied
    since = "" if applied == ALWAYS else f" from {format_instant(applied)} on"
    return f"Events that Kafka received{since} may be lost."


def _hold_lessons(connection: Connection, stored: StoredModel, loss: str) -> None:
    now, held = models.load_progress(connection, stored.id).clock, holds.list_active(connection, stored.id)
    delay = format_duration(max(interval.release_delay for interval in stored.model.intervals))
    reason = f"{loss} Publish them again and release the lessons; or wait {delay}, then discard them."
    for outcome in stored.model.spec.outcomes.keys() - {hold.outcome for hold in held}:
        holds.add(connection, stored.id, holds.LessonHold(outcome, reason, now if now != ALWAYS else wall_clock_time()))
