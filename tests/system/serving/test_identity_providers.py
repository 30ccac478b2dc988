"""Sign-in at a provider that holds to RFC 6749, and the scopes and roles that Entra ID can issue."""

import base64
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import httpx
import pytest
from litestar.testing import create_test_client

from tests.support.identity_provider import Issuer, listening
from wardcast.service.auth import sessions
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.serving.pages.sign_in import SignInFlow
from wardcast.store.database import open_store

CLIENT = "urn:wardcast"
SECRET = "a+b/c:d %41=é"


class StrictIssuer(Issuer):
    """Takes the client's credentials by one `method`, and in no other place."""

    method = "client_secret_basic"

    def answer(self, request, body):
        if request.path == "/token":
            form = dict(parse_qsl(body.decode()))
            in_body = [form[key] for key in ("client_id", "client_secret") if key in form]
            basic = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
            in_header = [unquote_plus(part) for part in basic.split(":", 1) if part]
            expected = {
                "client_secret_basic": ([], [CLIENT, SECRET]),
                "client_secret_post": ([CLIENT, SECRET], []),
                "none": ([CLIENT], []),
            }
            if (in_body, in_header) != expected[self.method]:
                return 401, {"error": "invalid_client"}
        status, content, *headers = super().answer(request, body)
        return status, content | {"token_endpoint_auth_methods_supported": [self.method]}, *headers


@pytest.fixture
def issuer():
    issuer = StrictIssuer()
    with listening(issuer.answer) as issuer.url:
        yield issuer


def settings_for(issuer, secret=None):
    provider = {"oidc_issuer": issuer.url, "oidc_audience": "wardcast"}
    return Settings(url="http://127.0.0.1", oidc_client=CLIENT, oidc_secret=secret, **provider)


@pytest.fixture
def store(tmp_path):
    with open_store(str(tmp_path / "ward.db"), updating=True) as opened:
        yield opened


def browser(store, settings):
    return create_test_client(
        [SignInFlow(store, Authenticator(settings), settings).create_router()],
        base_url=settings.url,
        logging_config=None,
    )


def sign_in(client):
    at_provider = client.get("/sign-in/provider", follow_redirects=False).headers["location"]
    way_back = urlsplit(httpx.get(at_provider, trust_env=False).headers["location"])
    return client.get(f"{way_back.path}?{way_back.query}", follow_redirects=False)


@pytest.mark.parametrize(
    ("method", "secret"), [("client_secret_basic", SECRET), ("client_secret_post", SECRET), ("none", None)]
)
def test_the_client_is_named_once_and_its_secret_survives_encoding(store, issuer, method, secret):
    issuer.method = method
    with browser(store, settings_for(issuer, secret)) as client:
        assert sign_in(client).status_code == 303
        assert sessions.find_session_caller(store, client.cookies[sessions.SESSION_COOKIE]).name == "nurse"


def test_a_wrong_secret_is_named_as_the_cause(store, issuer):
    with browser(store, settings_for(issuer, "wrong")) as client:
        assert "WARDCAST_OIDC_SECRET" in sign_in(client).text


def test_signing_in_again_ends_the_session_that_it_replaces(store, issuer):
    with browser(store, settings_for(issuer, SECRET)) as client:
        sign_in(client)
        first_session = client.cookies[sessions.SESSION_COOKIE]
        sign_in(client)
        assert sessions.find_session_caller(store, first_session) is None


@pytest.mark.parametrize(
    ("claims", "scopes"),
    [
        ({"scp": "user.all.read"}, {"read"}),
        ({"scp": "user.RiskAssessment.rs", "roles": ["wardcast.admin"]}, {"read", "admin"}),
        ({"roles": ["system.all.write"]}, {"publish"}),
        ({"scp": "patient.all.read", "patient": "p1"}, {"one patient"}),
        ({"scp": "User.Read User.Read.All user.Observation.read", "roles": ["admin"]}, set()),
    ],
)
def test_scopes_and_roles_may_be_written_as_entra_id_allows(issuer, claims, scopes):
    assert Authenticator(settings_for(issuer)).identify_bearer_token(issuer.token(**claims)).scopes == scopes
