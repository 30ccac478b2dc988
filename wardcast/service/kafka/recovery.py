"""Checks that the offsets in the store still fit the Kafka topics, and mends them when they do not.

Ingest workers read raw messages from the *events* topic, and publish what they say to the *facts* topic, which the
updater workers read. The store keeps a row of progress for each partition of both. Those rows stop fitting if a topic
is made again, given more partitions or restored from a backup, or if it drops messages that were not yet read.

Lost facts can be made again from their events. That is done by starting a new *epoch*: ingest goes back to the oldest
event whose facts some updater has yet to take, and the updaters skip every message that carries an older epoch's id.
A change of model starts one too. Lost events cannot be made again, so an operator must accept that loss.

A worker calls `attach_to_topics` as it starts, `wardcast doctor` calls `find_topic_faults`, and `wardcast recover`
calls `recover_offsets`.
"""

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
"""A model's stored progress in each topic, in order of partition number. Both are empty until it first attaches."""

_EPOCH_ID_BYTES = 6


class TopicFault(Enum):
    """A way in which a topic no longer fits the stored offsets. Each value ends a sentence about the topic."""

    REPLACED = "is not the topic that the store was reading: it was made again, or this is another cluster"
    REPARTITIONED = "has a different number of partitions from when the store first read it"
    TRUNCATED = "ends before the store's offsets: Kafka has lost messages, or was restored from an older copy"
    EXPIRED = "has dropped messages that were not yet read, through retention or deletion"


class RecoveryReport(NamedTuple):
    """What `recover_offsets` found and did."""

    faults: list[str]  # a sentence for each topic that did not fit
    events_to_reread: int  # about how many events will be read again
    loss_description: str | None  # a sentence that says which events may be lost, if any


class _ResumePoint(NamedTuple):
    """Where ingest is to go on reading the events topic."""

    offsets: list[int]  # by partition number
    loses_events: bool  # Kafka may no longer hold some events that are needed


def load_partitions(connection: Connection, model_id: int) -> PartitionsByTopic:
    """Return the stored progress, in both topics, of the model with this id."""
    return {topic: partitions.load_for_topic(connection, model_id, topic) for topic in TopicKind}


def diagnose_topic(rows: Sequence[PartitionProgress], metadata: TopicMetadata) -> TopicFault | None:
    """Compare one topic's stored progress with what the brokers report. Return the fault, or None if they fit."""
    if rows[0].topic_id != metadata.topic_id:
        return TopicFault.REPLACED
    if len(rows) != len(metadata.end_offsets):
        return TopicFault.REPARTITIONED
    if any(row.next_offset > metadata.end_offsets[row.number] for row in rows):
        return TopicFault.TRUNCATED
    if any(row.next_offset < metadata.start_offsets[row.number] for row in rows):
        return TopicFault.EXPIRED
    return None


def find_topic_faults(
    before: PartitionsByTopic, metadata: Mapping[TopicKind, TopicMetadata], after: PartitionsByTopic
) -> Iterator[tuple[TopicKind, TopicFault]]:
    """Yield each topic that does not fit the stored offsets, with its fault.

    `before` and `after` are the stored progress, read before and after the brokers were asked for `metadata`. Workers
    move on meanwhile, so either reading alone can show a false fault. Only one that both show is real.
    """
    for topic in TopicKind:
        if not (before[topic] and after[topic]):
            continue
        fault = diagnose_topic(before[topic], metadata[topic])
        if fault is not None and fault == diagnose_topic(after[topic], metadata[topic]):
            yield topic, fault


def describe_fault(topics: TopicAdmin, topic: TopicKind, fault: TopicFault) -> str:
    """Return a sentence for the operator that names a topic and says what is wrong with it."""
    return f"{topics.full_name(topic)} {fault.value}."


