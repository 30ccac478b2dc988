"""The commands that put events on Kafka: `publish` and `simulate`."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Annotated

from typer import Option

from wardcast.app.signals import exit_on_signals
from wardcast.cli import options
from wardcast.cli.commands.running.serve import DEMO_MODEL
from wardcast.cli.output import print_json, print_note, print_result
from wardcast.cli.progress import show_progress
from wardcast.errors import WardcastError
from wardcast.records.times import DAY, wall_clock_time


def publish(
    files: options.Files,
    rate: Annotated[float | None, Option(min=0.001, help="At most this many events a second.")] = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Publish files of events to Kafka, in their order. Publishing the same events again is safe."""
    from wardcast.ingest.files.input_files import find_files, split_files
    from wardcast.ingest.files.skipped import SkippedFile
    from wardcast.ingest.files.summary import describe_skipped_files, group_skipped_by_reason
    from wardcast.ingest.mapping.site_file import validate_text_encoding
    from wardcast.records.events import Event, Refusal

    listed = find_files(files)
    skipped, unsent = list[SkippedFile](), list[Refusal]()

    def bodies(report: Callable[[int, int], None]) -> Iterator[bytes]:
        for chunk in split_files(listed, report, encoding and validate_text_encoding(encoding), skipped.append):
            for piece in chunk:
                if isinstance(piece, Event):
                    yield piece.body
                else:
                    unsent.extend(piece.refusals)

    with _sending() as (topic, send), show_progress() as report:
        count = send(bodies(partial(report, "Publishing")), rate)
    print_note(*describe_skipped_files(len(listed), skipped))
    if unsent:  # no dead letter is kept for these, so each is named here
        print_note(*(f"{refusal.where}: {refusal.reason}" for refusal in unsent))
        raise WardcastError(f"Published {count:,} events to {topic}, but {len(unsent):,} could not be read.")
    result = {"topic": topic, "files": len(listed), "skipped_files": group_skipped_by_reason(skipped), "events": count}
    print_result(as_json, result, f"Published {count:,} events to {topic}.")


def simulate(store: options.StoreLocation, as_json: options.Json = False) -> None:
    """Publish a simulated ward to Kafka in real time, starting with its last two days."""
    exit_on_signals()
    from wardcast.service.logs import log, start_logging
    from wardcast.shipped import SHIPPED_FOLDER, load_model_source
    from wardcast.simulation.ward import SIMULATED_ID_PREFIX, SimulatedWard, WardScenario
    from wardcast.store.database import EmptyStoreError, open_store
    from wardcast.store.records import patients

    start_logging("simulate")
    with suppress(EmptyStoreError), open_store(store) as opened, opened.read() as connection:
        if patients.any_without_prefix(connection, SIMULATED_ID_PREFIX):
            raise WardcastError(f"{opened.name} holds patients who are not simulated. Its model would learn from both.")
    scenario = WardScenario.read(SHIPPED_FOLDER / DEMO_MODEL / "ward.yaml")
    ward = SimulatedWard(
        load_model_source(DEMO_MODEL, with_parameters=False).spec, scenario, start=(wall_clock_time() // DAY - 2) * DAY
    )
    with _sending() as (topic, send):
        send(ward.advance_to(wall_clock_time()), None)
        log.info("Publishing %d simulated beds to %s.", scenario.beds, topic)
        if as_json:
            print_json({"topic": topic, "simulated": True})
        while True:
            time.sleep(1)
            send(ward.advance_to(wall_clock_time()), None)


@contextmanager
def _sending() -> Iterator[tuple[str, Callable[[Iterable[bytes], float | None], int]]]:
    from kafka.errors import KafkaError

    from wardcast.ingest.transport.kafka_publishing import publish_in_order
    from wardcast.service.kafka.publisher import KafkaPublisher
    from wardcast.service.kafka.topics import explain_kafka_error, open_topic_admin, topic_name
    from wardcast.service.logs import silence_kafka_loggers
    from wardcast.service.settings import Settings
    from wardcast.store.feeds.partitions import TopicKind

    silence_kafka_loggers()
    settings, done = Settings.from_environment(), [0]
    with open_topic_admin(settings) as topics:
        partitions = len(topics.ensure_topic(TopicKind.EVENTS).end_offsets)
    with closing(KafkaPublisher(settings, TopicKind.EVENTS, linger_ms=200)) as publisher:
        try:
            yield (
                topic_name(settings, TopicKind.EVENTS),
                partial(publish_in_order, publisher, partitions, acknowledged=partial(done.__setitem__, 0)),
            )
        except KafkaError as error:
            cure = f"It has the first {done[0]:,} events. Publishing them again is safe."
            raise WardcastError(f"{explain_kafka_error(settings, error)} {cure}") from None
