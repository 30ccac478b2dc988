"""Gathers an outcome's slices, to judge its alert at each threshold."""

from array import array
from dataclasses import dataclass
from math import inf, nan

import numpy as np

from wardcast.evaluation import alerts
from wardcast.model.episodes import Episode
from wardcast.model.model import Model
from wardcast.model.spec import AlertRule, Outcome
from wardcast.model.times import format_duration


@dataclass(frozen=True)
class AlertReport:
    outcome: str
    horizon: str
    window: str
    threshold: float | None  # the model file's or, for a budget, the one that meets it in this data
    thresholds: list[alerts.Burden]


def rule_of(outcome: Outcome) -> alerts.Rule:
    rule = outcome.alert or AlertRule()
    return alerts.Rule(rule.clear_below, rule.quiet, rule.window or outcome.horizons[-1])


class AlertTally:
    """Give it each episode's slices together, in order of time."""

    def __init__(self, model: Model, name: str, now: int) -> None:
        self._model, self._name, self._outcome = model, name, model.spec.outcomes[name]
        self._number, self._rule = list(model.spec.outcomes).index(name), rule_of(self._outcome)
        self._released = now - self._rule.window - self._outcome.label_lag
        self._rows, self._episodes = array("d"), 0
        self._last: Episode | None = None
        self.column = model.alert_column(name)

    def add(self, episode: Episode, time: int, risk: float | None) -> None:
        self._episodes, self._last = self._episodes + (episode is not self._last), episode
        is_known = time < self._released or episode.end < self._released + self._rule.window
        label = episode.label(self._number, time, time + self._rule.window) if is_known else None
        wait = episode.onsets[self._number] - time if label and label[0] else inf
        self._rows.extend((self._episodes, time, nan if risk is None else risk, wait, label[1] if label else 0))

    def report(self) -> AlertReport:
        episodes, times, risks, waits, weights = np.array(self._rows).reshape(-1, 5).T
        course = alerts.Course(episodes.astype(np.int64), times.astype(np.int64), risks, self._model.layout.step)
        rule, listed = self._outcome.alert, alerts.round_thresholds(risks)
        own = rule.threshold if rule else None
        if rule and rule.budget and listed:
            own = alerts.threshold_for(course, self._rule, rule.budget * course.days / 100)
        every = sorted({*listed, *([own] if own else [])}) if len(times) else []
        horizon, window = map(format_duration, (self._model.horizons[self.column][1], self._rule.window))
        return AlertReport(
            self._name, horizon, window, own, [alerts.burden(course, self._rule, one, waits, weights) for one in every]
        )
