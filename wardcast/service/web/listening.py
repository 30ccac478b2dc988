"""Opens a service's port, with TLS if it has a certificate, and runs its application there."""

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


def check_exposure(host: str, access: Authenticator) -> None:
    if not access.requires_authentication and not is_loopback(host):
        raise WardcastError(f"Listening on {host} would expose patient data. Set WARDCAST_TOKENS, or use 127.0.0.1.")


def create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password=b"")
    except OSError:
        raise WardcastError(
            "WARDCAST_TLS_CERTIFICATE and _KEY must be a matching pair of PEM files, with no passphrase."
        ) from None
    return context


def open_listener(host: str, port: int, access: Authenticator, settings: Settings) -> socket.socket:
    check_exposure(host, access)
    if not (create_tls_context(settings) or is_loopback(host)):
        log.warning("Tokens and patient data will cross the network in the clear, unless a proxy adds TLS.")
    return bind_socket(host, port, "--port")


def bind_socket(host: str, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WardcastError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listener_url(listener: socket.socket, settings: Settings) -> str:
    host, port = listener.getsockname()[:2]
    return f"http{'s' * bool(settings.tls_certificate)}://{f'[{host}]' if ':' in host else host}:{port}"


def tune_interpreter_for_latency() -> None:
    """Keep other threads and the garbage collector from holding up polls, at a small cost in bulk work."""
    sys.setswitchinterval(0.0005)  # a request waits this long for a busy thread, each time that it has touched a socket
    gc.set_threshold(700, 3, 1000)  # young objects in small lots, and seldom a walk over every patient in memory


def run_server(app: ASGIApp, listener: socket.socket, settings: Settings, ended: Future[None] | None = None) -> None:
    """Serve until SIGINT or SIGTERM, or until a worker has `ended`. Finish the requests in hand, then raise that."""
    config = uvicorn.Config(
        cast(Any, app),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=20,
    )
    config.load()
    config.ssl = create_tls_context(settings)
    server = uvicorn.Server(config)
    if ended:
        ended.add_done_callback(lambda _: setattr(server, "should_exit", True))
    gc.freeze()  # or each collection walks every object that the imports made
    server.run([listener])
    if ended and ended.done():
        ended.result()
