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

from wardcast.service import sessions
from wardcast.service.callers import OPEN, Scope, needs
from wardcast.service.http import AnyRequest
from wardcast.service.roster import Roster

_FOLDER = Path(__file__).parent
_templates = Environment(loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True, undefined=StrictUndefined)


def rendered(template: str, status: int = 200, **values: Any) -> Response[str]:
    return Response(
        _templates.get_template(f"{template}.html").render(values), status_code=status, media_type=MediaType.HTML
    )


def routes(roster: Roster, refused: Callable[[AnyRequest, Any], Response[Any]], *, simulated: bool) -> Router:
    def page(name: str, request: AnyRequest, patient: str = "") -> Response[str]:
        roster.of(request)
        cookie, model = request.cookies.get(sessions.COOKIE), request.query_params.get("model", roster.names[0])
        shown = partial(rendered, name, page=name, model=model, models=list(roster.named), patient=patient)
        return shown(caller=request.auth, csrf=sessions.csrf_token(cookie) if cookie else "", simulated=simulated)

    @get("/", summary="The ward page")
    async def ward(request: AnyRequest) -> Response[str]:
        return page("ward", request)

    @get("/pages/patient/{patient:str}", opt=needs(Scope.READ, Scope.ONE_PATIENT), summary="A patient's page")
    async def one(request: AnyRequest, patient: FromPath[str]) -> Response[str]:
        return page("patient", request, patient)

    @get("/pages/model", opt=needs(Scope.READ, Scope.ADMIN), summary="The model's page")
    async def model(request: AnyRequest) -> Response[str]:
        return page("model", request)

    @get("/pages/feeds", opt=needs(Scope.ADMIN), summary="The feeds' page")
    async def feeds(request: AnyRequest) -> Response[str]:
        return page("feeds", request)

    static = create_static_files_router("/static", [_FOLDER / "static"], opt=OPEN)
    return Router(
        "/",
        route_handlers=[ward, one, model, feeds, static],
        opt=needs(Scope.READ),
        exception_handlers={PermissionDeniedException: refused},
        tags=["Pages"],
    )
