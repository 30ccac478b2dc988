"""Reads the store and Kafka whenever Prometheus asks."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from wardcast.errors import WardcastError
from wardcast.monitoring.metric_families import ModelMetrics
from wardcast.store.database import Store
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry.models import StoredModel

EndOffsetsReader = Callable[[], Mapping[TopicKind, list[int]]]
"""Asks Kafka for each partition's end offset."""


class StoreCollector(Collector):
    """A figure that cannot be read is left out, and `wardcast_server_up` says why."""

    def __init__(
        self, store: Store, watched: Callable[[], Sequence[StoredModel]], ends: EndOffsetsReader | None = None
    ) -> None:
        self._store, self._watched, self._ends = store, watched, ends

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("wardcast_server_up", "Whether a server answered", labels=["server"])
        ends: Mapping[TopicKind, list[int]] = {}
        if self._ends:
            try:
                ends = self._ends()
            except WardcastError:
                up.add_metric(["kafka"], 0)
            else:
                up.add_metric(["kafka"], 1)
        try:
            with self._store.read() as connection:
                found: dict[str, Metric] = {}
                for read in (ModelMetrics(connection, stored) for stored in self._watched()):
                    for family in (
                        *read.collect_pipeline(),
                        *read.collect_feeds(),
                        *read.collect_drift(),
                        *(read.collect_kafka(ends) if self._ends else ()),
                    ):
                        if found.setdefault(family.name, family) is not family:
                            found[family.name].samples += family.samples
        except SQLAlchemyError:
            up.add_metric(["store"], 0)
        else:
            up.add_metric(["store"], 1)
            yield from found.values()
        yield up
