"""Stores a batch's resources, keeping only the current version of each.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the facts that the model reads. Its
versions share a key, and may arrive twice or out of order. This is the first step of `Updater.apply`.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from wardcast.records.events import NO_RECEIPT_TIME
from wardcast.records.resources import Resource, ResourceStatus, resolve_conflict
from wardcast.store.records import resources
from wardcast.updater.engine.amendments import apply_amendments
from wardcast.updater.engine.clock import ClockPolicy


class UpsertResult(NamedTuple):
    """What storing a batch changed."""

    replaced: list[Resource]  # the versions that were taken out of the store
    written: list[Resource]  # the versions that were put in
    accepted: list[bool]  # for each arrival, whether it won against the version that came before it


def upsert_resources(
    connection: Connection, model_id: int, arrivals: Sequence[Resource | None], now: int, clock_policy: ClockPolicy
) -> UpsertResult:
    """Store each arrival unless a newer version is already there, then apply cancellations and moved visits.

    None in `arrivals` holds the place of an erased patient's resource, and is never accepted.

    A deletion that states no time beats all that came before it. When the clock follows the computer's time, it is
    dated when it was received, so only a version written since can undo it.
    """
    # A result in a `series` is keyed by an order number that a sender may reuse, so it may be stored under another key.
    keys = [resource.key for resource in arrivals if resource]
    keys += [resource.series_key for resource in arrivals if resource and resource.series]
    digest_key = cache(resources.digest_resource_key)
    stored_by_key = resources.find(connection, model_id, keys, digest_key)
    latest_version_time = clock_policy.latest_version_time(now)
    current = {key: _drop_future_times(stored.resource, latest_version_time) for key, stored in stored_by_key.items()}

    accepted = []
    for resource in arrivals:
        if resource is None:
            accepted.append(False)
        elif resource.facts and not resource.series and resource.key not in current:
            current[resource.key] = resource  # a fast path for the usual case: it is new, and has no rival
            accepted.append(True)
        else:
            if clock_policy.dates_deletions and not resource.facts:
                resource = _date_deletion(resource, current.get(resource.key), now)
            winners = resolve_conflict(current, resource)
            for winner in winners:
                current[winner.key] = winner
            accepted.append(bool(winners))

    outdated = []
    for key, stored in stored_by_key.items():
        if current[key] == stored.resource:
            del current[key]  # it need not be written again
        else:
            outdated.append(stored)
    written = list(current.values())
    resources.remove(connection, model_id, outdated)
    resources.add(connection, model_id, written, now, digest_key)

    replaced = [stored.resource for stored in outdated]
    replaced, written = apply_amendments(connection, model_id, replaced, written, now)
    return UpsertResult(replaced, written, accepted)


def _drop_future_times(stored: Resource, latest_time: int) -> Resource:
    """Return a stored resource without version times after `latest_time`, which would block every correction.

    The readers drop them too, but a store may be older than that rule.
    """
    version = stored.version
    if (version.updated or 0) > latest_time:
        version = structs.replace(version, updated=None)
    if (version.issued or 0) > latest_time:
        version = structs.replace(version, issued=None)
    return stored if version is stored.version else structs.replace(stored, version=version)


def _date_deletion(resource: Resource, previous: Resource | None, now: int) -> Resource:
    """Give a deletion that states no time the time of its receipt. Return any other resource as it is."""
    version = resource.version
    if version.stage != ResourceStatus.DELETED or version.updated is not None:
        return resource
    received_at = version.arrival[0] if version.arrival else NO_RECEIPT_TIME
    updated = received_at if received_at > NO_RECEIPT_TIME else now
    if previous and previous.version.updated:
        previous_came_later = version.arrival and (previous.version.arrival or ()) > version.arrival
        if not previous_came_later:
            updated = max(updated, previous.version.updated)  # the sender's clock may be ahead of ours
    return structs.replace(resource, version=structs.replace(version, updated=updated))
