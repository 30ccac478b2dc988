"""The Prometheus metrics that the live writer and the Kafka consumer record after each commit."""

from prometheus_client import Counter, Gauge, Histogram

from wardcast.records.events import NO_RECEIPT_TIME
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import SECOND, wall_clock_time
from wardcast.updater.engine.core import Updater

_resources_applied = Counter("wardcast_resources_applied", "Resources in the batches that this updater has committed")
_model_version = Gauge("wardcast_updater_model_version", "The version that this updater scores with", ["model"])
_event_to_risk_seconds = Histogram(
    "wardcast_event_to_risk_seconds",
    "Time from the receipt of a batch's oldest event to its commit",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600),
)


def record_commit_metrics(updater: Updater, arrivals: ResourceBatch) -> None:
    """Record how many resources a committed batch had, the version in use, and how long its oldest event waited."""
    _resources_applied.inc(len(arrivals))
    _model_version.labels(updater.stored_model.model.name).set(updater.version.number)
    # An arrival starts with the time of receipt. A resource that was read from a file has none.
    receipt_times = arrivals.rows["arrival"][:, 0].tolist()
    receipt_times += [resource.version.arrival[0] for resource in arrivals.others if resource.version.arrival]
    oldest = min((time for time in receipt_times if time > NO_RECEIPT_TIME), default=None)
    if oldest is not None:
        _event_to_risk_seconds.observe(max(0, wall_clock_time() - oldest) / SECOND)
