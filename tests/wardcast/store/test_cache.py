import asyncio
import os
import signal
import time
from contextlib import closing
from uuid import uuid4

import pytest
from prometheus_client import REGISTRY

from wardcast.model.risk import Risk
from wardcast.model.status import Grounds, Status
from wardcast.store.cache import LIFETIME, LocalCache
from wardcast.store.patients import Settled
from wardcast.store.redis_cache import RedisCache


def written(commit, patients="p"):
    return [Settled(patient, commit, Risk(commit, None, Grounds(Status.OK), ())) for patient in patients]


def versions(cache, model):
    async def polled():
        try:
            return [await cache.poll(model, patient) for patient in "opqrs"]
        finally:
            await cache.end_polls()

    risks = asyncio.run(polled())
    assert risks == [cache.risk(model, patient) for patient in "opqrs"]
    return {patient: risk.version for patient, risk in zip("opqrs", risks, strict=True) if risk}


def an_older_write_never_replaces_a_newer(cache):
    model = uuid4().hex
    cache.keep_risks(model, written(10), cache.now() - LIFETIME + 1)
    cache.keep_risks(model, written(9), cache.now())
    assert (versions(cache, model), versions(cache, "another model")) == ({"p": 10}, {})
    time.sleep(1)
    assert versions(cache, model) == {}
    cache.keep_risks(model, written(9), cache.now() - LIFETIME - 1)  # from a writer that had frozen
    assert versions(cache, model) == {}
    cache.keep_answer(model, b"answer")
    assert (cache.answer(model), cache.answer("another")) == (b"answer", None)


def only_a_risk_that_is_still_current_is_renewed(cache):
    model = uuid4().hex
    cache.keep_risks(model, written(10, "pqrs"), cache.now() - LIFETIME + 1)
    cache.forget(model, ["r"])
    cache.renew(model, {"o": 10, "p": 10, "q": 11, "r": 10}, cache.now())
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
