"""Relearning jobs. A model has at most one in hand, and all that it needs to resume is in its row."""

from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, insert, select, update

from wardcast.evaluation.gate import ChallengerScore
from wardcast.records.times import wall_clock_time
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.store.tables import jobs

c = jobs.c


class RelearningStage(StrEnum):
    FITTING = "fitting"
    ON_TRIAL = "on trial"
    PASSED = "passed"
    ENDED = "ended"


class ChallengerTrial(Struct):
    revisions: list[int] = []  # whose lessons the challengers were fitted on
    revision: int = 0  # the latest that there was then
    began: int = 0  # only episodes that start after this time are scored
    changes: dict[str, dict[str, Any]] = {}  # for each challenger, the arcs that it adds and removes
    cursors: list[int] = []  # for each interval, the slices before this time are scored
    episodes: dict[str, bytes] = {}  # challenger x the gate's contributions
    answers: int = 0  # the record's last entry then. A later alarm may be about data that the challengers never saw
    looked: int = 0  # the episodes at the last look
    deaths: int = 0  # of the fitting process
    scores: dict[str, ChallengerScore] = {}
    winner: str | None = None


class RelearningJob(NamedTuple):
    id: int
    stage: RelearningStage
    step: int
    lease: int  # until this wall time, one updater is working on it
    trial: ChallengerTrial


def find_active(connection: Connection, model: int, *, lock: bool = False) -> RelearningJob | None:
    query = select(c.id, c.stage, c.step, c.lease, c.content).where(
        c.model == model, c.stage != RelearningStage.ENDED.value
    )
    row = connection.execute(query.with_for_update() if lock else query).first()
    return (
        RelearningJob(
            row[0], RelearningStage(row[1]), row[2], row[3], msgspec.msgpack.decode(row[4], type=ChallengerTrial)
        )
        if row
        else None
    )


def enqueue(connection: Connection, model: int, by: str, *, forced: bool = False) -> int | None:
    """Queue a job for the open alarms, unless one is in hand or there is none. So asking twice is safe."""
    models.lock_clock(connection, model)
    alarms = decisions.list_open_alarms(connection, model)
    if find_active(connection, model) or not (alarms or forced):
        return None
    row = {"model": model, "stage": RelearningStage.FITTING.value, "step": 0, "lease": 0}
    query = insert(jobs).values(**row, content=msgspec.msgpack.encode(ChallengerTrial())).returning(c.id)
    own: int = connection.execute(query).scalar_one()
    decisions.add(connection, model, DecisionKind.QUEUED, by, job=own, alarms=alarms)
    return own


def save(connection: Connection, job: RelearningJob, challengers: dict[str, bytes] | None = None) -> RelearningJob:
    """Store a job as it now is, unless someone else has changed it since it was read."""
    values: dict[str, object] = {"stage": job.stage.value, "step": job.step + 1, "lease": job.lease}
    values["content"] = msgspec.msgpack.encode(job.trial)
    if challengers is not None:
        values["challengers"] = msgspec.msgpack.encode(challengers)
    if not connection.execute(update(jobs).where(c.id == job.id, c.step == job.step).values(values)).rowcount:
        raise WriteConflictError
    return job._replace(step=job.step + 1)


def renew_lease(connection: Connection, job: RelearningJob, length: int) -> RelearningJob:
    return save(connection, job._replace(lease=wall_clock_time() + length))


def load_challengers(connection: Connection, job: RelearningJob) -> dict[str, bytes]:
    content = connection.execute(select(c.challengers).where(c.id == job.id)).scalar_one()
    return msgspec.msgpack.decode(content, type=dict[str, bytes])


def finish(connection: Connection, model: int, job: RelearningJob, kind: DecisionKind, by: str, **details: Any) -> None:
    """Close a job with its alarms, or those that it `answers`. The version in service becomes the frozen copy."""
    models.lock_clock(connection, model)
    save(
        connection, job._replace(stage=RelearningStage.ENDED, trial=msgspec.structs.replace(job.trial, episodes={})), {}
    )
    decisions.add(connection, model, kind, by, job=job.id, **details)
    models.set_baseline(connection, model, models.load_progress(connection, model).version)
