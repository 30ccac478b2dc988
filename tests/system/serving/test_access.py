"""Who may call what: tokens, scopes, sign-in, TLS and the audit trail."""

import json
import re
import socket
import ssl
import time

import httpx
import jwt
import pytest
import trustme
from fhir.resources.R4B.auditevent import AuditEvent

from deploy.native.server import free_ports
from tests.support.feeds import hl7
from tests.support.feeds.fhir import admitted, bundle, patient
from tests.support.identity_provider import EVERYTHING, TOKENS, Issuer, bearing, listening, walk_routes
from tests.support.processes import Server, run, run_json
from wardcast.errors import WardcastError
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings


@pytest.fixture(scope="module")
def issuer():
    made = Issuer()
    with listening(made.answer) as made.url:
        yield made


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, issuer):
    store = tmp_path_factory.mktemp("guarded") / "s.db"
    [port] = free_ports(1)
    env = {"TOKENS": TOKENS, "OIDC_ISSUER": issuer.url, "OIDC_AUDIENCE": "wardcast", "OIDC_CLIENT": "pages"}
    env = {f"WARDCAST_{key}": value for key, value in (env | {"URL": f"http://127.0.0.1:{port}"}).items()}
    with Server("serve", "--model", "icu-sepsis", "--store", store, "--clock", "events", port=port, **env) as started:
        old = patient("old") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]}
        events = bundle([*admitted(3), *admitted(3, "q"), old])
        started.http.post("/fhir", json=events, headers=bearing("token-to-publish")).raise_for_status()
        started.store = store
        yield started


@pytest.fixture
def browser(guarded):
    with httpx.Client(base_url=guarded.url, headers={"Accept": "text/html"}, trust_env=False) as client:
        yield client


def field(page, name):
    return re.search(rf'{name}"?(?: value)?="([^"]*)"', page.text)[1]


def test_every_route_refuses_a_missing_expired_or_wrongly_scoped_token(guarded):
    assert {"/", "/fhir", "/worklist", "/alerts", "/cds-services/{service}", "/model/promote"} <= walk_routes(
        guarded.http
    )


@pytest.mark.parametrize(
    ("claims", "statuses"),
    [
        ({"scope": "openid user/*.read"}, [200, 200, 403, 403]),
        ({"scp": ["system/RiskAssessment.rs"]}, [200, 200, 403, 403]),
        ({"scope": "system/*.cud"}, [403, 403, 400, 403]),
        ({"scope": "wardcast/admin"}, [403, 403, 403, 200]),
        ({"scope": "patient/*.rs", "patient": "p"}, [200, 403, 403, 403]),
        ({"scope": "patient/*.*", "patient": "q"}, [403, 403, 403, 403]),
        ({"scope": "patient/*.read"}, [403] * 4),
        ({"scope": "user/Observation.read user/*.rs?category=x system/Observation.write"}, [403] * 4),
        *(
            ({"scope": "user/*.*", **wrong}, [401] * 4)
            for wrong in (
                {"exp": time.time() - 60},
                {"exp": None},
                {"aud": "other"},
                {"iss": "https://other.example"},
                {"nbf": time.time() + 9000},
            )
        ),
    ],
)
def test_a_jwt_is_held_to_its_smart_scopes(guarded, issuer, claims, statuses):
    routes = ("GET", "/patients/old/risk"), ("GET", "/worklist"), ("POST", "/fhir"), ("GET", "/feeds")
    assert [
        guarded.http.request(*route, headers=bearing(issuer.token(**claims))).status_code for route in routes
    ] == statuses


def test_a_jwt_that_the_provider_did_not_sign_is_refused(guarded, issuer):
    claims = {"iss": issuer.url, "aud": "wardcast", "sub": "x", "scope": "user/*.*", "exp": time.time() + 300}
    unsigned = jwt.encode(claims, None, "none")
    shared = jwt.encode(claims, "k" * 64, "HS256", {"kid": "k"})
    for token in (Issuer().token(**claims), unsigned, shared, "a.b.c"):
        assert guarded.http.get("/worklist", headers=bearing(token)).status_code == 401


def test_an_administrator_cannot_read_a_patient_through_a_query(guarded):
    asked = {"targets": ["sepsis"], "patient": "p"}
    assert guarded.http.post("/query", json=asked, headers=bearing("token-to-admin")).status_code == 403


