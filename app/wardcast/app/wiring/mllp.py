"""Opens the listener for MLLP, the TCP framing of HL7 v2, beside a service's HTTP listener."""

from collections.abc import Iterator
from contextlib import contextmanager

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.mllp_listener import MllpListener
from wardcast.ingest.transport.intake import EventIntake
from wardcast.service.logs import log
from wardcast.service.settings import Settings, is_loopback
from wardcast.service.web.listening import bind_socket, create_tls_context


def check_mllp_senders(host: str, port: int | None, settings: Settings) -> None:
    """Refuse to take MLLP beyond loopback, unless the settings list who may send."""
    if port is not None and not (is_loopback(host) or settings.mllp_senders):
        raise WardcastError(
            f"MLLP has no tokens, so on {host} anyone could send results. "
            "List the senders' addresses or networks in WARDCAST_MLLP_SENDERS."
        )


@contextmanager
def serve_mllp(intake: EventIntake | None, host: str, port: int | None, settings: Settings) -> Iterator[int | None]:
    """Pass HL7 v2 messages to the intake while in the block, and yield the port that was bound.

    With no intake or no port, nothing listens and None is yielded.
    """
    if intake is None or port is None:
        yield None
        return
    check_mllp_senders(host, port, settings)
    tls = create_tls_context(settings) if settings.mllp_tls else None
    with (
        bind_socket(host, port, "--mllp-port") as listener,
        MllpListener(intake, settings.mllp_senders, tls).serve(listener),
    ):
        bound_port = listener.getsockname()[1]
        log.info("Taking HL7 v2 over MLLP on port %d.", bound_port)
        yield bound_port
