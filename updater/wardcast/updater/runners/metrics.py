"""What the updater tells Prometheus."""

from collections.abc import Sequence

from prometheus_client import Counter, Gauge, Histogram

from wardcast.records.events import NO_RECEIPT_TIME
from wardcast.records.resources import Resource
from wardcast.records.times import SECOND, wall_clock_time
from wardcast.updater.engine.core import Updater

_applied = Counter("wardcast_resources_applied", "Resources in the batches that this updater has committed")
_version = Gauge("wardcast_updater_model_version", "The version that this updater scores with", ["model"])
_delay = Histogram(
    "wardcast_event_to_risk_seconds",
    "Time from the receipt of a batch's oldest event to its commit",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600),
)


def record_commit_metrics(updater: Updater, arrivals: Sequence[Resource]) -> None:
    _applied.inc(len(arrivals))
    _version.labels(updater.stored_model.model.name).set(updater.version.number)
    if received := [
        arrival[0] for one in arrivals if (arrival := one.version.arrival) and arrival[0] > NO_RECEIPT_TIME
    ]:
        _delay.observe(max(0, wall_clock_time() - min(received)) / SECOND)
