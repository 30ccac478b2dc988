"""The metrics that are read from the store. Every label's values come from the model file, so they are bounded."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import Connection

from wardcast.monitoring.drift import build_drift_report
from wardcast.records.times import ALWAYS, SECOND
from wardcast.store.alerting import alerts
from wardcast.store.feeds import dead_letters, outages, partitions
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.learning import holds
from wardcast.store.learning.jobs import RelearningStage
from wardcast.store.registry import decisions, models
from wardcast.store.registry.models import StoredModel

ValuesByLabels = Mapping[tuple[str, ...], float | None]
_FIGURES = {
    "observed_expected": ("observed_expected_ratio", "Onsets over the sum of the risks"),
    "slope": ("slope", "The calibration slope"),
    "brier": ("brier_score", "The Brier score"),
    "auroc": ("auroc", "The area under the ROC curve"),
    "slices": ("predictions", "Predictions in the window"),
    "positives": ("onsets", "Onsets in the window"),
}


class ModelMetrics:
    def __init__(self, connection: Connection, stored: StoredModel) -> None:
        self._connection, self._stored, self._own = connection, stored, stored.id

    def _gauge(self, name: str, text: str, values: ValuesByLabels | float, *labels: str) -> Metric:
        family = GaugeMetricFamily(f"wardcast_{name}", text, labels=["model", *labels])
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            if value is not None:
                family.add_metric([self._stored.model.name, *key], value)
        return family

    def collect_pipeline(self) -> Iterator[Metric]:
        connection, gauge = self._connection, self._gauge
        reached = models.load_progress(connection, self._own)
        yield gauge("model_version", "The newest model version", reached.version)
        yield gauge("dead_letters", "Refused events that are kept", dead_letters.count(connection, self._own))
        yield gauge("alerts_on", "Whether bedside alerts are turned on", reached.alerting)
        states = Counter[str](one.state for one in alerts.list_active(connection, self._stored.model.name))
        standing: ValuesByLabels = {(own,): states[own] for own in ("open", "acknowledged", "snoozed", "dismissed")}
        yield gauge("alerts_standing", "Bedside alerts that have not cleared", standing, "state")
        if reached.clock != ALWAYS:
            yield gauge("clock_timestamp_seconds", "The model's clock", reached.clock / SECOND)

    def collect_kafka(self, ends: Mapping[TopicKind, list[int]]) -> Iterator[Metric]:
        applied = max(0, models.load_progress(self._connection, self._own).applied) / SECOND
        text = "Every event that Kafka received before this time is in the risks"
        yield self._gauge("applied_timestamp_seconds", text, applied)
        lags: dict[tuple[str, ...], float] = {}
        for topic, offsets in ends.items():
            rows = partitions.load_for_topic(self._connection, self._own, topic)
            lags[topic.value,] = sum(max(0, end - row.position) for row, end in zip(rows, offsets, strict=False))
        yield self._gauge("consumer_lag_messages", "Messages that wait to be taken", lags, "topic")

    def collect_feeds(self) -> Iterator[Metric]:
        connection, model = self._connection, self._stored.model
        held = {hold.outcome for hold in holds.list_active(connection, self._own)}
        holding: ValuesByLabels = {(name,): name in held for name in model.spec.outcomes}
        yield self._gauge("lessons_held", "Whether an outcome's lessons are held", holding, "outcome")
        broken = {(e.outage.variable, e.outage.kind) for e in outages.list_faults(connection, self._own) if e.is_open}
        states: ValuesByLabels = {
            (v, k): (v, k) in broken for v in model.layout.watched_variables for k in ("silent", "shifted")
        }
        yield self._gauge("feed_broken", "Whether a variable is silent or shifted", states, "variable", "kind")
        if tallies := outages.load_hourly_counts(connection, self._own, hours=1):
            [hour] = tallies.values()
            measured = zip(model.layout.watched_variables, hour.states.sum(axis=1), strict=True)
            shares: ValuesByLabels = {(variable,): count / hour.slices for variable, count in measured if hour.slices}
            yield self._gauge("feed_measured_ratio", "The share of an hour's slices with a value", shares, "variable")

    def collect_drift(self) -> Iterator[Metric]:
        drift, gauge = build_drift_report(self._connection, self._stored), self._gauge
        labels = ("outcome", "copy", "subgroup")
        rows = {(one.outcome, one.copy, one.subgroup): one for one in drift.calibration}
        for field, (name, text) in _FIGURES.items():
            yield gauge(f"calibration_{name}", text, {key: getattr(one, field) for key, one in rows.items()}, *labels)
        for i, (name, text) in enumerate([("predicted", "The mean risk"), ("observed", "The observed rate")]):
            bins: ValuesByLabels = {
                (*key, f"{n:02}"): pair[i] for key, one in rows.items() for n, pair in enumerate(one.reliability, 1)
            }
            yield gauge(f"reliability_{name}_ratio", f"{text} in each tenth of the risks", bins, *labels, "bin")
        evidence: ValuesByLabels = {key: one.towards_alarm for key, one in rows.items()}
        yield gauge("drift_evidence_ratio", "The detector's evidence over its threshold", evidence, *labels)
        yield gauge("drift_alarms_open", "Alarms that no relearning has answered", drift.open_alarms)
        yield gauge("learning_paused", "Whether an operator has paused learning", drift.paused)
        stages: ValuesByLabels = {
            (s.value,): bool(drift.job and drift.job["stage"] == s)
            for s in RelearningStage
            if s != RelearningStage.ENDED
        }
        yield gauge("relearning_stage", "Whether a relearning job is at this stage", stages, "stage")
        counted = CounterMetricFamily("wardcast_decisions", "Entries in the record", labels=["model", "kind"])
        for kind, count in decisions.count_by_kind(self._connection, self._own).items():
            counted.add_metric([drift.model, kind.value], count)
        yield counted
