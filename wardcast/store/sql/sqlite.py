"""Connects to a store in a SQLite file. A lock file beside it lets only one process have it open for updating."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event

from wardcast.errors import WardcastError

_BUSY_SECONDS = 60
_PRAGMAS = (
    "synchronous = FULL",  # an acknowledged event must outlive a power cut
    "secure_delete = ON",  # an erased patient must not linger in the file's free pages
    f"busy_timeout = {_BUSY_SECONDS * 1000}",
    "cache_size = -131072",  # a negative size is in KiB, so this is 128 MiB
    "wal_autocheckpoint = 16384",  # pages
)

# Without these, the driver searches for a way to adapt each such value, which takes longer than storing it.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)


@contextmanager
def connect(path: Path, updating: bool) -> Iterator[Engine]:
    """Yield an engine, and close it afterwards. If `updating`, hold the lock file, and create the store if need be."""
    with ExitStack() as stack:
        if updating:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_updating_lock(path))
                if not path.exists():
                    path.touch(mode=0o600)
            except Timeout:
                raise WardcastError(f"Another Wardcast is updating {path}. Stop it, or use another store.") from None
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            hide_parameters=True,  # they hold patient data, so they stay out of error messages
            pool_use_lifo=True,  # the connection that was used last has the warmest cache
        )
        stack.callback(engine.dispose)
        event.listen(engine, "connect", _configure_connection)
        event.listen(engine, "begin", _begin)
        yield engine


@contextmanager
def take_turn(writers: Lock) -> Iterator[None]:
    """Wait until this process's other writers, who share the lock, have finished.

    SQLite would have each sleep and try again, on a connection of its own with a cold cache. After a long wait this
    goes on regardless, and leaves it to SQLite to refuse.
    """
    has_turn = writers.acquire(timeout=_BUSY_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            writers.release()


def is_being_updated(path: Path) -> bool:
    """Return whether some process has the store open for updating."""
    try:
        with _updating_lock(path):
            return False
    except Timeout:
        return True


def _updating_lock(path: Path) -> BaseFileLock:
    return FileLock(f"{path.resolve()}.lock", timeout=0, thread_local=False)


def enable_wal(engine: Engine) -> None:
    """Turn on write-ahead logging. The mode stays with the file, so call this only on one that is to be a store."""
    with closing(sqlite3.connect(str(engine.url.database))) as database:
        database.execute("PRAGMA journal_mode = WAL")


def _configure_connection(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN comes too late for reads and schema changes
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    """Begin a transaction. One from `Store.write` takes the write lock at once, so what it reads cannot go stale."""
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
