"""Judges all the risks that a store has recorded, for the report of `wardcast replay`.

It gives discrimination and calibration at each horizon, and the burden of each outcome's alert. Drift is watched by
`drift_monitor.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wardcast.evaluation.performance import PerformanceMetrics, measure_performance
from wardcast.monitoring.predictions import RecordedPredictions
from wardcast.records.times import ALWAYS
from wardcast.scoring.alert_burden import AlertBurdenAccumulator, AlertBurdenReport
from wardcast.versions.model import Model


@dataclass(frozen=True)
class PredictionAssessment:
    """How good the recorded risks were at each of the model's horizons, and what each outcome's alert would cost."""

    horizons: list[PerformanceMetrics]
    alerts: list[AlertBurdenReport]


def assess_predictions(model: Model, chunks: Iterable[RecordedPredictions], now: int) -> PredictionAssessment:
    """Compare recorded risks with their labels, and simulate the alerts that they would have raised."""
    burdens = [AlertBurdenAccumulator(model, name, now) for name in model.spec.outcomes]
    labelled_parts = [[np.empty((3, 0))] for _ in model.horizons]  # risks, labels and sample weights
    for chunk in chunks:
        for burden in burdens:
            add_to_burden(burden, chunk)
        for index, horizon in enumerate(chunk.horizons):
            columns = np.stack([chunk.slices["risks"][:, index], horizon.labels, horizon.sample_weights])
            labelled_parts[index].append(columns[:, horizon.has_label])
    performance = [measure_performance(*np.hstack(parts)) for parts in labelled_parts]
    return PredictionAssessment(performance, [burden.report() for burden in burdens])


def add_to_burden(burden: AlertBurdenAccumulator, chunk: RecordedPredictions, since: int = ALWAYS) -> None:
    """Give an alert's accumulator the risks that it watches, of the slices that end from `since` on."""
    is_watched = chunk.horizons[burden.risk_column].is_predicted & (chunk.episode_rows.times >= since)
    burden.add(chunk.episode_rows.select(is_watched), chunk.find_shown_risks(burden.risk_column)[is_watched])