def attach_to_topics(store: Store, stored: StoredModel, topics: TopicAdmin, reading: TopicKind) -> PartitionsByTopic:
    """Get a model ready for a worker that will read the topic `reading`, and return its stored progress.

    This creates any missing topic, and starts an epoch if the model has none in progress. Raises a `WardcastError`
    if the offsets need `wardcast recover`.
    """
    with store.read() as connection:
        progress_before = load_partitions(connection, stored.id)
    metadata = _ensure_topics(topics)
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        progress = load_partitions(connection, stored.id)
        if not progress[TopicKind.FACTS] or _has_epoch_ended(progress):
            resume_point = _find_resume_point(progress, metadata[TopicKind.EVENTS], remake_facts=True)
            if resume_point.loses_events:
                raise WardcastError(f"{_describe_loss(connection, stored)} Run `wardcast recover`.")
            _begin_epoch(connection, stored, metadata, resume_point.offsets)
        else:
            for topic, fault in find_topic_faults(progress_before, metadata, progress):
                # Expired messages stop only the workers that read their topic.
                if topic == reading or fault != TopicFault.EXPIRED:
                    raise WardcastError(f"{describe_fault(topics, topic, fault)} Run `wardcast recover`.")
        return load_partitions(connection, stored.id)


def recover_offsets(store: Store, stored: StoredModel, topics: TopicAdmin, *, accept_loss: bool) -> RecoveryReport:
    """Move a model's stored offsets to where the topics can be read, and report what was wrong.

    If events are lost, it raises a `WardcastError` and changes nothing, unless `accept_loss` is set. Then it skips
    them and holds every outcome's lessons (training examples) back from learning, because a patient whose onset was
    in a lost event would be labelled as having had no outcome.
    """
    _ensure_topics(topics)  # creating a topic is slow, so do it before taking the locks
    with store.write() as connection:
        locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
        locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)  # no offset moves from here on
        progress = load_partitions(connection, stored.id)
        metadata = _ensure_topics(topics)
        faults = dict(find_topic_faults(progress, metadata, progress))
        if not progress[TopicKind.FACTS] or not (faults or _has_epoch_ended(progress)):
            return RecoveryReport(faults=[], events_to_reread=0, loss_description=None)

        # If all that happened is that unread events expired, the facts topic is sound, and its epoch can go on.
        needs_new_epoch = faults != {TopicKind.EVENTS: TopicFault.EXPIRED} or _has_epoch_ended(progress)
        resume_point = _find_resume_point(progress, metadata[TopicKind.EVENTS], remake_facts=needs_new_epoch)
        fault_descriptions = [describe_fault(topics, topic, fault) for topic, fault in faults.items()]
        loss_description = _describe_loss(connection, stored) if resume_point.loses_events else None
        if loss_description and not accept_loss:
            advice = "Run `wardcast recover --accept-loss`, then publish them again if you can."
            raise WardcastError(" ".join([*fault_descriptions, loss_description, advice]))

        event_rows = progress[TopicKind.EVENTS]
        if needs_new_epoch:
            _begin_epoch(connection, stored, metadata, resume_point.offsets)
        else:
            moved_rows = [replace(row, next_offset=resume_point.offsets[row.number]) for row in event_rows]
            partitions.save(connection, stored.id, TopicKind.EVENTS, moved_rows)
        if loss_description:
            _hold_lessons(connection, stored, loss_description)
        events_to_reread = sum(
            max(0, row.next_offset - offset) for row, offset in zip(event_rows, resume_point.offsets, strict=False)
        )
        return RecoveryReport(fault_descriptions, events_to_reread, loss_description)


def _ensure_topics(topics: TopicAdmin) -> dict[TopicKind, TopicMetadata]:
    """Create the events and facts topics if they are missing, and return what the brokers report of each."""
    return {topic: topics.ensure_topic(topic) for topic in TopicKind}


def _has_epoch_ended(progress: PartitionsByTopic) -> bool:
    """Return whether something, such as a change of model, has ended the epoch, and no new one has begun."""
    return progress[TopicKind.FACTS][0].epoch == ENDED_EPOCH


