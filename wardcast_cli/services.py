"""The `run` command."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option

from wardcast.errors import WardcastError
from wardcast_cli import options
from wardcast_cli.output import print_json
from wardcast_cli.signals import exit_on_signals


class Service(StrEnum):
    SERVING = "serving"
    INGEST = "ingest"
    UPDATER = "updater"
    MONITORING = "monitoring"


PORTS = {service: 8000 + i for i, service in enumerate(Service)}
_PORT_HELP = f"By default {', '.join(f'{port} for {service}' for service, port in PORTS.items())}. 0 picks a free one."


def run(
    service: Annotated[Service, Argument()],
    store: options.Store,
    models: options.Models = None,
    port: Annotated[int | None, Option(min=0, max=65535, envvar="WARDCAST_PORT", help=_PORT_HELP)] = None,
    host: options.Host = "127.0.0.1",
    clock: options.Clock = options.ClockKind.WALL,
    frozen: options.Frozen = False,
    site: options.Site = None,
    mllp_port: options.MllpPort = None,
    candidate: Annotated[
        bool, Option("--candidate", envvar="WARDCAST_CANDIDATE", help="Run MODEL beside the one in service.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run one service of the distributed stack. Set WARDCAST_KAFKA, and WARDCAST_REDIS for the cache."""
    exit_on_signals()
    from sqlalchemy.exc import DBAPIError

    from updater.core import Mode
    from wardcast.service import listening
    from wardcast.service.access import Access
    from wardcast.service.logs import log, log_failure, start_logging
    from wardcast.service.settings import Settings
    from wardcast_cli.distributed import distributed
    from wardcast_cli.receiving import mllp

    start_logging(service)
    try:
        settings, mode = Settings.read(), Mode(wall=clock == options.ClockKind.WALL, frozen=frozen)
        access = Access(settings)
        with (
            listening.listen(host, PORTS[service] if port is None else port, access, settings) as listener,
            distributed(
                service, options.sources(models), store, settings, access, mode, site, candidate=candidate
            ) as running,
            mllp(running.intake, host, mllp_port, settings) as more,
        ):
            log.info("Listening at %s.", url := listening.address(listener, settings))
            if as_json:
                print_json({"service": service, "url": url, **more})
            if service == Service.SERVING:
                listening.shorten_pauses()
            try:
                listening.run(running.app, listener, settings, running.ended)
            finally:
                log.info("Stopping.")
    except (WardcastError, OSError) as error:
        log.critical("%s", error)
        raise Exit(1) from None
    except DBAPIError as error:
        log_failure("The store failed while the service was starting.", error)
        raise Exit(1) from None
