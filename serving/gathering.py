"""Makes one look-up, in a thread, for all the requests that are waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

_Found = TypeVar("_Found")
_LONGEST_WAIT = 0.005
"""Seconds for which a look-up in hand may hold up the next, so that one which hangs stops no others."""

_threads = ThreadPoolExecutor(8, "look-up")  # its own, so that slow routes cannot take them all


class Gathering(Generic[_Found]):
    """A request joins only a look-up that has yet to begin, so it sees all that was committed before it came."""

    def __init__(self, find_all: Callable[[Collection[str]], Mapping[str, _Found]]) -> None:
        self._find_all, self._in_hand = find_all, 0
        self._waiting = defaultdict[str, list[asyncio.Future[_Found | None]]](list)
        self._next: asyncio.Handle | None = None

    def find(self, key: str) -> asyncio.Future[_Found | None]:
        loop = asyncio.get_running_loop()
        self._waiting[key].append(answer := loop.create_future())
        if not self._next:
            self._next = loop.call_later(_LONGEST_WAIT, self._begin) if self._in_hand else loop.call_soon(self._begin)
        return answer

    def _begin(self) -> None:
        asked, self._waiting, self._next = self._waiting, defaultdict(list), None
        self._in_hand += 1
        looking = asyncio.get_running_loop().run_in_executor(_threads, self._find_all, list(asked))
        looking.add_done_callback(partial(self._end, asked))

    def _end(
        self, asked: Mapping[str, list[asyncio.Future[_Found | None]]], done: asyncio.Future[Mapping[str, _Found]]
    ) -> None:
        self._in_hand -= 1
        for key, answers in asked.items():
            for answer in (one for one in answers if not one.cancelled()):
                if error := done.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(done.result().get(key))
        if self._next:
            self._next.cancel()
            self._begin()
