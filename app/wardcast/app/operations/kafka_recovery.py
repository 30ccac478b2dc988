"""Brings a store's Kafka offsets back into line with the topics, when `wardcast doctor` finds that they disagree.

The store, not Kafka, keeps how far each model has read. So the two can part, as when Kafka deletes unread messages or a
topic is made again.
"""

from wardcast.app.stores import open_stored_model
from wardcast.service.kafka import recovery
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.service.logs import silence_kafka_loggers
from wardcast.service.settings import Settings


def recover_offsets(location: str, model_name: str | None, *, accept_loss: bool = False) -> recovery.RecoveryReport:
    """Mend a model's offsets, and return what was wrong. If Kafka has lost unread events, it needs `accept_loss`."""
    silence_kafka_loggers()
    with (
        open_stored_model(location, model_name) as (store, stored),
        open_topic_admin(Settings.from_environment()) as topics,
    ):
        return recovery.recover_offsets(store, stored, topics, accept_loss=accept_loss)
