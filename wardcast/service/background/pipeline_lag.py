"""Tells a service whether the ingest and updater workers are keeping up with the events.

On Kafka those workers are other processes, and they record their progress in the store. The serving service polls
that record, and shows every risk as stale while they are behind. Times are in ms since the epoch.
"""

import time
from contextlib import AbstractContextManager

from wardcast.records.times import MINUTE, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.store.database import Store
from wardcast.store.registry import models

_REFRESH_SECONDS = 0.1
_FRESH_FOR_SECONDS = 5.0
MAX_CLOCK_LEAD = MINUTE
"""How far a model's clock in the store may be ahead of this machine's, since another machine may have set it."""


class PipelineLag:
    """The latest reading of one model's progress. Its answers come from memory, so a request may ask freely.

    `patience` is the lag, in ms, that is tolerated. `uses_wall_clock` is False if the pipeline takes its time from
    the events' own timestamps, as when past data is fed to it.
    """

    def __init__(self, store: Store, model_id: int, patience: int, *, uses_wall_clock: bool) -> None:
        self._store = store
        self._model_id = model_id
        self._patience = patience
        self._uses_wall_clock = uses_wall_clock
        self._refresh()

    def refresh_in_background(self) -> AbstractContextManager[None]:
        """Return a context manager that reads the progress ten times a second."""
        return run_periodically(_REFRESH_SECONDS, self._refresh, "The store is not answering.")

    def _refresh(self) -> None:
        with self._store.read() as connection:
            self._progress = models.load_progress(connection, self._model_id)
        self._refreshed_at = time.monotonic()

    def is_fresh(self) -> bool:
        """Return whether the store has answered in the last five seconds."""
        return time.monotonic() - self._refreshed_at < _FRESH_FOR_SECONDS

    def now(self) -> int:
        """Return the model's present time: the wall clock's, or else the event time that the updaters have reached."""
        return wall_clock_time() if self._uses_wall_clock else self._progress.clock

    def describe_outage(self) -> str | None:
        """Return a sentence that says which feed is broken, or None if none is."""
        return self._progress.outage_summary

    def is_behind(self) -> bool:
        """Return whether the risks may be out of date, because the workers lag or their clocks disagree with ours.

        If the store stops answering, the last reading only grows older, so that soon counts as behind too.
        """
        now = wall_clock_time()
        progress = self._progress
        lag = now - progress.applied_until  # every event received before `applied_until` is in the risks
        is_clock_ahead = self._uses_wall_clock and progress.clock > now + MAX_CLOCK_LEAD
        return abs(lag) > self._patience or is_clock_ahead
