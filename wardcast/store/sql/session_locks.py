"""Holds the PostgreSQL locks that last as long as the process, and takes them again after the server restarts."""

from contextlib import suppress
from threading import Event, Thread
from threading import Lock as Mutex
from typing import Self

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from wardcast.store.sql import locks
from wardcast.store.sql.locks import LockKey

_EVERY = 0.5


class AdvisoryLock:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._mutex, self._stopping = engine, Mutex(), Event()
        self._connection: Connection | None = None
        self._wanted: list[tuple[LockKey, int, bool]] = []
        self.lost_store_lock = False  # someone else took the store while the locks were lost

    def __enter__(self) -> Self:
        Thread(target=self._run, name="keeper", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if self._mutex.acquire(timeout=1):
            self._drop()
            self._mutex.release()

    def try_acquire(self, lock: LockKey, of: int = 0, *, shared: bool) -> bool:
        with self._mutex:
            if held := locks.try_acquire_for_session(self._connected(), lock, of, shared=shared):
                self._wanted.append((lock, of, shared))
            return held

    def is_free(self, lock: LockKey, of: int) -> bool:
        """Whether no other process holds a lock."""
        with self._mutex:
            return locks.is_free(self._connected(), lock, of)

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            missed = [
                lock
                for lock, of, shared in self._wanted
                if not locks.try_acquire_for_session(self._connection, lock, of, shared=shared)
            ]
            self.lost_store_lock = LockKey.STORE in missed
            if missed:
                self._drop()
                raise SQLAlchemyError("Another process holds a lock.")
        return self._connection

    def _drop(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(SQLAlchemyError):
                connection.invalidate()
                connection.close()

    def _run(self) -> None:
        while not self._stopping.wait(_EVERY):
            with self._mutex:
                try:
                    if not self._stopping.is_set():
                        self._connected().exec_driver_sql("SELECT 1")
                except SQLAlchemyError:
                    self._drop()
