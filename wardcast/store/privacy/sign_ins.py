"""Stores secrets until they expire: the cookies of signed-in users, and the one-time tokens that have been spent.

Only a digest of each secret is kept, in the `passes` table, so reading the store does not let anyone sign in.
"""

from hashlib import sha256

from sqlalchemy import Connection, delete, select

from wardcast.records.times import wall_clock_time
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import passes

_sign_in = passes.c


def add(connection: Connection, secret: str, expires: int, content: bytes = b"") -> bool:
    """Keep a secret and its content until the real time `expires`, and delete all that have expired.

    Return False, and keep the stored one, if the secret is already here. That is how a token's second use is caught.
    """
    connection.execute(delete(passes).where(_sign_in.expires < wall_clock_time()))
    return bool(upsert_rows(connection, passes, [(_digest(secret), expires, content)], only_if="false"))


def find(connection: Connection, secret: str) -> bytes | None:
    """Return the content that was added with a secret, or None if it is unknown or has expired."""
    query = select(_sign_in.content).where(_sign_in.digest == _digest(secret), _sign_in.expires > wall_clock_time())
    content: bytes | None = connection.scalar(query)
    return content


def remove(connection: Connection, secret: str) -> None:
    """Forget a secret, as when its user signs out."""
    connection.execute(delete(passes).where(_sign_in.digest == _digest(secret)))


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()
