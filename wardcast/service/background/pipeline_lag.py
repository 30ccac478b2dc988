"""How far the workers have come, as the store last said."""

import time
from contextlib import AbstractContextManager

from wardcast.records.times import MINUTE, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.store.database import Store
from wardcast.store.registry import models

_EVERY = 0.1
"""Seconds between readings."""
_FRESH_FOR = 5.0


class PipelineLag:
    def __init__(self, store: Store, model: int, patience: int, *, uses_wall_clock: bool) -> None:
        self._store, self._model, self._patience, self._wall = store, model, patience, uses_wall_clock
        self._take()

    def refresh_in_background(self) -> AbstractContextManager[None]:
        return run_periodically(_EVERY, self._take, "The store is not answering.")

    def _take(self) -> None:
        with self._store.read() as connection:
            self._reached = models.load_progress(connection, self._model)
        self._taken_at = time.monotonic()

    def is_fresh(self) -> bool:
        return time.monotonic() - self._taken_at < _FRESH_FOR

    def now(self) -> int:
        return wall_clock_time() if self._wall else self._reached.clock

    def describe_outage(self) -> str | None:
        return self._reached.outage

    def is_behind(self) -> bool:
        """With no word from the store, the last reading only grows older, so that counts as behind too."""
        now, (clock, applied, *_) = wall_clock_time(), self._reached
        return abs(now - applied) > self._patience or (self._wall and clock > now + MINUTE)
