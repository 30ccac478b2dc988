"""The state of the pipeline, read from the store and Kafka whenever Prometheus asks."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from wardcast.errors import WardcastError
from wardcast.model.times import ALWAYS, SECOND
from wardcast.store import dead_letters, holds, models, partitions
from wardcast.store.database import Store
from wardcast.store.models import StoredModel
from wardcast.store.partitions import Topic

Ends = Callable[[], Mapping[Topic, list[int]]]
"""Asks Kafka for each partition's end offset."""


class PipelineCollector(Collector):
    """A figure that cannot be read is left out, and `wardcast_server_up` says why."""

    def __init__(self, store: Store, stored: StoredModel, ends: Ends | None = None) -> None:
        self._store, self._stored, self._ends = store, stored, ends

    def describe(self) -> list[GaugeMetricFamily]:
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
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
            yield from list(self._from_store(ends))
        except SQLAlchemyError:
            up.add_metric(["store"], 0)
        else:
            up.add_metric(["store"], 1)
        yield up

    def _from_store(self, ends: Mapping[Topic, list[int]]) -> Iterator[GaugeMetricFamily]:
        own, model = self._stored.id, self._stored.model

        def gauge(name: str, text: str, values: Mapping[tuple[str, ...], float], *labels: str) -> GaugeMetricFamily:
            family = GaugeMetricFamily(f"wardcast_{name}", text, labels=["model", *labels])
            for key, value in values.items():
                family.add_metric([model.name, *key], value)
            return family

        with self._store.read() as connection:
            clock, applied, version = models.reached(connection, own)
            held = {hold.outcome for hold in holds.standing(connection, own)}
            letters = dead_letters.count(connection, own)
            lags: dict[tuple[str, ...], float] = {
                (topic.value,): sum(
                    max(0, end - row.position)
                    for row, end in zip(partitions.of_topic(connection, own, topic), offsets, strict=False)
                )
                for topic, offsets in ends.items()
            }
        yield gauge("model_version", "The newest model version", {(): version})
        yield gauge("dead_letters", "Refused events that are kept", {(): letters})
        holding: dict[tuple[str, ...], float] = {(name,): name in held for name in model.spec.outcomes}
        yield gauge("lessons_held", "Whether an outcome's lessons are held", holding, "outcome")
        if clock != ALWAYS:
            yield gauge("clock_timestamp_seconds", "The model's clock", {(): clock / SECOND})
        if self._ends:
            text = "Every event that Kafka received before this time is in the risks"
            yield gauge("applied_timestamp_seconds", text, {(): max(0, applied) / SECOND})
            yield gauge("consumer_lag_messages", "Messages that wait to be taken", lags, "topic")
