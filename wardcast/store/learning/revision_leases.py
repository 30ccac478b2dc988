"""Records that a model is owed a *revision* (incremental update), and which worker is making it.

A live service goes on committing events while it works a revision out. The *lease* keeps other workers from doing the
same work. It is removed in the transaction that ends the revision, so one that is left shows that a worker was stopped
on the way. Whatever changes a lease must hold the lock on the model's clock.
"""

from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.tables import revision_leases

_lease = revision_leases.c


class RevisionLease(NamedTuple):
    """One worker's right to make a model's next revision."""

    worker: str
    expires: int  # on the model's clock or, where that may lag it, in the computer's time


def find(connection: Connection, model_id: int) -> RevisionLease | None:
    """Return the lease on a model's unfinished revision, even if it has expired, or None if no revision is owed."""
    row = connection.execute(select(_lease.worker, _lease.expires).where(_lease.model == model_id)).first()
    return RevisionLease(*row) if row else None


def save(connection: Connection, model_id: int, lease: RevisionLease) -> None:
    """Store a lease in place of any other."""
    upsert_rows(connection, revision_leases, [(model_id, *lease)])


def remove(connection: Connection, model_id: int) -> None:
    """Record that no revision is owed."""
    connection.execute(delete(revision_leases).where(_lease.model == model_id))
