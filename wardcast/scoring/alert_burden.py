"""Reports the burden of an outcome's alert: at each threshold, how often it would have fired, and how often rightly.

Replay, monitoring and validation give it the risks of past *slices*: the time steps of each patient's *episode*, or
period at risk. `wardcast.evaluation.alerts` does the sums.
"""

from dataclasses import dataclass

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation import alerts
from wardcast.features.episodes import Episode
from wardcast.records.horizons import format_horizon
from wardcast.scoring.episode_rows import EpisodeRows
from wardcast.spec.outcome_schema import AlertSpec, OutcomeSpec
from wardcast.versions.model import Model

_BUDGET_PATIENT_DAYS = 100
"""A budget is a number of alerts in this many patient-days."""


@dataclass(frozen=True)
class AlertBurdenReport:
    """What one outcome's alert would have done at each of several thresholds."""

    outcome: str
    horizon: str  # that of the risk which is watched
    window: str  # how soon an onset must follow for an alert to count as true
    threshold: float | None  # the model file's or, if that gives a budget of alerts, the one that meets it here
    thresholds: list[alerts.AlertBurden]
    every_slice: bool = True  # false if each episode was scored once, which gives no lead time


def alert_rule_for(outcome: OutcomeSpec) -> alerts.AlertPolicy:
    """Return an outcome's alert policy. Unless it has its own window, an alert is judged at its risk's horizon."""
    alert = outcome.alert or AlertSpec()
    window = alert.window or alert.horizon or outcome.horizons[0]
    return alerts.AlertPolicy(alert.clear_below, alert.quiet, window)


def build_alert_report(
    model: Model, name: str, series: alerts.RiskSeries, times_to_onset: Floats, observed_shares: Floats
) -> AlertBurdenReport:
    """Return the burden of the outcome `name`'s alert at round thresholds, and at the model file's.

    For each slice of the `series`, `times_to_onset` has the ms until an onset within the alert's window, or infinity,
    and `observed_shares` has the share of that window that was observed.
    """
    outcome = model.spec.outcomes[name]
    policy = alert_rule_for(outcome)
    thresholds = alerts.suggest_round_thresholds(series.risks)
    chosen = outcome.alert.threshold if outcome.alert else None
    if outcome.alert and outcome.alert.budget and thresholds:
        allowed_alerts = outcome.alert.budget * series.patient_days / _BUDGET_PATIENT_DAYS
        chosen = alerts.find_threshold_for_budget(series, policy, allowed_alerts)
    if chosen and len(series.times):
        thresholds = sorted({*thresholds, chosen})
    burdens = [
        alerts.measure_alert_burden(series, policy, threshold, times_to_onset, observed_shares)
        for threshold in thresholds
    ]
    _, horizon = model.horizons[model.alert_column(name)]
    return AlertBurdenReport(name, format_horizon(horizon), format_horizon(policy.window), chosen, burdens)


class AlertBurdenAccumulator:
    """Collects slices' risks of the outcome `name`, for a report on its alert with the labels known at `now`.

    A `window` takes the place of the alert's own, as the time within which an onset must follow.

    Attributes:
        outcome_number: The outcome's place among the model's.
        risk_column: Which of a slice's risks the alert watches.

    """

    def __init__(self, model: Model, name: str, now: int, window: int | None = None) -> None:
        outcome = model.spec.outcomes[name]
        self.outcome_number = list(model.spec.outcomes).index(name)
        self.risk_column = model.alert_column(name)
        self._model = model
        self._name = name
        self._window = window or alert_rule_for(outcome).window
        self._outcome = outcome
        self._now = now
        self._episode_count = 0
        no_integers = np.empty(0, np.int64)
        self._parts = [(no_integers, no_integers, np.empty(0), np.empty(0), np.empty(0))]

    def add(self, rows: EpisodeRows, risks: Floats) -> None:
        """Add all the slices of some more episodes, with their risks. A risk that was not shown is NaN."""
        number = self.outcome_number
        labels, observed_shares = rows.label(number, 0, self._window)
        is_label_known = rows.find_leading(self._is_label_known)
        onsets = rows.look_up(lambda episode: episode.onsets[number])
        times_to_onset = np.where(is_label_known & (labels > 0), onsets - rows.times, np.inf)
        added_episodes, episodes = np.unique(rows.owners, return_inverse=True)
        known_shares = observed_shares * is_label_known
        self._parts.append((episodes + self._episode_count, rows.times, risks, times_to_onset, known_shares))
        self._episode_count += len(added_episodes)

    def build_arrays(self) -> tuple[alerts.RiskSeries, Floats, Floats]:
        """Return the slices as `build_alert_report` takes them. The episodes that have any are numbered from 0."""
        episodes, times, risks, times_to_onset, observed_shares = map(np.concatenate, zip(*self._parts, strict=True))
        return alerts.RiskSeries(episodes, times, risks, self._model.layout.step), times_to_onset, observed_shares

    def report(self) -> AlertBurdenReport:
        """Return the alert's burden over all the slices that have been added."""
        return build_alert_report(self._model, self._name, *self.build_arrays())

    def _is_label_known(self, episode: Episode, time: int) -> bool:
        outcome = self._outcome
        is_followed_to_end = not outcome.discharge and episode.end + outcome.label_lag < self._now
        return is_followed_to_end or episode.release_time(self.outcome_number, outcome, time, self._window) < self._now
