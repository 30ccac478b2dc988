"""Counts how many live resources and messages were read, ignored and refused, and which codes and units were unknown.

The totals go to Prometheus. They also go to the store, with the codes, the units and each variable's results, for the
feeds page to show.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from threading import Lock

import msgspec
import numpy as np
import prometheus_client

from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import EventItem, ignored_reason_of, refusal_of, resources_of
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.records.facts import base_variable_name
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import HOUR, wall_clock_time
from wardcast.scoring.patient_banner import join_display_text
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log_failure
from wardcast.store.database import Store
from wardcast.store.feeds import arrivals, intake_counts

_SAVE_INTERVAL_SECONDS = 2.0
_SAVE_FAILURE = "The counts of events could not be stored."
_MAX_SAVED_PER_KIND = 500
"""Each save keeps only this many of the commonest unmapped codes, and as many unknown units."""
_RESOURCES_METRIC = prometheus_client.Counter(
    "wardcast_resources", "Resources and messages in the events that were read", ["model", "result"]
)
_ECHOES_METRIC = prometheus_client.Counter(
    "wardcast_write_back_echoes", "Results that were ignored because Wardcast itself had written them", ["model"]
)


class IntakeCounter:
    """Keeps one model's counts in memory between saves.

    The `reader` must have a *survey*, in which it tallies unknown codes and units. A code that another of
    `all_readers` binds is not saved as unmapped, since there is nothing about it to mend.
    """

    def __init__(self, store: Store, reader: EventReader, all_readers: Sequence[EventReader]) -> None:
        self._store = store
        self._model_name = reader.layout.spec.name
        self._survey = reader.survey or MappingSurvey()
        self.use_readers(all_readers)
        variables = reader.layout.spec.variables
        self._observed_variables = {name for name, variable in variables.items() if variable.resource == "Observation"}
        self._metric_by_result = {
            result: _RESOURCES_METRIC.labels(self._model_name, result) for result in ("read", "ignored", "refused")
        }
        self._unsaved_results = Counter[str]()
        self._unsaved_arrivals = Counter[tuple[str, int]]()  # by variable and hour
        self._results_lock = Lock()

    def use_readers(self, all_readers: Sequence[EventReader]) -> None:
        """Take the models' readers, at the start and whenever the site file is reloaded."""
        self._other_readers = [other for other in all_readers if other.layout.spec.name != self._model_name]

    def count_items(self, items: Sequence[EventItem], columns: Sequence[ResourceBatch] = ()) -> None:
        """Count each item as read, ignored or refused, and each variable's results in them.

        `columns` are further items, each of which was read as one plain resource, or was ignored and left a tombstone.
        """
        new_arrivals = list(self._list_arrivals(items))
        counts = Counter(map(_classify, items))
        for batch in columns:
            plain = batch.select(batch.is_plain)
            if plain:
                new_arrivals += self._list_plain_arrivals(plain)
            counts += Counter(read=len(plain), ignored=len(batch) - len(plain))
        for result, count in counts.items():
            self._metric_by_result[result].inc(count)
        with self._results_lock:
            self._unsaved_results.update(counts)
            self._unsaved_arrivals.update(new_arrivals)

    def _list_arrivals(self, items: Iterable[EventItem]) -> Iterator[tuple[str, int]]:
        """Yield the variable and hour of each result. A device's series is one result, however many facts it gives."""
        for item in items:
            for resource in resources_of(item):
                hour_by_variable = {base_variable_name(fact.variable): fact.known // HOUR for fact in resource.facts}
                for variable, hour in hour_by_variable.items():
                    if variable in self._observed_variables:
                        yield variable, hour

    def _list_plain_arrivals(self, plain: ResourceBatch) -> list[tuple[str, int]]:
        """Return the variable and hour of each result."""
        names = [base_variable_name(name) for name in plain.variable_names]
        is_observed = np.array([name in self._observed_variables for name in names])
        rows = plain.rows[is_observed[plain.rows["variable"]]]
        variables = map(names.__getitem__, rows["variable"].tolist())
        return list(zip(variables, (rows["known"] // HOUR).tolist(), strict=True))

    @contextmanager
    def save_in_background(self) -> Iterator[None]:
        """Add the new counts to the store every two seconds while the block lasts, and once more as it ends."""
        with run_periodically(_SAVE_INTERVAL_SECONDS, self._save, _SAVE_FAILURE):
            yield
        try:
            self._save()
        except Exception as error:
            log_failure(_SAVE_FAILURE, error)

    def _save(self) -> None:
        """Add what has been counted since the last save to the store, and start again from zero."""
        with self._results_lock:
            results = self._unsaved_results
            new_arrivals = self._unsaved_arrivals
            self._unsaved_results = Counter()
            self._unsaved_arrivals = Counter()
        _ECHOES_METRIC.labels(self._model_name).inc(self._survey.echo_count)
        unmapped_codes, unknown_units = self._survey.drain()

        counts = Counter[tuple[intake_counts.IntakeCountKind, str]]()
        for result, count in results.items():
            counts["result", result] = count
        bound_by_none = (
            (code, count)
            for code, count in unmapped_codes.most_common()
            if not any(reader.binds(code) for reader in self._other_readers)
        )
        for code, count in islice(bound_by_none, _MAX_SAVED_PER_KIND):
            counts["code", _to_json_label(code)] += count
        for variable_and_unit, count in unknown_units.most_common(_MAX_SAVED_PER_KIND):
            counts["unit", _to_json_label(variable_and_unit)] += count
        if not counts:
            return
        try:
            with self._store.write() as connection:
                intake_counts.add(connection, self._model_name, wall_clock_time(), counts)
                arrivals.add(connection, self._model_name, new_arrivals)
        except Exception:
            with self._results_lock:  # for the next save, or else a store's outage would look like a feed's
                self._unsaved_results += results
                self._unsaved_arrivals += new_arrivals
            raise


def _classify(item: EventItem) -> str:
    if refusal_of(item):
        return "refused"
    return "ignored" if ignored_reason_of(item) else "read"


def _to_json_label(texts: Iterable[str]) -> str:
    """Return a sender's texts, each tidied for display, as a JSON array."""
    return msgspec.json.encode([join_display_text(text) for text in texts]).decode()
