"""Builds and runs a service's HTTP application."""

import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any, cast

import uvicorn
from litestar import Litestar, Request, Response, Router, get
from litestar.datastructures import CacheControlHeader
from litestar.enums import ScopeType
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from prometheus_client import CollectorRegistry, Histogram, disable_created_metrics, generate_latest
from prometheus_client.registry import Collector
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from wardcast.errors import WardcastError
from wardcast.service.access import Access, is_loopback
from wardcast.service.logs import log_failure

FHIR_JSON = "application/fhir+json"
AnyRequest = Request[Any, Any, Any]

_requests = Histogram("wardcast_request_duration_seconds", "Time to answer a request", ["route", "code"])


def operation_outcome(severity: str, code: str, diagnostics: str) -> dict[str, Any]:
    issue = {"severity": severity, "code": code, "diagnostics": diagnostics}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def error_response(request: AnyRequest, error: Exception) -> Response[Any]:
    if not isinstance(error, HTTPException):
        log_failure("A request failed.", error)
        if isinstance(error, OperationalError | PoolTimeoutError):
            error = HTTPException("The store is not answering. Try again.", status_code=503)
        else:
            error = HTTPException("The request failed. The service's log has the cause.", status_code=500)
    status, detail = error.status_code, error.detail
    if isinstance(error.extra, list):
        detail = " ".join(f"{problem.get('key')}: {problem.get('message')}." for problem in error.extra)
    if request.scope["path"].startswith("/fhir"):
        codes = {
            401: "login",
            403: "forbidden",
            404: "not-found",
            405: "not-supported",
            413: "too-long",
            429: "throttled",
        }
        outcome = operation_outcome("error", codes.get(status, "invalid" if status < 500 else "transient"), detail)
        return Response(outcome, status_code=status, headers=error.headers, media_type=FHIR_JSON)
    return Response({"detail": detail}, status_code=status, headers=error.headers)


def application(
    routers: Sequence[Router], access: Access, is_ready: Callable[[], bool], collectors: Sequence[Collector] = ()
) -> ASGIApp:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    own = CollectorRegistry()
    for collector in collectors:
        own.register(collector)

    @get("/health", summary="Whether the process is up")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @get("/ready", summary="Whether it can do its work; 503 if not")
    async def ready() -> Response[dict[str, str]]:
        return Response({"status": "ok"}) if is_ready() else Response({"status": "not ready"}, status_code=503)

    @get("/metrics", sync_to_thread=True, summary="Metrics for Prometheus")
    def metrics() -> Response[bytes]:
        return Response(generate_latest() + generate_latest(own), media_type="text/plain; version=0.0.4")

    @get("/openapi.json", include_in_schema=False)
    async def schema(request: AnyRequest) -> dict[str, Any]:
        return request.app.openapi_schema.to_schema()

    @get("/", include_in_schema=False)
    async def index(request: AnyRequest) -> dict[str, str | None]:
        return {path: item.get.summary for path, item in (request.app.openapi_schema.paths or {}).items() if item.get}

    openapi = OpenAPIConfig(
        "Wardcast",
        version("wardcast"),
        render_plugins=[JsonRenderPlugin()],
        components=Components(security_schemes={"bearer": SecurityScheme(type="http", scheme="bearer")}),
        security=[{"bearer": []}] if access.has_tokens else None,
        use_handler_docstrings=True,
    )
    app = Litestar(
        [*routers, health, ready, metrics, schema, index],
        openapi_config=openapi,
        exception_handlers={Exception: error_response},
        cache_control=CacheControlHeader(no_store=True),
        logging_config=None,  # its logs would hold paths, and paths hold patient ids
        debug=False,
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        # Access wraps the whole application, so a route cannot be added without it.
        if scope["type"] == ScopeType.HTTP:
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            if objection := access.objection(scope["path"], headers):
                request: AnyRequest = Request(scope)
                await error_response(request, objection).to_asgi_response(None, request)(scope, receive, send)
                return
        await app(scope, receive, send)

    return _measured(guarded)


def _measured(app: ASGIApp) -> ASGIApp:
    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope.get("path_template", "other")  # never the path, which holds a patient's id
                _requests.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await app(scope, receive, sending)

    return measured


def check_exposure(host: str, access: Access) -> None:
    if not access.has_tokens and not is_loopback(host):
        raise WardcastError(f"Listening on {host} would expose patient data. Set WARDCAST_TOKENS, or use 127.0.0.1.")


def listen(host: str, port: int, access: Access) -> socket.socket:
    check_exposure(host, access)
    return bind(host, port, "--port")


def bind(host: str, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WardcastError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, listener: socket.socket, ended: Future[None] | None = None) -> None:
    """Serve until SIGINT or SIGTERM, or until a worker has `ended`. Finish the requests in hand, then raise that."""
    config = uvicorn.Config(
        cast(Any, app),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=20,
    )
    server = uvicorn.Server(config)
    if ended:
        ended.add_done_callback(lambda _: setattr(server, "should_exit", True))
    server.run([listener])
    if ended and ended.done():
        ended.result()
