"""Verifies signed tokens (JWTs), and turns their claims into a `Caller`.

There are two kinds, and `Authenticator` chooses between them by the token's issuer:

- An access token from the hospital's OpenID Connect provider. Its SMART on FHIR scopes are mapped to Wardcast's.
- The single-use token with which an EHR signs each CDS Hooks call.
"""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import httpx
import jwt

from wardcast.records.times import SECOND
from wardcast.scoring.patient_banner import join_display_text
from wardcast.service.auth.callers import AccessScope, Caller, CredentialsRejectedError
from wardcast.service.logs import log_failure

_PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_LEEWAY_SECONDS = 30
"""How far a token's issuer may differ from this machine about the time."""
_KEY_MAX_AGE_SECONDS = 3600
_KEY_RELOAD_GAP_SECONDS = 10
"""The least time between two attempts to load an issuer's keys, so that made-up key ids cannot hammer the issuer."""
_HTTP_TIMEOUT_SECONDS = 5
_LATEST_STORABLE_TIME = 2**62
"""Keeps an absurd `exp` claim within the store's 64-bit column."""

# Entra ID allows no `/` in a scope's name. Its own FHIR service writes `.` for that, and `all` for `*`.
_SMART_SCOPE = re.compile(r"(patient|user|system)[/.](\*|all|RiskAssessment)\.(\*|all|read|write|c?r?u?d?s?)")
_WARDCAST_SCOPE = re.compile(r"wardcast[/.](admin|monitor)")
_SMART_V2_RIGHTS = {"*": "cruds", "all": "cruds", "read": "rs", "write": "cud"}
"""SMART v1's rights in the letters of v2: create, read, update, delete and search."""

_ADVICE_BY_OAUTH_ERROR = {
    "invalid_client": "Check WARDCAST_OIDC_CLIENT and WARDCAST_OIDC_SECRET.",
    "unauthorized_client": "Allow this client the authorization code flow.",
    "invalid_scope": "Check WARDCAST_OIDC_SCOPES.",
    "invalid_grant": "Try again.",
    "access_denied": "Ask for access to Wardcast.",
}


def explain_oauth_error(error_code: object) -> CredentialsRejectedError:
    """Return an error that says what to do about an OAuth error code.

    An unknown code is not repeated, since it may come from a URL, in which anyone can put any text.
    """
    if advice := _ADVICE_BY_OAUTH_ERROR.get(str(error_code)):
        return CredentialsRejectedError(f"The identity provider answered {error_code}. {advice}")
    return CredentialsRejectedError("The identity provider did not sign you in.")


def read_unverified_issuer(token: str) -> object:
    """Return a JWT's `iss` claim without checking its signature. Use it only to choose whose keys to verify with."""
    try:
        return jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, RecursionError):
        raise CredentialsRejectedError("The token is not known.") from None


class JwtVerifier:
    """Verifies one issuer's JWTs against its public keys, which it loads when first needed and then caches.

    `source` returns the URL or file of the issuer's JSON Web Key Set. The keys come only from there, and never from
    a token's own `jku` header.
    """

    def __init__(self, issuer: str, source: Callable[[], str]) -> None:
        self.issuer = issuer
        self._locate_key_set = source
        self._keys: list[dict[str, Any]] = []
        self._reload_lock = Lock()
        # Both are readings of `time.monotonic`.
        self._loaded_at = -math.inf
        self._last_attempt_at = -math.inf

    def verify(self, token: str, audience: str, *required: str) -> dict[str, Any]:
        """Return a token's claims, or raise `CredentialsRejectedError`.

        It checks the signature, issuer, audience and expiry, and that each of the `required` claims is present.
        """
        try:
            header = jwt.get_unverified_header(token)
            algorithm = header.get("alg")
            if algorithm not in _PUBLIC_KEY_ALGORITHMS:
                raise CredentialsRejectedError("The token must be signed with a public-key algorithm.")
            key = jwt.PyJWK(self._find_key(header.get("kid")), algorithm)
            options: Any = {"require": ["exp", *required]}
            return jwt.decode(
                token,
                key,
                algorithms=[algorithm],
                options=options,
                audience=audience,
                issuer=self.issuer,
                leeway=CLOCK_LEEWAY_SECONDS,
            )
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            message = f"The token is refused: {type(error).__name__}."
            if isinstance(error, jwt.InvalidAudienceError) or getattr(error, "claim", None) == "aud":
                message += f' Have its issuer put "{audience}" in the `aud` claim.'
            raise CredentialsRejectedError(message) from None

    def _find_key(self, key_id: object) -> dict[str, Any]:
        """Return the one signing key with this id. The keys are reloaded first if they are old, or none has it."""
        now = time.monotonic()
        if not self._signing_keys(key_id) or now > self._loaded_at + _KEY_MAX_AGE_SECONDS:
            self._reload_keys(now)
        keys = self._signing_keys(key_id)
        if len(keys) != 1:
            raise CredentialsRejectedError("The token is signed with a key that its issuer does not publish.")
        return keys[0]

    def _signing_keys(self, key_id: object) -> list[dict[str, Any]]:
        """Return the cached signing keys with this id, or all of them if the token names none."""
        return [key for key in self._keys if key.get("use", "sig") == "sig" and key_id in (None, key.get("kid"))]

    def _reload_keys(self, now: float) -> None:
        """Load the key set again, unless that was tried moments ago. A failure is logged, and the old keys stay."""
        # If another thread is loading, wait for it only when there are no keys to go on with.
        if not self._reload_lock.acquire(blocking=not self._keys):
            return
        try:
            if time.monotonic() > self._last_attempt_at + _KEY_RELOAD_GAP_SECONDS:
                self._keys = _read_key_set(self._locate_key_set())
                self._loaded_at = now
                self._last_attempt_at = time.monotonic()
        except (httpx.HTTPError, OSError, ValueError, LookupError, TypeError) as error:
            self._last_attempt_at = time.monotonic()
            log_failure(f"The keys of {self.issuer} could not be read.", error)
        finally:
            self._reload_lock.release()


