"""A browser's sign-in: a random cookie, and a token against forged requests that follows from it."""

import secrets
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from wardcast.records.times import HOUR, wall_clock_time
from wardcast.service.auth.callers import Caller
from wardcast.store.database import Store
from wardcast.store.privacy import audit, sign_ins

SESSION_COOKIE, CSRF_HEADER = "wardcast_session", "x-csrf-token"
MAX_SESSION_DURATION = 13 * HOUR
"""A shift, and its handover."""


def csrf_token(cookie: str) -> str:
    return sha256(f"csrf {cookie}".encode(errors="replace")).hexdigest()


def start_session(store: Store, caller: Caller) -> str:
    cookie, caller = (
        secrets.token_urlsafe(32),
        replace(caller, expires=min(caller.expires, wall_clock_time() + MAX_SESSION_DURATION)),
    )
    with store.write() as connection:
        sign_ins.add(connection, f"session {cookie}", caller.expires, msgspec.msgpack.encode(caller))
        audit.add(connection, caller.name, audit.AuditAction.SIGN_IN, "signed in")
    return cookie


def find_session_caller(store: Store, cookie: str) -> Caller | None:
    with store.read() as connection:
        content = sign_ins.find(connection, f"session {cookie}")
    return msgspec.msgpack.decode(content, type=Caller) if content else None


def end_session(store: Store, cookie: str) -> None:
    with store.write() as connection:
        sign_ins.remove(connection, f"session {cookie}")
