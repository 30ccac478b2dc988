"""Fetches the risk that the updater last stored for a patient: from the cache, or else from the database.

Cache entries expire within seconds, so that a missed update cannot leave an old risk on show. To keep polls fast all
the same, a background job renews the entries of recently polled patients, once it has checked that they are current.
"""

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
"""Polled patients are renewed one shard at a time, so that no poll waits for long behind a renewal."""
RENEWAL_INTERVAL_SECONDS = RISK_TTL_SECONDS / 2 / RENEWAL_SHARDS
"""The time between shards, at which every entry is renewed twice in its lifetime."""
_RENEW_FOR_SECONDS = 60.0
"""How long after a poll an entry is still renewed. For a rarer poll, a miss costs less than the renewals would."""

_lookup_threads = ThreadPoolExecutor(8, "look-up")  # apart from the routes' threads, which slow routes can use up
_risk_reads = Counter("wardcast_risk_reads", "Look-ups of one patient's risk", ["source"])
_cache_reads = _risk_reads.labels("cache")
_store_reads = _risk_reads.labels("store")


class RiskRepository:
    """A read-through cache of one model's current risks."""

    def __init__(self, store: Store, stored_model: StoredModel, cache: RiskCache) -> None:
        self._store = store
        self._model_id = stored_model.id
        self._cache = cache
        self._cache_namespace = (
            stored_model.cache_namespace
        )  # random text that tells this model's keys from any other's
        self._miss_batcher = LookupBatcher(self._load_in_thread)
        # Each shard maps a patient's id to the time of their last poll, on the monotonic clock.
        self._poll_shards: list[dict[str, float]] = [{} for _ in range(RENEWAL_SHARDS)]
        self._shards_to_renew = cycle(self._poll_shards)

    def find(self, patient_id: str) -> CurrentRisk | None:
        """Return the risk stored under exactly this id, or None. It may block on the cache or the database."""
        if risk := self._cache.get_risk(self._cache_namespace, patient_id):
            _cache_reads.inc()
            return risk
        return self._load_and_cache([patient_id]).get(patient_id)

    async def poll(self, patient_id: str) -> CurrentRisk | None:
        """Do as `find` does without blocking the event loop, and keep the patient's cache entry renewed.

        Misses that happen together are read from the database in one query.
        """
        risk = await self._cache.get_risk_async(self._cache_namespace, patient_id)
        if risk:
            _cache_reads.inc()
        else:
            risk = await self._miss_batcher.find(patient_id)
            if not risk:
                return None
        self._poll_shards[hash(patient_id) % RENEWAL_SHARDS][patient_id] = time.monotonic()
        return risk

    def renew_cached_risks(self) -> None:
        """Extend the cache entries of the next shard of polled patients, where the database has nothing newer."""
        shard = next(self._shards_to_renew)
        cutoff = time.monotonic() - _RENEW_FOR_SECONDS
        for patient_id, polled_at in shard.copy().items():
            if polled_at < cutoff:
                del shard[patient_id]
        if shard and self._cache.caches_risks:
            current_at = self._cache.now()
            with self._store.read() as connection:
                # A patient's commit number changes with their stored risk, so it shows whether an entry is current.
                commit_numbers = patients.load_commit_numbers(connection, self._model_id, list(shard))
            self._cache.renew_risks(self._cache_namespace, commit_numbers, current_at)

    def _load_in_thread(self, patient_ids: Collection[str]) -> asyncio.Future[dict[str, CurrentRisk]]:
        return asyncio.wrap_future(_lookup_threads.submit(self._load_and_cache, patient_ids))

    def _load_and_cache(self, patient_ids: Collection[str]) -> dict[str, CurrentRisk]:
        """Read these patients' risks from the database, cache them, and return them by id."""
        current_at = self._cache.now()  # taken before the read, so that a slow read cannot lengthen an entry's life
        with self._store.read() as connection:
            rows = patients.find_all(connection, self._model_id, patient_ids)
        _store_reads.inc(len(patient_ids))
        self._cache.put_risks(self._cache_namespace, rows, current_at)
        return {row.patient: row.risk for row in rows}
