"""The `RiskCache` in Redis, which the distributed services share.

A risk's entry is its patient's commit number (the count of writes to their row in the store), padded with zeros, and
then the risk as MessagePack. Writes go through Lua scripts that compare those numbers, so an updater that is slow
cannot replace a newer risk. `cache.RiskCache` explains the arguments.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from prometheus_client import Counter
from redis import Redis, RedisError
from redis import TimeoutError as RedisTimeoutError
from redis.asyncio import BlockingConnectionPool
from redis.asyncio import Redis as AsyncRedis
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from wardcast.errors import WardcastError
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.store.caching.cache import RISK_TTL_SECONDS
from wardcast.store.caching.lookup_batching import LookupBatcher
from wardcast.store.records.patients import PatientState
from wardcast.store.sql.bulk import batched

_TIMEOUT_SECONDS = 0.5
_BACK_OFF_SECONDS = 5.0
"""How long a server that timed out is left alone, so that it does not slow every request."""
_ANSWER_TTL_SECONDS = 3600
_MAX_ASYNC_CONNECTIONS = 16
_COMMIT_DIGITS = 20

# ARGV is the deadline and the longest lifetime, in ms, and then for each key a value that starts with a commit number.
# The deadline is absolute, so a writer that wakes from a freeze after the newer risk has expired writes nothing.
_FOR_EACH_KEY = f"""
local now = redis.call('TIME')
local ttl = math.min(tonumber(ARGV[1]) - now[1] * 1000 - math.floor(now[2] / 1000), tonumber(ARGV[2]))
if ttl <= 0 then return end
for i, key in ipairs(KEYS) do
  local cached_commit = tonumber(redis.call('GETRANGE', key, 0, {_COMMIT_DIGITS - 1}))
  local commit = tonumber(string.sub(ARGV[i + 2], 1, {_COMMIT_DIGITS}))
  %s
