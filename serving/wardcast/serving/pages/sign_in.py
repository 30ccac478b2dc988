"""Signing in to the pages: with a token, or at the OpenID provider by the code flow with PKCE."""

import re
import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import httpx
from litestar import Response, Router, get, post
from litestar.enums import RequestEncodingType
from litestar.params import Body, FromQuery, QueryParameter
from litestar.response import Redirect
from msgspec import Struct
from msgspec.structs import replace

from wardcast.records.times import NEVER
from wardcast.service.auth import sessions
from wardcast.service.auth.authenticator import Authenticator, constant_time_equals
from wardcast.service.auth.callers import (
    PUBLIC_ROUTE,
    VIEWER_SCOPES,
    AccessScope,
    Caller,
    CredentialsRejectedError,
    require_any_scope,
)
from wardcast.service.auth.signed_tokens import explain_oauth_error
from wardcast.service.logs import log_failure
from wardcast.service.settings import Settings, is_loopback
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.pages.page_routes import render_template
from wardcast.store.database import Store

_VISIT, _GOING_TO = "wardcast_sign_in", "wardcast_next"
_EXPIRED = "That sign-in had expired, or did not begin here. Try again. Beyond this machine, it needs HTTPS."


class SignInForm(Struct):
    token: str = ""
    csrf: str = ""
    next: str = "/"


def _local_path(path: str) -> str:
    return path if re.fullmatch(r"/(?!/)[\w/?&=%@.:|+~-]{0,1000}", path, re.ASCII) else "/"


def _verifier(visit: str) -> str:
    return sha256(f"pkce {visit}".encode(errors="replace")).hexdigest()


