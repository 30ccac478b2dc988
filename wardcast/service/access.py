"""Works out who is calling: the holder of a token or a sign-in or, with no tokens set, a program on this machine."""

from collections.abc import Mapping
from functools import lru_cache, partial
from hmac import compare_digest
from urllib.parse import urlsplit

from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from msgspec.structs import replace

from wardcast.model.times import NEVER, wall_time
from wardcast.service import sessions
from wardcast.service.callers import GRANTABLE, Caller, RefusedError
from wardcast.service.settings import Settings, is_loopback
from wardcast.service.signed import Provider, Signer, hooks_caller, issuer_of
from wardcast.service.tokens import digest_of, read_tokens
from wardcast.store import passes
from wardcast.store.database import Store

_LOCAL = Caller("someone on this machine", frozenset(GRANTABLE), NEVER)
_HOOKS = "/cds-services/"


class Access:
    def __init__(self, settings: Settings) -> None:
        self._tokens, self._url = read_tokens(settings.tokens.get_secret_value()), settings.url
        issuer, audience = settings.oidc_issuer, settings.oidc_audience
        self.provider = Provider(issuer, audience, settings.oidc_keys) if issuer and audience else None
        self._clients = {own: Signer(own, partial(str, keys)) for own, keys in settings.cds_clients.items()}
        self.has_tokens = bool(self._tokens or self.provider or self._clients)
        self.store: Store | None = None  # only the service with the pages takes sign-ins and hooks

    def at_once(self, headers: Mapping[str, str]) -> Caller | None:
        """Return the caller if that takes no waiting."""
        if not self.has_tokens:
            check_local(headers)
            return _LOCAL
        known = self._tokens.get(digest_of(token)) if (token := _bearer(headers)) else None
        return known if known and known.expires > wall_time() else None

    def identify(self, method: str, path: str, headers: Mapping[str, str], cookie: str | None) -> Caller:
        try:
            if token := _bearer(headers):
                return self.bearer(token, path)
            if not (cookie and self.store and (caller := sessions.find(self.store, cookie))):
                raise RefusedError("Sign in, or send Authorization: Bearer TOKEN.")
            if caller.token:
                caller = replace(self._static(caller.token), expires=caller.expires)
        except RefusedError as error:
            raise NotAuthorizedException(str(error), headers={"WWW-Authenticate": "Bearer"}) from None
        if method not in ("GET", "HEAD") and not is_same(headers.get(sessions.HEADER), sessions.csrf_token(cookie)):
            raise PermissionDeniedException("This request did not come from Wardcast's own page. Reload it.")
        return caller

    def bearer(self, token: str, path: str = "") -> Caller:
        if token.count(".") != 2 or digest_of(token) in self._tokens:
            return self._static(digest_of(token))
        issuer = issuer_of(token)
        if path.startswith(_HOOKS) and self.store and (client := self._clients.get(str(issuer))):
            return hooks_caller(client, token, f"{self._url}{path}", partial(_spend, self.store))
        if self.provider and issuer == self.provider.signer.issuer:
            return self.provider.caller(token)
        raise RefusedError("The token's issuer is not trusted here.")

    def _static(self, digest: bytes) -> Caller:
        if not (known := self._tokens.get(digest)):
            raise RefusedError("The token is not known.")
        if known.expires <= wall_time():
            raise RefusedError("The token has expired.")
        return known


def is_same(given: object, wanted: str) -> bool:
    return isinstance(given, str) and compare_digest(given.encode(errors="replace"), wanted.encode())


def check_local(headers: Mapping[str, str]) -> None:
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
        return passes.add(connection, secret, expires)
