"""Mends a store whose clock was moved far ahead by a wrongly dated event, for `wardcast clock rewind`.

The store's *clock*, the time to which its patients have been processed, never goes back by itself, so one mistyped year
would leave every later event looking late. The command first shows a plan, and then applies it. Times are ms since the
epoch, and `ALWAYS` is minus infinity. A *fact* is one value that a resource gives, and its `known` time is when it
became available.
"""

from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from wardcast.records.deferred_references import ConditionalFacts, DeferredReference, deferred_known_times
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS, format_instant
from wardcast.store.learning import jobs
from wardcast.store.privacy import audit
from wardcast.store.records import resources
from wardcast.store.records.resource_blocks import StoredResource
from wardcast.store.registry import models, rewinding
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel


class RewindPlan(NamedTuple):
    """What setting one model's clock back would do."""

    stored_model: StoredModel
    old_clock: int
    new_clock: int  # just after the last event that stays; ALWAYS if none of those has a date
    cutoff: int  # anything dated after this time is taken to be wrong
    misdated_resources: list[StoredResource]  # those that say something dated after `cutoff`


def plan_rewind(connection: Connection, stored: StoredModel, cutoff: int) -> RewindPlan:
    """Find what a model holds from after `cutoff`, and where its clock would be without that. Change nothing."""
    misdated = []
    after_last_event = ALWAYS
    for entry in rewinding.stream_resources(connection, stored.id):
        if entry.resource.latest_time() > cutoff:
            misdated.append(entry)
        for known in entry.resource.known_times():
            if ALWAYS < known <= cutoff:
                after_last_event = max(after_last_event, known + 1)
    old_clock = models.load_progress(connection, stored.id).clock
    return RewindPlan(stored, old_clock, min(after_last_event, old_clock), cutoff, misdated)


def apply_rewind(connection: Connection, plan: RewindPlan, by: str) -> int:
    """Take out the wrongly dated facts, and set the clock back. Return how many model versions were undone.

    `by` is who the audit trail names.
    """
    model_id = plan.stored_model.id
    resources.remove(connection, model_id, plan.misdated_resources)
    for entry in plan.misdated_resources:
        remainder = _drop_content_after(entry.resource, plan.cutoff)
        was_tombstone = not (entry.resource.facts or entry.resource.deferred)  # it records a deletion, which must last
        if remainder.facts or remainder.deferred or remainder.links or was_tombstone:
            resources.add(connection, model_id, [remainder], plan.new_clock)
    job = jobs.find_active(connection, model_id)
    if job and job.trial.began > plan.new_clock:
        jobs.finish(connection, model_id, job, DecisionKind.ABANDONED, by, reason="The clock was set back.")
    description = f"set the clock back from {format_instant(plan.old_clock)} to {format_instant(plan.new_clock)}"
    audit.add(connection, by, audit.AuditAction.CHANGE, description, plan.stored_model.model.name)
    return rewinding.set_clock_back(connection, plan.stored_model, plan.new_clock)


def _drop_content_after(resource: Resource, cutoff: int) -> Resource:
    """Return what is left of a resource up to `cutoff`, such as the start of a stay whose end was mistyped.

    Its version loses any time from after `cutoff`, so that a correction can replace it.
    """
    deferred: list[DeferredReference] = []
    for reference in resource.deferred:
        if isinstance(reference, ConditionalFacts):
            deferred.append(replace(reference, facts=tuple(fact for fact in reference.facts if fact.known <= cutoff)))
        elif max(deferred_known_times(reference), default=ALWAYS) <= cutoff:
            deferred.append(reference)
    version = resource.version
    if (version.updated or ALWAYS) > cutoff:
        version = replace(version, updated=None)
    if (version.issued or ALWAYS) > cutoff:
        version = replace(version, issued=None)
    facts = tuple(fact for fact in resource.facts if fact.known <= cutoff)
    return replace(resource, version=version, facts=facts, deferred=tuple(deferred))
