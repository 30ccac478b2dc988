"""Holds on an outcome's lessons, and who ended each."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from wardcast.errors import WardcastError
from wardcast.model.times import ALWAYS, format_instant, wall_time
from wardcast.store import audit, lessons, locks, outages
from wardcast.store.models import StoredModel, reached
from wardcast.store.tables import holds


class Hold(NamedTuple):
    outcome: str
    reason: str
    raised: int

    def described(self) -> dict[str, str]:
        return {"outcome": self.outcome, "reason": self.reason, "since": format_instant(self.raised)}


def add(connection: Connection, model: int, hold: Hold) -> None:
    connection.execute(insert(holds).values(model=model, **hold._asdict()))


def standing(connection: Connection, model: int) -> list[Hold]:
    query = select(holds.c.outcome, holds.c.reason, holds.c.raised)
    return [Hold(*row) for row in connection.execute(query.where(holds.c.model == model, holds.c.decision.is_(None)))]


def last_decided_lesson(connection: Connection, model: int, outcome: str) -> int:
    query = select(func.max(holds.c.last_lesson)).where(holds.c.model == model, holds.c.outcome == outcome)
    return connection.scalar(query) or 0


def discarded_until(connection: Connection, model: int) -> int:
    """Return what the model's clock read when lessons were last discarded."""
    query = select(func.max(holds.c.clock)).where(holds.c.model == model, holds.c.decision == "discard")
    return connection.scalar(query) or ALWAYS


def decide(
    connection: Connection,
    stored: StoredModel,
    decision: Literal["release", "discard"],
    by: str,
    outcome: str | None,
) -> int:
    """End the holds on one outcome or on all, and return how many lessons that released or discarded."""
    # A batch in hand may be about to take back a lesson that it read as pending.
    locks.take(connection, locks.Lock.BATCHES, stored.id)
    held = [hold.outcome for hold in standing(connection, stored.id) if outcome in (None, hold.outcome)]
    if decision == "discard" and reached(connection, stored.id).paused:  # what waits may be known to be bad
        held = [name for name in stored.model.spec.outcomes if outcome in (None, name)]
    if not held:
        raise WardcastError(
            f"No lessons are held{f' for {outcome}' if outcome else ''}, so there is nothing to {decision}."
        )
    audit.add(connection, by, audit.Action.CHANGE, f"{decision} the held lessons", stored.model.name)
    names = list(stored.model.spec.outcomes)
    intervals = [i for i, interval in enumerate(stored.model.intervals) if names[interval.outcome] in held]
    state = lessons.State.RELEASED if decision == "release" else lessons.State.DISCARDED
    query = update(holds).where(holds.c.model == stored.id, holds.c.decision.is_(None), holds.c.outcome.in_(held))
    connection.execute(
        query.values(
            decision=decision,
            decided=wall_time(),
            decided_by=by,
            last_lesson=lessons.last_id(connection),
            clock=reached(connection, stored.id).clock,
        )
    )
    return lessons.decide(connection, stored.id, intervals, state, outages.held_spans(connection, stored))
