"""Counts what becomes of the resources in live events: for Prometheus, and in the store for the feeds page."""

import collections
from collections.abc import Iterable
from contextlib import AbstractContextManager
from threading import Lock

import msgspec
from prometheus_client import Counter

from ingest.items import Item, ignored_for, refusal_of
from ingest.survey import Survey
from wardcast.model.cards import shown
from wardcast.model.times import wall_time
from wardcast.service.periodic import every
from wardcast.store import intake
from wardcast.store.database import Store

_EVERY, _MOST_CODES = 2.0, 50
_resources = Counter("wardcast_resources", "Resources and messages in the events that were read", ["model", "result"])


class Tally:
    """Give the model's reader its `survey`."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._lock = store, name, Lock()
        self._results, self.survey = collections.Counter[str](), Survey()

    def count(self, items: Iterable[Item]) -> None:
        counts = collections.Counter(
            "refused" if refusal_of(i) else "ignored" if ignored_for(i) else "read" for i in items
        )
        for result in ("read", "ignored", "refused"):
            _resources.labels(self._name, result).inc(counts[result])
        with self._lock:
            self._results += counts

    def saving(self) -> AbstractContextManager[None]:
        return every(_EVERY, self._save, "The counts of events could not be stored.")

    def _save(self) -> None:
        with self._lock:
            results, self._results = self._results, collections.Counter()
        codes, units = self.survey.drained()
        counts = collections.Counter[tuple[intake.Kind, str]]({("result", what): n for what, n in results.items()})
        for one, n in codes.most_common(_MOST_CODES):
            counts["code", msgspec.json.encode([shown(text) for text in one]).decode()] += n
        for pair, n in units.most_common(_MOST_CODES):
            counts["unit", msgspec.json.encode([shown(text) for text in pair]).decode()] += n
        if counts:
            with self._store.write() as connection:
                intake.add(connection, self._name, wall_time(), counts)
