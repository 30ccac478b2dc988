"""A changed model that runs beside the one in service, on the same events, until a person promotes it."""

from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.model.times import MINUTE
from wardcast.store import decisions, locks, models
from wardcast.store.database import Store
from wardcast.store.decisions import Kind
from wardcast.store.models import Role

_MOST_BEHIND = MINUTE


def _standing(connection: Connection, name: str) -> int:
    locks.take(connection, locks.Lock.ENROLMENT)
    if (own := models.candidate(connection, name)) is None:
        raise WardcastError(f"No candidate runs beside {name}. Start one with --candidate.")
    return own


def promote(store: Store, name: str, by: str) -> int:
    """Put the candidate into service, and return its version."""
    with store.write() as connection:
        own = _standing(connection, name)
        serving = models.lineage(connection, name)[-1]
        new, old = (models.reached(connection, one) for one in (own, serving))
        if new.clock < old.clock - _MOST_BEHIND or new.applied < old.applied - _MOST_BEHIND:
            raise WardcastError("The candidate is behind the model in service. Run it until it has caught up.")
        models.set_flags(connection, own, role=Role.SERVICE.value)
        models.hand_over_alerts(connection, serving, own)
        decisions.add(connection, own, Kind.CANDIDATE_PROMOTED, by, version=new.version, replaces=old.version)
        return new.version


def reject(store: Store, name: str, by: str) -> None:
    with store.write() as connection:
        _standing(connection, name)
        drop(connection, name, by, "It was rejected.")


def drop(connection: Connection, name: str, by: str, reason: str) -> None:
    if (own := models.candidate(connection, name)) is not None:
        models.set_flags(connection, own, role=Role.DROPPED.value)
        decisions.add(connection, models.lineage(connection, name)[-1], Kind.CANDIDATE_DROPPED, by, reason=reason)
