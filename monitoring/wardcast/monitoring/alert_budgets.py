"""Moves each alert's threshold, once a day, to keep the alert within its budget.

A *budget* is the number of alerts per 100 patient-days that the model file allows. The threshold is found by
simulating alerts on the risks that were recorded as recent slices (time steps) closed. A live risk can also cross the
threshold and fall back within a slice, so live alerts outnumber the simulated ones. The *excess* estimates by how many
times: it grows while live alerts are over the budget, and shrinks while they are under it.
"""

import numpy as np
from sqlalchemy import Connection

from wardcast.evaluation.alerts import RiskSeries, find_threshold_for_budget
from wardcast.records.times import ALWAYS, DAY, HOUR
from wardcast.scoring.alert_burden import alert_rule_for
from wardcast.scoring.status import OK_STATUS
from wardcast.store.alerting import alerts, budgets, rollouts, silent_alerts
from wardcast.store.alerting.budgets import BudgetThreshold
from wardcast.store.database import Store
from wardcast.store.records import slices
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel

_LOOKBACK = 14 * DAY
_MAX_SLICES = 300_000
_MIN_ALLOWED_ALERTS = 10
"""The recorded risks must cover enough patient-days for this many alerts, or the threshold stays as it is."""
_SMOOTHING_ALERTS = 5.0
"""Added to both the raised and the budgeted alerts, so that a quiet day barely moves the excess."""
_MAX_EXCESS = 50.0


def adjust_alert_thresholds(store: Store, stored: StoredModel) -> None:
    """Store a new threshold for each outcome whose alert has a budget and is due one. It is cheap to call often."""
    for name, outcome in stored.model.spec.outcomes.items():
        if outcome.alert and outcome.alert.budget:
            _adjust_threshold(store, stored, name, outcome.alert.budget)


def _adjust_threshold(store: Store, stored: StoredModel, outcome: str, budget: float) -> None:
    """Store the threshold at which the recent recorded risks would have given the budget's alerts / the excess."""
    with store.read() as connection:
        now = models.load_progress(connection, stored.id).clock  # which may be the events' time, not the machine's
        previous = budgets.load_budget_thresholds(connection, stored.id).get(outcome, BudgetThreshold(ALWAYS, budget))
        is_same_budget = previous.budget == budget
        next_due = previous.time + (DAY if previous.threshold else HOUR)  # try sooner until there is a threshold
        if now == ALWAYS or (is_same_budget and now < next_due):  # `ALWAYS`: the model has seen no event yet
            return
        series = _load_recent_risks(connection, stored, outcome, now)
        excess = previous.excess
        if rollouts.load_coverage(connection, stored).is_recording and previous.threshold and is_same_budget:
            recent_alerts = alerts.list_raised_since(connection, stored.model.name, previous.time)
            # The budget is for every unit's slices, so what the units that are off would have had counts too.
            recent_alerts += silent_alerts.list_raised_since(connection, stored.model.name, previous.time)
            raised_count = sum(alert.outcome == outcome for alert in recent_alerts)
            slices_since = int((series.times >= previous.time).sum())
            budgeted_count = budget * slices_since * series.step / DAY / 100
            excess *= (raised_count + _SMOOTHING_ALERTS) / (budgeted_count + _SMOOTHING_ALERTS)
    excess = min(max(excess, 1), _MAX_EXCESS)

    threshold = previous.threshold
    allowed_count = budget * series.patient_days / 100
    if allowed_count >= _MIN_ALLOWED_ALERTS and (series.risks > 0).any():
        policy = alert_rule_for(stored.model.spec.outcomes[outcome])
        threshold = find_threshold_for_budget(series, policy, allowed_count / excess)
    with store.write() as connection:
        budgets.save(connection, stored.id, outcome, BudgetThreshold(now, budget, threshold, excess))


def _load_recent_risks(connection: Connection, stored: StoredModel, outcome: str, now: int) -> RiskSeries:
    """Return the recent recorded risks that an outcome's alert reads, by episode. A risk that was not shown is NaN."""
    step = stored.model.layout.step
    horizon_index = stored.model.alert_column(outcome)
    since = max(now - max(_LOOKBACK, 2 * step), slices.start_of_latest_slices(connection, stored.id, now, _MAX_SLICES))
    batch = slices.load_batch_between(connection, stored, since, now)
    served = batch.select(batch["is_at_risk"] & batch["is_served"])
    episode_starts = served["time"] - served["number"] * step
    _, episodes = np.unique(np.column_stack([served.patients, episode_starts]), axis=0, return_inverse=True)
    risks = np.where(served["status"] == OK_STATUS, served["risks"][:, horizon_index], np.nan)
    return RiskSeries(episodes.ravel(), served["time"].copy(), risks, step)
