"""The cache of current risks and of answers to queries, and its in-process form."""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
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
    keeps_risks: bool

    def risk(self, model: str, patient: str) -> Risk | None: ...

    async def poll(self, model: str, patient: str) -> Risk | None:
        """`risk`, for the event loop."""

    async def end_polls(self) -> None:
        """Call this before that loop closes."""

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        """Keep each risk, unless one from a later commit is here. Read `now` before the commit or the query."""

    def renew(self, model: str, commits: Mapping[str, int], current_at: float) -> None:
        """Keep for longer each risk that is here and is of its patient's commit. It never brings one back."""

    def forget(self, model: str, patients: Collection[str]) -> None: ...

    def answer(self, key: str) -> bytes | None: ...

    def keep_answer(self, key: str, answer: bytes) -> None: ...


class LocalCache:
    keeps_risks = True

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.now, self._lock = now, Lock()
        self._risks: OrderedDict[tuple[str, str], tuple[float, int, Risk]] = OrderedDict()
        self._answers: OrderedDict[str, bytes] = OrderedDict()

    def risk(self, model: str, patient: str) -> Risk | None:
        entry = self._risks.get((model, patient))  # one step, so it need not wait for a writer's lock
        return entry[2] if entry and entry[0] > self.now() else None

    async def poll(self, model: str, patient: str) -> Risk | None:
        return self.risk(model, patient)

    async def end_polls(self) -> None:
        pass

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        now, entries = self.now(), self._risks
        with self._lock:
            for patient, commit, risk, *_ in risks:
                if (key := (model, patient)) not in entries or entries[key][1] <= commit:
                    entries[key] = (current_at + LIFETIME, commit, risk)
                    entries.move_to_end(key)
            while entries and next(iter(entries.values()))[0] <= now:
                entries.popitem(last=False)

    def renew(self, model: str, commits: Mapping[str, int], current_at: float) -> None:
        entries = self._risks
        with self._lock:
            for patient, commit in commits.items():
                if (entry := entries.get(key := (model, patient))) and entry[1] == commit:
                    entries[key] = (max(entry[0], current_at + LIFETIME), commit, entry[2])
                    entries.move_to_end(key)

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

    keeps_risks = False

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        pass
