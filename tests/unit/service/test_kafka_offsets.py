"""Batches know their offsets, facts messages know their epoch, and offsets that do not fit a topic are noticed."""

import pytest
from msgspec import msgpack

from wardcast.errors import WardcastError
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.service.kafka.batches import ConsumerBatch, PartitionBatch
from wardcast.service.kafka.fact_messages import WatermarkMessage, decode_message, encode_message
from wardcast.service.kafka.recovery import TopicFault, diagnose_topic, find_topic_faults
from wardcast.service.kafka.topics import TopicMetadata
from wardcast.store.feeds.partitions import PartitionProgress, TopicKind

WATERMARK = WatermarkMessage(time=5, received_before=6, event_offsets=[7, 8])
WATERMARK_BYTES = b"epoch\x02\x94\x01\x05\x06\x92\x07\x08"
TOPIC = TopicMetadata("topic-id", start_offsets=[10], end_offsets=[20], replication_factor=1)


def progress_at(*positions, topic_id="topic-id"):
    return [PartitionProgress(number, topic_id, "epoch", position) for number, position in enumerate(positions)]


def test_a_batch_can_move_over_a_gap_and_its_empty_successor_starts_at_its_end():
    batch = ConsumerBatch({3: PartitionBatch(10, 12, [], is_caught_up=True)}, end_offsets_read_at=99)
    assert (batch.record_count, batch.advances_offsets) == (0, True)
    assert batch.next_empty_batch() == ConsumerBatch({3: PartitionBatch(12, 12, (), True)}, 99)
    assert not batch.next_empty_batch().advances_offsets


def test_a_message_is_read_only_in_its_own_epoch():
    assert encode_message("epoch", WATERMARK) == WATERMARK_BYTES
    assert decode_message("epoch", WATERMARK_BYTES) == WATERMARK
    assert decode_message("later", WATERMARK_BYTES) is None
    assert decode_message("epoch", None) is None


def test_resources_are_read_from_both_formats():
    version = ResourceVersion(updated=None, issued=4, number=None, stage=2, arrival=(9, 1, 7, 0))
    resources = [
        Resource("Observation/1", version, "p", (Fact("lactate", 2.5, 3, 4),)),
        Resource("Encounter/2", version),
    ]
    batch = ResourceBatch.from_resources(resources)
    for message in (encode_message("epoch", batch), b"epoch\x01" + msgpack.encode([0, resources])):
        assert decode_message("epoch", message).to_resources() == batch.to_resources()


def test_a_message_in_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(WardcastError, match="Upgrade the updaters"):
        decode_message("epoch", b"epoch\xff")


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (progress_at(10), None),
        (progress_at(20), None),
        (progress_at(9), TopicFault.EXPIRED),
        (progress_at(21), TopicFault.TRUNCATED),
        (progress_at(15, 15), TopicFault.REPARTITIONED),
        (progress_at(15, topic_id="older-id"), TopicFault.REPLACED),
    ],
)
def test_stored_offsets_must_lie_within_the_same_topic(rows, fault):
    assert diagnose_topic(rows, TOPIC) == fault


@pytest.mark.parametrize(
    ("before", "after", "faults"),
    [(15, 25, []), (5, 15, []), (5, 25, []), (25, 25, [(TopicKind.EVENTS, TopicFault.TRUNCATED)])],
)
def test_a_worker_that_moves_on_during_the_check_is_not_a_fault(before, after, faults):
    progress_before = {TopicKind.EVENTS: progress_at(before), TopicKind.FACTS: []}
    progress_after = {TopicKind.EVENTS: progress_at(after), TopicKind.FACTS: []}
    assert list(find_topic_faults(progress_before, dict.fromkeys(TopicKind, TOPIC), progress_after)) == faults
