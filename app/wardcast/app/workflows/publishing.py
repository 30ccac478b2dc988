"""Puts events on Kafka's events topic, for `wardcast publish` and `wardcast simulate`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wardcast.app.notes import notify
from wardcast.errors import WardcastError
from wardcast.ingest.files.input_files import find_files, split_files
from wardcast.ingest.files.skipped import SkippedFile, UnreadRows
from wardcast.ingest.files.summary import describe_skipped_files, group_skipped_by_reason
from wardcast.ingest.mapping.site_file import read_site, validate_text_encoding
from wardcast.ingest.transport.kafka_publishing import publish_in_order
from wardcast.phrases import phrase_count
from wardcast.progress import report_progress
from wardcast.records.events import Event, Refusal
from wardcast.service.kafka.bulk_publisher import BulkPublisher, BulkPublishError
from wardcast.service.kafka.topics import explain_kafka_error, open_topic_admin, topic_name
from wardcast.service.logs import silence_kafka_loggers
from wardcast.service.settings import Settings
from wardcast.store.feeds.partitions import TopicKind


class PublishSummary(NamedTuple):
    """What was published. The fields are the keys of `wardcast publish --json`."""

    topic: str
    files: int
    skipped_files: dict[str, list[str]]  # by the reason that they were skipped
    events: int


@dataclass
class EventSender:
    """Sends events to the events topic. `acknowledged_count` is how many of the latest `send` Kafka has stored."""

    topic: str
    publisher: BulkPublisher
    partition_count: int
    acknowledged_count: int = 0

    def send(self, bodies: Iterable[bytes], rate: float | None = None) -> int:
        """Publish events in order, at most `rate` a second, and return how many there were."""
        return publish_in_order(self.publisher, self.partition_count, bodies, rate, acknowledged=self._note_progress)

    def _note_progress(self, acknowledged_count: int) -> None:
        self.acknowledged_count = acknowledged_count


@contextmanager
def open_event_sender() -> Iterator[EventSender]:
    """Connect to the environment's Kafka, creating the topic if need be. A failure says how many events got through."""
    silence_kafka_loggers()
    settings = Settings.from_environment()
    with open_topic_admin(settings) as topics:
        partition_count = len(topics.ensure_topic(TopicKind.EVENTS).end_offsets)
    with closing(BulkPublisher(settings, TopicKind.EVENTS)) as publisher:
        sender = EventSender(topic_name(settings, TopicKind.EVENTS), publisher, partition_count)
        try:
            yield sender
        except BulkPublishError as error:
            published = phrase_count(sender.acknowledged_count, "event")
            cure = f"It has the first {published}. Publishing them again is safe."
            raise WardcastError(f"{explain_kafka_error(settings, error)} {cure}") from None


def publish_files(
    paths: Sequence[Path],
    *,
    rate: float | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> PublishSummary:
    """Publish the events in some files, in order, at most `rate` a second.

    If a part of a file cannot be split into events, the rest is published and then an error is raised. Only
    the site file's `tables` are applied here. The workers apply the rest of theirs.
    """
    site = read_site(site_file)
    files = find_files(paths)
    unread_rows: list[UnreadRows] = []
    skipped: list[SkippedFile] = []
    unreadable: list[Refusal] = []

    def iter_bodies() -> Iterator[bytes]:
        checked_encoding = encoding and validate_text_encoding(encoding)
        report_read = partial(report_progress, "Publishing")
        for chunk in split_files(files, report_read, checked_encoding, skipped.append, site, unread_rows.append):
            for piece in chunk:
                if isinstance(piece, Event):
                    yield piece.body
                else:
                    unreadable.extend(piece.refusals)

    with open_event_sender() as sender:
        count = sender.send(iter_bodies(), rate)
    notify(*describe_skipped_files(len(files), skipped))
    notify(*(f"Left out {phrase_count(rows.row_count, 'row')}, each {rows.reason}." for rows in unread_rows))
    if unreadable:  # these never reach the store's list of refused events, so each is named here
        notify(*(f"{refusal.where}: {refusal.reason}" for refusal in unreadable))
        published = phrase_count(count, "event")
        raise WardcastError(f"Published {published} to {sender.topic}, but {len(unreadable):,} could not be read.")
    return PublishSummary(sender.topic, len(files), group_skipped_by_reason(skipped), count)
