"""The interface of the cache, and its in-process forms. `redis_cache` has the one that services share.

The updater puts each patient's risk here after it commits, and the API reads it, so that a poll seldom needs SQL. The
store is the truth: a risk expires within seconds, and carries its patient's *commit number*, which counts the writes to
their row, so that an older one cannot replace it. The cache also keeps *answers*: the encoded responses to inference
queries.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from threading import Lock
from typing import Protocol

from wardcast.scoring.current_risk import CurrentRisk
from wardcast.store.records.patients import PatientState

RISK_TTL_SECONDS = 5.0
"""How long a risk is kept after it was known to be current. A write that is lost or late misleads for no longer."""
_MAX_LOCAL_ANSWERS = 1024


class RiskCache(Protocol):
    """Keeps current risks and answers. Nothing here raises: a cache that fails only misses.

    A `model_token` is `StoredModel.token`, a random name for one model in one store. A `current_at` is what `now` gave
    *before* the commit or the query that the risks came from, and their lifetime runs from then.

    Attributes:
        now: The cache's clock, in seconds.
        caches_risks: False if it keeps only answers.

    """

    now: Callable[[], float]
    caches_risks: bool

    def get_risk(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Return a patient's risk, or None if it is not here or has expired."""

    async def get_risk_async(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Do as `get_risk` does, without blocking the event loop."""

    async def close_async(self) -> None:
        """Close the connections of `get_risk_async`. Call this before the event loop closes."""

    def put_risks(self, model_token: str, states: Sequence[PatientState], current_at: float) -> None:
        """Keep each patient's risk, unless one from a later commit is here."""

    def renew_risks(self, model_token: str, commit_numbers: Mapping[str, int], current_at: float) -> None:
        """Extend the life of each patient's risk, if it is here and has that commit number. It adds no risk."""

    def evict_risks(self, model_token: str, patient_ids: Collection[str]) -> None:
        """Forget some patients' risks at once."""

    def get_answer(self, key: str) -> bytes | None:
        """Return the answer that was put under a key, or None if it is not here."""

    def put_answer(self, key: str, answer: bytes) -> None:
        """Keep an answer. Nothing invalidates it, so its key must cover all that it depends on."""


class LocalCache:
    """A `RiskCache` in memory, for when the updater and the API are one process."""

    caches_risks = True

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.now = now
        self._write_lock = Lock()
        # (model token, patient id) -> (expiry time, commit number, risk), with the latest written last.
        self._risks: OrderedDict[tuple[str, str], tuple[float, int, CurrentRisk]] = OrderedDict()
        self._answers: OrderedDict[str, bytes] = OrderedDict()

    def get_risk(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Return a patient's risk, or None if it is not here or has expired."""
        entry = self._risks.get((model_token, patient_id))  # atomic, so it need not wait for a writer's lock
        if entry is None:
            return None
        expires_at, _, risk = entry
        return risk if expires_at > self.now() else None

    async def get_risk_async(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Do as `get_risk` does, which never blocks."""
        return self.get_risk(model_token, patient_id)

    async def close_async(self) -> None:
        """Do nothing, since there are no connections."""

    def put_risks(self, model_token: str, states: Sequence[PatientState], current_at: float) -> None:
        """Keep each patient's risk, unless one from a later commit is here. Then drop those that have expired."""
        now = self.now()
        expires_at = current_at + RISK_TTL_SECONDS
        entries = self._risks
        with self._write_lock:
            for state in states:
                key = (model_token, state.patient)
                _, cached_commit, _ = entries.get(key, (None, None, None))
                if cached_commit is None or cached_commit <= state.commit:
                    entries[key] = (expires_at, state.commit, state.risk)
                    entries.move_to_end(key)
            while entries:
                oldest_expires_at, _, _ = next(iter(entries.values()))
                if oldest_expires_at > now:
                    break
                entries.popitem(last=False)

    def renew_risks(self, model_token: str, commit_numbers: Mapping[str, int], current_at: float) -> None:
        """Extend the life of each patient's risk, if it is here and has that commit number."""
        entries = self._risks
        with self._write_lock:
            for patient_id, commit in commit_numbers.items():
                key = (model_token, patient_id)
                if key not in entries:
                    continue
                expires_at, cached_commit, risk = entries[key]
                if cached_commit == commit:
                    entries[key] = (max(expires_at, current_at + RISK_TTL_SECONDS), commit, risk)
                    entries.move_to_end(key)

    def evict_risks(self, model_token: str, patient_ids: Collection[str]) -> None:
        """Forget some patients' risks at once."""
        with self._write_lock:
            for patient_id in patient_ids:
                self._risks.pop((model_token, patient_id), None)

    def get_answer(self, key: str) -> bytes | None:
        """Return the answer that was put under a key, or None if it is not here."""
        return self._answers.get(key)

    def put_answer(self, key: str, answer: bytes) -> None:
        """Keep an answer, and drop the oldest if there are too many."""
        with self._write_lock:
            self._answers[key] = answer
            if len(self._answers) > _MAX_LOCAL_ANSWERS:
                self._answers.popitem(last=False)


class NoCache(LocalCache):
    """For a service with no Redis. It keeps answers but no risks, as it would not hear of other processes' commits."""

    caches_risks = False

    def put_risks(self, model_token: str, states: Sequence[PatientState], current_at: float) -> None:
        """Keep nothing."""
