"""Moves each alert's threshold, once a day, to keep it within its budget."""

from array import array
from math import nan

import numpy as np
from sqlalchemy import Connection

from wardcast.evaluation.alerts import RiskSeries, find_threshold_for_budget
from wardcast.records.times import ALWAYS, DAY, HOUR
from wardcast.scoring.alert_burden import alert_rule_for
from wardcast.scoring.status import RiskStatusCode
from wardcast.store.alerting import alerts, budgets
from wardcast.store.alerting.budgets import BudgetThreshold
from wardcast.store.database import Store
from wardcast.store.records import slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

_DAYS, _MOST_SLICES, _FEWEST_ALERTS = 14, 300_000, 10
_SETTLING, _MOST_EXCESS = 5.0, 50.0
"""The alerts that it takes to move the excess, and its limit."""


def adjust_alert_thresholds(store: Store, stored: StoredModel) -> None:
    """Set the threshold at which the recent recorded risks would have met the budget, divided by the excess.

    A risk can cross the threshold and fall back within a slice, so live alerts outnumber those. The excess grows
    while they are over the budget, and shrinks while they are under it.
    """
    for name, outcome in stored.model.spec.outcomes.items():
        if not (outcome.alert and (budget := outcome.alert.budget)):
            continue
        with store.read() as connection:
            reached = models.load_progress(connection, stored.id)
            now, last = (
                reached.clock,
                budgets.load_budget_thresholds(connection, stored.id).get(name, BudgetThreshold(ALWAYS, budget)),
            )
            if now == ALWAYS or (last.budget == budget and now < last.time + (DAY if last.threshold else HOUR)):
                continue
            course, excess = _recorded(connection, stored, name, now), last.excess
            if reached.alerting and last.threshold and last.budget == budget:
                recent = alerts.list_raised_since(connection, stored.model.name, last.time)
                due = budget * int((course.times >= last.time).sum()) * course.step / DAY / 100
                excess *= (sum(one.outcome == name for one in recent) + _SETTLING) / (due + _SETTLING)
        allowed, threshold, excess = (
            budget * course.patient_days / 100,
            last.threshold,
            min(max(excess, 1), _MOST_EXCESS),
        )
        if allowed >= _FEWEST_ALERTS and (course.risks > 0).any():
            threshold = find_threshold_for_budget(course, alert_rule_for(outcome), allowed / excess)
        with store.write() as connection:
            budgets.save(connection, stored.id, name, BudgetThreshold(now, budget, threshold, excess))


def _recorded(connection: Connection, stored: StoredModel, outcome: str, now: int) -> RiskSeries:
    step, column = stored.model.layout.step, stored.model.alert_column(outcome)
    since = max(
        now - max(_DAYS * DAY, 2 * step), slices.start_of_latest_slices(connection, stored.id, now, _MOST_SLICES)
    )
    rows, numbers = array("d"), dict[tuple[str, int], int]()
    for patient, one in slices.stream_between(connection, stored.id, since, now):
        if one.findings and (record := one.prediction_log):
            episode = numbers.setdefault((patient, one.time - one.number * step), len(numbers))
            rows.extend((episode, one.time, record.risks[column] if record.status == RiskStatusCode.OK else nan))
    table = np.array(rows).reshape(-1, 3)
    episodes, times, risks = table[table[:, 0].argsort(kind="stable")].T
    return RiskSeries(episodes.astype(np.int64), times.astype(np.int64), risks, step)
