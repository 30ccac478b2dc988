"""Raises and clears patients' alerts, in the transaction that changes their risks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal
from uuid import uuid4

from sqlalchemy import Connection

from wardcast.bayes.explanation import format_percent
from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_duration, format_instant, parse_instant
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.scoring.status import RiskStatusCode
from wardcast.store.alerting import alerts, budgets
from wardcast.store.alerting.alerts import Alert
from wardcast.store.records import aliases
from wardcast.store.records.patients import PatientState
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import locks
from wardcast.updater.engine.patient_update import BACKFILL_MUTE_PERIOD
from wardcast.versions.model import Model

_Step = tuple[Alert, Literal["raised", "cleared"], str | None]


def update_alerts(connection: Connection, stored: StoredModel, settled: Sequence[PatientState], now: int) -> None:
    """The caller holds these patients' locks, so only people can have changed their alerts meanwhile."""
    model, thresholds = stored.model, budgets.load_effective_thresholds(connection, stored)
    known = alerts.list_for_patients(connection, model.name, [one.patient for one in settled])
    if _follow_patients(connection, stored, known, {one.patient: one.banner for one in settled}):
        known = alerts.list_for_patients(connection, model.name, [one.patient for one in settled])
    latest = {(one.patient, one.outcome): one for one in sorted(known, key=lambda one: one.state != "cleared")}
    steps = [step for one in settled for step in _steps(model, one, thresholds, latest.get, now)]
    if steps:
        alerts.lock(connection)
    for alert, kind, reason in steps:
        alerts.record_change(connection, alert, kind, SYSTEM_ACTOR, reason)


def _follow_patients(
    connection: Connection, stored: StoredModel, known: Sequence[Alert], cards: Mapping[str, PatientBanner]
) -> bool:
    """Move standing alerts to their patients' new beds, and to the survivors of merges. Return whether any changed."""
    standing, changed = [one for one in known if one.state != "cleared"], False
    merged, taken = (
        aliases.find(connection, stored.id, {one.patient or "" for one in standing}),
        {(one.patient, one.outcome) for one in standing},
    )
    for alert in standing:
        patient = alias.patient if (alias := merged.get(alert.patient or "")) else alert.patient or ""
        card = cards.get(patient, PatientBanner())
        place = (card.unit, card.bed) if card.unit or card.bed else (alert.unit, alert.bed)
        if alias or place != (alert.unit, alert.bed):
            alerts.lock(connection)
            if alias and (patient, alert.outcome) in taken:
                alerts.record_change(
                    connection, alert, "cleared", SYSTEM_ACTOR, "The record was merged into one that has this alert."
                )
            else:
                alerts.move_to_patient(connection, alert.id, patient, *place)
            taken.add((patient, alert.outcome))
            changed = True
    return changed


def _steps(
    model: Model,
    one: PatientState,
    thresholds: Mapping[str, float | None],
    latest: Callable[[tuple[str, str]], Alert | None],
    now: int,
) -> Iterator[_Step]:
    """An alert stands while the risk cannot be read: losing sight of a patient is no sign that they are better."""
    status = one.risk.status.status_at(now)[0]
    for name, outcome in model.spec.outcomes.items():
        rule, threshold, last = outcome.alert, thresholds.get(name), latest((one.patient, name))
        standing = last if last and last.state != "cleared" else None
        column = model.alert_column(name)
        risk = one.risk.probabilities[column] if one.risk.probabilities else 0.0
        if not (rule and threshold) or status == RiskStatusCode.NOT_AT_RISK or not one.risk.in_care or risk is None:
            if standing:
                why = one.risk.status.reason or "The outcome has happened." if rule else "The model has no such alert."
                yield standing, "cleared", why
        elif status != RiskStatusCode.OK:
            continue
        elif standing:
            if risk < rule.clear_below * threshold:
                yield standing, "cleared", f"The risk fell to {format_percent(risk)}."
        elif risk >= threshold and now >= max(
            one.backfilled_at + BACKFILL_MUTE_PERIOD, parse_instant(last.raised) + rule.quiet if last else ALWAYS
        ):
            horizon = format_duration(model.horizons[column][1])
            text = f"The risk of {name} within {horizon} reached {format_percent(risk)}."
            about = one.banner.unit, one.banner.bed, one.patient, name, horizon, risk, threshold, one.risk.version
            yield Alert(str(uuid4()), model.name, "risk", format_instant(now), text, *about), "raised", None


def set_alerting(connection: Connection, stored: StoredModel, by: str, *, enabled: bool) -> None:
    """Turn a model's alerts on or off. Off clears those that stand."""
    name = stored.model.name
    if enabled and not any(outcome.alert for outcome in stored.model.spec.outcomes.values()):
        raise WardcastError(f'{name} has no alert to raise. Give an outcome an "alert" in the model file.')
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
    if stored.id != models.load_lineage(connection, name)[-1]:
        raise WardcastError("Only the model in service raises alerts.")
    if models.load_progress(connection, stored.id).alerting != enabled:
        models.set_alerting(connection, stored.id, enabled=enabled)
        decisions.add(connection, stored.id, DecisionKind.ALERTS_ON if enabled else DecisionKind.ALERTS_OFF, by)
        alerts.lock(connection)
        for alert in [] if enabled else alerts.list_active(connection, name):
            alerts.record_change(connection, alert, "cleared", by, "Alerts were turned off.")
