"""What becomes of each resource, message or row in an event: it is read, ignored or refused."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from wardcast.records.events import Refusal
from wardcast.records.resources import Resource

UNREAD_RESOURCE_TYPE = "a resource type that the model does not read"
_REASONS_SHOWN = 10


class IgnoredItem(NamedTuple):
    """A resource with no facts. Its tombstone takes back any earlier version that had some."""

    reason: str
    tombstone: Resource | None = None


class CompositeItem(NamedTuple):
    """A message, report or row. What could be read in it stands, even if another part is refused."""

    resources: Sequence[Resource]
    refusal: Refusal | None = None
    ignored_reason: str | None = None
    segment_by_key: Mapping[str, str] | None = None  # in an HL7 v2 message, the part that gave each resource, by key


EventItem = Resource | IgnoredItem | Refusal | CompositeItem


def build_composite_item(
    where: str, resources: Sequence[Resource], refused: Sequence[str], ignored: str | None = None
) -> CompositeItem:
    more = [f"{len(refused) - _REASONS_SHOWN:,} more parts are refused."] if len(refused) > _REASONS_SHOWN else []
    return CompositeItem(
        resources, Refusal(where, " ".join([*refused[:_REASONS_SHOWN], *more])) if refused else None, ignored
    )


def resources_of(item: EventItem) -> Sequence[Resource]:
    if isinstance(item, Resource):
        return (item,)
    if isinstance(item, CompositeItem):
        return item.resources
    return (item.tombstone,) if isinstance(item, IgnoredItem) and item.tombstone else ()


def refusal_of(item: EventItem) -> Refusal | None:
    return item if isinstance(item, Refusal) else item.refusal if isinstance(item, CompositeItem) else None


def ignored_reason_of(item: EventItem) -> str | None:
    if isinstance(item, CompositeItem):
        return None if item.refusal else item.ignored_reason
    return item.reason if isinstance(item, IgnoredItem) else None


def content_id(*content: object) -> str:
    """Make an id for something that is known only by what it says."""
    return blake2b(msgspec.msgpack.encode(content), digest_size=16).hexdigest()
