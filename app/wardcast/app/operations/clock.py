"""Mends a store whose clock has jumped ahead.

A model's *clock* is the time up to which it has processed its patients. Under `--clock events` that is the time of its
newest event, so one event with a wrong year makes every real measurement look old. Rewinding takes such events out, and
undoes the model versions that were published after the jump. Times are in ms since the epoch.
"""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from wardcast.app.stores import get_user_name
from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_instant
from wardcast.store.database import open_store, parse_store_location
from wardcast.store.registry import models
from wardcast.updater.lifecycle.rewinding import RewindPlan, apply_rewind, plan_rewind


class RewoundClock(NamedTuple):
    """What a rewind did to one model."""

    model_name: str
    old_clock: int
    new_clock: int
    removed_events: int
    undone_versions: int


def rewind_clocks(location: str, cutoff: int, most_events: int | None) -> list[RewoundClock]:
    """Take out the events dated after `cutoff`, and set each model's clock back to the last of the rest.

    Nothing is changed if any model would lose all its events, or more than `most_events`. None sets no limit.
    """
    parsed_location = parse_store_location(location)
    if isinstance(parsed_location, Path) and not parsed_location.is_file():  # opening to update would create it
        raise WardcastError(f"There is no store at {parsed_location}.")
    with open_store(location, updating=True) as store, store.write() as connection:
        plans = [
            plan_rewind(connection, models.load(connection, model_id), cutoff)
            for model_id in _list_running_model_ids(connection)
            if models.load_progress(connection, model_id).clock > cutoff + 1  # a clock is 1 ms past its last event
        ]
        for plan in plans:
            _check_plan(plan, most_events)
        return [
            RewoundClock(
                model_name=plan.stored_model.model.name,
                old_clock=plan.old_clock,
                new_clock=plan.new_clock,
                removed_events=len(plan.misdated_resources),
                undone_versions=apply_rewind(connection, plan, get_user_name()),
            )
            for plan in plans
        ]


def _list_running_model_ids(connection: Connection) -> list[int]:
    """Return the ids of the models in service, and then of their candidates: edited models that run beside them."""
    names = models.list_names(connection)
    in_service = [models.load_by_name(connection, name).id for name in names]
    candidates = [models.find_candidate_id(connection, name) for name in names]
    return in_service + [model_id for model_id in candidates if model_id]


def _check_plan(plan: RewindPlan, most_events: int | None) -> None:
    name = plan.stored_model.model.name
    cutoff = format_instant(plan.cutoff)
    if plan.new_clock == ALWAYS:  # minus infinity: no event is left to set the clock by
        raise WardcastError(
            f"Every event of {name} is dated after {cutoff}, so nothing would be left. If its dates are shifted on "
            "purpose, serve it with --clock events, or give the end of its history as --to. Otherwise use a new store."
        )
    event_count = len(plan.misdated_resources)
    if most_events is not None and event_count > most_events:
        raise WardcastError(
            f"{event_count:,} events of {name} are dated after {cutoff}, and would be taken out for good. "
            "Check this machine's time, and add --yes to go on."
        )
