"""Static tokens: long random bearer tokens that an operator makes with `wardcast token`.

The service never holds the tokens themselves. `WARDCAST_TOKENS` lists one entry for each, with its SHA-256 digest:
`NAME:SCOPE+SCOPE:DIGEST`, and optionally `:YYYY-MM-DD` for the last day (UTC) on which it works.
"""

import re
from collections.abc import Iterable
from datetime import date
from hashlib import sha256

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, NEVER, parse_instant
from wardcast.service.auth.callers import GRANTABLE_SCOPES, AccessScope, Caller

_NAME_PATTERN = r"[\w.@-]{1,64}"
_SCOPE_PATTERN = f"(?:{'|'.join(GRANTABLE_SCOPES)})"
_ENTRY = re.compile(
    rf"(?P<name>{_NAME_PATTERN})"
    rf":(?P<scopes>{_SCOPE_PATTERN}(?:\+{_SCOPE_PATTERN})*)"
    r":(?P<digest>[0-9a-f]{64})"
    r"(?::(?P<last_day>[\d-]{10}))?",
    re.IGNORECASE,
)


def hash_token(token: str) -> bytes:
    """Return a token's SHA-256 digest.

    A token is long and random, so a fast hash is enough. Comparing digests leaks nothing through timing.
    """
    return sha256(token.encode(errors="replace")).digest()


def format_token_entry(token: str, name: str, scopes: Iterable[str], last_day: date | None = None) -> str:
    """Return the entry to add to `WARDCAST_TOKENS` so that `token` is accepted."""
    if not re.fullmatch(_NAME_PATTERN, name):
        raise WardcastError("A token's name has up to 64 letters, digits and . _ @ -")
    fields = [name, "+".join(scopes), hash_token(token).hex()]
    if last_day:
        fields.append(last_day.isoformat())
    return ":".join(fields)


def parse_token_entries(entries: str) -> dict[bytes, Caller]:
    """Parse `WARDCAST_TOKENS`, with commas or spaces between its entries. Return each token's caller, by its digest.

    The error for a bad entry gives its number and not its text, in case someone has pasted the token itself.
    """
    callers_by_digest = {}
    for number, entry in enumerate(entries.replace(",", " ").split(), start=1):
        caller = _parse_entry(entry)
        if caller is None:
            raise WardcastError(
                f"Entry {number} of WARDCAST_TOKENS is not NAME:SCOPES:SHA256. "
                "Make one with `wardcast token NAME --scope read`."
            )
        callers_by_digest[caller.token] = caller
    return callers_by_digest


def _parse_entry(entry: str) -> Caller | None:
    """Return the caller that one entry describes, or None if it is malformed."""
    match = _ENTRY.fullmatch(entry)
    if not match:
        return None
    try:
        expires = _end_of_day(match["last_day"]) if match["last_day"] else NEVER
        scopes = frozenset(AccessScope(name) for name in match["scopes"].lower().split("+"))
        return Caller(match["name"], scopes, expires, token=bytes.fromhex(match["digest"]))
    except ValueError:  # such as a date that does not exist
        return None


def _end_of_day(day: str) -> int:
    """Return the midnight (UTC) that ends a `YYYY-MM-DD` day, in ms since the epoch."""
    return parse_instant(f"{date.fromisoformat(day)}T00:00:00Z") + DAY
