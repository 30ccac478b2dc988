"""The risk cache keeps the same rules in process and in Redis, and survives a Redis that hangs."""

import asyncio
import os
import signal
import time
from contextlib import closing
from uuid import uuid4

import pytest
from prometheus_client import REGISTRY

from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatus, RiskStatusCode
from wardcast.store.caching.cache import RISK_TTL_SECONDS, LocalCache
from wardcast.store.caching.redis_cache import RedisCache
from wardcast.store.records.patients import PatientState


def written(commit, patients="p"):
    return [
        PatientState(patient, commit, CurrentRisk(commit, None, RiskStatus(RiskStatusCode.OK), ()))
        for patient in patients
    ]


def versions(cache, model):
    async def polled():
        try:
            return [await cache.get_risk_async(model, patient) for patient in "opqrs"]
        finally:
            await cache.close_async()

    risks = asyncio.run(polled())
    assert risks == [cache.get_risk(model, patient) for patient in "opqrs"]
    return {patient: risk.version for patient, risk in zip("opqrs", risks, strict=True) if risk}


def an_older_write_never_replaces_a_newer(cache):
    model = uuid4().hex
    cache.put_risks(model, written(10), cache.now() - RISK_TTL_SECONDS + 1)
    cache.put_risks(model, written(9), cache.now())
    assert (versions(cache, model), versions(cache, "another model")) == ({"p": 10}, {})
    time.sleep(1)
    assert versions(cache, model) == {}
    cache.put_risks(model, written(9), cache.now() - RISK_TTL_SECONDS - 1)  # from a writer that had frozen
    assert versions(cache, model) == {}
    cache.put_answer(model, b"answer")
    assert (cache.get_answer(model), cache.get_answer("another")) == (b"answer", None)


def only_a_risk_that_is_still_current_is_renewed(cache):
    model = uuid4().hex
    cache.put_risks(model, written(10, "pqrs"), cache.now() - RISK_TTL_SECONDS + 1)
    cache.evict_risks(model, ["r"])
    cache.renew_risks(model, {"o": 10, "p": 10, "q": 11, "r": 10}, cache.now())
    time.sleep(1)
    assert versions(cache, model) == {"p": 10}


RULES = pytest.mark.parametrize(
    "rule", [an_older_write_never_replaces_a_newer, only_a_risk_that_is_still_current_is_renewed]
)


@RULES
def test_in_process(rule):
    rule(LocalCache())


@RULES
def test_in_redis(stack, rule):
    with closing(RedisCache(stack.redis.url)) as cache:
        rule(cache)


def test_a_redis_that_hangs_is_waited_for_once(stack, caplog):
    with closing(RedisCache(stack.redis.url)) as cache:
        os.kill(stack.redis.pid(), signal.SIGSTOP)
        try:
            failures = REGISTRY.get_sample_value("wardcast_cache_failures_total")
            assert [versions(cache, "m") for _ in range(20)] == [{}] * 20
        finally:
            os.kill(stack.redis.pid(), signal.SIGCONT)
    assert REGISTRY.get_sample_value("wardcast_cache_failures_total") == failures + 1
    assert "TimeoutError" in caplog.text
