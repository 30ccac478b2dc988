"""An updater lets facts gather only while it has caught up and ingest has not."""

from types import SimpleNamespace

import pytest

from wardcast.records.resource_batch import NO_RESOURCES
from wardcast.records.times import ALWAYS, HOUR, SECOND
from wardcast.service.kafka.batches import ConsumerBatch, PartitionBatch
from wardcast.service.kafka.fact_messages import WatermarkMessage, encode_message
from wardcast.updater.runners.kafka_consumer import find_gathering_seconds

NOW = 100 * HOUR


@pytest.mark.parametrize(
    ("received_before", "is_caught_up", "seconds"),
    [
        pytest.param(NOW - 600, True, 0, id="ingest keeps up"),
        pytest.param(NOW - 1200, True, 0.6, id="ingest is a little behind"),
        pytest.param(NOW - HOUR, True, 1, id="ingest is far behind"),
        pytest.param(NOW - HOUR, False, 0, id="so is the updater"),
        pytest.param(ALWAYS, True, 0, id="an ingest worker has yet to start"),
    ],
)
def test_the_wait_follows_the_last_watermark(received_before, is_caught_up, seconds):
    contents = [WatermarkMessage(0, NOW - 2 * HOUR, []), WatermarkMessage(0, received_before, []), NO_RESOURCES]
    records = [SimpleNamespace(value=encode_message("epoch", content), timestamp=NOW) for content in contents]
    batch = ConsumerBatch({0: PartitionBatch(0, 0, [], True), 1: PartitionBatch(0, 3, records, is_caught_up)}, NOW)
    assert find_gathering_seconds(batch, "epoch", patience=20 * SECOND) == seconds
    assert find_gathering_seconds(batch, "later", patience=20 * SECOND) == 0
