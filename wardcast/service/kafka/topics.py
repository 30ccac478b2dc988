"""Creates and configures Wardcast's Kafka topics, and asks the brokers about them.

There are three. `events` holds FHIR and HL7 v2 messages as they were sent, `facts` holds what ingest read from them,
and `alerts` holds each change to an alert, for other systems. A `topic` argument is one of those short names. On the
brokers it has a prefix, as in `wardcast.events`.
"""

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
"""Enough for the largest event, with room for its headers."""
ALERTS_TOPIC = "alerts"
REQUIRED_TOPIC_CONFIG: dict[str, dict[str, str]] = {
    ALERTS_TOPIC: {},
    # The workers take the present time from these timestamps, so the broker must set them, and not the publisher.
    TopicKind.EVENTS: {"message.timestamp.type": "LogAppendTime"},
    # Its messages have no key, and a compacted topic refuses those.
    TopicKind.FACTS: {"cleanup.policy": "delete"},
}
"""The settings that each topic must have, even if someone else created it."""

_RETENTION = 14 * DAY
_REPLICATION_FACTOR = 3
_ADMIN_TIMEOUT = 10 * SECOND
_POLL_SECONDS = 0.1
_NO_ERROR = 0


class TopicMetadata(NamedTuple):
    """What the brokers report of a topic. The lists are indexed by partition number."""

    topic_id: str  # Kafka's own id, which changes if the topic is deleted and made again
    start_offsets: list[int]  # of the oldest record that each partition still holds
    end_offsets: list[int]  # one past each partition's newest record
    replication_factor: int


def topic_name(settings: Settings, topic: str) -> str:
    """Return a topic's name on the brokers, such as `wardcast.events` for `events`."""
    return f"{settings.topics}.{topic}"


@contextmanager
def open_topic_admin(settings: Settings, timeout: int = _ADMIN_TIMEOUT) -> Iterator["TopicAdmin"]:
    """Connect to the brokers for the length of a `with` block, waiting up to `timeout` ms for each request.

    A Kafka error, on connecting or within the block, is raised as a `WardcastError` that says what to check.
    """
    options = build_client_options(settings) | {
        "request_timeout_ms": timeout,
        "bootstrap_timeout_ms": timeout,
        "reconnect_backoff_max_ms": SECOND,
    }
    try:
        with closing(connect_client(KafkaAdminClient, **options)) as admin:
            yield TopicAdmin(admin, settings)
    except KafkaError as error:
        raise WardcastError(explain_kafka_error(settings, error)) from None


def explain_kafka_error(settings: Settings, error: BaseException) -> str:
    """Return a message for the operator that names a Kafka error's type, and its likely cure."""
    error_name = type(error).__name__
    if "Authorization" in error_name:
        advice = f"Allow this user to use the topics {settings.topics}.* and the groups wardcast.*."
    elif "Sasl" in error_name or "Authentication" in error_name:
        advice = "Check WARDCAST_KAFKA_SASL, _USERNAME and _PASSWORD."
    elif "TooLarge" in error_name:
        advice = "Raise the topic's max.message.bytes, or split the event."
    else:
        advice = "Check that it is running at that address, and that the TLS and SASL settings match its listener's."
    return f"Kafka at {settings.kafka} failed with {error_name}. {advice}"


