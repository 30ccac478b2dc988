"""Discrimination, calibration and drift of the recorded risks."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monitoring.predictions import Prediction
from wardcast.evaluation.drift import DriftDetector
from wardcast.evaluation.performance import Performance, performance
from wardcast.model.burden import AlertReport, AlertTally
from wardcast.model.model import Model
from wardcast.model.status import Status


@dataclass(frozen=True)
class Assessment:
    horizons: list[Performance]  # in the model's order
    drift_alarms: list[int]
    alerts: list[AlertReport]


def assess(model: Model, predictions: Iterable[Prediction], now: int) -> Assessment:
    columns, findings = [array("d") for _ in model.horizons], [bytearray() for _ in model.horizons]
    # Overlapping windows share one onset, and would count it as several surprises.
    apart = [
        max(1, horizon // model.layout.step) if horizon == model.spec.outcomes[name].horizons[0] else 0
        for name, horizon in model.horizons
    ]
    tallies = {model.alert_column(name): AlertTally(model, name, now) for name in model.spec.outcomes}
    for row in predictions:
        if tally := tallies.get(row.column):
            tally.add(row.episode, row.time, row.record.risks[row.column] if row.record.status == Status.OK else None)
        if row.label:
            fed = apart[row.column] and (row.number - model.spec.learning.from_slice) % apart[row.column] == 0
            columns[row.column].extend((row.time, fed, row.record.risks[row.column], *row.label))
            if fed:
                findings[row.column] += row.record.findings
    figures, alarms = [], []
    for (name, horizon), column, found in zip(model.horizons, columns, findings, strict=True):
        table = np.array(column).reshape(-1, 5)
        figures.append(performance(*table[:, 2:].T))
        order = (table := table[table[:, 1] > 0])[:, 0].argsort(kind="stable")
        times, _, risks, labels, shares = table[order].T
        members = model.state_map.members(np.frombuffer(found, np.int8).reshape(-1, len(model.spec.nodes))[order])
        raised = DriftDetector(members.shape[1]).feed(risks * shares, labels, members)
        alarms += [int(times[alarm.row]) + horizon + model.spec.outcomes[name].label_lag for alarm in raised]
    return Assessment(figures, sorted(alarms), [tally.report() for tally in tallies.values()])
