"""Static tokens. The settings hold only each one's digest, as `NAME:SCOPE+SCOPE:SHA256[:LAST DAY]`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from hashlib import sha256

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, NEVER, parse_instant
from wardcast.service.auth.callers import GRANTABLE_SCOPES, AccessScope, Caller

_SCOPE = "|".join(GRANTABLE_SCOPES)
_NAME = r"[\w.@-]{1,64}"
_ENTRY = re.compile(rf"({_NAME}):((?:{_SCOPE})(?:\+(?:{_SCOPE}))*):([0-9a-f]{{64}})(?::([\d-]{{10}}))?", re.IGNORECASE)


def hash_token(token: str) -> bytes:
    """A token is long and random, so a fast hash is enough. Comparing digests leaks nothing through timing."""
    return sha256(token.encode(errors="replace")).digest()


def format_token_entry(token: str, name: str, scopes: Iterable[str], last_day: date | None = None) -> str:
    if not re.fullmatch(_NAME, name):
        raise WardcastError("A token's name has up to 64 letters, digits and . _ @ -")
    return ":".join([name, "+".join(scopes), hash_token(token).hex(), *([last_day.isoformat()] if last_day else [])])


def parse_token_entries(entries: str) -> dict[bytes, Caller]:
    found = {}
    for number, entry in enumerate(entries.replace(",", " ").split(), start=1):
        caller = None
        with suppress(ValueError):
            if match := _ENTRY.fullmatch(entry):
                expires = parse_instant(f"{date.fromisoformat(match[4])}T00:00:00Z") + DAY if match[4] else NEVER
                scopes = frozenset(map(AccessScope, match[2].lower().split("+")))
                caller = Caller(match[1], scopes, expires, token=bytes.fromhex(match[3]))
        if not caller:
            raise WardcastError(
                f"Entry {number} of WARDCAST_TOKENS is not NAME:SCOPES:SHA256. "
                "Make one with `wardcast token NAME --scope read`."
            )
        found[caller.token] = caller
    return found
