"""The in-process cache of current risks."""

import time
from collections import OrderedDict
from collections.abc import Callable
from threading import Lock

from wardcast.model.risk import Risk

LIFETIME = 5.0
"""Seconds. The cache is written after the commit, so a write that is lost misleads for no longer than this."""


class RiskCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, Lock()
        self._entries: OrderedDict[tuple[int, str], tuple[float, int, Risk]] = OrderedDict()

    def get(self, model: int, patient: str) -> Risk | None:
        with self._lock:
            entry = self._entries.get((model, patient))
        return entry[2] if entry and entry[0] > self._clock() else None

    def put(self, model: int, patient: str, commit: int, risk: Risk) -> None:
        """Keep a risk, unless one from a later commit is already here."""
        now, entries, key = self._clock(), self._entries, (model, patient)
        with self._lock:
            if key not in entries or entries[key][1] <= commit:
                entries[key] = (now + LIFETIME, commit, risk)
                entries.move_to_end(key)
            while entries and next(iter(entries.values()))[0] <= now:
                entries.popitem(last=False)
