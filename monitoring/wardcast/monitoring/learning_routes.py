"""The routes that report on learning and drift, end a hold, and take Alertmanager's webhook.

They are apart from the reports in `learning.py` and `drift.py`, so that a command can give those without importing the
web framework.
"""

from typing import Any, Literal

from litestar import Router, get, post
from litestar.params import FromQuery
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.drift import DriftReport, build_drift_report, queue_relearning_if_alarmed
from wardcast.monitoring.learning import LearningReport, build_learning_report
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import create_error_handler
from wardcast.store.learning import holds
from wardcast.store.registry import decisions, models

DRIFT_ALERT_NAME = "WardcastDrift"


class AlertmanagerAlert(Struct):
    """One Prometheus alert in a notification."""

    status: str  # "firing" or "resolved"
    labels: dict[str, str]


class AlertmanagerNotification(Struct):
    """The part of Alertmanager's webhook message that is read."""

    alerts: list[AlertmanagerAlert]


def build_lessons_router(registry: ModelRegistry) -> Router:
    """Return the routes `GET /lessons`, `POST /lessons/release` and `POST /lessons/discard`."""

    def end_hold(request: AnyRequest, decision: Literal["release", "discard"], outcome: str | None) -> dict[str, int]:
        stored = registry.model_for_request(request)
        with registry.store.write() as connection:
            lesson_count = holds.release_or_discard(connection, stored, decision, request.auth.name, outcome)
        return {"lessons": lesson_count}

    @get(
        "/",
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR),
        sync_to_thread=True,
        summary="The clock, the lessons in each state, and any holds",
    )
    def status(request: AnyRequest) -> LearningReport:
        with registry.store.read() as connection:
            return build_learning_report(connection, registry.model_for_request(request))

    @post("/release", status_code=200, sync_to_thread=True, summary="Learn the held lessons at the next revision")
    def release(request: AnyRequest, outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return end_hold(request, "release", outcome)

    @post("/discard", status_code=200, sync_to_thread=True, summary="Never learn the held lessons")
    def discard(request: AnyRequest, outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return end_hold(request, "discard", outcome)

    return Router(
        "/lessons",
        route_handlers=[status, release, discard],
        opt=require_any_scope(AccessScope.ADMIN),
        exception_handlers={WardcastError: create_error_handler(409)},
        tags=["Learning"],
    )


def build_drift_router(registry: ModelRegistry) -> Router:
    """Return the routes `GET /drift`, `GET /decisions` and `POST /alertmanager`."""
    store = registry.store

    @get("/drift", sync_to_thread=True, summary="Calibration, open alarms, the relearning job, and broken feeds")
    def status(request: AnyRequest) -> DriftReport:
        with store.read() as connection:
            return build_drift_report(connection, registry.model_for_request(request))

    @get("/decisions", sync_to_thread=True, summary="The record of alarms, scores and changes to the model")
    def record(request: AnyRequest) -> list[dict[str, Any]]:
        model_name = registry.model_for_request(request).model.name
        with store.read() as connection:
            entries = decisions.list_for_models(connection, models.load_lineage(connection, model_name))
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
        """Queue relearning only if the store has an open alarm, so that a repeated or late message queues nothing."""
        drifting_models = {
            alert.labels.get("model")
            for alert in data.alerts
            if alert.status == "firing" and alert.labels.get("alertname") == DRIFT_ALERT_NAME
        }
        job_ids = [
            queue_relearning_if_alarmed(store, stored, "Alertmanager")
            for name, stored in registry.models_by_name.items()
            if name in drifting_models
        ]
        return {"job": next((job_id for job_id in job_ids if job_id), None)}

    return Router(
        "/",
        route_handlers=[status, record, alerts],
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR),
        tags=["Learning"],
    )
