"""Builds a service's HTTP application."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Request, Response, Router, get, types
from litestar.enums import ScopeType
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Message, Receive, Send
from prometheus_client import CollectorRegistry, Histogram, disable_created_metrics, generate_latest
from prometheus_client.registry import Collector

from wardcast.service.auth import sessions
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.auth.callers import GRANTABLE_SCOPES, PUBLIC_ROUTE, AccessScope, Caller, require_any_scope
from wardcast.service.web.error_responses import build_error_response

AnyRequest = Request[Any, Caller, Any]
FastPath = Callable[[types.HTTPScope], Awaitable[bytes | None]]
"""Gives a known caller a JSON answer, or leaves the request to the routes. It checks their scopes itself."""

_PROBES = ("/health", "/ready")
_OPEN_PATHS = re.compile(r"/sign-in(/provider|/return)?|/cds-services|/static/[\w.-]+")
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]

_requests = Histogram("wardcast_request_duration_seconds", "Time to answer a request", ["route", "code"])
_series = cache(_requests.labels)


def _scoped(app: ASGIApp) -> ASGIApp:
    """A route that states no scopes refuses everyone. A Litestar guard would copy its route for each request."""

    async def scoped(scope: types.Scope, receive: Receive, send: Send) -> None:
        wanted, caller = scope["route_handler"].opt.get("scopes", ()), scope.get("auth")
        if wanted is not None and not (caller and caller.scopes.intersection(wanted)):
            named = " or ".join(one for one in wanted if one in GRANTABLE_SCOPES)
            raise PermissionDeniedException(
                f"This needs a token with the scope {named}." if named else "Nobody may do this."
            )
        await app(scope, receive, send)

    return scoped


def create_application(
    routers: Sequence[Router],
    access: Authenticator,
    is_ready: Callable[[], bool],
    collectors: Sequence[Collector] = (),
    sign_in: Callable[[AnyRequest], Response[Any]] | None = None,
    fast_path: FastPath | None = None,
    on_shutdown: Sequence[Callable[[], Awaitable[None]]] = (),
) -> ASGIApp:
    """A service with pages has a `sign_in` page, which a browser gets in place of a bare refusal."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    own = CollectorRegistry()
    for collector in collectors:
        own.register(collector)

    @get("/health", opt=PUBLIC_ROUTE, summary="Whether the process is up")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @get("/ready", opt=PUBLIC_ROUTE, summary="Whether it can do its work; 503 if not")
    async def ready() -> Response[dict[str, str]]:
        return Response({"status": "ok"}) if is_ready() else Response({"status": "not ready"}, status_code=503)

    @get(
        "/metrics",
        opt=require_any_scope(AccessScope.MONITOR, AccessScope.ADMIN),
        sync_to_thread=True,
        summary="Metrics for Prometheus",
    )
    def metrics() -> Response[bytes]:
        return Response(generate_latest() + generate_latest(own), media_type="text/plain; version=0.0.4")

    @get("/openapi.json", opt=require_any_scope(*GRANTABLE_SCOPES), summary="Every route")
    async def schema(request: AnyRequest) -> dict[str, Any]:
        return request.app.openapi_schema.to_schema()

    openapi = OpenAPIConfig(
        "Wardcast",
        version("wardcast"),
        render_plugins=[JsonRenderPlugin()],
        components=Components(security_schemes={"bearer": SecurityScheme(type="http", scheme="bearer")}),
        security=[{"bearer": []}] if access.requires_authentication else None,
        use_handler_docstrings=True,
    )
    app = Litestar(
        [*routers, health, ready, metrics, schema],
        middleware=[_scoped],
        on_shutdown=on_shutdown,
        openapi_config=openapi,
        exception_handlers={Exception: build_error_response},
        logging_config=None,  # its logs would hold paths, and paths hold patient ids
        debug=False,
    )

    async def guarded(scope: types.Scope, receive: Receive, send: Send) -> None:
        # This wraps the whole application, so that even an unknown path tells a stranger nothing.
        if scope["type"] == ScopeType.HTTP and scope["path"] not in _PROBES:
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            try:
                scope["auth"] = access.identify_without_io(headers)
                if not (scope["auth"] or (sign_in and _OPEN_PATHS.fullmatch(scope["path"]))):
                    asked = (
                        scope["method"],
                        scope["path"],
                        headers,
                        AnyRequest(scope).cookies.get(sessions.SESSION_COOKIE),
                    )
                    scope["auth"] = await asyncio.to_thread(access.identify, *asked)
                body = await fast_path(scope) if fast_path and scope["auth"] else None
            except Exception as error:
                request = AnyRequest(scope)
                is_browser = isinstance(error, NotAuthorizedException) and "text/html" in headers.get("accept", "")
                response = sign_in(request) if sign_in and is_browser else build_error_response(request, error)
                await response.to_asgi_response(None, request)(scope, receive, send)
                return
            if body is not None:
                await _send_json(send, body)
                return
        await app(scope, receive, send)

    return _measured(guarded)


async def _send_json(send: Send, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})


def _measured(app: ASGIApp) -> ASGIApp:
    async def measured(scope: types.Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope.get("path_template", "other")  # never the path, which holds a patient's id
                _series(route, message["status"]).observe(time.perf_counter() - began)
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await app(scope, receive, sending)

    return measured
