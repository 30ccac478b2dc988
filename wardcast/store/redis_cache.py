"""The cache in Redis, shared by every service."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from prometheus_client import Counter
from redis import Redis, RedisError
from redis import TimeoutError as RedisTimeoutError
from redis.backoff import NoBackoff
from redis.retry import Retry

from wardcast.errors import WardcastError
from wardcast.model.risk import Risk
from wardcast.store.bulk import batched
from wardcast.store.cache import LIFETIME
from wardcast.store.patients import Settled

_TIMEOUT = 0.5
_REST = 5.0
"""Seconds for which a server that timed out is left alone, so that it does not slow every request."""
_ANSWER_LIFETIME = 3600

# The deadline is absolute, so a writer that wakes from a freeze after the newer risk has expired writes nothing.
_KEEP = """
local now = redis.call('TIME')
local left = math.min(tonumber(ARGV[1]) - now[1] * 1000 - math.floor(now[2] / 1000), tonumber(ARGV[2]))
if left <= 0 then return end
for i, key in ipairs(KEYS) do
  local commit = ARGV[2 * i + 1]
  if tonumber(redis.call('HGET', key, 'commit') or 0) <= tonumber(commit) then
    redis.call('HSET', key, 'commit', commit, 'risk', ARGV[2 * i + 2])
    redis.call('PEXPIRE', key, left)
  end
end
"""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Risk).decode
_failures = Counter("wardcast_cache_failures", "Calls to Redis that failed")
log = logging.getLogger("wardcast")


def client(url: str) -> Redis:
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


class RedisCache:
    def __init__(self, url: str, now: Callable[[], float] = time.time) -> None:
        self.now, self._redis = now, client(url)
        self._keep = self._redis.register_script(_KEEP)
        self._resting_until, self._failing = 0.0, False

    def close(self) -> None:
        self._redis.close()

    def risk(self, model: str, patient: str) -> Risk | None:
        if content := self._call(self._redis.hget, f"wardcast:{model}:risk:{patient}", "risk"):
            with suppress(msgspec.DecodeError):  # as written by another release
                return _decode(content)
        return None

    def keep_risks(self, model: str, risks: Sequence[Settled], current_at: float) -> None:
        limits = [int((current_at + LIFETIME) * 1000), int(LIFETIME * 1000)]
        for some in batched(risks):
            keys = [f"wardcast:{model}:risk:{one.patient}" for one in some]
            self._call(self._keep, keys, limits + [part for one in some for part in (one.commit, _encode(one.risk))])

    def forget(self, model: str, patients: Collection[str]) -> None:
        self._call(self._redis.delete, *(f"wardcast:{model}:risk:{patient}" for patient in patients))

    def answer(self, key: str) -> bytes | None:
        return self._call(self._redis.get, f"wardcast:{key}") or None

    def keep_answer(self, key: str, answer: bytes) -> None:
        self._call(self._redis.set, f"wardcast:{key}", answer, _ANSWER_LIFETIME)

    def _call(self, command: Callable[..., Any], *arguments: object) -> Any:
        if time.monotonic() < self._resting_until:
            return None
        try:
            result, self._failing = command(*arguments), False
        except Exception as error:
            _failures.inc()
            if isinstance(error, RedisTimeoutError):
                self._resting_until = time.monotonic() + _REST
            if not self._failing:
                log.warning("Redis failed with %s, so answers come from the store.", type(error).__name__)
            result, self._failing = None, True
        return result
