"""Moves each alert's threshold, once a day, to keep it within its budget."""

from array import array
from math import nan

import numpy as np
from sqlalchemy import Connection

from wardcast.evaluation.alerts import Course, threshold_for
from wardcast.model.burden import rule_of
from wardcast.model.status import Status
from wardcast.model.times import ALWAYS, DAY, HOUR
from wardcast.store import alerts, budgets, models, slices
from wardcast.store.budgets import Setting
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

_DAYS, _MOST_SLICES, _FEWEST_ALERTS = 14, 300_000, 10
_SETTLING, _MOST_EXCESS = 5.0, 50.0
"""The alerts that it takes to move the excess, and its limit."""


def keep_budgets(store: Store, stored: StoredModel) -> None:
    """Set the threshold at which the recent recorded risks would have met the budget, divided by the excess.

    A risk can cross the threshold and fall back within a slice, so live alerts outnumber those. The excess grows
    while they are over the budget, and shrinks while they are under it.
    """
    for name, outcome in stored.model.spec.outcomes.items():
        if not (outcome.alert and (budget := outcome.alert.budget)):
            continue
        with store.read() as connection:
            reached = models.reached(connection, stored.id)
            now, last = reached.clock, budgets.settings(connection, stored.id).get(name, Setting(ALWAYS, budget))
            if now == ALWAYS or (last.budget == budget and now < last.time + (DAY if last.threshold else HOUR)):
                continue
            course, excess = _recorded(connection, stored, name, now), last.excess
            if reached.alerting and last.threshold and last.budget == budget:
                recent = alerts.raised_since(connection, stored.model.name, last.time)
                due = budget * int((course.times >= last.time).sum()) * course.step / DAY / 100
                excess *= (sum(one.outcome == name for one in recent) + _SETTLING) / (due + _SETTLING)
        allowed, threshold, excess = budget * course.days / 100, last.threshold, min(max(excess, 1), _MOST_EXCESS)
        if allowed >= _FEWEST_ALERTS and (course.risks > 0).any():
            threshold = threshold_for(course, rule_of(outcome), allowed / excess)
        with store.write() as connection:
            budgets.save(connection, stored.id, name, Setting(now, budget, threshold, excess))


def _recorded(connection: Connection, stored: StoredModel, outcome: str, now: int) -> Course:
    step, column = stored.model.layout.step, stored.model.alert_column(outcome)
    since = max(now - max(_DAYS * DAY, 2 * step), slices.start_of_latest(connection, stored.id, now, _MOST_SLICES))
    rows, numbers = array("d"), dict[tuple[str, int], int]()
    for patient, one in slices.between(connection, stored.id, since, now):
        if one.findings and (record := one.record):
            episode = numbers.setdefault((patient, one.time - one.number * step), len(numbers))
            rows.extend((episode, one.time, record.risks[column] if record.status == Status.OK else nan))
    table = np.array(rows).reshape(-1, 3)
    episodes, times, risks = table[table[:, 0].argsort(kind="stable")].T
    return Course(episodes.astype(np.int64), times.astype(np.int64), risks, step)
