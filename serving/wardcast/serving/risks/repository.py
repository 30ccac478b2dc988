"""Finds the risks that the updater last stored: in the cache, or else in the store."""

import asyncio
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from prometheus_client import Counter

from wardcast.scoring.current_risk import CurrentRisk
from wardcast.store.caching.cache import RISK_TTL_SECONDS, RiskCache
from wardcast.store.caching.lookup_batching import LookupBatcher
from wardcast.store.database import Store
from wardcast.store.records import patients
from wardcast.store.registry.models import StoredModel

RENEWAL_SHARDS = 25
"""The polled patients are renewed a share at a time, so that no poll waits for long behind that."""
RENEWAL_INTERVAL_SECONDS = RISK_TTL_SECONDS / 2 / RENEWAL_SHARDS
_RENEW_FOR = 60.0
"""Seconds after a poll. For a rarer poll, a miss costs less than the renewals would."""

_threads = ThreadPoolExecutor(8, "look-up")  # its own, so that slow routes cannot take them all
_reads = Counter("wardcast_risk_reads", "Look-ups of one patient's risk", ["source"])
_cached, _stored = _reads.labels("cache"), _reads.labels("store")


class RiskRepository:
    def __init__(self, store: Store, stored: StoredModel, cache: RiskCache) -> None:
        self._store, self._model, self._token, self._cache = store, stored.id, stored.token, cache
        self._gathering = LookupBatcher(lambda names: asyncio.wrap_future(_threads.submit(self._from_store, names)))
        self._polled = [dict[str, float]() for _ in range(RENEWAL_SHARDS)]
        self._turns = cycle(self._polled)

    def find(self, patient: str) -> CurrentRisk | None:
        if risk := self._cache.get_risk(self._token, patient):
            _cached.inc()
            return risk
        return self._from_store([patient]).get(patient)

    async def poll(self, patient: str) -> CurrentRisk | None:
        """`find`, for the event loop. It also has the risk renewed."""
        if risk := await self._cache.get_risk_async(self._token, patient):
            _cached.inc()
        elif not (risk := await self._gathering.find(patient)):
            return None
        self._polled[hash(patient) % RENEWAL_SHARDS][patient] = time.monotonic()
        return risk

    def _from_store(self, names: Collection[str]) -> dict[str, CurrentRisk]:
        current_at = self._cache.now()
        with self._store.read() as connection:
            found = patients.find_all(connection, self._model, names)
        _stored.inc(len(names))
        self._cache.put_risks(self._token, found, current_at)
        return {one.patient: one.risk for one in found}

    def renew_cached_risks(self) -> None:
        """Keep a share of the polled risks in the cache, if the store says that they are still current."""
        share, since = next(self._turns), time.monotonic() - _RENEW_FOR
        for patient, polled_at in share.copy().items():
            if polled_at < since:
                del share[patient]
        if share and self._cache.caches_risks:
            current_at = self._cache.now()
            with self._store.read() as connection:
                commits = patients.load_commit_numbers(connection, self._model, list(share))
            self._cache.renew_risks(self._token, commits, current_at)