def _read_key_set(source: str) -> list[dict[str, Any]]:
    """Return the keys of the JSON Web Key Set at a URL or in a file."""
    key_set = fetch_json(source) if "://" in source else json.loads(Path(source).read_bytes())
    return [dict(key) for key in key_set["keys"]]


def fetch_json(url: str) -> Any:
    """Return the JSON at a URL. Raise `httpx.HTTPError` if the request fails."""
    return httpx.get(url, timeout=_HTTP_TIMEOUT_SECONDS).raise_for_status().json()


class OidcProvider:
    """The hospital's OpenID Connect provider, which issues access tokens to people and programs.

    `keys` is the URL or file of its key set. If that is None, the provider's discovery document gives the URL.
    `pages_client` is the client id with which the pages sign people in. `name_claim` names the caller, if a token
    has it.
    """

    def __init__(
        self, issuer: str, audience: str, keys: str | None, *, pages_client: str | None = None, name_claim: str = "sub"
    ) -> None:
        self.verifier = JwtVerifier(issuer, lambda: keys or self.discovery_document["jwks_uri"])
        self._audience = audience
        self._pages_client = pages_client
        self._name_claim = name_claim

    @cached_property
    def discovery_document(self) -> dict[str, Any]:
        """The provider's published metadata, which lists its endpoints. It is fetched on first use."""
        return dict(fetch_json(f"{self.verifier.issuer.rstrip('/')}/.well-known/openid-configuration"))

    def identify_caller(self, token: str) -> Caller:
        """Verify an access token, and return its holder, with the Wardcast scopes that its claims grant."""
        claims = self.verifier.verify(token, self._audience)
        name = join_display_text(
            str(claims.get(self._name_claim) or claims.get("sub") or claims.get("client_id") or "")
        )
        if not name:
            raise CredentialsRejectedError("The token names no subject.")

        oauth_scopes = _read_list_claim(claims.get("scope") or claims.get("scp"))
        # Entra ID gives a program's permissions, and the roles assigned to a person, in `roles`.
        oauth_scopes += _read_list_claim(claims.get("roles"))
        oauth_scopes += self._read_keycloak_roles(claims)
        scopes: set[AccessScope] = set()
        for oauth_scope in oauth_scopes:
            scopes.update(_translate_scope(oauth_scope))

        patient_claim = claims.get("patient")
        patient_id = patient_claim.removeprefix("Patient/") if isinstance(patient_claim, str) else None
        return Caller(name, frozenset(scopes), _expiry_time(claims), patient_id)

    def _read_keycloak_roles(self, claims: dict[str, Any]) -> list[str]:
        """Return the user's roles in the pages' client, if the token was issued to that client.

        Keycloak puts all of a user's roles in the tokens of every app. Were they read there, an app that was launched
        for one patient would get all that its user may do.
        """
        if not self._pages_client or claims.get("azp") != self._pages_client:
            return []
        try:
            return _read_list_claim(claims["resource_access"][self._pages_client]["roles"])
        except (LookupError, TypeError):
            return []


def _read_list_claim(claim: object) -> list[str]:
    """Return the items of a claim that is a list, or a text with spaces between its items."""
    if isinstance(claim, str):
        return claim.split()
    return [str(item) for item in claim] if isinstance(claim, list) else []


def _translate_scope(oauth_scope: str) -> Iterator[AccessScope]:
    """Yield the Wardcast scopes that one OAuth scope grants. One that is narrower than Wardcast's grants nothing.

    >>> [list(_translate_scope(scope)) for scope in ("user/*.rs", "system/*.cud", "system/Observation.write")]
    [[<AccessScope.READ: 'read'>], [<AccessScope.PUBLISH: 'publish'>], []]
    """
    if match := _WARDCAST_SCOPE.fullmatch(oauth_scope):
        yield AccessScope(match[1])
    elif match := _SMART_SCOPE.fullmatch(oauth_scope):
        context, resource_type, rights_text = match.groups()
        rights = set(_SMART_V2_RIGHTS.get(rights_text, rights_text))
        if context == "patient":
            if "r" in rights:
                yield AccessScope.ONE_PATIENT
            return
        if rights >= set("rs"):
            yield AccessScope.READ
        if rights >= set("cud") and resource_type in ("*", "all"):
            yield AccessScope.PUBLISH


def _expiry_time(claims: dict[str, Any]) -> int:
    """Return when a token stops being accepted, in ms since the epoch."""
    return (int(claims["exp"]) + CLOCK_LEEWAY_SECONDS) * SECOND


def identify_cds_hooks_caller(signer: JwtVerifier, token: str, url: str, spend: Callable[[str, int], bool]) -> Caller:
    """Verify the token on an EHR's CDS Hooks call, and return the EHR as a caller.

    The token is good for one call to one address, so its audience must be `url`. `spend(token_id, expires)` records
    the id as used until then, and returns False if it had been used already.
    """
    claims = signer.verify(token, url, "iat", "jti")
    expires = _expiry_time(claims)
    is_first_use = spend(f"hook {signer.issuer} {claims['jti']}", min(expires, _LATEST_STORABLE_TIME))
    if not is_first_use:
        raise CredentialsRejectedError("The token has been used before.")
    return Caller(signer.issuer, frozenset({AccessScope.HOOKS}), expires)
