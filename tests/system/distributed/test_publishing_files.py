"""`publish` sends every event in a folder, or says which files and rows it did not."""

import random
from contextlib import closing
from itertools import islice

import pytest
from kafka import KafkaConsumer, TopicPartition

from deploy.native.server import free_ports
from tests.support.feeds import fhir, hl7
from tests.support.processes import run
from wardcast.service.kafka.bulk_publisher import BulkPublisher, BulkPublishError
from wardcast.service.kafka.topics import MAX_MESSAGE_BYTES
from wardcast.service.settings import Settings


def test_publish_accounts_for_every_file_and_row(cluster, tmp_path):
    stack = cluster()
    (export := tmp_path / "export").mkdir()
    fhir.write(export / "events.ndjson", fhir.admitted(1))
    (export / "messages.txt").write_text(hl7.adt("A01", 0) + hl7.adt("A03", 1))
    (export / "labs.txt").write_text("patient\ttime\tvariable\tvalue\np\t2024-03-01T01:00Z\tlactate\t2\n")
    (export / "README.md").write_text("An export.\n")
    published = stack.run("publish", export)
    assert (published["files"], published["events"]) == (4, len(fhir.admitted(1)) + 3)
    assert list(published["skipped_files"].values()) == [[str(export / "README.md")]]

    (export / "book.xlsx").write_bytes(b"PK\x03\x04")
    (export / "sheet.csv").write_text("patient,time,heart_rate,spo2\np,2024-03-01T01:00Z,95\n")
    stderr = run("publish", export, ok=False, **stack.env).stderr
    assert [
        text for text in ("README.md", "book.xlsx", "sheet.csv:2", "2 could not be read") if text not in stderr
    ] == []


def test_a_batch_above_a_stock_brokers_limit_arrives_whole_and_in_order(cluster):
    stack = cluster(partitions=2)
    stack.publish([])  # makes the topic
    generator = random.Random(0)
    values = [generator.randbytes(size) for size in (0, 600_000, 600_000, 10, 2_000_000, 10)]
    with closing(BulkPublisher(stack.settings, "events")) as publisher:
        publisher.send_batch(values, partition=1)
        with pytest.raises(BulkPublishError):
            publisher.send_batch([generator.randbytes(MAX_MESSAGE_BYTES)], partition=1)
        publisher.send_batch([b"after a failure"], partition=1)
    with closing(KafkaConsumer(bootstrap_servers=stack.settings.kafka, consumer_timeout_ms=20_000)) as consumer:
        consumer.assign([TopicPartition(f"{stack.settings.topics}.events", 1)])
        consumer.seek_to_beginning()
        assert [record.value for record in islice(consumer, len(values) + 1)] == [*values, b"after a failure"]


def test_a_bulk_publisher_that_reaches_no_broker_says_so():
    [port] = free_ports(1)
    settings = Settings(kafka=f"127.0.0.1:{port}")
    with closing(BulkPublisher(settings, "events")) as publisher, pytest.raises(BulkPublishError):
        publisher.send_batch([b"{}"], partition=0)