def _find_resume_point(progress: PartitionsByTopic, events: TopicMetadata, *, remake_facts: bool) -> _ResumePoint:
    """Return where ingest is to read each events partition from, and whether any events are lost.

    That is where it left off or, with `remake_facts`, the oldest event whose facts some updater has yet to take. It
    is never before the oldest event that Kafka still holds.
    """
    event_rows = progress[TopicKind.EVENTS]
    if not event_rows:  # the model has never read the topic
        return _ResumePoint(events.start_offsets, loses_events=False)

    wanted_offsets = [row.next_offset for row in event_rows]
    is_replaced = event_rows[0].topic_id != events.topic_id
    is_truncated = any(wanted > end for wanted, end in zip(wanted_offsets, events.end_offsets, strict=False))
    if is_replaced or is_truncated:
        return _ResumePoint(events.start_offsets, loses_events=True)

    if remake_facts:
        for facts_row in progress[TopicKind.FACTS]:
            # `source_offsets` says how far into each events partition this facts partition's updater has come.
            wanted_offsets = [min(pair) for pair in zip(wanted_offsets, facts_row.source_offsets, strict=True)]

    # A partition that was added since has no row, and is wanted from offset 0.
    wanted_and_oldest = list(zip_longest(wanted_offsets, events.start_offsets, fillvalue=0))
    return _ResumePoint(
        offsets=[max(wanted, oldest) for wanted, oldest in wanted_and_oldest],
        loses_events=any(wanted < oldest for wanted, oldest in wanted_and_oldest),
    )


def _begin_epoch(
    connection: Connection, stored: StoredModel, metadata: Mapping[TopicKind, TopicMetadata], event_offsets: list[int]
) -> None:
    """Replace a model's progress with a new epoch's: ingest at `event_offsets`, and updaters at their topic's end."""
    epoch = secrets.token_hex(_EPOCH_ID_BYTES)
    events = metadata[TopicKind.EVENTS]
    facts = metadata[TopicKind.FACTS]
    event_rows = [
        PartitionProgress(number, events.topic_id, epoch, next_offset=offset)
        for number, offset in enumerate(event_offsets)
    ]
    facts_rows = [
        PartitionProgress(number, facts.topic_id, epoch, next_offset=end, source_offsets=event_offsets)
        for number, end in enumerate(facts.end_offsets)
    ]
    partitions.remove_all(connection, stored.id)
    partitions.save(connection, stored.id, TopicKind.EVENTS, event_rows)
    partitions.save(connection, stored.id, TopicKind.FACTS, facts_rows)


def _describe_loss(connection: Connection, stored: StoredModel) -> str:
    """Return a sentence that says from what time on events may be lost."""
    applied_until = models.load_progress(connection, stored.id).applied_until
    # `ALWAYS` is a time before all others. Here it means that no event is yet known to be in the risks.
    since = "" if applied_until == ALWAYS else f" from {format_instant(applied_until)} on"
    return f"Events that Kafka received{since} may be lost."


def _hold_lessons(connection: Connection, stored: StoredModel, loss_description: str) -> None:
    """Stop the model from learning about each outcome until an operator decides, unless it is on hold already."""
    clock = models.load_progress(connection, stored.id).clock  # the time that the updaters have reached
    held_since = clock if clock != ALWAYS else wall_clock_time()  # ALWAYS means that the clock has not started
    held_outcomes = {hold.outcome for hold in holds.list_active(connection, stored.id)}
    # By the end of the longest horizon and label lag, no lesson that the loss could have touched is still to come.
    delay = format_duration(max(interval.release_delay for interval in stored.model.intervals))
    reason = f"{loss_description} Publish them again and release the lessons; or wait {delay}, then discard them."
    for outcome in stored.model.spec.outcomes.keys() - held_outcomes:
        holds.add(connection, stored.id, holds.LessonHold(outcome, reason, held_since))
