import os
import signal
import time
from contextlib import closing
from uuid import uuid4

from prometheus_client import REGISTRY

from wardcast.model.risk import Risk
from wardcast.model.status import Grounds, Status
from wardcast.store.cache import LIFETIME, LocalCache
from wardcast.store.patients import Settled
from wardcast.store.redis_cache import RedisCache


def written(commit):
    return [Settled("p", commit, Risk(commit, None, Grounds(Status.OK), ()))]


def assert_keeps_the_latest(cache):
    model = uuid4().hex
    cache.keep_risks(model, written(10), cache.now() - LIFETIME + 1)
    cache.keep_risks(model, written(9), cache.now())
    assert (cache.risk(model, "p").version, cache.risk("another model", "p")) == (10, None)
    time.sleep(1)
    assert cache.risk(model, "p") is None
    cache.keep_risks(model, written(9), cache.now() - LIFETIME - 1)  # from a writer that had frozen
    assert cache.risk(model, "p") is None
    cache.keep_answer(model, b"answer")
    assert (cache.answer(model), cache.answer("another")) == (b"answer", None)


def test_in_process_an_older_write_never_replaces_a_newer():
    assert_keeps_the_latest(LocalCache())


def test_in_redis_an_older_write_never_replaces_a_newer(stack):
    with closing(RedisCache(stack.redis.url)) as cache:
        assert_keeps_the_latest(cache)


def test_a_redis_that_hangs_is_waited_for_once(stack, caplog):
    with closing(RedisCache(stack.redis.url)) as cache:
        os.kill(stack.redis.pid(), signal.SIGSTOP)
        try:
            failures = REGISTRY.get_sample_value("wardcast_cache_failures_total")
            assert [cache.risk("m", "p") for _ in range(20)] == [None] * 20
        finally:
            os.kill(stack.redis.pid(), signal.SIGCONT)
    assert REGISTRY.get_sample_value("wardcast_cache_failures_total") == failures + 1
    assert "TimeoutError" in caplog.text
