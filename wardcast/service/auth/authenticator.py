"""Works out who is calling: the holder of a token or a sign-in or, with no tokens set, a program on this machine."""

from collections.abc import Mapping
from functools import lru_cache, partial
from hmac import compare_digest
from urllib.parse import urlsplit

from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from msgspec.structs import replace

from wardcast.records.times import NEVER, wall_clock_time
from wardcast.service.auth import sessions
from wardcast.service.auth.callers import GRANTABLE_SCOPES, Caller, CredentialsRejectedError
from wardcast.service.auth.signed_tokens import (
    JwtVerifier,
    OidcProvider,
    identify_cds_hooks_caller,
    read_unverified_issuer,
)
from wardcast.service.auth.static_tokens import hash_token, parse_token_entries
from wardcast.service.settings import Settings, is_loopback
from wardcast.store.database import Store
from wardcast.store.privacy import sign_ins

_LOCAL = Caller("someone on this machine", frozenset(GRANTABLE_SCOPES), NEVER)
_HOOKS = "/cds-services/"


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._tokens, self._url = parse_token_entries(settings.tokens.get_secret_value()), settings.url
        issuer, audience = settings.oidc_issuer, settings.oidc_audience
        self.provider = OidcProvider(issuer, audience, settings.oidc_keys) if issuer and audience else None
        self._clients = {own: JwtVerifier(own, partial(str, keys)) for own, keys in settings.cds_clients.items()}
        self.requires_authentication = bool(self._tokens or self.provider or self._clients)
        self.store: Store | None = None  # only the service with the pages takes sign-ins and hooks

    def identify_without_io(self, headers: Mapping[str, str]) -> Caller | None:
        """Return the caller if that takes no waiting."""
        if not self.requires_authentication:
            check_request_is_local(headers)
            return _LOCAL
        known = self._tokens.get(hash_token(token)) if (token := _bearer(headers)) else None
        return known if known and known.expires > wall_clock_time() else None

    def identify(self, method: str, path: str, headers: Mapping[str, str], cookie: str | None) -> Caller:
        try:
            if token := _bearer(headers):
                return self.identify_bearer_token(token, path)
            if not (cookie and self.store and (caller := sessions.find_session_caller(self.store, cookie))):
                raise CredentialsRejectedError("Sign in, or send Authorization: Bearer TOKEN.")
            if caller.token:
                caller = replace(self._static(caller.token), expires=caller.expires)
        except CredentialsRejectedError as error:
            raise NotAuthorizedException(str(error), headers={"WWW-Authenticate": "Bearer"}) from None
        if method not in ("GET", "HEAD") and not constant_time_equals(
            headers.get(sessions.CSRF_HEADER), sessions.csrf_token(cookie)
        ):
            raise PermissionDeniedException("This request did not come from Wardcast's own page. Reload it.")
        return caller

    def identify_bearer_token(self, token: str, path: str = "") -> Caller:
        if token.count(".") != 2 or hash_token(token) in self._tokens:
            return self._static(hash_token(token))
        issuer = read_unverified_issuer(token)
        if path.startswith(_HOOKS) and self.store and (client := self._clients.get(str(issuer))):
            return identify_cds_hooks_caller(client, token, f"{self._url}{path}", partial(_spend, self.store))
        if self.provider and issuer == self.provider.verifier.issuer:
            return self.provider.identify_caller(token)
        raise CredentialsRejectedError("The token's issuer is not trusted here.")

    def _static(self, digest: bytes) -> Caller:
        if not (known := self._tokens.get(digest)):
            raise CredentialsRejectedError("The token is not known.")
        if known.expires <= wall_clock_time():
            raise CredentialsRejectedError("The token has expired.")
        return known


def constant_time_equals(given: object, wanted: str) -> bool:
    return isinstance(given, str) and compare_digest(given.encode(errors="replace"), wanted.encode())


def check_request_is_local(headers: Mapping[str, str]) -> None:
    """Any web page can make a browser call loopback, or point its own host name there. A link may still lead here."""
    host = headers.get("host", "localhost")
    is_embedded = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_embedded &= (headers.get("sec-fetch-mode"), headers.get("sec-fetch-dest")) != ("navigate", "document")
    if is_embedded or not _is_own(host, headers.get("origin")):
        raise PermissionDeniedException("Other host names and web origins need a token. Set WARDCAST_TOKENS.")


@lru_cache(maxsize=16)
def _is_own(host: str, origin: str | None) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname) and origin in (None, f"http://{host}", f"https://{host}")
    except ValueError:
        return False


def _bearer(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _spend(store: Store, secret: str, expires: int) -> bool:
    with store.write() as connection:
        return sign_ins.add(connection, secret, expires)
