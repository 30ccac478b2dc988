"""A changed model that runs beside the one in service, on the same events, until a person promotes it."""

from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import MINUTE
from wardcast.store.database import Store
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import ModelRole
from wardcast.store.sql import locks

_MOST_BEHIND = MINUTE


def _standing(connection: Connection, name: str) -> int:
    locks.acquire_for_transaction(connection, locks.LockKey.REGISTRATION)
    if (own := models.find_candidate_id(connection, name)) is None:
        raise WardcastError(f"No candidate runs beside {name}. Start one with --candidate.")
    return own


def promote_candidate(store: Store, name: str, by: str) -> int:
    """Put the candidate into service, and return its version."""
    with store.write() as connection:
        own = _standing(connection, name)
        serving = models.load_lineage(connection, name)[-1]
        new, old = (models.load_progress(connection, one) for one in (own, serving))
        if new.clock < old.clock - _MOST_BEHIND or new.applied < old.applied - _MOST_BEHIND:
            raise WardcastError("The candidate is behind the model in service. Run it until it has caught up.")
        models.set_role(connection, own, ModelRole.SERVICE)
        models.hand_over_alerts(connection, serving, own)
        decisions.add(connection, own, DecisionKind.CANDIDATE_PROMOTED, by, version=new.version, replaces=old.version)
        return new.version


def reject_candidate(store: Store, name: str, by: str) -> None:
    with store.write() as connection:
        _standing(connection, name)
        drop_candidate(connection, name, by, "It was rejected.")


def drop_candidate(connection: Connection, name: str, by: str, reason: str) -> None:
    if (own := models.find_candidate_id(connection, name)) is not None:
        models.set_role(connection, own, ModelRole.DROPPED)
        decisions.add(
            connection, models.load_lineage(connection, name)[-1], DecisionKind.CANDIDATE_DROPPED, by, reason=reason
        )