def test_a_sign_in_needs_its_own_form_and_a_change_needs_the_pages_token(browser):
    form = browser.get("/pages/model")
    assert (form.status_code, field(form, "next")) == (401, "/pages/model")
    sent = {"token": EVERYTHING, "csrf": field(form, "csrf"), "next": "//elsewhere.example"}
    assert [
        browser.post("/sign-in", data=sent | wrong).status_code
        for wrong in ({"csrf": "x"}, {"token": "token-to-publish"})
    ] == [403, 401]
    done = browser.post("/sign-in", data=sent)
    assert (done.headers["location"], "HttpOnly" in done.headers["set-cookie"]) == ("/", True)

    csrf = {"X-CSRF-Token": field(browser.get("/"), "data-csrf")}
    cookie = browser.cookies["wardcast_session"]
    assert [
        browser.post("/model/alerts", json={"on": False}, headers=headers).status_code for headers in ({}, csrf)
    ] == [
        403,
        200,
    ]
    browser.post("/sign-out", headers=csrf).raise_for_status()
    assert browser.get("/worklist", headers={"Cookie": f"wardcast_session={cookie}"}).status_code == 401


def test_a_person_signs_in_at_the_identity_provider(browser):
    assert browser.get("/sign-in/return?code=x&state=y").status_code == 403
    page = browser.get("/sign-in/provider?next=/pages/patient/p", follow_redirects=True)
    assert (page.url.path, "Sign out nurse" in page.text) == ("/pages/patient/p", True)
    assert [browser.get(path).status_code for path in ("/worklist", "/feeds")] == [200, 403]


def test_the_audit_trail_says_who_read_whom_and_who_changed_the_model(guarded, issuer):
    for path in ("/patients/old/explanation", "/patients/old/explanation", "/worklist"):
        guarded.http.get(path, headers=bearing(issuer.token(sub="reader-1", scope="user/*.read"))).raise_for_status()
    guarded.http.post("/model/alerts", json={"on": True}, headers=bearing("token-to-admin")).raise_for_status()
    events = []
    path = "/fhir/AuditEvent?_count=3&date=ge2020-01-01"
    while path:
        page = guarded.http.get(path, headers=bearing("token-to-admin")).json()
        events += [AuditEvent.model_validate(entry["resource"]) for entry in page.get("entry", ())]
        path = next((link["url"] for link in page["link"] if link["relation"] == "next"), None)
    audited = [
        (event.agent[0].who.display, event.action, event.outcomeDesc, event.entity and event.entity[0].what.reference)
        for event in events
    ]
    assert [record[2:] for record in audited if record[:2] == ("reader-1", "R")] == [
        ("GET /patients/{patient}/explanation", "Patient/p"),
        ("GET /worklist", "Patient/p"),
        ("GET /worklist", "Patient/q"),
    ]
    assert ("admin-user", "U", "alerts on", None) in audited
    exported = run("audit", "--store", guarded.store, "--patient", "old").stdout.splitlines()
    assert {json.loads(line)["entity"][0]["what"]["reference"] for line in exported} == {"Patient/p"}


def test_http_and_mllp_speak_tls_with_a_token_that_the_command_made(server, tmp_path):
    authority = trustme.CA()
    pem = tmp_path / "c.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    made = run_json("token", "ward", "--scope", "read", "--lasts", "1d")
    assert made["token"] not in made["entry"]
    env = {"WARDCAST_TLS_CERTIFICATE": str(pem), "WARDCAST_TLS_KEY": str(pem), "WARDCAST_MLLP_TLS": "true"}
    live = server(
        "serve",
        "--model",
        "icu-kidney",
        "--store",
        tmp_path / "s.db",
        "--mllp-port",
        0,
        WARDCAST_TOKENS=made["entry"],
        **env,
    )
    with httpx.Client(base_url=live.url, verify=context, trust_env=False) as http:
        assert http.get("/worklist", headers=bearing(made["token"])).is_success
        assert "Secure" in http.get("/sign-in").headers["set-cookie"]
    plain = socket.create_connection(("127.0.0.1", live.started["mllp_port"]), 60)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"\x0b" + hl7.adt("A01", 0).encode() + b"\x1c\r")
        assert b"MSA|AA" in connection.recv(4096)


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [
        ("TOKENS", "a-token-in-the-clear", "wardcast token"),
        ("OIDC_ISSUER", "https://id.example", "WARDCAST_OIDC_AUDIENCE"),
        ("WEBHOOKS", "http://pager.example", "https://"),
        ("WEBHOOKS", "https://pager.example", "WARDCAST_WEBHOOK_SECRET"),
        ("WEBHOOK_SECRET", "a-secret-in-words", "base64"),
    ],
)
def test_an_unsafe_setting_is_refused_without_being_shown(monkeypatch, name, value, cure):
    monkeypatch.setenv(f"WARDCAST_{name}", value)
    with pytest.raises(WardcastError, match=cure) as raised:
        Authenticator(Settings.from_environment())
    assert value not in str(raised.value)
