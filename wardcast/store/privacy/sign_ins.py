"""Sign-ins and spent one-time tokens. Only a digest of each secret is kept."""

from hashlib import sha256

from sqlalchemy import Connection, delete, select

from wardcast.records.times import wall_clock_time
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import passes

c = passes.c


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()


def add(connection: Connection, secret: str, expires: int, content: bytes = b"") -> bool:
    """Return False if it is already here."""
    connection.execute(delete(passes).where(c.expires < wall_clock_time()))
    return bool(upsert_rows(connection, passes, [(_digest(secret), expires, content)], "false"))


def find(connection: Connection, secret: str) -> bytes | None:
    found: bytes | None = connection.scalar(
        select(c.content).where(c.digest == _digest(secret), c.expires > wall_clock_time())
    )
    return found


def remove(connection: Connection, secret: str) -> None:
    connection.execute(delete(passes).where(c.digest == _digest(secret)))
