"""A browser's sign-in: a random cookie, and a token against forged requests that follows from it."""

import secrets
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from wardcast.model.times import HOUR, wall_time
from wardcast.service.callers import Caller
from wardcast.store import audit, passes
from wardcast.store.database import Store

COOKIE, HEADER = "wardcast_session", "x-csrf-token"
LONGEST = 13 * HOUR
"""A shift, and its handover."""


def csrf_token(cookie: str) -> str:
    return sha256(f"csrf {cookie}".encode(errors="replace")).hexdigest()


def begin(store: Store, caller: Caller) -> str:
    cookie, caller = secrets.token_urlsafe(32), replace(caller, expires=min(caller.expires, wall_time() + LONGEST))
    with store.write() as connection:
        passes.add(connection, f"session {cookie}", caller.expires, msgspec.msgpack.encode(caller))
        audit.add(connection, caller.name, audit.Action.SIGN_IN, "signed in")
    return cookie


def find(store: Store, cookie: str) -> Caller | None:
    with store.read() as connection:
        content = passes.find(connection, f"session {cookie}")
    return msgspec.msgpack.decode(content, type=Caller) if content else None


def end(store: Store, cookie: str) -> None:
    with store.write() as connection:
        passes.remove(connection, f"session {cookie}")
