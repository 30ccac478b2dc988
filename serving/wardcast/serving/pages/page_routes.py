"""The pages. Each is a shell that its script fills from the same routes that any caller may use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from litestar import MediaType, Response, Router, get
from litestar.exceptions import PermissionDeniedException
from litestar.params import FromPath
from litestar.static_files import create_static_files_router

from wardcast.service.auth import sessions
from wardcast.service.auth.callers import PUBLIC_ROUTE, AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest

_FOLDER = Path(__file__).parent
_templates = Environment(loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True, undefined=StrictUndefined)


def render_template(template: str, status: int = 200, **values: Any) -> Response[str]:
    return Response(
        _templates.get_template(f"{template}.html").render(values), status_code=status, media_type=MediaType.HTML
    )


def create_page_router(
    roster: ModelRegistry, refused: Callable[[AnyRequest, Any], Response[Any]], *, simulated: bool
) -> Router:
    def page(name: str, request: AnyRequest, patient: str = "") -> Response[str]:
        roster.model_for_request(request)
        cookie, model = (
            request.cookies.get(sessions.SESSION_COOKIE),
            request.query_params.get("model", roster.model_names[0]),
        )
        shown = partial(
            render_template, name, page=name, model=model, models=list(roster.models_by_name), patient=patient
        )
        return shown(caller=request.auth, csrf=sessions.csrf_token(cookie) if cookie else "", simulated=simulated)

    @get("/", summary="The ward page")
    async def ward(request: AnyRequest) -> Response[str]:
        return page("ward", request)

    @get(
        "/pages/patient/{patient:str}",
        opt=require_any_scope(AccessScope.READ, AccessScope.ONE_PATIENT),
        summary="A patient's page",
    )
    async def one(request: AnyRequest, patient: FromPath[str]) -> Response[str]:
        return page("patient", request, patient)

    @get("/pages/model", opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN), summary="The model's page")
    async def model(request: AnyRequest) -> Response[str]:
        return page("model", request)

    @get("/pages/feeds", opt=require_any_scope(AccessScope.ADMIN), summary="The feeds' page")
    async def feeds(request: AnyRequest) -> Response[str]:
        return page("feeds", request)

    static = create_static_files_router("/static", [_FOLDER / "static"], opt=PUBLIC_ROUTE)
    return Router(
        "/",
        route_handlers=[ward, one, model, feeds, static],
        opt=require_any_scope(AccessScope.READ),
        exception_handlers={PermissionDeniedException: refused},
        tags=["Pages"],
    )
