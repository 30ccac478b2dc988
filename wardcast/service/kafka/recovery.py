"""Ties a stored model to the topics, finds where the two no longer agree, and mends that."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.model.times import ALWAYS, format_duration, format_instant, wall_time
from wardcast.service.kafka.topics import Contents, Topics
from wardcast.store import holds, locks, models, partitions
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.store.partitions import ENDED, Partition, Topic

Rows = Mapping[Topic, Sequence[Partition]]


class Fault(Enum):
    REPLACED = "is not the topic that the store was reading: it was made again, or this is another cluster"
    REPARTITIONED = "has a different number of partitions from when the store first read it"
    TRUNCATED = "ends before the store's offsets: Kafka has lost messages, or was restored from an older copy"
    EXPIRED = "has dropped messages that were not yet read, through retention or deletion"


class Recovered(NamedTuple):
    faults: list[str]
    reread: int  # about how many events will be read again
    lost: str | None


def fault_of(rows: Sequence[Partition], contents: Contents) -> Fault | None:
    if rows[0].identity != contents.identity:
        return Fault.REPLACED
    if len(rows) != len(contents.ends):
        return Fault.REPARTITIONED
    if any(row.position > contents.ends[row.number] for row in rows):
        return Fault.TRUNCATED
    return Fault.EXPIRED if any(row.position < contents.firsts[row.number] for row in rows) else None


def stored_rows(connection: Connection, model: int) -> Rows:
    return {topic: partitions.of_topic(connection, model, topic) for topic in Topic}


def faults(before: Rows, contents: Mapping[Topic, Contents], after: Rows) -> Iterator[tuple[Topic, Fault]]:
    """Judge by offsets read `before` and `after` the contents, since workers move on meanwhile."""
    for topic in Topic:
        fault = before[topic] and after[topic] and fault_of(before[topic], contents[topic])
        if isinstance(fault, Fault) and fault == fault_of(after[topic], contents[topic]):
            yield topic, fault


def describe(topics: Topics, topic: Topic, fault: Fault) -> str:
    return f"{topics.name(topic)} {fault.value}."


def attach(store: Store, stored: StoredModel, topics: Topics, reading: Topic) -> Rows:
    """Make sure that a worker can go on from the stored offsets. Return the partitions."""
    with store.read() as connection:
        before = stored_rows(connection, stored.id)
    contents = {topic: topics.ensure(topic) for topic in Topic}
    with store.write() as connection:
        locks.take(connection, locks.Lock.ENROLMENT)
        rows = stored_rows(connection, stored.id)
        if not rows[Topic.FACTS] or rows[Topic.FACTS][0].epoch == ENDED:
            starts, lost = _starts(rows, contents[Topic.EVENTS], again=True)
            if lost:
                raise WardcastError(f"{_loss(connection, stored)} Run `wardcast recover`.")
            _begin_epoch(connection, stored, contents, starts)
        else:
            for topic, fault in faults(before, contents, rows):
                if topic == reading or fault != Fault.EXPIRED:
                    raise WardcastError(f"{describe(topics, topic, fault)} Run `wardcast recover`.")
        return stored_rows(connection, stored.id)


def recover(store: Store, stored: StoredModel, topics: Topics, *, accept_loss: bool) -> Recovered:
    """Move the offsets to where the topics can be read.

    Lost facts are made again from their events. Lost events are passed over only if the loss is accepted, and
    then every outcome's lessons are held, because a lost onset would read as "no outcome".
    """
    for topic in Topic:
        topics.ensure(topic)
    with store.write() as connection:
        locks.take(connection, locks.Lock.ENROLMENT)
        locks.take(connection, locks.Lock.BATCHES, stored.id)  # no offset moves from here on
        rows, contents = stored_rows(connection, stored.id), {topic: topics.ensure(topic) for topic in Topic}
        found = dict(faults(rows, contents, rows))
        if not rows[Topic.FACTS] or not (found or rows[Topic.FACTS][0].epoch == ENDED):
            return Recovered([], 0, None)
        again = found != {Topic.EVENTS: Fault.EXPIRED} or rows[Topic.FACTS][0].epoch == ENDED
        starts, lost = _starts(rows, contents[Topic.EVENTS], again=again)
        told = [describe(topics, *pair) for pair in found.items()]
        loss = _loss(connection, stored) if lost else None
        if loss and not accept_loss:
            cure = "Run `wardcast recover --accept-loss`, then publish them again if you can."
            raise WardcastError(" ".join([*told, loss, cure]))
        if again:
            _begin_epoch(connection, stored, contents, starts)
        else:
            moved = [replace(row, position=starts[row.number]) for row in rows[Topic.EVENTS]]
            partitions.save(connection, stored.id, Topic.EVENTS, moved)
        if loss:
            _hold_lessons(connection, stored, loss)
        reread = sum(max(0, row.position - start) for row, start in zip(rows[Topic.EVENTS], starts, strict=False))
        return Recovered(told, reread, loss)


def _starts(rows: Rows, events: Contents, *, again: bool) -> tuple[list[int], bool]:
    """Return where to read each events partition from, and whether any events are lost.

    To read `again` is to go back to the oldest event whose facts some updater has yet to take.
    """
    if not rows[Topic.EVENTS]:
        return events.firsts, False
    wanted = [row.position for row in rows[Topic.EVENTS]]
    if rows[Topic.EVENTS][0].identity != events.identity or any(map(int.__gt__, wanted, events.ends)):
        return events.firsts, True
    if again:
        wanted = [min(offsets) for offsets in zip(wanted, *(row.sources for row in rows[Topic.FACTS]), strict=True)]
    pairs = list(zip_longest(wanted, events.firsts, fillvalue=0))
    return [max(pair) for pair in pairs], any(offset < first for offset, first in pairs)


def _begin_epoch(
    connection: Connection, stored: StoredModel, contents: Mapping[Topic, Contents], starts: list[int]
) -> None:
    epoch, events, facts = secrets.token_hex(6), contents[Topic.EVENTS], contents[Topic.FACTS]
    partitions.forget(connection, stored.id)
    rows = [Partition(number, events.identity, epoch, start) for number, start in enumerate(starts)]
    partitions.save(connection, stored.id, Topic.EVENTS, rows)
    rows = [Partition(number, facts.identity, epoch, end, sources=starts) for number, end in enumerate(facts.ends)]
    partitions.save(connection, stored.id, Topic.FACTS, rows)


def _loss(connection: Connection, stored: StoredModel) -> str:
    applied = models.reached(connection, stored.id).applied
    since = "" if applied == ALWAYS else f" from {format_instant(applied)} on"
    return f"Events that Kafka received{since} may be lost."


def _hold_lessons(connection: Connection, stored: StoredModel, loss: str) -> None:
    now, held = models.reached(connection, stored.id).clock, holds.standing(connection, stored.id)
    delay = format_duration(max(interval.delay for interval in stored.model.intervals))
    reason = f"{loss} Publish them again and release the lessons; or wait {delay}, then discard them."
    for outcome in stored.model.spec.outcomes.keys() - {hold.outcome for hold in held}:
        holds.add(connection, stored.id, holds.Hold(outcome, reason, now if now != ALWAYS else wall_time()))
