"""Mends a store whose clock was moved far ahead by a wrongly dated event."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.deferred_references import ConditionalFacts, DeferredReference, deferred_known_times
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, format_instant
from wardcast.store.learning import jobs
from wardcast.store.privacy import audit
from wardcast.store.records import resources
from wardcast.store.records.resources import StoredResource
from wardcast.store.registry import models, rewinding
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel


class RewindPlan(NamedTuple):
    """What setting one model's clock back would do."""

    stored_model: StoredModel
    old_clock: int
    new_clock: int  # just after the last event that stays
    cutoff: int
    misdated_resources: list[StoredResource]  # the resources that say something dated after `cutoff`


def plan_rewind(connection: Connection, stored: StoredModel, cutoff: int) -> RewindPlan:
    """Find what a model holds from after `cutoff`. The new clock is ALWAYS if nothing else has a date."""
    strays = []
    latest = ALWAYS
    for held in rewinding.stream_resources(connection, stored.id):
        if held.resource.latest_time() > cutoff:
            strays.append(held)
        latest = max([latest, *(time + 1 for time in held.resource.known_times() if ALWAYS < time <= cutoff)])
    old_clock = models.load_progress(connection, stored.id).clock
    return RewindPlan(stored, old_clock, min(latest, old_clock), cutoff, strays)


def apply_rewind(connection: Connection, plan: RewindPlan, by: str) -> int:
    """Take out the wrongly dated facts, and set the clock back. Return how many model versions were undone."""
    model_id = plan.stored_model.id
    resources.remove(connection, model_id, plan.misdated_resources)
    for held in plan.misdated_resources:
        rest = _without_later(held.resource, plan.cutoff)
        was_tombstone = not (held.resource.facts or held.resource.deferred)
        if rest.facts or rest.deferred or rest.links or was_tombstone:
            resources.add(connection, model_id, [rest], plan.new_clock, _always(held.digest))
    if (job := jobs.find_active(connection, model_id)) and job.trial.began > plan.new_clock:
        jobs.finish(connection, model_id, job, DecisionKind.ABANDONED, by, reason="The clock was set back.")
    what = f"set the clock back from {format_instant(plan.old_clock)} to {format_instant(plan.new_clock)}"
    audit.add(connection, by, audit.AuditAction.CHANGE, what, plan.stored_model.model.name)
    return rewinding.set_clock_back(connection, plan.stored_model, plan.new_clock)


def _always(digest: bytes) -> Callable[[str], bytes]:
    """A stored resource has lost its key, and is known only by the key's digest."""
    return lambda key: digest


def _without_later(resource: Resource, cutoff: int) -> Resource:
    """Return what is left of a resource, such as the start of a stay whose end was mistyped.

    Its version loses any stamp from after `cutoff`, so that a correction can replace it.
    """
    notes: list[DeferredReference] = []
    for note in resource.deferred:
        if isinstance(note, ConditionalFacts):
            notes.append(replace(note, facts=tuple(fact for fact in note.facts if fact.known <= cutoff)))
        elif max(deferred_known_times(note), default=ALWAYS) <= cutoff:
            notes.append(note)
    version = resource.version
    for stamp in ("updated", "issued"):
        if (getattr(version, stamp) or ALWAYS) > cutoff:
            version = replace(version, **{stamp: None})
    facts = tuple(fact for fact in resource.facts if fact.known <= cutoff)
    return replace(resource, version=version, facts=facts, deferred=tuple(notes))
