"""Decides which version of each resource stands."""

from collections.abc import Sequence
from functools import cache

from msgspec import structs
from sqlalchemy import Connection

from wardcast.records.events import NO_RECEIPT_TIME
from wardcast.records.resources import Resource, ResourceStage, resolve_conflict
from wardcast.records.times import DAY, YEAR, wall_clock_time
from wardcast.store.records import resources
from wardcast.updater.engine.amendments import apply_amendments


def upsert_resources(
    connection: Connection, model: int, arrivals: Sequence[Resource | None], now: int, *, wall_clock: bool
) -> tuple[list[Resource], list[Resource], list[bool]]:
    """Store the arrivals that win. Return the versions that they replace, the new ones, and whether each arrival won.

    A deletion with no version of its own beats all that came before it. Under the `wall` clock it is dated when
    it was received, so only a version written since can undo it. None stands for an erased patient's resource.
    """
    keys = [one.key for one in arrivals if one] + [one.series_key for one in arrivals if one and one.series]
    before = resources.find(connection, model, keys, digest := cache(resources.digest_resource_key))
    # A replay's clock may be far behind or, in shifted data, far ahead of the computer's.
    horizon = max(now, wall_clock_time()) + (2 * DAY if wall_clock else YEAR)
    after = {key: _without_future_times(stored.resource, horizon) for key, stored in before.items()}
    won = []
    for resource in arrivals:
        if resource and resource.facts and not resource.series and resource.key not in after:
            after[resource.key] = resource  # as most are: new, and with no rival
            won.append(True)
            continue
        if wall_clock and resource and not resource.facts:
            resource = _dated(resource, after.get(resource.key), now)
        for standing in (winners := resolve_conflict(after, resource) if resource else []):
            after[standing.key] = standing
        won.append(bool(winners))

    replaced = []
    for key, old in before.items():
        if after[key] == old.resource:
            del after[key]
        else:
            replaced.append(old)
    resources.remove(connection, model, replaced)
    resources.add(connection, model, written := list(after.values()), now, digest)
    return *apply_amendments(connection, model, [old.resource for old in replaced], written, now), won


def _without_future_times(stored: Resource, horizon: int) -> Resource:
    """Drop a stored version's times that lie past the horizon, since they would block every correction.

    The readers drop them too, but a store may be older than that rule.
    """
    version = stored.version
    if (version.updated or 0) > horizon:
        version = structs.replace(version, updated=None)
    if (version.issued or 0) > horizon:
        version = structs.replace(version, issued=None)
    return stored if version is stored.version else structs.replace(stored, version=version)


def _dated(tombstone: Resource, old: Resource | None, now: int) -> Resource:
    version = tombstone.version
    if version.stage != ResourceStage.DELETED or version.updated is not None:
        return tombstone
    updated = version.arrival[0] if version.arrival and version.arrival[0] > NO_RECEIPT_TIME else now
    if old and old.version.updated and not (version.arrival and (old.version.arrival or ()) > version.arrival):
        updated = max(updated, old.version.updated)  # the sender's clock may be ahead of ours
    return structs.replace(tombstone, version=structs.replace(version, updated=updated))
