"""PostgreSQL's advisory locks. SQLite needs none, since it runs one writing transaction at a time."""

from enum import IntEnum

from sqlalchemy import Connection, text


class LockKey(IntEnum):
    SCHEMA = 0x57430001
    STORE = 0x57430002  # `serve` and `replay` hold it alone, and services share it
    REGISTRATION = 0x57430003
    MODEL = 0x57430004  # shared by the services that run a model, so that none can swap it under the others
    BATCHES = 0x57430005  # shared by the batches in hand
    FROZEN = 0x57430006  # shared by a model's frozen updaters
    LEARNING = 0x57430007  # and by those that learn
    LINKS = 0x57430008  # shared by the batches that read who is who; one that changes it holds it alone
    CANDIDATE = 0x57430009  # shared by the services that run a model's candidate
    ALERTS = 0x5743000A  # held while alerts change, so that the changes commit in the order of their numbers


def acquire_for_transaction(connection: Connection, lock: LockKey, of: int = 0, *, shared: bool = False) -> None:
    """Wait for a lock, and hold it until the transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'_shared' * shared}({lock:d}, {of:d})")


def try_acquire_for_session(connection: Connection, lock: LockKey, of: int = 0, *, shared: bool = False) -> bool:
    """Hold a lock until the connection closes. Return False if it cannot be had now."""
    return bool(connection.scalar(text(f"SELECT pg_try_advisory_lock{'_shared' * shared}({lock:d}, {of:d})")))


def is_free(connection: Connection, lock: LockKey, of: int = 0) -> bool:
    """Whether no other connection holds a lock."""
    if free := try_acquire_for_session(connection, lock, of):
        release(connection, lock, of)
    return free


def release(connection: Connection, lock: LockKey, of: int = 0) -> None:
    connection.exec_driver_sql(f"SELECT pg_advisory_unlock({lock:d}, {of:d})")
