"""Moves each alert's threshold, once a day, to keep it within its budget."""

from array import array
from math import nan

import numpy as np
from sqlalchemy import Connection

from wardcast.evaluation.alerts import Course, raised, threshold_for
from wardcast.model.burden import rule_of
from wardcast.model.status import Status
from wardcast.model.times import ALWAYS, DAY, HOUR
from wardcast.store import alerts, budgets, models, slices
from wardcast.store.budgets import Setting
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

_DAYS, _MOST_SLICES, _FEWEST_ALERTS = 14, 300_000, 10
_KEPT, _SETTLING = 0.9, 10.0
"""The share of yesterday's tallies that is kept, and the alerts that it takes to move their ratio."""


def keep_budgets(store: Store, stored: StoredModel) -> None:
    """A risk can cross the threshold and fall back within a slice. So live alerts outnumber those that the recorded
    risks would raise, and the budget is divided by how much they have done so."""
    for name, outcome in stored.model.spec.outcomes.items():
        if not (outcome.alert and (budget := outcome.alert.budget)):
            continue
        with store.read() as connection:
            reached = models.reached(connection, stored.id)
            now, last = reached.clock, budgets.settings(connection, stored.id).get(name, Setting(ALWAYS, budget))
            if now == ALWAYS or (last.budget == budget and now < last.time + (DAY if last.threshold else HOUR)):
                continue
            course, rule = _recorded(connection, stored, name, now), rule_of(outcome)
            live, expected = _KEPT * last.raised, _KEPT * last.expected
            if reached.alerting and last.threshold:
                live += sum(
                    one.outcome == name for one in alerts.raised_since(connection, stored.model.name, last.time)
                )
                expected += int((raised(course, rule, last.threshold) & (course.times >= last.time)).sum())
        allowed, threshold = budget * course.days / 100, last.threshold
        if allowed >= _FEWEST_ALERTS and (course.risks > 0).any():
            threshold = threshold_for(course, rule, allowed / max(1, (live + _SETTLING) / (expected + _SETTLING)))
        with store.write() as connection:
            budgets.save(connection, stored.id, name, Setting(now, budget, threshold, live, expected))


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
