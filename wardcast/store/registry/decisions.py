"""The append-only record of why the model changed: alarms, data windows, scores, and who decided."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, func, insert, select

from wardcast.records.times import ALWAYS, format_instant, wall_clock_time
from wardcast.store.privacy import audit
from wardcast.store.privacy.audit import AuditAction
from wardcast.store.registry import models
from wardcast.store.tables import decisions

c = decisions.c
SYSTEM_ACTOR = "Wardcast"


class DecisionKind(StrEnum):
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


_FINDINGS = (
    DecisionKind.ALARM,
    DecisionKind.FITTED,
    DecisionKind.SCORED,
    DecisionKind.PASSED,
    DecisionKind.REFUSED,
    DecisionKind.ABANDONED,
)
"""These change nothing in service, so the audit trail leaves them out."""
_ANSWERS = (
    DecisionKind.REFUSED,
    DecisionKind.ABANDONED,
    DecisionKind.PROMOTED,
    DecisionKind.REJECTED,
    DecisionKind.ROLLED_BACK,
)


def add(connection: Connection, model: int, kind: DecisionKind, by: str, **details: Any) -> None:
    row = {"model": model, "created": wall_clock_time(), "clock": models.load_progress(connection, model).clock}
    connection.execute(insert(decisions).values(**row, kind=kind.value, by=by, details=details))
    if kind not in _FINDINGS:
        what = f"{kind}, as version {details['version']}" if "version" in details else kind.value
        audit.add(connection, by, AuditAction.CHANGE, what, models.load_name(connection, model))


def list_for_models(connection: Connection, ids: Collection[int]) -> list[dict[str, Any]]:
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


def list_open_alarms(connection: Connection, model: int) -> list[int]:
    """Return the alarms that no relearning has answered. An entry answers those before it, or up to its `answers`."""
    query = select(c.id, c.details).where(c.model == model, c.kind.in_(_ANSWERS)).order_by(c.id.desc()).limit(1)
    answered = (last := connection.execute(query).first()) and last.details.get("answers", last.id)
    alarms = select(c.id).where(c.model == model, c.kind == DecisionKind.ALARM.value, c.id > (answered or 0))
    return list(connection.scalars(alarms.order_by(c.id)))


def last_id(connection: Connection, model: int) -> int:
    return connection.scalar(select(func.max(c.id)).where(c.model == model)) or 0


def count_by_kind(connection: Connection, model: int) -> dict[DecisionKind, int]:
    found = dict(connection.execute(select(c.kind, func.count()).where(c.model == model).group_by(c.kind)).all())
    return {kind: found.get(kind, 0) for kind in DecisionKind}
