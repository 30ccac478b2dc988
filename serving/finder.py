"""Finds the risks that the updater last stored: in the cache, or else in the store."""

import asyncio
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from prometheus_client import Counter

from wardcast.model.risk import Risk
from wardcast.store import patients
from wardcast.store.cache import LIFETIME, Cache
from wardcast.store.database import Store
from wardcast.store.gathering import Gathering
from wardcast.store.models import StoredModel

SHARES = 25
"""The polled patients are renewed a share at a time, so that no poll waits for long behind that."""
RENEW_EVERY = LIFETIME / 2 / SHARES
_RENEW_FOR = 60.0
"""Seconds after a poll. For a rarer poll, a miss costs less than the renewals would."""

_threads = ThreadPoolExecutor(8, "look-up")  # its own, so that slow routes cannot take them all
_reads = Counter("wardcast_risk_reads", "Look-ups of one patient's risk", ["source"])
_cached, _stored = _reads.labels("cache"), _reads.labels("store")


class Finder:
    def __init__(self, store: Store, stored: StoredModel, cache: Cache) -> None:
        self._store, self._model, self._token, self._cache = store, stored.id, stored.token, cache
        self._gathering = Gathering(lambda names: asyncio.wrap_future(_threads.submit(self._from_store, names)))
        self._polled = [dict[str, float]() for _ in range(SHARES)]
        self._turns = cycle(self._polled)

    def find(self, patient: str) -> Risk | None:
        if risk := self._cache.risk(self._token, patient):
            _cached.inc()
            return risk
        return self._from_store([patient]).get(patient)

    async def poll(self, patient: str) -> Risk | None:
        """`find`, for the event loop. It also has the risk renewed."""
        if risk := await self._cache.poll(self._token, patient):
            _cached.inc()
        elif not (risk := await self._gathering.find(patient)):
            return None
        self._polled[hash(patient) % SHARES][patient] = time.monotonic()
        return risk

    def _from_store(self, names: Collection[str]) -> dict[str, Risk]:
        current_at = self._cache.now()
        with self._store.read() as connection:
            found = patients.find_all(connection, self._model, names)
        _stored.inc(len(names))
        self._cache.keep_risks(self._token, found, current_at)
        return {one.patient: one.risk for one in found}

    def renew(self) -> None:
        """Keep a share of the polled risks in the cache, if the store says that they are still current."""
        share, since = next(self._turns), time.monotonic() - _RENEW_FOR
        for patient, polled_at in share.copy().items():
            if polled_at < since:
                del share[patient]
        if share and self._cache.keeps_risks:
            current_at = self._cache.now()
            with self._store.read() as connection:
                commits = patients.commits(connection, self._model, list(share))
            self._cache.renew(self._token, commits, current_at)
