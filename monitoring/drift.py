"""The state of the drift loop, and the webhook by which Alertmanager starts relearning."""

from dataclasses import asdict
from typing import Any

import msgspec
from litestar import Router, get, post
from msgspec import Struct
from sqlalchemy import Connection

from monitoring.tracker import Figures
from wardcast.store import calibration, decisions, jobs, models, outages
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

ALERT = "WardcastDrift"


class Drift(Struct):
    model: str
    model_version: int
    frozen_version: int
    paused: bool
    open_alarms: int
    job: dict[str, Any] | None
    outages: list[dict[str, Any]]
    calibration: list[Figures]


class Alert(Struct):
    status: str
    labels: dict[str, str]


class Notification(Struct):
    alerts: list[Alert]


def report(connection: Connection, stored: StoredModel) -> Drift:
    reached, shown = models.reached(connection, stored.id), None
    if job := jobs.in_hand(connection, stored.id):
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
    figures = calibration.figures(connection, stored.id)
    return Drift(
        stored.model.name,
        reached.version,
        reached.baseline,
        reached.paused,
        len(decisions.open_alarms(connection, stored.id)),
        shown,
        [entry.described() for entry in outages.every(connection, stored.id)],
        [one for name in sorted(figures) for one in msgspec.msgpack.decode(figures[name], type=list[Figures])],
    )


def answer_alarms(store: Store, stored: StoredModel, by: str) -> int | None:
    """Queue one job if alarms are open and none is in hand. Return its id."""
    with store.read() as connection:
        if not decisions.open_alarms(connection, stored.id) or jobs.in_hand(connection, stored.id):
            return None
    with store.write() as connection:
        return jobs.queue(connection, stored.id, by)


def routes(store: Store, stored: StoredModel) -> Router:
    @get("/drift", sync_to_thread=True, summary="Calibration, open alarms, the relearning job, and broken feeds")
    def status() -> Drift:
        with store.read() as connection:
            return report(connection, stored)

    @get("/decisions", sync_to_thread=True, summary="The record of alarms, scores and changes to the model")
    def record() -> list[dict[str, Any]]:
        with store.read() as connection:
            return decisions.of_models(connection, models.lineage(connection, stored.model.name))

    @post(
        "/alerts", status_code=200, sync_to_thread=True, request_max_body_size=2**20, summary="Alertmanager's webhook"
    )
    def alerts(data: Notification) -> dict[str, int | None]:
        """The store, not the message, says whether an alarm is open. So a repeated or late message queues nothing."""
        wanted = {"alertname": ALERT, "model": stored.model.name}.items()
        firing = any(alert.status == "firing" and wanted <= alert.labels.items() for alert in data.alerts)
        return {"job": answer_alarms(store, stored, "Alertmanager") if firing else None}

    return Router("/", route_handlers=[status, record, alerts], tags=["Learning"])
