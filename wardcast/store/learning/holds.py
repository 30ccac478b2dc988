"""Queries on holds, which stop a model from learning an outcome whose labels look wrong.

The updater raises a hold when, say, diagnoses stop arriving, or it stops a *revision* (incremental update) as harmful.
That outcome's *lessons* (labelled training examples) then stay pending until a person releases them, to be learned
after all, or discards them. *The clock* is the time to which the model's patients have been processed, and `ALWAYS` is
minus infinity.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_instant, wall_clock_time
from wardcast.store.feeds import outages
from wardcast.store.learning import lessons
from wardcast.store.privacy import audit
from wardcast.store.registry import decisions
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel, load_progress
from wardcast.store.sql import locks
from wardcast.store.tables import holds

_hold = holds.c
_IS_ACTIVE = _hold.decision.is_(None)


class HoldKind(StrEnum):
    """What raised a hold."""

    FEED = "feed"  # the outcome's feed looks broken
    REVISION = "revision"  # a revision was stopped


class LessonHold(NamedTuple):
    """A stop on learning from one outcome's lessons."""

    outcome: str
    reason: str
    raised_at: int  # the clock when it began
    kind: HoldKind = HoldKind.FEED

    def to_dict(self) -> dict[str, str]:
        """Return the hold as users see it in JSON."""
        since = format_instant(self.raised_at)
        return {"outcome": self.outcome, "reason": self.reason, "since": since, "kind": self.kind.value}


class HoldRecord(NamedTuple):
    """A hold with how it ended. The last four fields are None while it lasts."""

    hold: LessonHold
    decision: str | None  # "release", "discard" or "relabel"
    decided_by: str | None
    decided_at: int | None  # real time
    decided_clock: int | None


def add(connection: Connection, model_id: int, hold: LessonHold) -> None:
    """Start a hold."""
    query = insert(holds).values(
        model=model_id, outcome=hold.outcome, reason=hold.reason, raised=hold.raised_at, kind=hold.kind.value
    )
    connection.execute(query)


def list_active(connection: Connection, model_id: int) -> list[LessonHold]:
    """Return the holds that nobody has ended."""
    query = select(holds).where(_hold.model == model_id, _IS_ACTIVE).order_by(_hold.id)
    return [_to_hold(row) for row in connection.execute(query)]


def list_all(connection: Connection, model_id: int) -> list[HoldRecord]:
    """Return every hold that a model has had, oldest first."""
    rows = connection.execute(select(holds).where(_hold.model == model_id).order_by(_hold.id))
    return [HoldRecord(_to_hold(row), row.decision, row.decided_by, row.decided, row.clock) for row in rows]


def _to_hold(row: Any) -> LessonHold:
    return LessonHold(row.outcome, row.reason, row.raised, HoldKind(row.kind or HoldKind.FEED))


def last_decided_lesson_id(connection: Connection, model_id: int, outcome: str) -> int:
    """Return the highest lesson id when a hold on an outcome last ended, or 0. A person has judged all up to it."""
    query = select(func.max(_hold.last_lesson)).where(_hold.model == model_id, _hold.outcome == outcome)
    return connection.scalar(query) or 0


def last_discard_time(connection: Connection, model_id: int) -> int:
    """Return what the model's clock read when a hold last ended in a discard, or ALWAYS."""
    query = select(func.max(_hold.clock)).where(_hold.model == model_id, _hold.decision == "discard")
    return connection.scalar(query) or ALWAYS


def last_release_time(connection: Connection, model_id: int, outcome: str) -> int:
    """Return what the model's clock read when a hold on an outcome last ended in a release, or ALWAYS."""
    query = select(func.max(_hold.clock)).where(_hold.model == model_id, _hold.decision == "release")
    return connection.scalar(query.where(_hold.outcome == outcome)) or ALWAYS


def release_or_discard(
    connection: Connection,
    stored: StoredModel,
    decision: Literal["release", "discard"],
    by: str,
    outcome: str | None,
) -> int:
    """End the holds on one outcome, or on all if it is None. Return how many lessons that released or discarded.

    While learning is paused, pending lessons can be discarded without a hold, since they may be known to be bad.
    Lessons that wait for an input feed's outage to be released (see `outages.load_held_spans`) are left as they are.
    """
    # A batch in progress may be about to take back a lesson that it read as pending.
    locks.acquire_for_transaction(connection, locks.LockKey.BATCHES, stored.id)
    progress = load_progress(connection, stored.id)
    all_outcomes = list(stored.model.spec.outcomes)
    if decision == "discard" and progress.paused:
        held_outcomes = all_outcomes
    else:
        held_outcomes = [hold.outcome for hold in list_active(connection, stored.id)]
    decided_outcomes = [name for name in held_outcomes if outcome in (None, name)]
    if not decided_outcomes:
        for_outcome = f" for {outcome}" if outcome else ""
        raise WardcastError(f"No lessons are held{for_outcome}, so there is nothing to {decision}.")

    audit.add(connection, by, audit.AuditAction.CHANGE, describe_ending(decision), stored.model.name)
    for hold in list_active(connection, stored.id):
        if hold.kind == HoldKind.REVISION and hold.outcome in decided_outcomes:
            kind = DecisionKind.REVISION_RELEASED if decision == "release" else DecisionKind.REVISION_DISCARDED
            decisions.add(connection, stored.id, kind, by, outcome=hold.outcome)
    _end(connection, stored.id, decided_outcomes, decision, by)

    # Lessons are stored by interval: the stretch between two horizons of one outcome.
    intervals = [
        number
        for number, interval in enumerate(stored.model.intervals)
        if all_outcomes[interval.outcome] in decided_outcomes
    ]
    decide = lessons.release if decision == "release" else lessons.discard
    return decide(connection, stored.id, intervals, outages.load_held_spans(connection, stored))


def describe_ending(decision: str) -> str:
    """Return what the audit trail says of a release or a discard."""
    return f"{decision} the held lessons"


def end_for_new_labels(connection: Connection, model_id: int, outcomes: Collection[str], by: str) -> None:
    """End the holds on outcomes that have another source of labels. Their lessons wait, to be judged by the new one."""
    _end(connection, model_id, outcomes, "relabel", by)


def _end(connection: Connection, model_id: int, outcomes: Collection[str], decision: str, by: str) -> None:
    query = update(holds).where(_hold.model == model_id, _IS_ACTIVE, _hold.outcome.in_(outcomes))
    connection.execute(
        query.values(
            decision=decision,
            decided=wall_clock_time(),
            decided_by=by,
            last_lesson=lessons.last_id(connection),
            clock=load_progress(connection, model_id).clock,
        )
    )
