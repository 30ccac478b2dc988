"""Decides which version of each resource stands, and what that changes for each patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs
from sqlalchemy import Connection

from wardcast.model.facts import Fact, Resource, Stage
from wardcast.store import resources


@dataclass(slots=True)
class Change:
    added: list[Fact] = field(default_factory=list)
    removed: list[Fact] = field(default_factory=list)


def supersede(
    connection: Connection, model: int, arrivals: Sequence[Resource], received: int | None
) -> tuple[dict[str, Change], list[bool]]:
    """Store the arrivals that win. Return each patient's change, and whether each arrival won.

    A deletion with no version of its own beats all that came before it. It is dated when it was
    `received`, if the clock is the wall's, so only a version written since can undo it.
    """
    before = resources.find(connection, model, [resource.key for resource in arrivals])
    after, won = dict(before), []
    for resource in arrivals:
        old = after.get(resource.key)
        won.append(wins := old is None or resource.version.replaces(old.version))
        if wins:
            after[resource.key] = resource if resource.facts or received is None else _dated(resource, old, received)

    changes: dict[str, Change] = defaultdict(Change)
    written = [resource for key, resource in after.items() if key not in before or resource != before[key]]
    for resource in written:
        if (old := before.get(resource.key)) and old.patient is not None:
            changes[old.patient].removed += old.facts
        if resource.patient is not None:
            changes[resource.patient].added += resource.facts
    resources.remove(connection, model, [resource.key for resource in written if resource.key in before])
    resources.add(connection, model, written)
    return dict(changes), won


def _dated(tombstone: Resource, old: Resource | None, received: int) -> Resource:
    if tombstone.version.stage != Stage.DELETED or tombstone.version.updated is not None:
        return tombstone
    updated = max(received, (old and old.version.updated) or received)
    return structs.replace(tombstone, version=structs.replace(tombstone.version, updated=updated))
