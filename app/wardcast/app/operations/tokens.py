"""Makes bearer tokens. Wardcast keeps only a token's hash, in WARDCAST_TOKENS, so no store is needed."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from wardcast.records.times import to_datetime, wall_clock_time
from wardcast.service.auth.static_tokens import format_token_entry

_TOKEN_BYTES = 24


class IssuedToken(NamedTuple):
    """A secret to give to its holder, and the entry for WARDCAST_TOKENS that lets it in."""

    token: str
    entry: str


def issue_token(holder: str, scopes: Iterable[str], lifetime: int | None = None) -> IssuedToken:
    """Make a random token that is good until the day on which `lifetime` ms have passed, or for ever."""
    token = secrets.token_hex(_TOKEN_BYTES)
    last_day = None if lifetime is None else to_datetime(wall_clock_time() + lifetime).date()
    return IssuedToken(token, format_token_entry(token, holder, dict.fromkeys(scopes), last_day))
