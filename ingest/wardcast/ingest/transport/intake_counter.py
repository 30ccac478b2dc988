"""Counts what becomes of the resources in live events: for Prometheus, and in the store for the feeds page."""

import collections
from collections.abc import Iterable
from contextlib import AbstractContextManager
from threading import Lock

import msgspec
from prometheus_client import Counter

from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.times import wall_clock_time
from wardcast.scoring.patient_banner import join_display_text
from wardcast.service.background.periodic import run_periodically
from wardcast.store.database import Store
from wardcast.store.feeds import intake_counts

_EVERY, _MOST_CODES = 2.0, 50
_resources = Counter("wardcast_resources", "Resources and messages in the events that were read", ["model", "result"])


class IntakeCounter:
    """Give the model's reader its `survey`."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._lock = store, name, Lock()
        self._results, self.survey = collections.Counter[str](), MappingSurvey()

    def count_items(self, items: Iterable[EventItem]) -> None:
        counts = collections.Counter(
            "refused" if refusal_of(i) else "ignored" if ignored_reason_of(i) else "read" for i in items
        )
        for result in ("read", "ignored", "refused"):
            _resources.labels(self._name, result).inc(counts[result])
        with self._lock:
            self._results += counts

    def save_in_background(self) -> AbstractContextManager[None]:
        return run_periodically(_EVERY, self._save, "The counts of events could not be stored.")

    def _save(self) -> None:
        with self._lock:
            results, self._results = self._results, collections.Counter()
        codes, units = self.survey.drain()
        counts = collections.Counter[tuple[intake_counts.IntakeCountKind, str]](
            {("result", what): n for what, n in results.items()}
        )
        for one, n in codes.most_common(_MOST_CODES):
            counts["code", msgspec.json.encode([join_display_text(text) for text in one]).decode()] += n
        for pair, n in units.most_common(_MOST_CODES):
            counts["unit", msgspec.json.encode([join_display_text(text) for text in pair]).decode()] += n
        if counts:
            with self._store.write() as connection:
                intake_counts.add(connection, self._name, wall_clock_time(), counts)
