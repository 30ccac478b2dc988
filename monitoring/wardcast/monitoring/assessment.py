"""Discrimination, calibration and drift of the recorded risks."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wardcast.evaluation.drift import DriftDetector
from wardcast.evaluation.performance import PerformanceMetrics, measure_performance
from wardcast.monitoring.predictions import RecordedPrediction
from wardcast.scoring.alert_burden import AlertBurdenAccumulator, AlertBurdenReport
from wardcast.scoring.status import RiskStatusCode
from wardcast.versions.model import Model


@dataclass(frozen=True)
class PredictionAssessment:
    horizons: list[PerformanceMetrics]  # in the model's order
    drift_alarms: list[int]
    alerts: list[AlertBurdenReport]


def assess_predictions(model: Model, predictions: Iterable[RecordedPrediction], now: int) -> PredictionAssessment:
    """Judge recorded risks by their labels. An episode with a dated outcome also stands for those with undated ones."""
    columns, findings = [array("d") for _ in model.horizons], [bytearray() for _ in model.horizons]
    # Overlapping windows share one onset, and would count it as several surprises.
    apart = [
        max(1, horizon // model.layout.step) if horizon == model.spec.outcomes[name].horizons[0] else 0
        for name, horizon in model.horizons
    ]
    tallies = {model.alert_column(name): AlertBurdenAccumulator(model, name, now) for name in model.spec.outcomes}
    outcomes = [list(model.spec.outcomes).index(name) for name, _ in model.horizons]
    for row in predictions:
        if tally := tallies.get(row.horizon_index):
            tally.add(
                row.episode,
                row.time,
                row.prediction_log.risks[row.horizon_index] if row.prediction_log.status == RiskStatusCode.OK else None,
            )
        if row.label:
            fed = (
                apart[row.horizon_index]
                and (row.slice_number - model.spec.learning.from_slice) % apart[row.horizon_index] == 0
            )
            (label, share), risk = row.label, row.prediction_log.risks[row.horizon_index]
            weight = share * row.onset_weight if row.episode.has_outcome(outcomes[row.horizon_index]) else share
            columns[row.horizon_index].extend((row.time, fed, risk, label, weight, share / row.onset_weight))
            if fed:
                findings[row.horizon_index] += row.prediction_log.findings
    figures, alarms = [], []
    for (name, horizon), column, found in zip(model.horizons, columns, findings, strict=True):
        table = np.array(column).reshape(-1, 6)
        figures.append(measure_performance(*table[:, 2:5].T))
        order = (table := table[table[:, 1] > 0])[:, 0].argsort(kind="stable")
        times, _, risks, labels, _, seen_shares = table[order].T
        members = model.discretiser.subgroup_membership(
            np.frombuffer(found, np.int8).reshape(-1, len(model.spec.nodes))[order]
        )
        raised = DriftDetector(members.shape[1]).update(risks * seen_shares, labels, members)
        alarms += [int(times[alarm.row]) + horizon + model.spec.outcomes[name].label_lag for alarm in raised]
    return PredictionAssessment(figures, sorted(alarms), [tally.report() for tally in tallies.values()])
