"""Opens a store: connects to SQLite or PostgreSQL, upgrades its tables, and takes the lock that lets it be updated.

Every command and service starts with `open_store`, and passes connections from `Store.read` and `Store.write` to the
queries in the rest of this package.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from threading import Lock

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from wardcast.errors import WardcastError
from wardcast.progress import report_stage
from wardcast.store.sql import locks, postgres, schema, sqlite
from wardcast.store.sql.bulk import checksum
from wardcast.store.sql.locks import LockKey
from wardcast.store.sql.session_locks import AdvisoryLock

_LOCATION_FORMS = "Give a SQLite file's path, sqlite:///PATH, or postgresql://USER:PASSWORD@HOST/DATABASE."
_LOOKS_LIKE_CONNECTION_STRING = re.compile(
    r"^postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password)\s*=|:[^/\\]*@", re.IGNORECASE
)

log = logging.getLogger("wardcast")


class EmptyStoreError(WardcastError):
    """The store does not exist yet, or has no tables, so there is nothing to read."""


class Store:
    """An open store, which gives out connections.

    Attributes:
        name: Its location for messages, without any password.
        session_locks: The locks of this process, if it has a PostgreSQL store open for updating.

    """

    def __init__(self, engine: Engine, name: str, write_engine: Engine | None = None) -> None:
        self.name = name
        self.session_locks: AdvisoryLock | None = None
        is_postgres = engine.dialect.name == "postgresql"
        self._reader = engine.execution_options(isolation_level="REPEATABLE READ") if is_postgres else engine
        self._writer = (write_engine or engine).execution_options(writes=True)  # `sql.sqlite` reads this option
        self._sqlite_writers = None if is_postgres else Lock()

    def read(self) -> AbstractContextManager[Connection]:
        """Return a connection that sees one snapshot until its block ends."""
        return self._reader.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Return a transaction that commits when its block ends without an error."""
        if self.session_locks and self.session_locks.lost_store_lock:
            raise WardcastError(f"Another Wardcast took over {self.name} while it restarted. Stop one of the two.")
        turn = sqlite.take_turn(self._sqlite_writers) if self._sqlite_writers else nullcontext()
        with turn, self._writer.begin() as connection:
            if self.session_locks:
                self.session_locks.fence(connection)
            yield connection

    def within(self, connection: Connection) -> "Store":
        """Return a view of the store whose reads and writes all join a transaction that is open on `connection`."""
        return _StoreWithinTransaction(connection, self.name)

    def truncate_wal(self) -> None:
        """Empty SQLite's write-ahead log, which still holds rows that have been deleted."""
        if self._reader.dialect.name == "sqlite":
            with closing(self._reader.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def join_lock_group(self, lock: LockKey, model_name: str, *, conflicting_lock: LockKey | None = None) -> bool:
        """Take a shared lock on a model until the store is closed, so that other processes can see this one.

        The lock is always taken. Return True if no other process holds `conflicting_lock`, which defaults to `lock`
        itself. A SQLite store has only one updating process, so there the answer is always True.
        """
        if not self.session_locks:
            return True
        is_alone = self.session_locks.is_free(conflicting_lock or lock, checksum(model_name))
        self.session_locks.try_acquire(lock, checksum(model_name), shared=True)
        return is_alone


class _StoreWithinTransaction(Store):
    """Lets code that opens its own transactions run as part of a larger one, whose uncommitted rows it sees."""

    def __init__(self, connection: Connection, name: str) -> None:
        super().__init__(connection.engine, name)
        self._connection = connection

    def read(self) -> AbstractContextManager[Connection]:
        return nullcontext(self._connection)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._connection.begin_nested():  # a savepoint, so that a block which fails still leaves nothing behind
            yield self._connection


@contextmanager
def open_store(
    location: str, *, updating: bool = False, patience: int | None = None, migrating: bool = True
) -> Iterator[Store]:
    """Open a store for the length of a `with` block.

    Args:
        location: A SQLite file's path, or a SQLite or PostgreSQL URL.
        updating: Create the store if need be, and lock out other processes that would apply events to it. A process
            can write without this, as the commands that promote a version or erase a patient do.
        patience: Given only by a service of the distributed stack, which then shares the store with the other
            services. It is how many ms a transaction may be idle, or wait for a lock.
        migrating: Upgrade the tables if an earlier release wrote them.

    """
    path_or_url = parse_store_location(location)
    name = describe_store_location(path_or_url)
    is_postgres = isinstance(path_or_url, URL)
    with ExitStack() as stack:
        engine = stack.enter_context(_connect(path_or_url, updating, patience))
        write_engine = None
        if isinstance(path_or_url, Path):
            # A SQLite connection empties its cache whenever another has written. So writes keep to one of their own.
            write_engine = stack.enter_context(sqlite.connect(path_or_url, updating=False))
        store = Store(engine, name, write_engine)
        try:
            _prepare_tables(store, engine, path_or_url, updating, migrating)
            if updating and is_postgres:
                store.session_locks = stack.enter_context(AdvisoryLock(engine))
                if not store.session_locks.try_acquire_store(shared=bool(patience)):
                    raise WardcastError(f"Another Wardcast is updating {name}. Stop it, or use another store.")
                with store.write():  # the locks keep one connection, and a pooler may have no other to give
                    pass
        except DBAPIError as error:
            message = f"Cannot open {name} as a store: {describe_database_error(error)}."
            if is_postgres:
                message += f" {postgres.suggest_cure(str(error.orig))}"
            raise WardcastError(message) from None
        yield store


def parse_store_location(location: str) -> Path | URL:
    """Return a SQLite file's path, or a PostgreSQL URL. Errors never quote `location`, which may hold a password."""
    if "://" not in location:
        if _LOOKS_LIKE_CONNECTION_STRING.search(location):
            raise WardcastError(f"The store's URL is malformed. {_LOCATION_FORMS}")
        return Path(location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise WardcastError(f"The store's URL is malformed. {_LOCATION_FORMS}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (url.host or ""):  # the rest of a password, which an error would then print
            raise WardcastError("The store's URL holds a second @. In a password, write it as %40.")
        return url
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise WardcastError(f"The store must be a SQLite file or a PostgreSQL database. {_LOCATION_FORMS}")
    return Path(str(url.database))


def describe_store_location(path_or_url: Path | URL) -> str:
    """Return a store's location without its password or query parameters, so that it is safe to show."""
    if isinstance(path_or_url, Path):
        return str(path_or_url)
    url = path_or_url
    safe_url = URL.create("postgresql", username=url.username, host=url.host, port=url.port, database=url.database)
    return safe_url.render_as_string()


def describe_database_error(error: DBAPIError) -> str:
    """Return the first line of the driver's message. The details that follow it may quote a patient's row."""
    return str(error.orig).partition("\n")[0].rstrip(".")


def _connect(path_or_url: Path | URL, updating: bool, patience: int | None) -> AbstractContextManager[Engine]:
    if isinstance(path_or_url, URL):
        return postgres.connect(path_or_url, patience)
    if patience:
        raise WardcastError("Services share a PostgreSQL store. Set WARDCAST_STORE, or use `wardcast serve`.")
    if not updating and not path_or_url.is_file():
        raise EmptyStoreError(f"There is no store at {path_or_url}. `wardcast serve` or `wardcast replay` makes one.")
    return sqlite.connect(path_or_url, updating)


def _prepare_tables(store: Store, engine: Engine, path_or_url: Path | URL, updating: bool, migrating: bool) -> None:
    """Check that the database is a store, or may become one. If `migrating`, create or upgrade its tables."""
    with store.read() as connection:
        revision = schema.current_revision(connection, store.name)  # Alembic's name for a schema; None if it is empty
    if revision is None and not updating:
        raise EmptyStoreError(f"{store.name} is empty. `wardcast serve`, `replay` or `run` makes a store there.")
    if revision is None and engine.dialect.name == "sqlite":
        sqlite.enable_wal(engine)
    if migrating and revision != schema.known_revisions()[0]:
        with report_stage("Upgrading the store" if revision else "Creating the store"):
            _migrate(store, path_or_url, updating)


def _migrate(store: Store, path_or_url: Path | URL, updating: bool) -> None:
    """Bring the tables up to date in one transaction, unless an earlier release is still writing to them."""
    with store.write() as connection:
        if isinstance(path_or_url, URL):
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # another process's migration may take long
        locks.acquire_for_transaction(connection, LockKey.SCHEMA)
        old_revision = schema.current_revision(connection, store.name)
        if old_revision == schema.known_revisions()[0]:
            return  # another process migrated it while this one waited
        if isinstance(path_or_url, URL):
            is_in_use = not locks.is_free(connection, LockKey.STORE)
        else:
            is_in_use = not updating and sqlite.is_being_updated(path_or_url)
        if old_revision and is_in_use:
            raise WardcastError(
                f"An earlier Wardcast is still running on {store.name}, so its tables cannot be upgraded. "
                "Stop every one of its services and back the store up, then start this release."
            )
        schema.upgrade(connection)
    if old_revision is not None:
        log.warning("Upgraded the tables of %s. Earlier releases can no longer open it.", store.name)
