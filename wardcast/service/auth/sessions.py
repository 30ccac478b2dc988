"""Browser sessions: after signing in, a browser sends a random cookie in place of a token.

The store keeps each session's caller under a digest of its cookie, so every serving process knows the session. The
sign-in pages start and end sessions, and `Authenticator` looks them up.
"""

import secrets
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from wardcast.records.times import HOUR, wall_clock_time
from wardcast.service.auth.callers import Caller
from wardcast.store.database import Store
from wardcast.store.privacy import audit, sign_ins

SESSION_COOKIE = "wardcast_session"
CSRF_HEADER = "x-csrf-token"
MAX_SESSION_DURATION = 13 * HOUR
"""Long enough for a 12-hour shift and its handover."""


def csrf_token(cookie: str) -> str:
    """Return the token against cross-site request forgery that a session's pages send with each change.

    It is a hash of the cookie, so it needs no storage, and another site cannot work it out.
    """
    return sha256(f"csrf {cookie}".encode(errors="replace")).hexdigest()


def start_session(store: Store, caller: Caller) -> str:
    """Store a new session, record the sign-in in the audit trail, and return the cookie's value.

    The session ends when the caller's credentials do, or after `MAX_SESSION_DURATION` if that is sooner.
    """
    cookie = secrets.token_urlsafe(32)
    expires = min(caller.expires, wall_clock_time() + MAX_SESSION_DURATION)
    encoded_caller = msgspec.msgpack.encode(replace(caller, expires=expires))
    with store.write() as connection:
        sign_ins.add(connection, _session_key(cookie), expires, encoded_caller)
        audit.add(connection, caller.name, audit.AuditAction.SIGN_IN, "signed in")
    return cookie


def find_session_caller(store: Store, cookie: str) -> Caller | None:
    """Return who signed in with this cookie, or None if the session is unknown, ended or expired."""
    with store.read() as connection:
        encoded_caller = sign_ins.find(connection, _session_key(cookie))
    return msgspec.msgpack.decode(encoded_caller, type=Caller) if encoded_caller else None


def end_session(store: Store, cookie: str) -> None:
    """Sign out, by deleting this cookie's session if there is one."""
    with store.write() as connection:
        sign_ins.remove(connection, _session_key(cookie))


def _session_key(cookie: str) -> str:
    """Prefix a cookie, because the same table holds other secrets, such as the ids of used CDS Hooks tokens.

    `sign_ins` hashes the result before it is stored.
    """
    return f"session {cookie}"
