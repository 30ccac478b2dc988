"""The append-only record of why the model changed: alarms, data windows, scores, and who decided."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, func, insert, select

from wardcast.model.times import ALWAYS, format_instant, wall_time
from wardcast.store import audit, models
from wardcast.store.audit import Action
from wardcast.store.tables import decisions

c = decisions.c
WARDCAST = "Wardcast"


class Kind(StrEnum):
    ALARM = "alarm"
    QUEUED = "queued"
    FITTED = "fitted"
    SCORED = "scored"
    PASSED = "passed"
    REFUSED = "refused"
    ABANDONED = "abandoned"
    PROMOTED = "promoted"
    REJECTED = "rejected"
    ROLLED_BACK = "rolled back"
    EXCLUDED = "excluded"
    PAUSED = "paused"
    RESUMED = "resumed"
    FEED_ACCEPTED = "feed accepted"
    FEED_RELEASED = "feed released"
    CANDIDATE_PROMOTED = "candidate promoted"
    CANDIDATE_DROPPED = "candidate dropped"
    ALERTS_ON = "alerts on"
    ALERTS_OFF = "alerts off"
    ERASED = "erased"


_FINDINGS = (Kind.ALARM, Kind.FITTED, Kind.SCORED, Kind.PASSED, Kind.REFUSED, Kind.ABANDONED)
"""These change nothing in service, so the audit trail leaves them out."""
_ANSWERS = (Kind.REFUSED, Kind.ABANDONED, Kind.PROMOTED, Kind.REJECTED, Kind.ROLLED_BACK)


def add(connection: Connection, model: int, kind: Kind, by: str, **details: Any) -> None:
    row = {"model": model, "created": wall_time(), "clock": models.reached(connection, model).clock}
    connection.execute(insert(decisions).values(**row, kind=kind.value, by=by, details=details))
    if kind not in _FINDINGS:
        what = f"{kind}, as version {details['version']}" if "version" in details else kind.value
        audit.add(connection, by, Action.CHANGE, what, models.name_of(connection, model))


def of_models(connection: Connection, ids: Collection[int]) -> list[dict[str, Any]]:
    return [
        {
            "id": row.id,
            "time": format_instant(row.created),
            "clock": None if row.clock == ALWAYS else format_instant(row.clock),
            "kind": row.kind,
            "by": row.by,
            "details": row.details,
        }
        for row in connection.execute(select(decisions).where(c.model.in_(ids)).order_by(c.id))
    ]


def open_alarms(connection: Connection, model: int) -> list[int]:
    """Return the alarms that no relearning has answered. An entry answers those before it, or up to its `answers`."""
    query = select(c.id, c.details).where(c.model == model, c.kind.in_(_ANSWERS)).order_by(c.id.desc()).limit(1)
    answered = (last := connection.execute(query).first()) and last.details.get("answers", last.id)
    alarms = select(c.id).where(c.model == model, c.kind == Kind.ALARM.value, c.id > (answered or 0))
    return list(connection.scalars(alarms.order_by(c.id)))


def last_id(connection: Connection, model: int) -> int:
    return connection.scalar(select(func.max(c.id)).where(c.model == model)) or 0


def counts(connection: Connection, model: int) -> dict[Kind, int]:
    found = dict(connection.execute(select(c.kind, func.count()).where(c.model == model).group_by(c.kind)).all())
    return {kind: found.get(kind, 0) for kind in Kind}
