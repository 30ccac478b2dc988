"""The `run` command."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option

from wardcast.app.signals import exit_on_signals
from wardcast.cli import options
from wardcast.cli.output import print_json
from wardcast.errors import WardcastError


class ServiceName(StrEnum):
    SERVING = "serving"
    INGEST = "ingest"
    UPDATER = "updater"
    MONITORING = "monitoring"


DEFAULT_PORTS = {service: 8000 + i for i, service in enumerate(ServiceName)}
_PORT_HELP = (
    f"By default {', '.join(f'{port} for {service}' for service, port in DEFAULT_PORTS.items())}. 0 picks a free one."
)


def run(
    service: Annotated[ServiceName, Argument()],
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
    from sqlalchemy.exc import DBAPIError

    from wardcast.app.wiring.distributed import start_service
    from wardcast.app.wiring.mllp import serve_mllp
    from wardcast.service.auth.authenticator import Authenticator
    from wardcast.service.logs import log, log_failure, start_logging
    from wardcast.service.settings import Settings
    from wardcast.service.web import listening
    from wardcast.updater.engine.core import UpdaterMode

    start_logging(service)
    try:
        settings, mode = (
            Settings.from_environment(),
            UpdaterMode(wall_clock=clock == options.ClockKind.WALL, frozen=frozen),
        )
        access = Authenticator(settings)
        with (
            listening.open_listener(
                host, DEFAULT_PORTS[service] if port is None else port, access, settings
            ) as listener,
            start_service(
                service, options.find_model_sources(models), store, settings, access, mode, site, candidate=candidate
            ) as running,
            serve_mllp(running.intake, host, mllp_port, settings) as more,
        ):
            log.info("Listening at %s.", url := listening.listener_url(listener, settings))
            if as_json:
                print_json({"service": service, "url": url, **more})
            if service == ServiceName.SERVING:
                listening.tune_interpreter_for_latency()
            try:
                listening.run_server(running.app, listener, settings, running.ended)
            finally:
                log.info("Stopping.")
    except (WardcastError, OSError) as error:
        log.critical("%s", error)
        raise Exit(1) from None
    except DBAPIError as error:
        log_failure("The store failed while the service was starting.", error)
        raise Exit(1) from None
