"""A store in a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event

from wardcast.errors import WardcastError

_PRAGMAS = (
    "synchronous = FULL",  # an acknowledged event must outlive a power cut
    "secure_delete = ON",  # an erased patient must not linger in the file's free pages
    "busy_timeout = 60000",
    "cache_size = -131072",
    "wal_autocheckpoint = 16384",
)

# Or the driver searches each such value for a way to adapt it, which takes longer than SQLite takes to store it.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)


@contextmanager
def connect(path: Path, updating: bool) -> Iterator[Engine]:
    with ExitStack() as stack:
        if updating:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_writers_lock(path))
                if not path.exists():
                    path.touch(mode=0o600)
            except Timeout:
                raise WardcastError(f"Another Wardcast is updating {path}. Stop it, or use another store.") from None
        # Statement parameters hold patient data, so they stay out of error messages.
        engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)
        stack.callback(engine.dispose)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        yield engine


def is_being_updated(path: Path) -> bool:
    """Whether some process has the store open for updating."""
    try:
        with _writers_lock(path):
            return False
    except Timeout:
        return True


def _writers_lock(path: Path) -> BaseFileLock:
    return FileLock(f"{path.resolve()}.lock", timeout=0, thread_local=False)


def enable_wal(engine: Engine) -> None:
    """Set the journal mode. It stays with the file, so this is only for one that is ours."""
    with closing(sqlite3.connect(str(engine.url.database))) as database:
        database.execute("PRAGMA journal_mode = WAL")


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN comes too late for reads and schema changes
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
