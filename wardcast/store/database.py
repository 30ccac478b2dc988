"""Opens a store: its connections, its schema, and the lock that keeps it to one writer."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from wardcast.errors import WardcastError

_PRAGMAS = (
    "synchronous = FULL",  # an acknowledged event must outlive a power cut
    "busy_timeout = 60000",
    "cache_size = -131072",
    "wal_autocheckpoint = 16384",
)


class Store:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writer = engine.execution_options(writes=True)

    def read(self) -> Connection:
        """Return a connection that sees one snapshot until it is closed."""
        return self._engine.connect()

    def write(self) -> AbstractContextManager[Connection]:
        """Return a transaction that commits when its block ends without an error."""
        return self._writer.begin()


@contextmanager
def open_store(location: str, *, updating: bool = False) -> Iterator[Store]:
    """Open a SQLite path or URL. For `updating`, create it if need be and lock out other updaters."""
    path = _path(location)
    with ExitStack() as stack:
        if updating:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{path.resolve()}.lock", timeout=0, thread_local=False))
                if not path.exists():
                    path.touch(mode=0o600)
            except Timeout:
                raise WardcastError(f"Another Wardcast is updating {path}. Stop it, or use another store.") from None
        elif not path.is_file():
            raise WardcastError(f"There is no store at {path}. `wardcast serve` or `wardcast replay` makes one.")
        # Statement parameters hold patient data, so they stay out of error messages.
        engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)
        stack.callback(engine.dispose)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        store = Store(engine)
        try:
            _migrate(store, path, updating)
        except DBAPIError as error:
            raise WardcastError(f"Cannot open {path} as a store: {error.orig}.") from None
        yield store


def _path(location: str) -> Path:
    if "://" not in location:
        return Path(location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise WardcastError("The store's URL is malformed. Give a file's path, or sqlite:///PATH.") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise WardcastError("The store must be a SQLite file. Give its path, or sqlite:///PATH.")
    return Path(str(url.database))


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN comes too late for reads and schema changes
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def _migrate(store: Store, path: Path, updating: bool) -> None:
    config = Config()
    config.set_main_option("script_location", "wardcast.store:migrations")
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    with store.read() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
        if current is None and (not updating or inspect(connection).get_table_names()):
            raise WardcastError(f"{path} is not a Wardcast store. Give the path of one, or of a new file.")
    if current is not None and current not in known:
        raise WardcastError(f"{path} was written by a later Wardcast, or by another program. Upgrade to open it.")
    if current is None:  # the journal mode stays with the file, so it is set only in one that is ours
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = WAL")
    if current != known[0]:
        with store.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
