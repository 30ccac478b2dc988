"""Opens a store: its connections, its schema, and the locks that say who may write to it."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from wardcast.errors import WardcastError
from wardcast.store.sql import locks, postgres, schema, sqlite
from wardcast.store.sql.bulk import checksum
from wardcast.store.sql.locks import LockKey
from wardcast.store.sql.session_locks import AdvisoryLock

_FORMS = "Give a SQLite file's path, sqlite:///PATH, or postgresql://USER:PASSWORD@HOST/DATABASE."

log = logging.getLogger("wardcast")


class EmptyStoreError(WardcastError):
    """There is nothing to read yet."""


class Store:
    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name  # holds no password
        self.session_locks: AdvisoryLock | None = None
        snapshots = engine.dialect.name == "postgresql"
        self._reader = engine.execution_options(isolation_level="REPEATABLE READ") if snapshots else engine
        self._writer = engine.execution_options(writes=True)

    def read(self) -> Connection:
        """Return a connection that sees one snapshot until it is closed."""
        return self._reader.connect()

    def write(self) -> AbstractContextManager[Connection]:
        """Return a transaction that commits when its block ends without an error."""
        if self.session_locks and self.session_locks.lost_store_lock:
            raise WardcastError(f"Another Wardcast took over {self.name} while it restarted. Stop one of the two.")
        return self._writer.begin()

    def truncate_wal(self) -> None:
        """Empty SQLite's write-ahead log, which still holds rows that have been deleted."""
        if self._reader.dialect.name == "sqlite":
            with closing(self._reader.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def join_lock_group(self, lock: LockKey, model: str, *, unless: LockKey | None = None) -> bool:
        """Count this process among those that hold a lock on a model.

        Return whether no other process holds that lock or, if one is given, the `unless` lock.
        """
        if not self.session_locks:
            return True
        alone = self.session_locks.is_free(unless or lock, checksum(model))
        self.session_locks.try_acquire(lock, checksum(model), shared=True)
        return alone


def parse_store_location(location: str) -> Path | URL:
    """Return a SQLite file's path, or a PostgreSQL URL."""
    if "://" not in location:
        if re.search(r"^postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password)\s*=|:[^/\\]*@", location, re.IGNORECASE):
            raise WardcastError(f"The store's URL is malformed. {_FORMS}")  # it may hold a password, so is not shown
        return Path(location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise WardcastError(f"The store's URL is malformed. {_FORMS}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (url.host or ""):  # the rest of a password, which an error would then print
            raise WardcastError("The store's URL holds a second @. In a password, write it as %40.")
        return url
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise WardcastError(f"The store must be a SQLite file or a PostgreSQL database. {_FORMS}")
    return Path(str(url.database))


def describe_store_location(place: Path | URL) -> str:
    if isinstance(place, Path):
        return str(place)
    return URL.create("postgresql", place.username, None, place.host, place.port, place.database).render_as_string()


@contextmanager
def open_store(
    location: str, *, updating: bool = False, patience: int | None = None, migrating: bool = True
) -> Iterator[Store]:
    """Open a store. For `updating`, create it if need be, and lock out other updaters.

    A service of the distributed stack gives its `patience`, and shares the store with others of its kind.
    """
    place = parse_store_location(location)
    name = describe_store_location(place)
    with ExitStack() as stack:
        if isinstance(place, URL):
            engine = stack.enter_context(postgres.connect(place, patience))
        elif patience:
            raise WardcastError("Services share a PostgreSQL store. Set WARDCAST_STORE, or use `wardcast serve`.")
        elif not updating and not place.is_file():
            raise EmptyStoreError(f"There is no store at {place}. `wardcast serve` or `wardcast replay` makes one.")
        else:
            engine = stack.enter_context(sqlite.connect(place, updating))
        store = Store(engine, name)
        try:
            _migrate(store, engine, place, updating, migrating)
            if updating and isinstance(place, URL):
                store.session_locks = stack.enter_context(AdvisoryLock(engine))
                if not store.session_locks.try_acquire(LockKey.STORE, shared=bool(patience)):
                    raise WardcastError(f"Another Wardcast is updating {name}. Stop it, or use another store.")
        except DBAPIError as error:
            cure = " Check WARDCAST_STORE, that the server is up, and that the database exists." * isinstance(
                place, URL
            )
            raise WardcastError(f"Cannot open {name} as a store: {describe_database_error(error)}.{cure}") from None
        yield store


def describe_database_error(error: DBAPIError) -> str:
    """Return the driver's first line. The details that follow it may quote a row."""
    return str(error.orig).partition("\n")[0].rstrip(".")


def _migrate(store: Store, engine: Engine, place: Path | URL, updating: bool, migrating: bool) -> None:
    """Bring the tables up to date in one transaction, unless an earlier release is still writing to them."""
    with store.read() as connection:
        current = schema.current_revision(connection, store.name)
    if current is None and not updating:
        raise EmptyStoreError(f"{store.name} is empty. `wardcast serve`, `replay` or `run` makes a store there.")
    if current is None and engine.dialect.name == "sqlite":
        sqlite.enable_wal(engine)
    if migrating and current != schema.known_revisions()[0]:
        with store.write() as connection:
            if engine.dialect.name == "postgresql":
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            locks.acquire_for_transaction(connection, LockKey.SCHEMA)
            current = schema.current_revision(connection, store.name)
            if current == schema.known_revisions()[0]:
                return  # another process migrated it while this one waited
            if isinstance(place, URL):
                is_in_use = not locks.is_free(connection, LockKey.STORE)
            else:
                is_in_use = not updating and sqlite.is_being_updated(place)
            if current and is_in_use:
                raise WardcastError(
                    f"An earlier Wardcast is still running on {store.name}, so its tables cannot be upgraded. "
                    "Stop every one of its services and back the store up, then start this release."
                )
            schema.upgrade(connection)
    if migrating and current not in (None, schema.known_revisions()[0]):
        log.warning("Upgraded the tables of %s. Earlier releases can no longer open it.", store.name)
