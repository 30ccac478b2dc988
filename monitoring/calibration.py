"""Discrimination, calibration and drift of the recorded risks."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monitoring.predictions import Prediction
from wardcast.evaluation.drift import DriftDetector
from wardcast.evaluation.performance import Performance, performance
from wardcast.model.model import Model


@dataclass(frozen=True)
class Assessment:
    horizons: list[Performance]  # in the model's order
    drift_alarms: list[int]


def assess(model: Model, predictions: Iterable[Prediction]) -> Assessment:
    columns = [array("d") for _ in model.horizons]
    for row in predictions:
        if row.label:
            columns[row.column].extend((row.time, row.number, row.record.risks[row.column], *row.label))
    figures, alarms = [], []
    for (name, horizon), column in zip(model.horizons, columns, strict=True):
        table = np.array(column).reshape(-1, 5)
        figures.append(performance(*table[:, 2:].T))
        outcome = model.spec.outcomes[name]
        if horizon == outcome.horizons[0]:
            # Overlapping windows share one onset, and would count it as several surprises.
            apart = table[(table[:, 1] - model.spec.learning.from_slice) % max(1, horizon // model.layout.step) == 0]
            detector = DriftDetector()
            for time, _, risk, label, share in apart[np.argsort(apart[:, 0], kind="stable")].tolist():
                if detector.update(risk * share, int(label)):
                    alarms.append(int(time) + horizon + outcome.label_lag)
    return Assessment(figures, sorted(alarms))
