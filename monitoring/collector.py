"""Reads the store and Kafka whenever Prometheus asks."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from monitoring.families import Families
from wardcast.errors import WardcastError
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.store.partitions import Topic

Ends = Callable[[], Mapping[Topic, list[int]]]
"""Asks Kafka for each partition's end offset."""


class StoreCollector(Collector):
    """A figure that cannot be read is left out, and `wardcast_server_up` says why."""

    def __init__(self, store: Store, stored: StoredModel, ends: Ends | None = None) -> None:
        self._store, self._stored, self._ends = store, stored, ends

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("wardcast_server_up", "Whether a server answered", labels=["server"])
        ends: Mapping[Topic, list[int]] = {}
        if self._ends:
            try:
                ends = self._ends()
            except WardcastError:
                up.add_metric(["kafka"], 0)
            else:
                up.add_metric(["kafka"], 1)
        try:
            with self._store.read() as connection:
                read = Families(connection, self._stored)
                found = [*read.pipeline(), *read.feeds(), *read.drift(), *(read.kafka(ends) if self._ends else ())]
        except SQLAlchemyError:
            up.add_metric(["store"], 0)
        else:
            up.add_metric(["store"], 1)
            yield from found
        yield up
