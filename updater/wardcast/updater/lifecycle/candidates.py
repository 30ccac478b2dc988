"""Promotes or drops a *candidate*: a changed model that runs beside the one in service, on the same events.

A candidate has its own risks and versions, and raises no alerts. `registration` starts one. It is not a *challenger*,
which is a new fit of the same model file: for those, see `promotion`. Throughout, `by` is who to record as deciding.
"""

from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import MINUTE
from wardcast.store.database import Store
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import ModelRole
from wardcast.store.sql import locks

_MAX_LAG = MINUTE
"""A candidate that is further than this behind the model in service, in processing events, cannot take over."""


def promote_candidate(store: Store, name: str, by: str) -> int:
    """Put the candidate for the model `name` into service, hand it the alerts, and return its version's number."""
    with store.write() as connection:
        candidate_id = _lock_candidate(connection, name)
        serving_id = models.load_lineage(connection, name)[-1]
        candidate = models.load_progress(connection, candidate_id)
        serving = models.load_progress(connection, serving_id)
        if candidate.clock < serving.clock - _MAX_LAG or candidate.applied_until < serving.applied_until - _MAX_LAG:
            raise WardcastError("The candidate is behind the model in service. Run it until it has caught up.")
        models.set_role(connection, candidate_id, ModelRole.SERVICE)
        models.hand_over_alerts(connection, serving_id, candidate_id)
        decisions.add(
            connection,
            candidate_id,
            DecisionKind.CANDIDATE_PROMOTED,
            by,
            version=candidate.version,
            replaces=serving.version,
        )
        return candidate.version


def reject_candidate(store: Store, name: str, by: str) -> None:
    """Drop the candidate for the model `name` at a person's request. Raise if there is none."""
    with store.write() as connection:
        _lock_candidate(connection, name)
        drop_candidate(connection, name, by, "It was rejected.")


def drop_candidate(connection: Connection, name: str, by: str, reason: str) -> None:
    """Mark the candidate as dropped, if there is one, and record why under the model in service."""
    candidate_id = models.find_candidate_id(connection, name)
    if candidate_id is None:
        return
    models.set_role(connection, candidate_id, ModelRole.DROPPED)
    serving_id = models.load_lineage(connection, name)[-1]
    decisions.add(connection, serving_id, DecisionKind.CANDIDATE_DROPPED, by, reason=reason)


def _lock_candidate(connection: Connection, name: str) -> int:
    """Keep any service from registering a model until the commit, and return the candidate's id. Raise if none."""
    locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
    candidate_id = models.find_candidate_id(connection, name)
    if candidate_id is None:
        raise WardcastError(f"No candidate runs beside {name}. Start one with --candidate.")
    return candidate_id
