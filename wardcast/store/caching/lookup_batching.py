"""Makes one look-up for all the requests that are waiting in an event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Generic, TypeVar

_Found = TypeVar("_Found")
_LONGEST_WAIT = 0.005
"""Seconds for which a look-up in hand may hold up the next, so that one which hangs stops no others."""


class LookupBatcher(Generic[_Found]):
    """A request joins only a look-up that has yet to begin, so it sees all that was committed before it came."""

    def __init__(self, find_all: Callable[[Collection[str]], Awaitable[Mapping[str, _Found]]]) -> None:
        self._find_all, self._in_hand = find_all, set[asyncio.Future[Mapping[str, _Found]]]()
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
        self._in_hand.add(looking := asyncio.ensure_future(self._find_all(list(asked))))
        looking.add_done_callback(partial(self._end, asked))

    def _end(
        self, asked: Mapping[str, list[asyncio.Future[_Found | None]]], done: asyncio.Future[Mapping[str, _Found]]
    ) -> None:
        self._in_hand.remove(done)
        if done.cancelled():  # the loop is closing
            return
        for key, answers in asked.items():
            for answer in (one for one in answers if not one.cancelled()):
                if error := done.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(done.result().get(key))
        if self._next:
            self._next.cancel()
            self._begin()
