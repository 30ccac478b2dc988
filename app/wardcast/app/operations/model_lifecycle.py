"""Follows and steers how a model in service is replaced: relearning, promotion and rollback.

A drift alarm, or a person, queues a relearning job. The job fits challengers, which are new versions of the same model,
and a challenger passes the gate if it predicts later patients better than the version in service. A candidate is
different: it is a changed model file that an operator runs beside the model.

Between such changes a model learns by *revisions*: numbered, incremental updates, each on a batch of *lessons*
(labelled training examples). A *hold* keeps back lessons whose labels look wrong.
"""

from typing import Any

from wardcast.app.stores import get_user_name, open_stored_model
from wardcast.errors import WardcastError
from wardcast.monitoring.drift import DriftReport, build_drift_report
from wardcast.store.learning import jobs
from wardcast.store.registry import decisions, models
from wardcast.updater.lifecycle import candidates, promotion


def read_drift_status(location: str, model_name: str | None) -> DriftReport:
    """Return the model's calibration, alarms and relearning job, and the holds on lessons that relearning waits for."""
    with open_stored_model(location, model_name) as (store, stored), store.read() as connection:
        return build_drift_report(connection, stored)


def list_decisions(location: str, model_name: str | None) -> list[dict[str, Any]]:
    """Return each alarm, score and decision on record for the model, and for the earlier models of its name."""
    with open_stored_model(location, model_name) as (store, stored), store.read() as connection:
        return decisions.list_for_models(connection, models.load_lineage(connection, stored.model.name))


def queue_relearning(location: str, model_name: str | None, by: str | None = None) -> int:
    """Queue a relearning job without waiting for an alarm, and return its id."""
    with open_stored_model(location, model_name) as (store, stored), store.write() as connection:
        job_id = jobs.enqueue(connection, stored.id, by or get_user_name(), forced=True)
        if job_id is None:
            raise WardcastError("A relearning job is already in hand. See `wardcast model status`.")
    return job_id


def promote_challenger(location: str, model_name: str | None, by: str | None = None) -> int:
    """Put the challenger that passed the gate into service, and return its version number."""
    with open_stored_model(location, model_name) as (store, stored):
        return promotion.promote_challenger(store, stored, by or get_user_name())


def promote_candidate(location: str, model_name: str | None, by: str | None = None) -> int:
    """Put the candidate into service, and return its version number."""
    with open_stored_model(location, model_name) as (store, stored):
        return candidates.promote_candidate(store, stored.model.name, by or get_user_name())


def reject_job(location: str, model_name: str | None, by: str | None = None) -> int:
    """End the relearning job without promoting any challenger, and return its id."""
    with open_stored_model(location, model_name) as (store, stored):
        return promotion.reject_job(store, stored, by or get_user_name())


def reject_candidate(location: str, model_name: str | None, by: str | None = None) -> str:
    """Drop the candidate, and return the name of the model that it was to replace."""
    with open_stored_model(location, model_name) as (store, stored):
        candidates.reject_candidate(store, stored.model.name, by or get_user_name())
    return stored.model.name


def roll_back(location: str, model_name: str | None, version: int | None, by: str | None = None) -> tuple[int, int]:
    """Go back to a version and teach it the revisions since. Return its number, and that of the new version.

    None means the last version before the latest promotion that still stands.
    """
    with open_stored_model(location, model_name) as (store, stored):
        return promotion.roll_back(store, stored, by or get_user_name(), version)


def exclude_revisions(
    location: str,
    model_name: str | None,
    since: int,
    until: int,
    *,
    allow_losing_arcs: bool = False,
    by: str | None = None,
) -> tuple[list[int], int, int]:
    """Unlearn the revisions made from `since` to `until`, both included.

    The times are on the model's own clock, as `wardcast model list` shows them. If that would also undo the arcs of a
    later promotion, it needs `allow_losing_arcs`.

    Return their numbers, the version that the model was rebuilt from, and the new version.
    """
    with open_stored_model(location, model_name) as (store, stored):
        return promotion.exclude_revisions(
            store, stored, by or get_user_name(), since, until, allow_losing_arcs=allow_losing_arcs
        )
