"""Holds on an outcome's lessons, and who ended each."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_instant, wall_clock_time
from wardcast.store.feeds import outages
from wardcast.store.learning import lessons
from wardcast.store.privacy import audit
from wardcast.store.registry.models import StoredModel, load_progress
from wardcast.store.sql import locks
from wardcast.store.tables import holds


class LessonHold(NamedTuple):
    outcome: str
    reason: str
    raised: int

    def to_dict(self) -> dict[str, str]:
        return {"outcome": self.outcome, "reason": self.reason, "since": format_instant(self.raised)}


def add(connection: Connection, model: int, hold: LessonHold) -> None:
    connection.execute(insert(holds).values(model=model, **hold._asdict()))


def list_active(connection: Connection, model: int) -> list[LessonHold]:
    query = select(holds.c.outcome, holds.c.reason, holds.c.raised)
    return [
        LessonHold(*row) for row in connection.execute(query.where(holds.c.model == model, holds.c.decision.is_(None)))
    ]


def last_decided_lesson_id(connection: Connection, model: int, outcome: str) -> int:
    query = select(func.max(holds.c.last_lesson)).where(holds.c.model == model, holds.c.outcome == outcome)
    return connection.scalar(query) or 0


def last_discard_time(connection: Connection, model: int) -> int:
    """Return what the model's clock read when lessons were last discarded."""
    query = select(func.max(holds.c.clock)).where(holds.c.model == model, holds.c.decision == "discard")
    return connection.scalar(query) or ALWAYS


def release_or_discard(
    connection: Connection,
    stored: StoredModel,
    decision: Literal["release", "discard"],
    by: str,
    outcome: str | None,
) -> int:
    """End the holds on one outcome or on all, and return how many lessons that released or discarded."""
    # A batch in hand may be about to take back a lesson that it read as pending.
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
    held = [hold.outcome for hold in list_active(connection, stored.id) if outcome in (None, hold.outcome)]
    if decision == "discard" and load_progress(connection, stored.id).paused:  # what waits may be known to be bad
        held = [name for name in stored.model.spec.outcomes if outcome in (None, name)]
    if not held:
        raise WardcastError(
            f"No lessons are held{f' for {outcome}' if outcome else ''}, so there is nothing to {decision}."
        )
    audit.add(connection, by, audit.AuditAction.CHANGE, f"{decision} the held lessons", stored.model.name)
    names = list(stored.model.spec.outcomes)
    intervals = [i for i, interval in enumerate(stored.model.intervals) if names[interval.outcome] in held]
    state = lessons.LessonState.RELEASED if decision == "release" else lessons.LessonState.DISCARDED
    query = update(holds).where(holds.c.model == stored.id, holds.c.decision.is_(None), holds.c.outcome.in_(held))
    connection.execute(
        query.values(
            decision=decision,
            decided=wall_clock_time(),
            decided_by=by,
            last_lesson=lessons.last_id(connection),
            clock=load_progress(connection, stored.id).clock,
        )
    )
    return lessons.release_or_discard(
        connection, stored.id, intervals, state, outages.load_held_spans(connection, stored)
    )
