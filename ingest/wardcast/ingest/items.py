"""The result of reading one resource, message or row in an event, which is called an *item*.

An item is read, ignored (it is valid, but holds nothing for this model) or refused (it has a fault that the sender
should mend). The functions here answer the same questions for all four types of item.

A `Resource` here is not FHIR's JSON, but what is left of one record for the model: a key, a version and *facts* (values
of the model's variables). A *tombstone* is a version with no facts, which takes back the earlier ones.
"""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from wardcast.records.events import Refusal
from wardcast.records.resources import Resource

UNREAD_RESOURCE_TYPE = "a resource type that the model does not read"
"""A reason for which an item is ignored."""
_MAX_REASONS_SHOWN = 10


class IgnoredItem(NamedTuple):
    """An item that gives no facts, and why."""

    reason: str
    tombstone: Resource | None = None  # an empty version, to take back any earlier version that did give facts


class CompositeItem(NamedTuple):
    """An item with several parts, such as an HL7 v2 message, a report or a row.

    The parts that could be read are kept, even if another is refused.
    """

    resources: Sequence[Resource]
    refusal: Refusal | None = None  # one for all the parts that were refused
    ignored_reason: str | None = None  # set if no part gave anything that the model reads
    segment_by_key: Mapping[str, str] | None = None  # in an HL7 v2 message, the segment that gave each resource


EventItem = Resource | IgnoredItem | Refusal | CompositeItem


def build_composite_item(
    where: str, resources: Sequence[Resource], refused: Sequence[str], ignored: str | None = None
) -> CompositeItem:
    """Return a composite item whose refusal joins the first ten reasons in `refused`, and counts the rest.

    `ignored` is the reason for which the whole item was ignored, if it was.
    """
    if not refused:
        return CompositeItem(resources, None, ignored)
    reasons = list(refused[:_MAX_REASONS_SHOWN])
    if len(refused) > _MAX_REASONS_SHOWN:
        reasons.append(f"{len(refused) - _MAX_REASONS_SHOWN:,} more parts are refused.")
    return CompositeItem(resources, Refusal(where, " ".join(reasons)), ignored)


def resources_of(item: EventItem) -> Sequence[Resource]:
    """Return the resources that an item gives to be stored, tombstones included."""
    if isinstance(item, Resource):
        return (item,)
    if isinstance(item, CompositeItem):
        return item.resources
    return (item.tombstone,) if isinstance(item, IgnoredItem) and item.tombstone else ()


def refusal_of(item: EventItem) -> Refusal | None:
    """Return why an item was refused, in whole or in part, or None if it was not."""
    if isinstance(item, Refusal):
        return item
    return item.refusal if isinstance(item, CompositeItem) else None


def ignored_reason_of(item: EventItem) -> str | None:
    """Return why an item was ignored, or None if it was not. One with a refused part counts as refused instead."""
    if isinstance(item, CompositeItem):
        return None if item.refusal else item.ignored_reason
    return item.reason if isinstance(item, IgnoredItem) else None


def content_id(*content: object) -> str:
    """Return a hash of the arguments, as the id of something that has none. The same content gets the same id."""
    return blake2b(msgspec.msgpack.encode(content), digest_size=16).hexdigest()
