"""How far the workers have come, as the store last said."""

import time
from contextlib import AbstractContextManager

from wardcast.model.times import MINUTE, wall_time
from wardcast.service.periodic import every
from wardcast.store import models
from wardcast.store.database import Store

_EVERY = 0.1
"""Seconds between readings."""
_FRESH_FOR = 5.0


class Pulse:
    def __init__(self, store: Store, model: int, patience: int, *, wall: bool) -> None:
        self._store, self._model, self._patience, self._wall = store, model, patience, wall
        self._take()

    def beating(self) -> AbstractContextManager[None]:
        return every(_EVERY, self._take, "The store is not answering.")

    def _take(self) -> None:
        with self._store.read() as connection:
            self._reached = models.reached(connection, self._model)
        self._taken_at = time.monotonic()

    def is_fresh(self) -> bool:
        return time.monotonic() - self._taken_at < _FRESH_FOR

    def now(self) -> int:
        return wall_time() if self._wall else self._reached.clock

    def outage(self) -> str | None:
        return self._reached.outage

    def is_behind(self) -> bool:
        """With no word from the store, the last reading only grows older, so that counts as behind too."""
        now, (clock, applied, *_) = wall_time(), self._reached
        return abs(now - applied) > self._patience or (self._wall and clock > now + MINUTE)
