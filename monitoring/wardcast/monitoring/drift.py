"""The state of the drift loop, and the webhook by which Alertmanager starts relearning."""

from dataclasses import asdict
from typing import Any

import msgspec
from litestar import Router, get, post
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift_monitor import CalibrationMetrics
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.learning import calibration, jobs
from wardcast.store.registry import decisions, models
from wardcast.store.registry.models import StoredModel

DRIFT_ALERT_NAME = "WardcastDrift"


class DriftReport(Struct):
    model: str
    model_version: int
    frozen_version: int
    paused: bool
    open_alarms: int
    job: dict[str, Any] | None
    outages: list[dict[str, Any]]
    calibration: list[CalibrationMetrics]


class AlertmanagerAlert(Struct):
    status: str
    labels: dict[str, str]


class AlertmanagerNotification(Struct):
    alerts: list[AlertmanagerAlert]


def build_drift_report(connection: Connection, stored: StoredModel) -> DriftReport:
    reached, shown = models.load_progress(connection, stored.id), None
    if job := jobs.find_active(connection, stored.id):
        trial = job.trial
        shown = {
            "id": job.id,
            "stage": job.stage,
            "episodes": max([len(trial.episodes), *(score.episodes for score in trial.scores.values())]),
            "winner": trial.winner,
            "challengers": {
                name: {**arcs, "score": asdict(trial.scores[name]) if trial.scores else None}
                for name, arcs in trial.changes.items()
            },
        }
    figures = calibration.load_metrics(connection, stored.id)
    return DriftReport(
        stored.model.name,
        reached.version,
        reached.baseline,
        reached.paused,
        len(decisions.list_open_alarms(connection, stored.id)),
        shown,
        outages.describe_faults(connection, stored),
        [
            one
            for name in sorted(figures)
            for one in msgspec.msgpack.decode(figures[name], type=list[CalibrationMetrics])
        ],
    )


def queue_relearning_if_alarmed(store: Store, stored: StoredModel, by: str) -> int | None:
    """Queue one job if alarms are open and none is in hand. Return its id."""
    with store.read() as connection:
        if not decisions.list_open_alarms(connection, stored.id) or jobs.find_active(connection, stored.id):
            return None
    with store.write() as connection:
        return jobs.enqueue(connection, stored.id, by)


def build_drift_router(roster: ModelRegistry) -> Router:
    store = roster.store

    @get("/drift", sync_to_thread=True, summary="Calibration, open alarms, the relearning job, and broken feeds")
    def status(request: AnyRequest) -> DriftReport:
        with store.read() as connection:
            return build_drift_report(connection, roster.model_for_request(request))

    @get("/decisions", sync_to_thread=True, summary="The record of alarms, scores and changes to the model")
    def record(request: AnyRequest) -> list[dict[str, Any]]:
        with store.read() as connection:
            entries = decisions.list_for_models(
                connection, models.load_lineage(connection, roster.model_for_request(request).model.name)
            )
        return [entry | {"text": describe_decision(entry)} for entry in entries]

    @post(
        "/alertmanager",
        opt=require_any_scope(AccessScope.MONITOR),
        status_code=200,
        sync_to_thread=True,
        request_max_body_size=2**20,
        summary="Alertmanager's webhook",
    )
    def alerts(data: AlertmanagerNotification) -> dict[str, int | None]:
        """The store, not the message, says whether an alarm is open. So a repeated or late message queues nothing."""
        firing = {
            one.labels.get("model")
            for one in data.alerts
            if (one.status, one.labels.get("alertname")) == ("firing", DRIFT_ALERT_NAME)
        }
        queued = [
            queue_relearning_if_alarmed(store, stored, "Alertmanager")
            for name, stored in roster.models_by_name.items()
            if name in firing
        ]
        return {"job": next(filter(None, queued), None)}

    handlers = [status, record, alerts]
    return Router(
        "/",
        route_handlers=handlers,
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR),
        tags=["Learning"],
    )
