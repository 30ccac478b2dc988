"""Builds and runs a service's HTTP application."""

import socket
from collections.abc import Callable, Sequence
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
from litestar.types import ASGIApp, Receive, Scope, Send

from wardcast.errors import WardcastError
from wardcast.service.access import Access, is_loopback
from wardcast.service.logs import log_failure

FHIR_JSON = "application/fhir+json"
AnyRequest = Request[Any, Any, Any]


def operation_outcome(severity: str, code: str, diagnostics: str) -> dict[str, Any]:
    issue = {"severity": severity, "code": code, "diagnostics": diagnostics}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def _error_response(request: AnyRequest, error: Exception) -> Response[Any]:
    if not isinstance(error, HTTPException):
        log_failure("A request failed", error)
        error = HTTPException("The request failed. The service's log has the cause.", status_code=500)
    status, detail = error.status_code, error.detail
    if isinstance(error.extra, list):
        detail = " ".join(f"{problem.get('key')}: {problem.get('message')}." for problem in error.extra)
    if request.scope["path"].startswith("/fhir"):
        codes = {401: "login", 403: "forbidden", 404: "not-found", 405: "not-supported", 413: "too-long"}
        outcome = operation_outcome("error", codes.get(status, "invalid" if status < 500 else "transient"), detail)
        return Response(outcome, status_code=status, headers=error.headers, media_type=FHIR_JSON)
    return Response({"detail": detail}, status_code=status, headers=error.headers)


def application(routers: Sequence[Router], access: Access, is_ready: Callable[[], bool]) -> ASGIApp:
    @get("/health", summary="Whether the process is up")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @get("/ready", summary="Whether events are being applied; 503 if not")
    async def ready() -> Response[dict[str, str]]:
        return Response({"status": "ok"}) if is_ready() else Response({"status": "behind"}, status_code=503)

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
        [*routers, health, ready, schema, index],
        openapi_config=openapi,
        exception_handlers={Exception: _error_response},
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
                await _error_response(request, objection).to_asgi_response(None, request)(scope, receive, send)
                return
        await app(scope, receive, send)

    return guarded


def listen(host: str, port: int, access: Access) -> socket.socket:
    if not access.has_tokens and not is_loopback(host):
        raise WardcastError(f"Listening on {host} would expose patient data. Set WARDCAST_TOKENS, or use 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WardcastError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, finish the requests in hand, then raise that signal again."""
    config = uvicorn.Config(
        cast(Any, app),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=20,
    )
    uvicorn.Server(config).run([listener])
