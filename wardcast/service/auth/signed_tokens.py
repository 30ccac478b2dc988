"""JWTs: those of an OpenID provider, with SMART scopes, and those with which an EHR signs CDS Hooks calls."""

import json
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import quote

import httpx
import jwt

from wardcast.records.times import SECOND
from wardcast.scoring.patient_banner import join_display_text
from wardcast.service.auth.callers import AccessScope, Caller, CredentialsRejectedError
from wardcast.service.logs import log_failure

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_LEEWAY, _REFRESH, _RETRY, _TIMEOUT = 30, 3600, 10, 5
"""Seconds."""
_SMART = re.compile(r"(patient|user|system)[/.](\*|all|RiskAssessment)\.(\*|all|read|write|c?r?u?d?s?)")
"""Entra ID allows no `/` in a scope's name. Its own FHIR service writes `.` for that, and `all` for `*`."""
_WARDCAST_SCOPE = re.compile(r"wardcast[/.](admin|monitor)")
_CURES = {
    "invalid_client": "Check WARDCAST_OIDC_CLIENT and WARDCAST_OIDC_SECRET.",
    "unauthorized_client": "Allow this client the authorization code flow.",
    "invalid_scope": "Check WARDCAST_OIDC_SCOPES.",
    "invalid_grant": "Try again.",
    "access_denied": "Ask for access to Wardcast.",
}


def fetch_json(url: str) -> Any:
    return httpx.get(url, timeout=_TIMEOUT).raise_for_status().json()


def explain_oauth_error(error_code: object) -> CredentialsRejectedError:
    """Explain an OAuth error code. One that is not known is not repeated, since anyone can put text in an address."""
    if cure := _CURES.get(str(error_code)):
        return CredentialsRejectedError(f"The identity provider answered {error_code}. {cure}")
    return CredentialsRejectedError("The identity provider did not sign you in.")


def read_unverified_issuer(token: str) -> object:
    """Unverified. It only chooses whose keys to try."""
    try:
        return jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, RecursionError):
        raise CredentialsRejectedError("The token is not known.") from None


