"""The `doctor` and `recover` commands."""

from typing import Annotated

from typer import Exit, Option

from wardcast.app.stores import open_stored_model
from wardcast.cli import options
from wardcast.cli.output import print_json, print_table


def doctor(
    models: options.ModelNamesOrPaths = None,
    store: Annotated[str | None, Option(envvar="WARDCAST_STORE", help=options.STORE_HELP)] = None,
    host: options.Host = "127.0.0.1",
    as_json: options.Json = False,
) -> None:
    """Check the settings, connections, topics and schema, and name each cure. Exits with 1 on a problem."""
    from wardcast.app.doctor import CheckStatus, run_checks
    from wardcast.service.logs import silence_kafka_loggers

    silence_kafka_loggers()
    findings = list(run_checks(models, store, host))
    healthy = all(finding.verdict != CheckStatus.PROBLEM for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    else:
        print_table(["check", "verdict", "detail"], findings)
    raise Exit(0 if healthy else 1)


def recover(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    accept_loss: Annotated[bool, Option("--accept-loss", help="Go on without the events that Kafka has lost.")] = False,
    as_json: options.Json = False,
) -> None:
    """Mend offsets that Kafka no longer holds, or follow a topic that was made again or given more partitions."""
    from wardcast.service.kafka import recovery
    from wardcast.service.kafka.topics import open_topic_admin
    from wardcast.service.logs import silence_kafka_loggers
    from wardcast.service.settings import Settings

    silence_kafka_loggers()
    with open_stored_model(store, model) as (opened, stored), open_topic_admin(Settings.from_environment()) as topics:
        done = recovery.recover_offsets(opened, stored, topics, accept_loss=accept_loss)
    if as_json:
        print_json({"faults": done.faults, "reread": done.events_to_reread, "lost": done.loss_description})
    elif done.faults or done.loss_description:
        print(*done.faults, sep="\n")
        lost = f"{done.loss_description} The lessons are held: see `wardcast lessons status`."
        print(
            lost if done.loss_description else f"Nothing is lost. Events to be read again: {done.events_to_reread:,}."
        )
        print("Start any ingest or updater that has stopped.")
    else:
        print("The store and the topics agree, so nothing was changed.")
