"""The cache of current risks and of answers to queries, and its in-process form."""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from threading import Lock
from typing import Protocol

from wardcast.scoring.current_risk import CurrentRisk
from wardcast.store.records.patients import PatientState

RISK_TTL_SECONDS = 5.0
"""Seconds from when a risk was known to be current. A write that is lost or late misleads for no longer."""
_ANSWERS = 1024


class RiskCache(Protocol):
    """`model` is a stored model's token. Nothing here raises: a cache that fails only misses."""

    now: Callable[[], float]
    caches_risks: bool

    def get_risk(self, model: str, patient: str) -> CurrentRisk | None: ...

    async def get_risk_async(self, model: str, patient: str) -> CurrentRisk | None:
        """`risk`, for the event loop."""

    async def close_async(self) -> None:
        """Call this before that loop closes."""

    def put_risks(self, model: str, risks: Sequence[PatientState], current_at: float) -> None:
        """Keep each risk, unless one from a later commit is here. Read `now` before the commit or the query."""

    def renew_risks(self, model: str, commits: Mapping[str, int], current_at: float) -> None:
        """Keep for longer each risk that is here and is of its patient's commit. It never brings one back."""

    def evict_risks(self, model: str, patients: Collection[str]) -> None: ...

    def get_answer(self, key: str) -> bytes | None: ...

    def put_answer(self, key: str, answer: bytes) -> None: ...


class LocalCache:
    caches_risks = True

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.now, self._lock = now, Lock()
        self._risks: OrderedDict[tuple[str, str], tuple[float, int, CurrentRisk]] = OrderedDict()
        self._answers: OrderedDict[str, bytes] = OrderedDict()

    def get_risk(self, model: str, patient: str) -> CurrentRisk | None:
        entry = self._risks.get((model, patient))  # one step, so it need not wait for a writer's lock
        return entry[2] if entry and entry[0] > self.now() else None

    async def get_risk_async(self, model: str, patient: str) -> CurrentRisk | None:
        return self.get_risk(model, patient)

    async def close_async(self) -> None:
        pass

    def put_risks(self, model: str, risks: Sequence[PatientState], current_at: float) -> None:
        now, entries = self.now(), self._risks
        with self._lock:
            for patient, commit, risk, *_ in risks:
                if (key := (model, patient)) not in entries or entries[key][1] <= commit:
                    entries[key] = (current_at + RISK_TTL_SECONDS, commit, risk)
                    entries.move_to_end(key)
            while entries and next(iter(entries.values()))[0] <= now:
                entries.popitem(last=False)

    def renew_risks(self, model: str, commits: Mapping[str, int], current_at: float) -> None:
        entries = self._risks
        with self._lock:
            for patient, commit in commits.items():
                if (entry := entries.get(key := (model, patient))) and entry[1] == commit:
                    entries[key] = (max(entry[0], current_at + RISK_TTL_SECONDS), commit, entry[2])
                    entries.move_to_end(key)

    def evict_risks(self, model: str, patients: Collection[str]) -> None:
        with self._lock:
            for patient in patients:
                self._risks.pop((model, patient), None)

    def get_answer(self, key: str) -> bytes | None:
        return self._answers.get(key)

    def put_answer(self, key: str, answer: bytes) -> None:
        with self._lock:
            self._answers[key] = answer
            if len(self._answers) > _ANSWERS:
                self._answers.popitem(last=False)


class NoCache(LocalCache):
    """For a service with no Redis. It keeps no risks, since it would not hear of other processes' commits."""

    caches_risks = False

    def put_risks(self, model: str, risks: Sequence[PatientState], current_at: float) -> None:
        pass
