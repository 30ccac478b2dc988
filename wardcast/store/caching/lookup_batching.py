"""Batches concurrent look-ups into one query.

`RiskRepository` uses it to read from the database, in one round trip, the patients' risks that were not in the cache.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_MAX_WAIT_SECONDS = 0.005
"""How long a running look-up may hold up the next, so that one which hangs stops no others."""


class LookupBatcher(Generic[_Value]):
    """Gathers requests for single keys into calls of `find_all`, which returns the values of the keys that have one.

    A request joins only a look-up that has yet to begin, so it sees all that was committed before it came.
    """

    def __init__(self, find_all: Callable[[Collection[str]], Awaitable[Mapping[str, _Value]]]) -> None:
        self._find_all = find_all
        self._running_lookups = set[asyncio.Future[Mapping[str, _Value]]]()
        self._waiting_requests = defaultdict[str, list[asyncio.Future[_Value | None]]](list)
        self._scheduled_start: asyncio.Handle | None = None

    def find(self, key: str) -> asyncio.Future[_Value | None]:
        """Return a future for a key's value, which is None if it has none."""
        loop = asyncio.get_running_loop()
        request = loop.create_future()
        self._waiting_requests[key].append(request)
        if not self._scheduled_start:
            if self._running_lookups:
                self._scheduled_start = loop.call_later(_MAX_WAIT_SECONDS, self._start_lookup)
            else:
                self._scheduled_start = loop.call_soon(self._start_lookup)
        return request

    def _start_lookup(self) -> None:
        requests_by_key = self._waiting_requests
        self._waiting_requests = defaultdict(list)
        self._scheduled_start = None
        lookup = asyncio.ensure_future(self._find_all(list(requests_by_key)))
        self._running_lookups.add(lookup)
        lookup.add_done_callback(partial(self._answer_requests, requests_by_key))

    def _answer_requests(
        self,
        requests_by_key: Mapping[str, list[asyncio.Future[_Value | None]]],
        lookup: asyncio.Future[Mapping[str, _Value]],
    ) -> None:
        """Pass a finished look-up's result or error to its requests, and start at once on any that have come since."""
        self._running_lookups.remove(lookup)
        if lookup.cancelled():  # the loop is closing
            return
        for key, requests in requests_by_key.items():
            for request in requests:
                if request.cancelled():
                    continue
                if error := lookup.exception():
                    request.set_exception(error)
                else:
                    request.set_result(lookup.result().get(key))
        if self._scheduled_start:
            self._scheduled_start.cancel()
            self._start_lookup()
