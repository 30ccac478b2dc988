"""The cache of current risks and of answers to queries, and its in-process form."""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from threading import Lock
from typing import Protocol

from wardcast.model.risk import Risk
from wardcast.store.patients import Settled

LIFETIME = 5.0
"""Seconds from when a risk was known to be current. A write that is lost or late misleads for no longer."""
_ANSWERS = 1024


class Cache(Protocol):
    """`model` is a stored model's token. Nothing here raises: a cache that fails only misses."""

    now: Callable[[], float]

    def risk(self, model: str, patient: str) -> Risk | None: ...

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        """Keep each risk, unless one from a later commit is here. Read `now` before the commit or the query."""

    def forget(self, model: str, patients: Collection[str]) -> None: ...

    def answer(self, key: str) -> bytes | None: ...

    def keep_answer(self, key: str, answer: bytes) -> None: ...


class LocalCache:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.now, self._lock = now, Lock()
        self._risks: OrderedDict[tuple[str, str], tuple[float, int, Risk]] = OrderedDict()
        self._answers: OrderedDict[str, bytes] = OrderedDict()

    def risk(self, model: str, patient: str) -> Risk | None:
        with self._lock:
            entry = self._risks.get((model, patient))
        return entry[2] if entry and entry[0] > self.now() else None

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        now, entries = self.now(), self._risks
        with self._lock:
            for patient, commit, risk, *_ in risks:
                if (key := (model, patient)) not in entries or entries[key][1] <= commit:
                    entries[key] = (current_at + LIFETIME, commit, risk)
                    entries.move_to_end(key)
            while entries and next(iter(entries.values()))[0] <= now:
                entries.popitem(last=False)

    def forget(self, model: str, patients: Collection[str]) -> None:
        with self._lock:
            for patient in patients:
                self._risks.pop((model, patient), None)

    def answer(self, key: str) -> bytes | None:
        return self._answers.get(key)

    def keep_answer(self, key: str, answer: bytes) -> None:
        with self._lock:
            self._answers[key] = answer
            if len(self._answers) > _ANSWERS:
                self._answers.popitem(last=False)


class NoCache(LocalCache):
    """For a service with no Redis. It keeps no risks, since it would not hear of other processes' commits."""

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        pass
