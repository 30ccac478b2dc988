"""The PostgreSQL advisory locks by which Wardcast's processes keep out of each other's way.

A lock is named by a `LockKey` and a `scope`: a model's id, the checksum of its name, or 0 for the whole store. SQLite
needs none, since it runs one writing transaction at a time.
"""

from enum import IntEnum

from sqlalchemy import Connection, text

from wardcast.store.sql.driver import run_sql


class LockKey(IntEnum):
    """What a lock guards. The numbers start with "WC" in ASCII, to keep clear of other programs' locks."""

    SCHEMA = 0x57430001  # held while the tables are migrated
    STORE = 0x57430002  # `serve` and `replay` hold it alone, and the distributed services share it
    REGISTRATION = 0x57430003  # held while the set of models must not change, as when one is registered
    MODEL = 0x57430004  # shared by the services that run a model, so that none can swap it under the others
    BATCHES = 0x57430005  # shared by running batches of events; taking it alone waits for them, and holds off more
    FROZEN = 0x57430006  # shared by a model's updaters that do not learn
    LEARNING = 0x57430007  # shared by those that do
    LINKS = 0x57430008  # shared by the batches that read patients' identities; one that changes them holds it alone
    CANDIDATE = 0x57430009  # shared by the services that run a model's candidate (an edited copy, on trial)
    ALERTS = 0x5743000A  # held while alerts change, so that the changes commit in the order of their numbers
    ALIVE = 0x5743000B  # held under a random scope beside a process's other locks, so its writes can see that they last
    SOLE_WRITE = 0x5743000C  # shared by the open transactions, through a pooler, of a process that has `STORE` alone
    SHARED_WRITE = 0x5743000D  # and by those of the processes that share it
    UNMAPPED_EVENTS = 0x5743000E  # held while the kept events change, so that they commit in the order of their ids


def acquire_for_transaction(connection: Connection, lock: LockKey, scope: int = 0, *, shared: bool = False) -> None:
    """Wait for a lock, and hold it until the transaction ends. In SQLite, do nothing."""
    if connection.dialect.name == "postgresql":
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        run_sql(connection, f"SELECT {function}({lock:d}, {scope:d})")


def try_acquire_for_transaction(connection: Connection, lock: LockKey, scope: int = 0, *, shared: bool = False) -> bool:
    """Take a lock until the PostgreSQL transaction ends. Return False, without waiting, if it cannot be had."""
    function = "pg_try_advisory_xact_lock_shared" if shared else "pg_try_advisory_xact_lock"
    [(is_taken,)] = run_sql(connection, f"SELECT {function}({lock:d}, {scope:d})").rows
    return bool(is_taken)


def try_acquire_for_session(connection: Connection, lock: LockKey, scope: int = 0, *, shared: bool = False) -> bool:
    """Take a lock until the PostgreSQL connection closes. Return False, without waiting, if it cannot be had."""
    function = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
    return bool(connection.scalar(text(f"SELECT {function}({lock:d}, {scope:d})")))


def is_free(connection: Connection, lock: LockKey, scope: int = 0) -> bool:
    """Return whether no other PostgreSQL connection holds a lock, by taking it and letting it go."""
    key = f"{lock:d}, {scope:d}"
    query = f"SELECT CASE WHEN pg_try_advisory_lock({key}) THEN pg_advisory_unlock({key}) ELSE false END"
    return bool(connection.scalar(text(query)))
