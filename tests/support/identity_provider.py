"""Tokens for the tests, and an identity provider on loopback that signs them."""

import json
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from datetime import date
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from wardcast.service.auth.callers import GRANTABLE_SCOPES
from wardcast.service.auth.static_tokens import format_token_entry

EVERYTHING, EXPIRED = "token-for-everything", "token-that-has-expired"
TOKENS = ",".join(
    [
        format_token_entry(EVERYTHING, "tester", GRANTABLE_SCOPES),
        format_token_entry(EXPIRED, "leaver", GRANTABLE_SCOPES, date(2020, 1, 1)),
        *(format_token_entry(f"token-to-{scope}", f"{scope}-user", [scope]) for scope in GRANTABLE_SCOPES),
    ]
)


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def listening(answer):
    """Serve `answer(request, body)`, which gives a status, a body and any headers. Yield the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *headers = answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Issuer:
    def __init__(self):
        self.url, self._key, self._challenges = None, ec.generate_private_key(ec.SECP384R1()), {}

    def keys(self):
        return {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True) | {"kid": "k"}]}

    def token(self, **claims):
        usual = {"iss": self.url, "aud": "wardcast", "sub": "nurse", "jti": str(uuid4()), "iat": int(time.time())}
        claims = {
            key: value for key, value in (usual | {"exp": time.time() + 300} | claims).items() if value is not None
        }
        return jwt.encode(claims, self._key, "ES384", {"kid": "k"})

    def answer(self, request, body):
        url = urlsplit(request.path)
        if url.path == "/authorize":
            asked = dict(parse_qsl(url.query))
            self._challenges[code := str(uuid4())] = asked["code_challenge"]
            return (
                302,
                {},
                ("Location", f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"),
            )
        if url.path == "/token":
            form = dict(parse_qsl(body.decode()))
            proof = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
            is_right = self._challenges.pop(form["code"], None) == proof
            return (200, {"access_token": self.token(scope="openid user/*.read")}) if is_right else (400, {})
        paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize", "token_endpoint": "token"}
        return 200, self.keys() if url.path == "/keys" else {key: f"{self.url}/{path}" for key, path in paths.items()}


def _scopes(method, path):
    """Who may use each route, stated apart from the code."""
    if path in ("/health", "/ready", "/cds-services") or path.startswith(("/sign-in", "/static/")):
        return None
    administered = ("/lessons/", "/dead-letters", "/feeds", "/pages/feeds", "/fhir/AuditEvent")
    if path.startswith(administered) or path.endswith("/erase") or (method == "post" and path.startswith("/model")):
        return {"admin"}
    if path.startswith(("/model", "/query", "/pages/model", "/sign-out")):
        return {"read", "admin"}
    if path.startswith("/fhir") and path != "/fhir/RiskAssessment":
        return {"publish", "read"} if path == "/fhir/metadata" else {"publish"}
    watched = dict.fromkeys(["/drift", "/decisions", "/lessons"], ("read", "admin", "monitor"))
    others = {"/openapi.json": GRANTABLE_SCOPES, "/metrics": ("monitor", "admin"), "/alertmanager": ("monitor",)}
    return set((watched | others).get(path, ("read",)))


def walk_routes(http):
    """Try every route of a service with each kind of token. Return their paths."""
    paths = http.get("/openapi.json", headers=bearing(EVERYTHING)).json()["paths"]
    for path, methods in (paths | {"/schema/openapi.json": ["get"], "/health/../worklist": ["get"]}).items():
        for method in methods:

            def status(headers, method=method, path=path):
                return http.request(method, path.replace("{", "").replace("}", ""), headers=headers).status_code

            if (allowed := _scopes(method, path)) is None:
                assert status({"Authorization": ""}) not in (401, 500), path
                continue
            for headers in (
                {"Authorization": ""},
                bearing(EXPIRED),
                bearing(f"{EVERYTHING}x"),
                {"Authorization": EVERYTHING},
            ):
                assert status(headers) == 401, (method, path)
            for scope in GRANTABLE_SCOPES if path in paths else ():
                found = status(bearing(f"token-to-{scope}"))
                assert (found == 403) == (scope not in allowed) and found not in (401, 500), (method, path, scope)
    return set(paths)
