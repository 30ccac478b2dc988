"""Records in the audit trail who has read which patient.

Reads are queued in memory and written a few times a second, so that no request waits for a database write.
"""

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

_FLUSH_INTERVAL_SECONDS = 0.2
_MAX_UNWRITTEN_SECONDS = 60.0
"""Once an entry has waited this long to be written, reads are refused rather than left unaudited."""
_DEDUPLICATION_PERIOD = 15 * MINUTE
"""A caller who polls is recorded once in each such period, for each patient and route."""


class AuditWriter:
    """A thread-safe queue of audit entries for reads, which `flush` writes to the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue_lock = Lock()
        self._flush_lock = Lock()  # held during a write, so that no entry is written twice
        self._queue: list[AuditEntry] = []
        self._queued_since = 0.0  # on the monotonic clock
        self._period_number = 0
        self._recorded_in_period: set[tuple[str, str, str, str | None]] = set()  # who, what, model, patient

    @contextmanager
    def flush_in_background(self) -> Iterator[None]:
        """Keep flushing in a thread while the block runs, and try once more when it ends."""
        try:
            with run_periodically(_FLUSH_INTERVAL_SECONDS, self.flush, "The audit trail could not be written."):
                yield
        finally:
            with suppress(SQLAlchemyError):
                self.flush()

    def record_read(self, who: str, what: str, model: str, patients: Iterable[str | None]) -> None:
        """Queue an entry for each patient, unless the same read is already recorded in this period.

        `who` names the caller and `what` the route. A patient of None is for a read that is about no patient.
        Call this before answering: it raises a 503 once the trail has been unwritable for a minute.
        """
        now = wall_clock_time()
        with self._queue_lock:
            if not self._queue:
                self._queued_since = time.monotonic()
            elif time.monotonic() - self._queued_since > _MAX_UNWRITTEN_SECONDS:
                raise ServiceUnavailableException("The audit trail cannot be written, so no patient can be read.")
            period_number = now // _DEDUPLICATION_PERIOD
            if period_number != self._period_number:
                self._period_number = period_number
                self._recorded_in_period = set()
            for patient in patients:
                read = (who, what, model, patient)
                if read not in self._recorded_in_period:
                    self._recorded_in_period.add(read)
                    self._queue.append(AuditEntry(now, who, AuditAction.READ.value, what, model, patient))

    def flush(self) -> None:
        """Write the queued entries to the store. If that fails, they stay queued."""
        with self._flush_lock:
            started_at = time.monotonic()
            entries = self._queue.copy()
            if not entries:
                return
            with self._store.write() as connection:
                audit.add_all(connection, entries)
            with self._queue_lock:
                self._queue = self._queue[len(entries) :]  # those that came during the write
                self._queued_since = started_at
