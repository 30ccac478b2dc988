"""Writes reads to the audit trail, a few times a second, so that no poll waits for a write."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from litestar.exceptions import ServiceUnavailableException
from sqlalchemy.exc import SQLAlchemyError

from wardcast.records.times import MINUTE, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.store.database import Store
from wardcast.store.privacy import audit
from wardcast.store.privacy.audit import AuditAction, AuditEntry

_EVERY, _LONGEST_WAIT = 0.2, 60.0
"""Seconds."""
_PERIOD = 15 * MINUTE
"""A caller who polls is recorded once in each, for each patient and route."""


class AuditWriter:
    def __init__(self, store: Store) -> None:
        self._store, self._lock, self._flushing = store, Lock(), Lock()
        self._waiting: list[AuditEntry] = []
        self._seen: set[tuple[str, str, str, str | None]] = set()
        self._period, self._waiting_since = 0, 0.0

    @contextmanager
    def flush_in_background(self) -> Iterator[None]:
        try:
            with run_periodically(_EVERY, self.flush, "The audit trail could not be written."):
                yield
        finally:
            with suppress(SQLAlchemyError):
                self.flush()

    def record_read(self, who: str, what: str, model: str, patients: Iterable[str | None]) -> None:
        """Call this before answering. It refuses once the trail has been unwritable for a minute."""
        now = wall_clock_time()
        with self._lock:
            if not self._waiting:
                self._waiting_since = time.monotonic()
            elif time.monotonic() - self._waiting_since > _LONGEST_WAIT:
                raise ServiceUnavailableException("The audit trail cannot be written, so no patient can be read.")
            if now // _PERIOD != self._period:
                self._period, self._seen = now // _PERIOD, set()
            for patient in patients:
                if (key := (who, what, model, patient)) not in self._seen:
                    self._seen.add(key)
                    self._waiting.append(AuditEntry(now, who, AuditAction.READ.value, what, model, patient))

    def flush(self) -> None:
        with self._flushing:
            began = time.monotonic()
            if entries := self._waiting[:]:
                with self._store.write() as connection:
                    audit.add_all(connection, entries)
                with self._lock:
                    self._waiting, self._waiting_since = self._waiting[len(entries) :], began
