"""Renders the pages' templates, and works out what the header around them offers: pages, models and signing out."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from litestar import MediaType, Response

from wardcast.service.auth import sessions
from wardcast.service.auth.callers import AccessScope, Caller
from wardcast.service.web.app_factory import AnyRequest
from wardcast.spec.display import name_outcome
from wardcast.spec.schema import ModelSpec
from wardcast.store.registry.models import CANDIDATE_SUFFIX

_MAX_LABEL_LENGTH = 40
_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True, undefined=StrictUndefined
)


class NavigationLink(NamedTuple):
    """A link in the header."""

    page: str  # the name of its template
    label: str
    url: str


def render_template(template: str, status: int = 200, **values: Any) -> Response[str]:
    """Return `templates/TEMPLATE.html`, filled with `values`, as an HTML response."""
    html = _templates.get_template(f"{template}.html").render(values)
    return Response(html, status_code=status, media_type=MediaType.HTML)


def describe_header(request: AnyRequest, model_name: str = "") -> dict[str, Any]:
    """Return the values that `frame.html` needs. Its links keep to the named model, if there is one."""
    caller = request.scope.get("auth")
    session_cookie = request.cookies.get(sessions.SESSION_COOKIE)
    return {
        "caller": caller,
        "csrf": sessions.csrf_token(session_cookie) if caller and session_cookie else "",
        "links": list_page_links(caller, model_name) if caller else [],
        "model": model_name,
    }


def list_page_links(caller: Caller, model_name: str = "") -> list[NavigationLink]:
    """Return the pages that a caller may open, with the one to start on first.

    The link to the ward never leads to a candidate's risks.
    """
    query = f"?model={quote(model_name, safe='')}" if model_name else ""
    links = []
    if AccessScope.READ in caller.scopes:
        links.append(NavigationLink("ward", "Ward", "/" + query.removesuffix(quote(CANDIDATE_SUFFIX))))
    if caller.scopes & {AccessScope.READ, AccessScope.ADMIN}:
        links.append(NavigationLink("model", "Model", f"/pages/model{query}"))
    if AccessScope.ADMIN in caller.scopes:
        links.append(NavigationLink("feeds", "Feeds", f"/pages/feeds{query}"))
    if AccessScope.READ not in caller.scopes and caller.patient:
        links.append(NavigationLink("patient", "Patient", f"/pages/patient/{quote(caller.patient, safe='')}{query}"))
    return links


def label_models(specs: Mapping[str, ModelSpec]) -> dict[str, str]:
    """Return a readable name for each model, by its name in `?model=`: what it predicts, as in "Sepsis".

    A model keeps its own name if that would be long, or the same as another's.
    """
    labels = {name: _name_outcomes(spec) for name, spec in specs.items() if not name.endswith(CANDIDATE_SUFFIX)}
    label_counts = Counter(labels.values())
    for name, label in labels.items():
        if label_counts[label] > 1 or len(label) > _MAX_LABEL_LENGTH:
            labels[name] = name
    for name in specs.keys() - labels.keys():
        labels[name] = f"{labels[name.removesuffix(CANDIDATE_SUFFIX)]} (candidate)"
    return {name: labels[name] for name in specs}


def _name_outcomes(spec: ModelSpec) -> str:
    text = ", ".join(name_outcome(spec, name) for name in spec.outcomes)
    return text[:1].upper() + text[1:]


def requested_path(request: AnyRequest) -> str:
    """Return the request's own path and query."""
    path = quote(request.scope["path"])
    query = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path
