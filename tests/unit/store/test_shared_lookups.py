"""Concurrent requests share one look-up, and a failed look-up fails only its own requests."""

import asyncio

import pytest

from wardcast.store.caching.lookup_batching import LookupBatcher


def test_requests_share_a_look_up_but_never_one_that_has_begun():
    asked = []
    begun = asyncio.Event()
    go_on = asyncio.Event()

    async def find_all(keys):
        asked.append(keys)
        if (number := len(asked)) == 1:
            begun.set()
            await go_on.wait()
        return {key: number for key in keys if key != "nobody"}

    async def requests():
        gathering = LookupBatcher(find_all)
        hanging = [gathering.find(key) for key in ("a", "b", "a", "nobody")]
        await begun.wait()
        hanging.pop(1).cancel()
        later = await gathering.find("a")
        go_on.set()
        return await asyncio.gather(*hanging), later

    assert asyncio.run(requests()) == ([1, 1, None], 2)
    assert asked == [["a", "b", "nobody"], ["a"]]


def test_a_failed_look_up_fails_only_its_own_requests():
    async def numbers(keys):
        return {key: int(key) for key in keys}

    async def requests():
        gathering = LookupBatcher(numbers)
        with pytest.raises(ValueError, match="invalid literal"):
            await gathering.find("x")
        return await gathering.find("7")

    assert asyncio.run(requests()) == 7
