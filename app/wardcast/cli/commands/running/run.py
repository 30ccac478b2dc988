"""The `run` command, which starts one of the four services on Kafka."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option

from wardcast.cli import options
from wardcast.cli.output import print_json
from wardcast.cli.signals import exit_on_signals
from wardcast.errors import WardcastError
from wardcast.progress import report_progress
from wardcast.service.logs import log, log_failure, start_logging


class ServiceName(StrEnum):
    """The four services, in the order of their default ports."""

    SERVING = "serving"
    INGEST = "ingest"
    UPDATER = "updater"
    MONITORING = "monitoring"


DEFAULT_PORTS = {service: 8000 + position for position, service in enumerate(ServiceName)}
_PORT_HELP = (
    f"By default {', '.join(f'{port} for {service}' for service, port in DEFAULT_PORTS.items())}. 0 picks a free one."
)


def run(
    service: Annotated[ServiceName, Argument(help="Which service to run.")],
    store: options.StoreLocation,
    models: options.ModelNamesOrPaths = None,
    port: Annotated[int | None, Option(min=0, max=65535, envvar="WARDCAST_PORT", help=_PORT_HELP)] = None,
    host: options.Host = "127.0.0.1",
    clock: options.Clock = options.ClockKind.WALL,
    frozen: options.Frozen = False,
    site: options.SiteFile = None,
    mllp_port: options.MllpPort = None,
    candidate: Annotated[
        bool, Option("--candidate", envvar="WARDCAST_CANDIDATE", help="Run MODEL beside the one in service.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run one service of the distributed stack. Set WARDCAST_KAFKA, and WARDCAST_REDIS for the cache."""
    exit_on_signals()
    start_logging(service)
    report_progress("Starting")
    from sqlalchemy.exc import DBAPIError

    from wardcast.app.wiring.distributed import start_service

    # Errors go to the log, so that every line on a service's standard error is JSON.
    try:
        with start_service(
            service,
            models,
            store,
            host=host,
            port=DEFAULT_PORTS[service] if port is None else port,
            mllp_port=mllp_port,
            use_wall_clock=clock == options.ClockKind.WALL,
            frozen=frozen,
            site_file=site,
            candidate=candidate,
        ) as server:
            log.info("Listening at %s.", server.url)
            if as_json:
                mllp = {"mllp_port": server.mllp_port} if server.mllp_port else {}
                print_json({"service": service, "url": server.url, **mllp})
            try:
                server.run()
            finally:
                log.info("Stopping.")
    except (WardcastError, OSError) as error:
        log.critical("%s", error)
        raise Exit(1) from None
    except DBAPIError as error:
        log_failure("The store failed while the service was starting.", error)
        raise Exit(1) from None