class SignInFlow:
    def __init__(self, store: Store, access: Authenticator, settings: Settings) -> None:
        self._store, self._access, self._settings = store, access, settings
        self._return = f"{settings.url}/sign-in/return"

    def render_page(
        self, request: AnyRequest, problem: str = "", going_to: str | None = None, status: int = 401
    ) -> Response[Any]:
        visit = request.cookies.get(_VISIT) or secrets.token_urlsafe(32)
        query = request.scope["query_string"].decode("latin-1")
        going_to = _local_path(going_to or quote(request.scope["path"]) + f"?{query}" * bool(query))
        values = {"csrf": sessions.csrf_token(visit), "has_provider": bool(self._settings.oidc_client)}
        response = render_template("sign_in", status, problem=problem, going_to=going_to, **values)
        response.headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        return self._with(request, response, _VISIT, visit)

    def _with(self, request: AnyRequest, response: Response[Any], name: str, value: str) -> Response[Any]:
        """Lax, so that a link from the EHR finds its user signed in."""
        is_plain = request.scope["scheme"] == "http" and is_loopback(
            urlsplit(self._settings.url or f"//{request.headers.get('host')}").hostname
        )
        response.set_cookie(
            name, value, max_age=None if value else 0, secure=not is_plain, httponly=True, samesite="lax"
        )
        return response

    def _begin(self, request: AnyRequest, caller: Caller, going_to: str) -> Response[Any]:
        if not caller.scopes.intersection(VIEWER_SCOPES):
            raise CredentialsRejectedError("That does not allow reading or administering.")
        if (going_to := _local_path(going_to)) == "/" and AccessScope.READ not in caller.scopes:
            going_to = (
                "/pages/model"
                if AccessScope.ADMIN in caller.scopes
                else f"/pages/patient/{quote(caller.patient or '', safe='')}"
            )
        if previous_session := request.cookies.get(sessions.SESSION_COOKIE):
            sessions.end_session(self._store, previous_session)
        response = self._with(request, Redirect(going_to, status_code=303), _VISIT, "")
        return self._with(request, response, sessions.SESSION_COOKIE, sessions.start_session(self._store, caller))

    def _from_provider(self, code: str, visit: str) -> Caller:
        provider, settings = self._access.provider, self._settings
        if not (provider and settings.oidc_client and code):
            raise CredentialsRejectedError("The identity provider did not sign you in.")
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._return}
        secret = settings.oidc_secret.get_secret_value() if settings.oidc_secret else None
        token = provider.request_token(form | {"code_verifier": _verifier(visit)}, settings.oidc_client, secret)
        return replace(provider.identify_caller(token), expires=NEVER)

    def create_router(self) -> Router:
        def is_ours(request: AnyRequest, given: str) -> bool:
            return bool(visit := request.cookies.get(_VISIT)) and constant_time_equals(
                given, sessions.csrf_token(visit or "")
            )

        def unreachable(request: AnyRequest, error: Exception) -> Response[Any]:
            log_failure("The identity provider failed.", error)
            return self.render_page(request, "The identity provider failed. Try again.", "/", 502)

        @get("/sign-in", summary="The sign-in page")
        async def form(
            request: AnyRequest, going_to: Annotated[str, QueryParameter(name="next")] = "/"
        ) -> Response[Any]:
            return (
                self.render_page(request, "", going_to or "/", 200)
                if self._access.requires_authentication
                else Redirect("/")
            )

        @post("/sign-in", sync_to_thread=True, request_max_body_size=2**16, summary="Sign in with a token")
        def with_token(
            request: AnyRequest, data: Annotated[SignInForm, Body(media_type=RequestEncodingType.URL_ENCODED)]
        ) -> Response[Any]:
            if not is_ours(request, data.csrf):
                return self.render_page(request, _EXPIRED, data.next or "/", 403)
            try:
                return self._begin(request, self._access.identify_bearer_token(data.token.strip()), data.next)
            except CredentialsRejectedError as error:
                return self.render_page(request, str(error), data.next or "/")

        @get("/sign-in/provider", sync_to_thread=True, summary="Go to the identity provider")
        def leave(request: AnyRequest, going_to: Annotated[str, QueryParameter(name="next")] = "/") -> Response[Any]:
            provider, settings, visit = self._access.provider, self._settings, secrets.token_urlsafe(32)
            if not (provider and settings.oidc_client):
                return self.render_page(request, "No identity provider is set up.", "/", 404)
            query = {
                "response_type": "code",
                "client_id": settings.oidc_client,
                "redirect_uri": self._return,
                "scope": settings.oidc_scopes,
                "aud": settings.oidc_audience,
                "state": sessions.csrf_token(visit),
                "code_challenge": urlsafe_b64encode(sha256(_verifier(visit).encode()).digest()).decode().rstrip("="),
                "code_challenge_method": "S256",
            }
            try:
                address = provider.discovery_document["authorization_endpoint"]
            except (httpx.HTTPError, LookupError, ValueError) as error:
                return unreachable(request, error)
            response = Redirect(f"{address}{'&' if '?' in address else '?'}{urlencode(query)}")
            return self._with(
                request, self._with(request, response, _VISIT, visit), _GOING_TO, quote(_local_path(going_to), safe="")
            )

        @get("/sign-in/return", sync_to_thread=True, summary="Where the identity provider sends people back")
        def come_back(
            request: AnyRequest, code: FromQuery[str] = "", given: Annotated[str, QueryParameter(name="state")] = ""
        ) -> Response[Any]:
            if not is_ours(request, given):
                return self.render_page(request, _EXPIRED, "/", 403)
            if refusal := request.query_params.get("error"):
                return self.render_page(request, str(explain_oauth_error(refusal)), "/")
            try:
                caller = self._from_provider(code, request.cookies[_VISIT])
                return self._begin(request, caller, unquote(request.cookies.get(_GOING_TO, "/")))
            except CredentialsRejectedError as error:
                return self.render_page(request, str(error), "/")
            except (httpx.HTTPError, LookupError, ValueError) as error:
                return unreachable(request, error)

        @post(
            "/sign-out",
            opt=require_any_scope(*VIEWER_SCOPES),
            status_code=200,
            sync_to_thread=True,
            summary="End this sign-in",
        )
        def sign_out(request: AnyRequest) -> Response[Any]:
            sessions.end_session(self._store, request.cookies.get(sessions.SESSION_COOKIE, ""))
            return self._with(request, Response({}), sessions.SESSION_COOKIE, "")

        return Router(
            "/", route_handlers=[form, with_token, leave, come_back, sign_out], opt=PUBLIC_ROUTE, tags=["Pages"]
        )
