"""Reports on drift and relearning, and queues a relearning job when a drift alarm is open.

`drift_monitor.py` raises an alarm, which stays *open* until a job or a rollback answers it. Under `wardcast serve` an
open alarm queues the job directly. In the distributed stack Prometheus sees it, and Alertmanager calls the webhook. The
job fits new models on recent patients, and one that proves better replaces the model in service.
"""

from dataclasses import asdict
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.monitoring.drift_monitor import CalibrationMetrics
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.learning import calibration, holds, jobs
from wardcast.store.registry import decisions, models
from wardcast.store.registry.models import StoredModel


class DriftReport(Struct):
    """The answer of `GET /drift` and `wardcast model status`."""

    model: str
    model_version: int
    frozen_version: int  # the version that is kept unchanged, to compare with the one that learns
    paused: bool  # whether a person has paused learning
    holds: list[dict[str, str]]  # what keeps lessons back: a broken outcome feed, or a revision that was stopped
    open_alarms: int
    job: dict[str, Any] | None  # the relearning job that is under way
    outages: list[dict[str, Any]]  # when a variable's feed was silent or shifted; `until` is None while it lasts
    calibration: list[CalibrationMetrics]


def build_drift_report(connection: Connection, stored: StoredModel) -> DriftReport:
    """Return a model's latest calibration figures, its open alarms, its relearning job and its broken feeds."""
    progress = models.load_progress(connection, stored.id)
    calibration_metrics: list[CalibrationMetrics] = []
    for _, encoded_metrics in sorted(calibration.load_metrics(connection, stored.id).items()):
        calibration_metrics += msgspec.msgpack.decode(encoded_metrics, type=list[CalibrationMetrics])
    return DriftReport(
        model=stored.model.name,
        model_version=progress.version,
        frozen_version=progress.baseline_version,
        paused=progress.paused,
        holds=[hold.to_dict() for hold in holds.list_active(connection, stored.id)],
        open_alarms=len(decisions.list_open_alarms(connection, stored.id)),
        job=_describe_active_job(connection, stored),
        outages=outages.describe_faults(connection, stored),
        calibration=calibration_metrics,
    )


def _describe_active_job(connection: Connection, stored: StoredModel) -> dict[str, Any] | None:
    """Return the stage of any relearning job, and each new model's (challenger's) changes and score."""
    job = jobs.find_active(connection, stored.id)
    if not job:
        return None
    trial = job.trial
    return {
        "id": job.id,
        "stage": job.stage,
        # The episodes (patients' periods at risk) that have come since the fit, on which the challengers are scored.
        # `trial.episodes` is emptied once one wins, and then the scores keep the count.
        "episodes": max([len(trial.episodes), *(score.episodes for score in trial.scores.values())]),
        "winner": trial.winner,
        "challengers": {
            name: {
                **changes,
                "score": asdict(trial.scores[name]) if trial.scores else None,
                "benefits": {outcome: asdict(counts) for outcome, counts in trial.benefits.get(name, {}).items()},
            }
            for name, changes in trial.changes.items()
        },
    }


def queue_relearning_if_alarmed(store: Store, stored: StoredModel, by: str) -> int | None:
    """Queue a relearning job if an alarm is open and no job is under way, and return its id. `by` says who asked."""
    with store.read() as connection:
        if not decisions.list_open_alarms(connection, stored.id) or jobs.find_active(connection, stored.id):
            return None
    with store.write() as connection:
        return jobs.enqueue(connection, stored.id, by)
