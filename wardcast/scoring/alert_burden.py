"""Gathers an outcome's slices, to judge its alert at each threshold."""

from array import array
from dataclasses import dataclass
from math import inf, nan

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation import alerts
from wardcast.features.episodes import Episode
from wardcast.records.times import format_duration
from wardcast.spec.schema import AlertSpec, OutcomeSpec
from wardcast.versions.model import Model


@dataclass(frozen=True)
class AlertBurdenReport:
    outcome: str
    horizon: str
    window: str
    threshold: float | None  # the model file's or, for a budget, the one that meets it in this data
    thresholds: list[alerts.AlertBurden]
    every_slice: bool = True  # false if each episode was scored once, which gives no lead time


def alert_rule_for(outcome: OutcomeSpec) -> alerts.AlertPolicy:
    """Return an outcome's alert rule. Unless it has a window of its own, an alert is judged at its risk's horizon."""
    rule = outcome.alert or AlertSpec()
    return alerts.AlertPolicy(rule.clear_below, rule.quiet, rule.window or rule.horizon or outcome.horizons[0])


def build_alert_report(
    model: Model, name: str, course: alerts.RiskSeries, waits: Floats, seen_shares: Floats
) -> AlertBurdenReport:
    """Judge an outcome's alert at round thresholds, and at the model file's."""
    outcome = model.spec.outcomes[name]
    rule = alert_rule_for(outcome)
    thresholds = alerts.suggest_round_thresholds(course.risks)
    chosen = outcome.alert.threshold if outcome.alert else None
    if outcome.alert and outcome.alert.budget and thresholds:
        chosen = alerts.find_threshold_for_budget(course, rule, outcome.alert.budget * course.patient_days / 100)
    if chosen and len(course.times):
        thresholds = sorted({*thresholds, chosen})
    burdens = [alerts.measure_alert_burden(course, rule, threshold, waits, seen_shares) for threshold in thresholds]
    horizon = model.horizons[model.alert_column(name)][1]
    return AlertBurdenReport(name, format_duration(horizon), format_duration(rule.window), chosen, burdens)


class AlertBurdenAccumulator:
    """Give it each episode's slices together, in order of time."""

    def __init__(self, model: Model, name: str, now: int) -> None:
        self._model, self._name, self._outcome = model, name, model.spec.outcomes[name]
        self._rule = alert_rule_for(self._outcome)
        self.outcome_number = list(model.spec.outcomes).index(name)
        self._released = now - self._rule.window - self._outcome.label_lag
        self._rows, self._episodes = array("d"), 0
        self._last: Episode | None = None
        self.risk_column = model.alert_column(name)

    def add(self, episode: Episode, time: int, risk: float | None) -> None:
        self._episodes, self._last = self._episodes + (episode is not self._last), episode
        is_known = time < self._released or episode.end < self._released + self._rule.window
        label = episode.label(self.outcome_number, time, time + self._rule.window) if is_known else None
        wait = episode.onsets[self.outcome_number] - time if label and label[0] else inf
        self._rows.extend((self._episodes, time, nan if risk is None else risk, wait, label[1] if label else 0))

    def report(self) -> AlertBurdenReport:
        episodes, times, risks, waits, weights = np.array(self._rows).reshape(-1, 5).T
        course = alerts.RiskSeries(episodes.astype(np.int64), times.astype(np.int64), risks, self._model.layout.step)
        return build_alert_report(self._model, self._name, course, waits, weights)
