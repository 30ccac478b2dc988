"""Who may call a service: holders of a bearer token or, with no tokens set, programs on this machine."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from litestar.exceptions import HTTPException, NotAuthorizedException, PermissionDeniedException

OPEN_PATHS = ("/health", "/ready")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, tokens: Sequence[str]) -> None:
        # Comparing digests leaks nothing about a token through timing.
        self._digests = {sha256(token.encode()).digest() for token in tokens}

    @property
    def has_tokens(self) -> bool:
        return bool(self._digests)

    def objection(self, path: str, headers: Mapping[str, str]) -> HTTPException | None:
        if path in OPEN_PATHS:
            return None
        if self._digests:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and sha256(token.strip().encode()).digest() in self._digests:
                return None
            return NotAuthorizedException("Send Authorization: Bearer TOKEN.", headers={"WWW-Authenticate": "Bearer"})
        # Any web page can make a browser call loopback, or point its own host name there.
        host = headers.get("host", "localhost")
        try:
            if (
                is_loopback(urlsplit(f"//{host}").hostname)
                and headers.get("origin", f"http://{host}") == f"http://{host}"
            ):
                return None
        except ValueError:
            pass
        return PermissionDeniedException("Other host names and web origins need a token. Set WARDCAST_TOKENS.")
