"""What an alert rule would have done over recorded risks: its burden, and the cases that it catches."""

from dataclasses import dataclass
from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.evaluation.survival import CENSORED, EVENT, FollowUp

_DAY, _HOUR = 86_400_000, 3_600_000
_MOST_LISTED = 12


class AlertPolicy(NamedTuple):
    clear_below: float  # as a share of the threshold
    quiet_period: int
    window: int  # an alert is true if the onset follows within this long


class RiskSeries(NamedTuple):
    """A row for each slice at risk. An episode's are together, in order of time."""

    episodes: Ints
    times: Ints
    risks: Floats  # NaN where none could be shown
    step: int

    @property
    def patient_days(self) -> float:
        return len(self.times) * self.step / _DAY


@dataclass(frozen=True)
class AlertBurden:
    threshold: float
    alerts: int
    per_100_days: float  # of patients at risk
    cases: int
    caught: float | None  # the share of cases with a true alert
    predictive_value: float | None  # the share of alerts that are true, allowing for censoring
    lead_hours: float | None  # the median, from a case's first true alert to its onset


def simulate_alerts(course: RiskSeries, rule: AlertPolicy, threshold: float) -> Mask:
    """Return the slices at which an alert is raised.

    >>> risks = np.array([0.1, 0.6, 0.45, 0.6, 0.1, 0.6])
    >>> simulate_alerts(RiskSeries(np.zeros(6, int), np.arange(6), risks, 1), AlertPolicy(0.8, 0, 1), 0.5).nonzero()[0].tolist()
    [1, 5]
    """
    found, high = np.zeros(len(course.times), np.bool_), np.flatnonzero(course.risks >= threshold)
    falls = np.cumsum(course.risks < rule.clear_below * threshold)[high].tolist()
    episode, last, fallen = None, -inf, -1
    for row, own, time, falls_so_far in zip(
        high.tolist(), course.episodes[high].tolist(), course.times[high].tolist(), falls, strict=True
    ):
        if own != episode or (falls_so_far > fallen and time >= last + rule.quiet_period):
            found[row], episode, last, fallen = True, own, time, falls_so_far
    return found


def find_threshold_for_budget(course: RiskSeries, rule: AlertPolicy, alerts: float) -> float:
    """Return a threshold at which the alerts first reach a number, coming down from the highest risk.

    Far lower, everyone stays above it and alerts are few again. So the search widens from the top before it bisects.
    """
    risks = np.unique(course.risks[course.risks > 0])[::-1]

    def count(place: int) -> int:
        return int(simulate_alerts(course, rule, risks[place]).sum())

    within, beyond, busiest = 0, 1, 0
    while beyond < len(risks) and (reached := count(beyond)) <= alerts:
        busiest = beyond if reached > count(busiest) else busiest
        within, beyond = beyond, 2 * beyond
    if beyond >= len(risks):
        return float(risks[busiest])
    while beyond - within > 1:
        middle = (within + beyond) // 2
        within, beyond = (middle, beyond) if count(middle) <= alerts else (within, middle)
    return float(risks[within])


def measure_alert_burden(
    course: RiskSeries, rule: AlertPolicy, threshold: float, waits: Floats, weights: Floats
) -> AlertBurden:
    """`waits` is each slice's time to the onset, or infinite. `weights` is how much of its window has been seen."""
    alerts, ahead = simulate_alerts(course, rule, threshold), (waits <= rule.window) & (weights > 0)
    cases = len(np.unique(course.episodes[ahead]))
    judged = alerts & (weights > 0)
    true = np.flatnonzero(alerts & ahead)
    first = true[np.unique(course.episodes[true], return_index=True)[1]]
    return AlertBurden(
        threshold,
        int(alerts.sum()),
        float(100 * alerts.sum() / course.patient_days),
        cases,
        len(first) / cases if cases else None,
        _share_with_onset(waits[judged], weights[judged], rule.window),
        float(np.median(waits[first]) / _HOUR) if len(first) else None,
    )


def _share_with_onset(waits: Floats, seen_shares: Floats, window: int) -> float | None:
    """Return the Kaplan-Meier share of slices that an onset follows within the window, if that can be told."""
    has_onset = waits <= window
    follow_up = FollowUp(np.where(has_onset, waits, seen_shares * window), np.where(has_onset, EVENT, CENSORED))
    if not follow_up.covers_horizon(window):
        return None
    labels, weights = follow_up.labels_and_weights_at(window)
    return float(np.average(labels, weights=weights))


def suggest_round_thresholds(risks: Floats) -> list[float]:
    """Return round numbers from the median risk, or a tenth of the highest, to the highest.

    >>> suggest_round_thresholds(np.array([0.01, 0.025, 0.12]))
    [0.015, 0.02, 0.03, 0.05, 0.07, 0.1]
    """
    if not len(risks := risks[risks > 0]):
        return []
    high = float(risks.max())
    low = min(float(np.median(risks)), high / 10)
    powers = range(floor(log10(low)), ceil(log10(high)) + 1)
    found = [float(f"{digits}e{power}") for power in powers for digits in (1, 1.5, 2, 3, 5, 7)]
    found = [one for one in found if low <= one <= high]
    return found[:: ceil(len(found) / _MOST_LISTED) or 1]