class JwtVerifier:
    """An issuer's public keys. They come from where the settings say, and never from a token's own `jku`."""

    def __init__(self, issuer: str, source: Callable[[], str]) -> None:
        self.issuer, self._source, self._lock = issuer, source, Lock()
        self._keys: list[dict[str, Any]] = []
        self._loaded = self._tried = -float("inf")

    def verify(self, token: str, audience: str, *required: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise CredentialsRejectedError("The token must be signed with a public-key algorithm.")
            key = jwt.PyJWK(self._key(header.get("kid")), algorithm)
            options: Any = {"require": ["exp", *required]}
            return jwt.decode(token, key, [algorithm], options, audience=audience, issuer=self.issuer, leeway=_LEEWAY)
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            raise CredentialsRejectedError(f"The token is refused: {type(error).__name__}.") from None

    def _key(self, wanted: object) -> dict[str, Any]:
        def matches() -> list[dict[str, Any]]:
            return [key for key in self._keys if key.get("use", "sig") == "sig" and wanted in (None, key.get("kid"))]

        now = time.monotonic()
        if (not matches() or now > self._loaded + _REFRESH) and self._lock.acquire(blocking=not self._keys):
            try:
                if time.monotonic() > self._tried + _RETRY:  # made-up key ids must not hammer the provider
                    source = self._source()
                    content = fetch_json(source) if "://" in source else json.loads(Path(source).read_bytes())
                    self._keys, self._loaded = [dict(key) for key in content["keys"]], now
                    self._tried = time.monotonic()
            except (httpx.HTTPError, OSError, ValueError, LookupError, TypeError) as error:
                self._tried = time.monotonic()
                log_failure(f"The keys of {self.issuer} could not be read.", error)
            finally:
                self._lock.release()
        if len(found := matches()) != 1:
            raise CredentialsRejectedError("The token is signed with a key that its issuer does not publish.")
        return found[0]


class OidcProvider:
    def __init__(self, issuer: str, audience: str, keys: str | None) -> None:
        self.verifier, self._audience = (
            JwtVerifier(issuer, lambda: keys or self.discovery_document["jwks_uri"]),
            audience,
        )

    @cached_property
    def discovery_document(self) -> dict[str, Any]:
        return dict(fetch_json(f"{self.verifier.issuer.rstrip('/')}/.well-known/openid-configuration"))

    def request_token(self, grant: dict[str, str], client_id: str, secret: str | None) -> str:
        """Exchange a grant for an access token.

        The client is named in just one place, and Basic credentials are form-encoded first (RFC 6749, 2.3 and 2.3.1).
        """
        methods = self.discovery_document.get("token_endpoint_auth_methods_supported") or []
        form, basic = grant, None
        if secret is None:
            form = grant | {"client_id": client_id}
        elif "client_secret_post" in methods and "client_secret_basic" not in methods:
            form = grant | {"client_id": client_id, "client_secret": secret}
        else:
            basic = (quote(client_id, safe=""), quote(secret, safe=""))
        answer = httpx.post(self.discovery_document["token_endpoint"], data=form, auth=basic, timeout=2 * _TIMEOUT)
        if answer.status_code in (400, 401):
            raise explain_oauth_error(answer.json()["error"])
        return str(answer.raise_for_status().json()["access_token"])

    def identify_caller(self, token: str) -> Caller:
        claims = self.verifier.verify(token, self._audience)
        if not (name := join_display_text(str(claims.get("sub") or claims.get("client_id") or ""))):
            raise CredentialsRejectedError("The token names no subject.")
        # Entra ID gives a program's permissions, and the roles assigned to a person, in `roles`.
        granted = [*_words(claims.get("scope") or claims.get("scp")), *_words(claims.get("roles"))]
        scopes = frozenset(scope for text in granted for scope in _scopes(text))
        patient = claims.get("patient")
        patient = patient.removeprefix("Patient/") if isinstance(patient, str) else None
        return Caller(name, scopes, (int(claims["exp"]) + _LEEWAY) * SECOND, patient)


def _words(claim: object) -> list[str]:
    """Read a claim that is a list, or a text with spaces between its items."""
    if isinstance(claim, str):
        return claim.split()
    return [str(item) for item in claim] if isinstance(claim, list) else []


def _scopes(text: str) -> Iterator[AccessScope]:
    """A SMART scope that is narrower than one of Wardcast's grants nothing.

    >>> [list(_scopes(text)) for text in ("user/*.rs", "system/*.cud", "system/Observation.write")]
    [[<AccessScope.READ: 'read'>], [<AccessScope.PUBLISH: 'publish'>], []]
    """
    if match := _WARDCAST_SCOPE.fullmatch(text):
        yield AccessScope(match[1])
    elif match := _SMART.fullmatch(text):
        context, resource, rights = match.groups()
        rights = {"*": "cruds", "all": "cruds", "read": "rs", "write": "cud"}.get(rights, rights)
        if "r" in rights and (context == "patient" or "s" in rights):
            yield AccessScope.ONE_PATIENT if context == "patient" else AccessScope.READ
        if context != "patient" and resource in ("*", "all") and set("cud") <= set(rights):
            yield AccessScope.PUBLISH


def identify_cds_hooks_caller(signer: JwtVerifier, token: str, url: str, spend: Callable[[str, int], bool]) -> Caller:
    """The token is for one call to one address. `spend` says whether its id is new."""
    claims = signer.verify(token, url, "iat", "jti")
    expires = (int(claims["exp"]) + _LEEWAY) * SECOND
    if not spend(f"hook {signer.issuer} {claims['jti']}", min(expires, 2**62)):
        raise CredentialsRejectedError("The token has been used before.")
    return Caller(signer.issuer, frozenset({AccessScope.HOOKS}), expires)
