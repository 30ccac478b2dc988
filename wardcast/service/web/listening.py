"""Opens a service's port, and serves its application there with uvicorn, over TLS if it has a certificate.

A command calls `open_listener` before it loads any model, so that a taken port or a bad certificate fails at once.
It then builds the application, and calls `run_server`.
"""

import gc
import socket
import ssl
import sys
from concurrent.futures import Future
from typing import Any, cast

import uvicorn
from litestar.types import ASGIApp

from wardcast.errors import WardcastError
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.logs import log
from wardcast.service.settings import Settings, is_loopback

_GRACEFUL_SHUTDOWN_SECONDS = 20


def check_exposure(host: str, access: Authenticator) -> None:
    """Raise a `WardcastError` if other machines could reach `host` while the service asks for no credentials."""
    if not access.requires_authentication and not is_loopback(host):
        raise WardcastError(f"Listening on {host} would expose patient data. Set WARDCAST_TOKENS, or use 127.0.0.1.")


def create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return a server's TLS context with the certificate in the settings, or None if they name none."""
    if not settings.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With an empty password, an encrypted key fails. With none, OpenSSL would prompt for one.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password=b"")
    except OSError:
        raise WardcastError(
            "WARDCAST_TLS_CERTIFICATE and _KEY must be a matching pair of PEM files, with no passphrase."
        ) from None
    return context


def open_listener(host: str, port: int, access: Authenticator, settings: Settings) -> socket.socket:
    """Return a listening socket for HTTP. Beyond loopback, it needs authentication, and warns if there is no TLS."""
    check_exposure(host, access)
    tls_context = create_tls_context(settings)
    if not tls_context and not is_loopback(host):
        log.warning("Tokens and patient data will cross the network in the clear, unless a proxy adds TLS.")
    return bind_socket(host, port, "--port")


def bind_socket(host: str, port: int, option: str) -> socket.socket:
    """Return a listening TCP socket. If that fails, the error advises changing the command-line `option`."""
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise WardcastError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listener_url(listener: socket.socket, settings: Settings) -> str:
    """Return the URL at which a listener answers, such as `http://127.0.0.1:8000`."""
    host, port = listener.getsockname()[:2]
    scheme = "https" if settings.tls_certificate else "http"
    if _is_ipv6(host):
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}"


def _is_ipv6(host: str) -> bool:
    return ":" in host


def tune_interpreter_for_latency() -> None:
    """Keep other threads and the garbage collector from holding up requests, at a small cost in bulk work."""
    # Each time that a request has touched a socket, it waits this many seconds for a busy thread to give up the GIL.
    sys.setswitchinterval(0.0005)
    # Collect young objects in small lots. Seldom run a full collection, which walks over every patient in memory.
    gc.set_threshold(700, 3, 1000)


def run_server(app: ASGIApp, listener: socket.socket, settings: Settings, ended: Future[None] | None = None) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests in progress.

    `ended` is the future of a background worker. If the worker ends, the server stops too, and raises its error.
    """
    config = uvicorn.Config(
        cast(Any, app),
        log_config=None,
        access_log=False,  # it would hold paths, and paths hold patient ids
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_SECONDS,
    )
    config.load()
    config.ssl = create_tls_context(settings)  # after `load`, which would overwrite it
    server = uvicorn.Server(config)

    def stop_server(_: Future[None]) -> None:
        server.should_exit = True

    if ended:
        ended.add_done_callback(stop_server)
    gc.freeze()  # or each collection walks every object that the imports made
    server.run([listener])
    if ended and ended.done():
        ended.result()
