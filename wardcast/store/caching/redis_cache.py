"""The cache in Redis, shared by every service."""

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

_TIMEOUT = 0.5
_REST = 5.0
"""Seconds for which a server that timed out is left alone, so that it does not slow every request."""
_ANSWER_LIFETIME = 3600
_POLLS = 16
"""How many look-ups may be at the server at once."""

_DIGITS = 20
"""An entry is its commit's number, in this many, and then the risk."""

# The deadline is absolute, so a writer that wakes from a freeze after the newer risk has expired writes nothing.
_EACH_KEY = f"""
local now = redis.call('TIME')
local left = math.min(tonumber(ARGV[1]) - now[1] * 1000 - math.floor(now[2] / 1000), tonumber(ARGV[2]))
if left <= 0 then return end
for i, key in ipairs(KEYS) do
  local kept = tonumber(redis.call('GETRANGE', key, 0, {_DIGITS - 1}))
  local given = tonumber(string.sub(ARGV[i + 2], 1, {_DIGITS}))
  %s
end
"""
_KEEP = _EACH_KEY % "if (kept or 0) <= given then redis.call('SET', key, ARGV[i + 2], 'PX', left) end"
_RENEW = _EACH_KEY % "if kept == given then redis.call('PEXPIRE', key, left) end"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(CurrentRisk).decode
_failures = Counter("wardcast_cache_failures", "Calls to Redis that failed")
log = logging.getLogger("wardcast")


def create_redis_client(url: str) -> Redis:
    try:
        # One immediate retry replaces a connection that a restart has closed.
        retry = Retry(NoBackoff(), 1)
        made = Redis.from_url(url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT, retry=retry)
        pool = made.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # or a wrong parameter would show only at the first request
    except (TypeError, ValueError, RedisError):
        cure = "Write redis://:PASSWORD@HOST:PORT or, for TLS, rediss://, with only parameters that redis-py knows."
        raise WardcastError(f"WARDCAST_REDIS is malformed. {cure}") from None
    return made


def _loop_client(url: str) -> AsyncRedis:
    timeouts = dict.fromkeys(("timeout", "socket_timeout", "socket_connect_timeout"), _TIMEOUT)
    retry = AsyncRetry(NoBackoff(), 1)
    return AsyncRedis.from_pool(BlockingConnectionPool.from_url(url, max_connections=_POLLS, retry=retry, **timeouts))


def _risk_in(entry: Any) -> CurrentRisk | None:
    try:
        return _decode(entry[_DIGITS:]) if entry else None
    except msgspec.DecodeError:  # as written by another release
        return None


def _key(model: str, patient: str) -> str:
    return f"wardcast:{model}:risk:{patient}"


class RedisCache:
    caches_risks = True

    def __init__(self, url: str, now: Callable[[], float] = time.time) -> None:
        self.now, self._redis, self._polls = now, create_redis_client(url), _loop_client(url)
        self._keep, self._renew = map(self._redis.register_script, (_KEEP, _RENEW))
        self._gathering = LookupBatcher(self._entries)
        self._resting_until, self._failing = 0.0, False

    def close(self) -> None:
        self._redis.close()

    def get_risk(self, model: str, patient: str) -> CurrentRisk | None:
        return _risk_in(self._call(self._redis.get, _key(model, patient)))

    async def get_risk_async(self, model: str, patient: str) -> CurrentRisk | None:
        return _risk_in(await self._gathering.find(_key(model, patient)))

    async def _entries(self, keys: Collection[str]) -> dict[str, Any]:
        if time.monotonic() >= self._resting_until:
            with self._missing_on_failure():
                return dict(zip(keys, await self._polls.mget(keys), strict=True))
        return {}

    async def close_async(self) -> None:
        await self._polls.aclose()

    def put_risks(self, model: str, risks: Sequence[PatientState], current_at: float) -> None:
        entries = [(one.patient, b"%0*d%b" % (_DIGITS, one.commit, _encode(one.risk))) for one in risks]
        self._run(self._keep, model, entries, current_at)

    def renew_risks(self, model: str, commits: Mapping[str, int], current_at: float) -> None:
        self._run(self._renew, model, commits.items(), current_at)

    def _run(self, script: Script, model: str, given: Iterable[tuple[str, object]], current_at: float) -> None:
        limits = [int((current_at + RISK_TTL_SECONDS) * 1000), int(RISK_TTL_SECONDS * 1000)]
        for some in batched(given):
            self._call(script, [_key(model, patient) for patient, _ in some], [*limits, *(own for _, own in some)])

    def evict_risks(self, model: str, patients: Collection[str]) -> None:
        self._call(self._redis.delete, *(_key(model, patient) for patient in patients))

    def get_answer(self, key: str) -> bytes | None:
        return self._call(self._redis.get, f"wardcast:{key}") or None

    def put_answer(self, key: str, answer: bytes) -> None:
        self._call(self._redis.set, f"wardcast:{key}", answer, _ANSWER_LIFETIME)

    def _call(self, command: Callable[..., Any], *arguments: object) -> Any:
        if time.monotonic() >= self._resting_until:
            with self._missing_on_failure():
                return command(*arguments)
        return None

    @contextmanager
    def _missing_on_failure(self) -> Iterator[None]:
        try:
            yield
            self._failing = False
        except Exception as error:
            _failures.inc()
            if isinstance(error, RedisTimeoutError):
                self._resting_until = time.monotonic() + _REST
            if not self._failing:
                log.warning("Redis failed with %s, so answers come from the store.", type(error).__name__)
            self._failing = True
