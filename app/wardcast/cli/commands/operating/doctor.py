"""The commands that find what is wrong with a deployment, and mend its Kafka offsets: `doctor` and `recover`."""

from typing import Annotated

from typer import Exit, Option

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
    results = list(run_checks(models, store, host))
    is_healthy = all(result.verdict != CheckStatus.PROBLEM for result in results)
    if as_json:
        print_json({"ok": is_healthy, "checks": [result._asdict() for result in results]})
    else:
        print_table(["check", "verdict", "detail"], results)
    raise Exit(0 if is_healthy else 1)


def recover(
    store: options.StoreLocation,
    model: options.StoredModelName = None,
    accept_loss: Annotated[bool, Option("--accept-loss", help="Go on without the events that Kafka has lost.")] = False,
    as_json: options.Json = False,
) -> None:
    """Mend offsets that Kafka no longer holds, or follow a topic that was made again or given more partitions."""
    from wardcast.app.operations.kafka_recovery import recover_offsets

    report = recover_offsets(store, model, accept_loss=accept_loss)
    if as_json:
        print_json({"faults": report.faults, "reread": report.events_to_reread, "lost": report.loss_description})
        return
    if not (report.faults or report.loss_description):
        print("The store and the topics agree, so nothing was changed.")
        return
    print(*report.faults, sep="\n")
    if report.loss_description:
        print(f"{report.loss_description} The lessons are held: see `wardcast lessons status`.")
    else:
        print(f"Nothing is lost. Events to be read again: {report.events_to_reread:,}.")
    print("Start any ingest or updater that has stopped.")