end
"""
_PUT_LUA = _FOR_EACH_KEY % "if (cached_commit or 0) <= commit then redis.call('SET', key, ARGV[i + 2], 'PX', ttl) end"
_RENEW_LUA = _FOR_EACH_KEY % "if cached_commit == commit then redis.call('PEXPIRE', key, ttl) end"

_encode = msgspec.msgpack.Encoder().encode
_decode_risk = msgspec.msgpack.Decoder(CurrentRisk).decode
_failures = Counter("wardcast_cache_failures", "Calls to Redis that failed")
log = logging.getLogger("wardcast")


class RedisCache:
    """A `RiskCache` in Redis. A call that fails is counted and logged, and reads as a miss."""

    caches_risks = True

    def __init__(self, url: str, now: Callable[[], float] = time.time) -> None:
        self.now = now
        self._client = create_redis_client(url)
        self._async_client = _create_async_client(url)
        self._put_script = self._client.register_script(_PUT_LUA)
        self._renew_script = self._client.register_script(_RENEW_LUA)
        self._batcher = LookupBatcher(self._fetch_entries)
        self._back_off_until = 0.0  # on the monotonic clock
        self._is_failing = False

    def close(self) -> None:
        """Close the blocking client's connections."""
        self._client.close()

    async def close_async(self) -> None:
        """Close the connections of `get_risk_async`."""
        await self._async_client.aclose()

    def get_risk(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Return a patient's risk, or None if it is not here or has expired."""
        return _decode_entry(self._call(self._client.get, _risk_key(model_token, patient_id)))

    async def get_risk_async(self, model_token: str, patient_id: str) -> CurrentRisk | None:
        """Do as `get_risk` does, in one round trip with the other requests that are waiting."""
        return _decode_entry(await self._batcher.find(_risk_key(model_token, patient_id)))

    def put_risks(self, model_token: str, states: Sequence[PatientState], current_at: float) -> None:
        """Keep each patient's risk, unless one from a later commit is here."""
        entries = [(state.patient, b"%0*d%b" % (_COMMIT_DIGITS, state.commit, _encode(state.risk))) for state in states]
        self._run_script(self._put_script, model_token, entries, current_at)

    def renew_risks(self, model_token: str, commit_numbers: Mapping[str, int], current_at: float) -> None:
        """Extend the life of each patient's risk, if it is here and has that commit number."""
        self._run_script(self._renew_script, model_token, commit_numbers.items(), current_at)

    def evict_risks(self, model_token: str, patient_ids: Collection[str]) -> None:
        """Forget some patients' risks at once."""
        self._call(self._client.delete, *(_risk_key(model_token, patient_id) for patient_id in patient_ids))

    def get_answer(self, key: str) -> bytes | None:
        """Return the answer that was put under a key, or None if it is not here."""
        return self._call(self._client.get, f"wardcast:{key}") or None

    def put_answer(self, key: str, answer: bytes) -> None:
        """Keep an answer for an hour."""
        self._call(self._client.set, f"wardcast:{key}", answer, _ANSWER_TTL_SECONDS)

    async def _fetch_entries(self, keys: Collection[str]) -> dict[str, Any]:
        if time.monotonic() >= self._back_off_until:
            with self._suppress_failure():
                return dict(zip(keys, await self._async_client.mget(keys), strict=True))
        return {}

    def _run_script(
        self, script: Script, model_token: str, patient_values: Iterable[tuple[str, object]], current_at: float
    ) -> None:
        """Run one of the Lua scripts over (patient id, value) pairs."""
        deadline_ms = int((current_at + RISK_TTL_SECONDS) * 1000)
        max_ttl_ms = int(RISK_TTL_SECONDS * 1000)
        for batch in batched(patient_values):
            keys = [_risk_key(model_token, patient_id) for patient_id, _ in batch]
            values = [value for _, value in batch]
            self._call(script, keys, [deadline_ms, max_ttl_ms, *values])

    def _call(self, command: Callable[..., Any], *arguments: object) -> Any:
        """Return a command's result, or None if it fails or the server is being left alone."""
        if time.monotonic() >= self._back_off_until:
            with self._suppress_failure():
                return command(*arguments)
        return None

    @contextmanager
    def _suppress_failure(self) -> Iterator[None]:
        """Count and swallow any error. Only the first of a run of failures is logged."""
        try:
            yield
            self._is_failing = False
        except Exception as error:
            _failures.inc()
            if isinstance(error, RedisTimeoutError):
                self._back_off_until = time.monotonic() + _BACK_OFF_SECONDS
            if not self._is_failing:
                log.warning("Redis failed with %s, so answers come from the store.", type(error).__name__)
            self._is_failing = True


def create_redis_client(url: str) -> Redis:
    """Return a blocking client with short timeouts. It has yet to connect, but a malformed URL is refused here."""
    try:
        # One immediate retry replaces a connection that a restart has closed.
        retry = Retry(NoBackoff(), 1)
        client = Redis.from_url(
            url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS, retry=retry
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # or a wrong parameter would show only at the first request
    except (TypeError, ValueError, RedisError):
        cure = "Write redis://:PASSWORD@HOST:PORT or, for TLS, rediss://, with only parameters that redis-py knows."
        raise WardcastError(f"WARDCAST_REDIS is malformed. {cure}") from None
    return client


def _create_async_client(url: str) -> AsyncRedis:
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=_MAX_ASYNC_CONNECTIONS,
        retry=AsyncRetry(NoBackoff(), 1),
        timeout=_TIMEOUT_SECONDS,
        socket_timeout=_TIMEOUT_SECONDS,
        socket_connect_timeout=_TIMEOUT_SECONDS,
    )
    return AsyncRedis.from_pool(pool)


def _decode_entry(entry: Any) -> CurrentRisk | None:
    try:
        return _decode_risk(entry[_COMMIT_DIGITS:]) if entry else None
    except msgspec.DecodeError:  # another release wrote it
        return None


def _risk_key(model_token: str, patient_id: str) -> str:
    return f"wardcast:{model_token}:risk:{patient_id}"
