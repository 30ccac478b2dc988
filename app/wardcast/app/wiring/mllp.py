"""Opens the MLLP listener beside a service's HTTP one."""

from collections.abc import Iterator
from contextlib import contextmanager

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.mllp_listener import MllpListener
from wardcast.ingest.transport.intake import EventIntake
from wardcast.service.logs import log
from wardcast.service.settings import Settings, is_loopback
from wardcast.service.web.listening import bind_socket, create_tls_context


def check_mllp_senders(host: str, port: int | None, settings: Settings) -> None:
    if port is not None and not (is_loopback(host) or settings.mllp_senders):
        raise WardcastError(
            f"MLLP has no tokens, so on {host} anyone could send results. "
            "List the senders' addresses or networks in WARDCAST_MLLP_SENDERS."
        )


@contextmanager
def serve_mllp(intake: EventIntake | None, host: str, port: int | None, settings: Settings) -> Iterator[dict[str, int]]:
    """Yield what to add to the command's JSON."""
    if intake is None or port is None:
        yield {}
        return
    check_mllp_senders(host, port, settings)
    tls = create_tls_context(settings) if settings.mllp_tls else None
    with (
        bind_socket(host, port, "--mllp-port") as listener,
        MllpListener(intake, settings.mllp_senders, tls).serve(listener),
    ):
        log.info("Taking HL7 v2 over MLLP on port %d.", port := listener.getsockname()[1])
        yield {"mllp_port": port}
