"""Creates Wardcast's topics, and says what they hold."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import KafkaError, TopicAlreadyExistsError, UnknownTopicOrPartitionError, for_code

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, SECOND
from wardcast.service.kafka.connection import build_client_options, connect_client
from wardcast.service.logs import log
from wardcast.service.settings import Settings
from wardcast.store.feeds.partitions import TopicKind

MAX_MESSAGE_BYTES = 65 * 2**20
"""The largest event, and room for its headers."""
ALERTS_TOPIC = "alerts"
REQUIRED_TOPIC_CONFIG: dict[str, dict[str, str]] = {
    ALERTS_TOPIC: {},
    TopicKind.EVENTS: {"message.timestamp.type": "LogAppendTime"},  # the clock must not rest on a publisher's word
    TopicKind.FACTS: {"cleanup.policy": "delete"},  # compaction would keep only each patient's last message
}
_RETENTION = 14 * DAY
_TIMEOUT = 10 * SECOND


class TopicMetadata(NamedTuple):
    topic_id: str
    start_offsets: list[int]  # each partition's earliest offset
    end_offsets: list[int]
    replication_factor: int


def topic_name(settings: Settings, topic: str) -> str:
    return f"{settings.topics}.{topic}"


@contextmanager
def open_topic_admin(settings: Settings, timeout: int = _TIMEOUT) -> Iterator["TopicAdmin"]:
    options = build_client_options(settings) | {"request_timeout_ms": timeout, "bootstrap_timeout_ms": timeout}
    try:
        with closing(connect_client(KafkaAdminClient, **options, reconnect_backoff_max_ms=SECOND)) as admin:
            yield TopicAdmin(admin, settings)
    except KafkaError as error:
        raise WardcastError(explain_kafka_error(settings, error)) from None


def explain_kafka_error(settings: Settings, error: BaseException) -> str:
    name = type(error).__name__
    if "Authorization" in name:
        cure = f"Allow this user to use the topics {settings.topics}.* and the groups wardcast.*."
    elif "Sasl" in name or "Authentication" in name:
        cure = "Check WARDCAST_KAFKA_SASL, _USERNAME and _PASSWORD."
    elif "TooLarge" in name:
        cure = "Raise the topic's max.message.bytes, or split the event."
    else:
        cure = "Check that it is running at that address, and that the TLS and SASL settings match its listener's."
    return f"Kafka at {settings.kafka} failed with {name}. {cure}"


class TopicAdmin:
    def __init__(self, admin: KafkaAdminClient, settings: Settings) -> None:
        self._admin, self._settings = admin, settings

    def full_name(self, topic: str) -> str:
        return topic_name(self._settings, topic)

    def ensure_topic(self, topic: str) -> TopicMetadata:
        """Create a topic if it is missing, and give it the settings that Wardcast depends on."""
        if not self._described(topic):
            self._create(topic)
        deadline = time.monotonic() + _TIMEOUT / SECOND
        while not (contents := self.fetch_metadata(topic)):  # a new topic takes a moment to reach every broker
            if time.monotonic() > deadline:
                raise WardcastError(f"Kafka has no leader for {self.full_name(topic)}. Check its brokers.")
            time.sleep(0.1)
        config = self.fetch_config(topic)
        for key, value in REQUIRED_TOPIC_CONFIG[topic].items():
            if config[key] != value and not self._alter(topic, key, value):
                raise WardcastError(
                    f"{self.full_name(topic)} needs {key}={value}. Ask Kafka's administrator to set it."
                )
        if int(config["max.message.bytes"]) < MAX_MESSAGE_BYTES:
            self._alter(topic, "max.message.bytes", str(MAX_MESSAGE_BYTES))
        return contents

    def fetch_metadata(self, topic: str) -> TopicMetadata | None:
        if not (described := self._described(topic)):
            return None
        every = [TopicPartition(self.full_name(topic), number) for number in range(len(described["partitions"]))]
        try:
            firsts, ends = (
                self._admin.list_partition_offsets(dict.fromkeys(every, edge))
                for edge in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        except UnknownTopicOrPartitionError:
            return None
        return TopicMetadata(
            str(described["topic_id"]),
            [firsts[one].offset for one in every],
            [ends[one].offset for one in every],
            len(described["partitions"][0]["replica_nodes"]),
        )

    def fetch_shape(self, topic: str) -> tuple[str, int]:
        """Return a topic's id and how many partitions it has, which is none if it is gone."""
        described = self._described(topic)
        return (str(described["topic_id"]), len(described["partitions"])) if described else ("", 0)

    def fetch_config(self, topic: str) -> dict[str, str]:
        name = self.full_name(topic)
        found = self._admin.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")["topic"][name]
        if not found:
            raise WardcastError(f"Kafka will not give the settings of {name}. Allow this user DescribeConfigs on it.")
        return {key: entry["value"] for key, entry in found.items()}

    def _described(self, topic: str) -> dict[str, Any] | None:
        [described] = self._admin.describe_topics([self.full_name(topic)])
        if described["error_code"] not in (0, UnknownTopicOrPartitionError.errno):
            raise for_code(described["error_code"])
        return described if described["partitions"] else None

    def _create(self, topic: str) -> None:
        replicas = min(3, len(self._admin.describe_cluster()["brokers"]))
        configs = {"cleanup.policy": "delete", "retention.ms": _RETENTION, **REQUIRED_TOPIC_CONFIG[topic]}
        # With no second copy, only the disk can make an acknowledgement mean that the message is safe.
        configs |= {"flush.messages": 1} if replicas < 3 else {"min.insync.replicas": 2}
        options = {"num_partitions": self._settings.partitions, "replication_factor": replicas}
        with suppress(TopicAlreadyExistsError):
            self._admin.create_topics(
                {self.full_name(topic): options | {"configs": {k: str(v) for k, v in configs.items()}}}
            )
            log.info("Created the topic %s.", self.full_name(topic))

    def _alter(self, topic: str, key: str, value: str) -> bool:
        """Try to change a setting, which a managed cluster may forbid."""
        name = self.full_name(topic)
        with suppress(KafkaError):
            return bool(self._admin.alter_configs([ConfigResource("TOPIC", name, {key: value})])["topic"][name] == "OK")
        return False
