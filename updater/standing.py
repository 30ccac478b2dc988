"""Decides which version of each resource stands, and what that changes for each patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs
from sqlalchemy import Connection

from wardcast.model.events import UNSTAMPED
from wardcast.model.facts import Fact, Resource, Stage
from wardcast.store import resources


@dataclass(slots=True)
class Change:
    added: list[Fact] = field(default_factory=list)
    removed: list[Fact] = field(default_factory=list)


def supersede(
    connection: Connection, model: int, arrivals: Sequence[Resource], now: int | None
) -> tuple[dict[str, Change], list[bool]]:
    """Store the arrivals that win. Return each patient's change, and whether each arrival won.

    A deletion with no version of its own beats all that came before it. If there is a wall clock to give
    `now`, it is dated when it was received, so only a version written since can undo it.
    """
    before = resources.find(connection, model, [resource.key for resource in arrivals])
    after, won = {key: resource for key, (_, resource) in before.items()}, []
    for resource in arrivals:
        old = after.get(resource.key)
        if now is not None and not resource.facts:
            resource = _dated(resource, old, now)
        won.append(wins := old is None or resource.version.replaces(old.version))
        if wins:
            after[resource.key] = resource

    changes: dict[str, Change] = defaultdict(Change)
    written = [resource for key, resource in after.items() if key not in before or resource != before[key][1]]
    replaced = [before[resource.key] for resource in written if resource.key in before]
    for _, gone in replaced:
        if gone.patient is not None:
            changes[gone.patient].removed += gone.facts
    for resource in written:
        if resource.patient is not None:
            changes[resource.patient].added += resource.facts
    resources.remove(connection, [row for row, _ in replaced])
    resources.add(connection, model, written)
    return dict(changes), won


def _dated(tombstone: Resource, old: Resource | None, now: int) -> Resource:
    version = tombstone.version
    if version.stage != Stage.DELETED or version.updated is not None:
        return tombstone
    updated = version.arrival[0] if version.arrival and version.arrival[0] > UNSTAMPED else now
    if old and old.version.updated and not (version.arrival and (old.version.arrival or ()) > version.arrival):
        updated = max(updated, old.version.updated)  # the sender's clock may be ahead of ours
    return structs.replace(tombstone, version=structs.replace(version, updated=updated))