class TopicAdmin:
    """Creates and inspects topics, by their short names. Get one from `open_topic_admin`."""

    def __init__(self, admin: KafkaAdminClient, settings: Settings) -> None:
        self._admin = admin
        self._settings = settings

    def full_name(self, topic: str) -> str:
        """Return a topic's name on the brokers, with its prefix."""
        return topic_name(self._settings, topic)

    def ensure_topic(self, topic: str) -> TopicMetadata:
        """Create a topic if it is missing, give it the settings that Wardcast depends on, and return its metadata."""
        if not self._describe(topic):
            self._create(topic)
        metadata = self._wait_for_metadata(topic)
        self._ensure_config(topic)
        return metadata

    def fetch_metadata(self, topic: str) -> TopicMetadata | None:
        """Return a topic's id and offsets, or None if it does not exist or some broker has yet to hear of it."""
        description = self._describe(topic)
        if not description:
            return None
        partition_count = len(description["partitions"])
        try:
            start_offsets = self._fetch_offsets(topic, partition_count, OffsetSpec.EARLIEST)
            end_offsets = self._fetch_offsets(topic, partition_count, OffsetSpec.LATEST)
        except UnknownTopicOrPartitionError:
            return None
        return TopicMetadata(
            topic_id=str(description["topic_id"]),
            start_offsets=start_offsets,
            end_offsets=end_offsets,
            replication_factor=len(description["partitions"][0]["replica_nodes"]),
        )

    def fetch_shape(self, topic: str) -> tuple[str, int]:
        """Return a topic's id and how many partitions it has, or `("", 0)` if it does not exist."""
        description = self._describe(topic)
        if not description:
            return "", 0
        return str(description["topic_id"]), len(description["partitions"])

    def fetch_config(self, topic: str) -> dict[str, str]:
        """Return all of a topic's Kafka settings, such as `retention.ms`, with those left at their defaults."""
        name = self.full_name(topic)
        response = self._admin.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")
        entries = response["topic"][name]
        if not entries:
            raise WardcastError(f"Kafka will not give the settings of {name}. Allow this user DescribeConfigs on it.")
        return {key: entry["value"] for key, entry in entries.items()}

    def _describe(self, topic: str) -> dict[str, Any] | None:
        """Return the admin client's description of a topic, or None if it does not exist."""
        [description] = self._admin.describe_topics([self.full_name(topic)])
        if description["error_code"] not in (_NO_ERROR, UnknownTopicOrPartitionError.errno):
            raise for_code(description["error_code"])
        return description if description["partitions"] else None

    def _fetch_offsets(self, topic: str, partition_count: int, edge: OffsetSpec) -> list[int]:
        """Return each partition's earliest or latest offset."""
        topic_partitions = [TopicPartition(self.full_name(topic), number) for number in range(partition_count)]
        response = self._admin.list_partition_offsets(dict.fromkeys(topic_partitions, edge))
        return [response[topic_partition].offset for topic_partition in topic_partitions]

    def _create(self, topic: str) -> None:
        """Create a topic with three replicas, or one on each broker if there are fewer."""
        broker_count = len(self._admin.describe_cluster()["brokers"])
        config = {"cleanup.policy": "delete", "retention.ms": str(_RETENTION), **REQUIRED_TOPIC_CONFIG[topic]}
        if broker_count >= _REPLICATION_FACTOR:
            config["min.insync.replicas"] = "2"
        else:
            # With no second copy guaranteed, only the disk can make an acknowledgement mean that a message is safe.
            config["flush.messages"] = "1"
        options = {
            "num_partitions": self._settings.partitions,
            "replication_factor": min(_REPLICATION_FACTOR, broker_count),
            "configs": config,
        }
        with suppress(TopicAlreadyExistsError):  # another service got there first
            self._admin.create_topics({self.full_name(topic): options})
            log.info("Created the topic %s.", self.full_name(topic))

    def _wait_for_metadata(self, topic: str) -> TopicMetadata:
        """Return a topic's metadata once there is some. A new topic takes a moment to reach every broker."""
        deadline = time.monotonic() + _ADMIN_TIMEOUT / SECOND
        while not (metadata := self.fetch_metadata(topic)):
            if time.monotonic() > deadline:
                raise WardcastError(f"Kafka has no leader for {self.full_name(topic)}. Check its brokers.")
            time.sleep(_POLL_SECONDS)
        return metadata

    def _ensure_config(self, topic: str) -> None:
        """Give a topic its required settings, or fail. Also lift its limit on a message's size, if that is allowed."""
        config = self.fetch_config(topic)
        for key, value in REQUIRED_TOPIC_CONFIG[topic].items():
            if config[key] != value and not self._try_to_set(topic, key, value):
                raise WardcastError(
                    f"{self.full_name(topic)} needs {key}={value}. Ask Kafka's administrator to set it."
                )
        if int(config["max.message.bytes"]) < MAX_MESSAGE_BYTES:
            self._try_to_set(topic, "max.message.bytes", str(MAX_MESSAGE_BYTES))

    def _try_to_set(self, topic: str, key: str, value: str) -> bool:
        """Change one of a topic's settings, and return whether that worked. A managed cluster may forbid it."""
        name = self.full_name(topic)
        try:
            response = self._admin.alter_configs([ConfigResource("TOPIC", name, {key: value})])
        except KafkaError:
            return False
        return bool(response["topic"][name] == "OK")
