"""Holds the PostgreSQL locks that last as long as the process, and takes them again after the server restarts."""

from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Self

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from wardcast.store.sql import locks
from wardcast.store.sql.locks import LockKey

_PING_SECONDS = 0.5


class AdvisoryLock:
    """A context manager that holds any number of advisory locks, on a connection of its own.

    PostgreSQL drops such locks with their connection. So a thread pings the server, and reconnects if that fails.

    Attributes:
        lost_store_lock: Another process took the store while the connection was down, so this one must not write.

    """

    def __init__(self, engine: Engine) -> None:
        self.lost_store_lock = False
        self._engine = engine
        self._connection: Connection | None = None
        self._connection_mutex = Lock()
        self._stopping = Event()
        self._acquired: list[tuple[LockKey, int, bool]] = []  # (lock, scope, shared), to take again on reconnecting

    def __enter__(self) -> Self:
        Thread(target=self._keep_connected, name="advisory locks", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if self._connection_mutex.acquire(timeout=1):  # the thread may be stuck on a server that does not answer
            self._disconnect()
            self._connection_mutex.release()

    def try_acquire(self, lock: LockKey, scope: int = 0, *, shared: bool) -> bool:
        """Take a lock until this context ends. Return False, without waiting, if it cannot be had."""
        with self._connection_mutex:
            was_acquired = locks.try_acquire_for_session(self._connect(), lock, scope, shared=shared)
            if was_acquired:
                self._acquired.append((lock, scope, shared))
            return was_acquired

    def is_free(self, lock: LockKey, scope: int) -> bool:
        """Return whether no other process holds a lock."""
        with self._connection_mutex:
            return locks.is_free(self._connect(), lock, scope)

    def _connect(self) -> Connection:
        """Return the connection. If there is none, open one and take all the locks again, or raise."""
        if self._connection is None:
            self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            lost_locks = []
            for lock, scope, shared in self._acquired:
                if not locks.try_acquire_for_session(self._connection, lock, scope, shared=shared):
                    lost_locks.append(lock)
            self.lost_store_lock = LockKey.STORE in lost_locks
            if lost_locks:
                self._disconnect()
                raise SQLAlchemyError("Another process holds a lock.")
        return self._connection

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(SQLAlchemyError):
                connection.invalidate()  # or it would go back to the pool, with its locks
                connection.close()

    def _keep_connected(self) -> None:
        while not self._stopping.wait(_PING_SECONDS):
            with self._connection_mutex:
                try:
                    if not self._stopping.is_set():
                        self._connect().exec_driver_sql("SELECT 1")
                except SQLAlchemyError:
                    self._disconnect()
