"""Opens the MLLP listener beside a service's HTTP one."""

from collections.abc import Iterator
from contextlib import contextmanager

from ingest.hl7.listener import Listener
from ingest.intake import Intake
from wardcast.errors import WardcastError
from wardcast.service.listening import bind, tls_context
from wardcast.service.logs import log
from wardcast.service.settings import Settings, is_loopback


def check_senders(host: str, port: int | None, settings: Settings) -> None:
    if port is not None and not (is_loopback(host) or settings.mllp_senders):
        raise WardcastError(
            f"MLLP has no tokens, so on {host} anyone could send results. "
            "List the senders' addresses or networks in WARDCAST_MLLP_SENDERS."
        )


@contextmanager
def mllp(intake: Intake | None, host: str, port: int | None, settings: Settings) -> Iterator[dict[str, int]]:
    """Yield what to add to the command's JSON."""
    if intake is None or port is None:
        yield {}
        return
    check_senders(host, port, settings)
    tls = tls_context(settings) if settings.mllp_tls else None
    with bind(host, port, "--mllp-port") as listener, Listener(intake, settings.mllp_senders, tls).serving(listener):
        log.info("Taking HL7 v2 over MLLP on port %d.", port := listener.getsockname()[1])
        yield {"mllp_port": port}
