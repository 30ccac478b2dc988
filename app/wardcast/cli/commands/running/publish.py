"""The commands that put events on Kafka: `publish` and `simulate`."""

from typing import Annotated

from typer import Option

from wardcast.cli import options
from wardcast.cli.output import print_json, print_result
from wardcast.cli.signals import exit_on_signals
from wardcast.phrases import phrase_count
from wardcast.progress import end_progress
from wardcast.service.logs import start_logging


def publish(
    files: options.Files,
    rate: Annotated[float | None, Option(min=0.001, help="At most this many events a second.")] = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Publish files of events to Kafka, in their order. Publishing the same events again is safe."""
    from wardcast.app.workflows.publishing import publish_files

    summary = publish_files(files, rate=rate, site_file=site, encoding=encoding)
    print_result(as_json, summary._asdict(), f"Published {phrase_count(summary.events, 'event')} to {summary.topic}.")


def simulate(store: options.StoreLocation, as_json: options.Json = False) -> None:
    """Publish a simulated hospital to Kafka in real time, starting with its last two days."""
    exit_on_signals()
    start_logging("simulate")
    from wardcast.app.demo.kafka_hospital import publish_simulated_hospital

    def announce(topic: str) -> None:
        end_progress()
        if as_json:
            print_json({"topic": topic, "simulated": True})

    publish_simulated_hospital(store, on_live=announce)
