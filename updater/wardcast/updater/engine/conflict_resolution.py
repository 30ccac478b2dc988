"""Stores a batch's resources, keeping only the current version of each.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the facts that the model reads. Its
versions share a key, and may arrive twice or out of order. This is the first step of `Updater.apply`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs
from sqlalchemy import Connection

from wardcast.arrays import Mask
from wardcast.records.events import NO_RECEIPT_TIME
from wardcast.records.resource_batch import DIGEST_BYTES, RESOURCE_ROW, ResourceBatch, digest_resource_key, join_digests
from wardcast.records.resources import Resource, ResourceStatus, resolve_conflict
from wardcast.store.records import block_merging, resources
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.resource_blocks import StoredBatch, StoredResource
from wardcast.updater.engine.amendments import apply_amendments
from wardcast.updater.engine.clock import ClockPolicy


class UpsertResult(NamedTuple):
    """What storing a batch changed."""

    uncontested: ResourceBatch  # the plain arrivals that had no rival, all of which were put in the store
    written: list[Resource]  # the versions that were put in as objects
    replaced: list[Resource]  # the versions that were taken out
    accepted: Mask  # for each arrival, whether it won against the version that came before it


class _Resolution(NamedTuple):
    """What a batch must change in the store."""

    uncontested: ResourceBatch  # the arrivals that are only rows, and had no rival
    winners: list[Resource]  # the other versions to write
    outdated: list[StoredResource]
    accepted: Mask  # as in `UpsertResult`


def upsert_resources(
    connection: Connection,
    model_id: int,
    arrivals: ResourceBatch,
    now: int,
    clock_policy: ClockPolicy,
    key_filter: KeyFilter,
) -> UpsertResult:
    """Store each arrival unless a newer version is already there, then apply cancellations and moved visits.

    An arrival that is only a row stays so if no other in the batch has its key, and the store has either no version of
    it or the very same. Every other becomes an object, for `resolve_conflict`. The caller keeps `key_filter` from one
    batch to the next.

    A deletion that states no time beats all that came before it. When the clock follows the computer's time, it is
    dated when it was received, so only a version written since can undo it.
    """
    if not arrivals:
        return UpsertResult(arrivals, [], [], np.ones(0, np.bool_))
    # A result in a `series` is keyed by an order number that a sender may reuse, so it may be stored under another key.
    series_keys = [resource.series_key for resource in arrivals.others if resource.series]
    series_digests = list(map(digest_resource_key, series_keys))
    sought_digests = join_digests([arrivals.rows["digest"].tobytes(), *series_digests])
    stored_batch = resources.find_by_digest(connection, model_id, sought_digests, key_filter)
    real_keys = _list_object_keys(arrivals) | dict(zip(series_digests, series_keys, strict=True))
    uncontested, winners, outdated, accepted = _resolve_batch(arrivals, stored_batch, real_keys, now, clock_policy)

    plain, tombstones = uncontested.split_off_tombstone_rows()
    if outdated:
        resources.remove(connection, model_id, outdated)
    resources.add(connection, model_id, winners, now, plain, tombstones)
    replaced, written = apply_amendments(connection, model_id, [stored.resource for stored in outdated], winners, now)
    block_merging.merge_if_due(connection, model_id, arrivals.rows["digest"])
    return UpsertResult(plain, written, replaced, accepted)


def _resolve_batch(
    arrivals: ResourceBatch, stored_batch: StoredBatch, real_keys: dict[bytes, str], now: int, clock_policy: ClockPolicy
) -> _Resolution:
    """Resolve each arrival against the stored version with the same key, and against the arrivals before it."""
    accepted = np.ones(len(arrivals), np.bool_)
    contested_digests = {*real_keys, *_find_repeated(arrivals.rows["digest"].tolist())}
    old_or_contested_digests = contested_digests.union(stored_batch.list_digests())
    if not old_or_contested_digests:
        return _Resolution(arrivals, [], [], accepted)
    is_new = ~arrivals.has_digest_in(old_or_contested_digests)
    # An exact repeat wins its tie with the stored version, and changes nothing.
    unchanged_digests = _find_exact_repeats(arrivals, stored_batch) - contested_digests
    rivals = stored_batch.select_plain(~stored_batch.plain.has_digest_in(unchanged_digests)).to_objects()
    is_contested = ~(is_new | arrivals.has_digest_in(unchanged_digests))
    incoming, stored_by_key = _match_keys(arrivals.select(is_contested), rivals, real_keys)

    latest_version_time = clock_policy.latest_version_time(now)
    current = {key: _drop_future_times(stored.resource, latest_version_time) for key, stored in stored_by_key.items()}
    accepted[is_contested] = list(_resolve_in_turn(current, incoming, now, clock_policy))

    outdated = []
    for key, stored in stored_by_key.items():
        if current[key] == stored.resource:
            del current[key]  # it need not be written again
        else:
            outdated.append(stored)
    return _Resolution(arrivals.select(is_new), list(current.values()), outdated, accepted)


def _match_keys(
    contested: ResourceBatch, rivals: Sequence[StoredResource], real_keys: dict[bytes, str]
) -> tuple[list[Resource], dict[str, StoredResource]]:
    """Return some arrivals as objects, and their stored rivals by key, such that equal digests have equal keys.

    One with a stand-in key takes the key of any other, which may be real.
    """
    keys = {stored.digest: stored.resource.key for stored in rivals} | real_keys
    stored_by_key = {}
    for stored in rivals:
        resource = _give_real_key(stored.resource, stored.digest, keys)
        stored_by_key[resource.key] = stored if resource is stored.resource else stored._replace(resource=resource)
    incoming = [
        _give_real_key(resource, digest, keys)
        for resource, digest in zip(contested.to_resources(), contested.rows["digest"].tolist(), strict=True)
    ]
    return incoming, stored_by_key


def _list_object_keys(arrivals: ResourceBatch) -> dict[bytes, str]:
    """Return the key of each arrival that is an object, by its digest."""
    digests = arrivals.rows["digest"][arrivals.other_positions].tolist()
    return {digest: resource.key for digest, resource in zip(digests, arrivals.others, strict=True)}


def _find_exact_repeats(arrivals: ResourceBatch, stored_batch: StoredBatch) -> set[bytes]:
    """Return the digests of the plain arrivals that equal a stored row in every field."""
    if not stored_batch.plain:
        return set()
    rows = ResourceBatch.concatenate([stored_batch.plain, arrivals]).rows  # so that their names are numbered alike
    row_bytes = rows.view(f"V{RESOURCE_ROW.itemsize}").tolist()
    stored_count = len(stored_batch.plain)
    return {row[:DIGEST_BYTES] for row in set(row_bytes[:stored_count]).intersection(row_bytes[stored_count:])}


def _find_repeated(digests: list[bytes]) -> list[bytes]:
    if len(set(digests)) == len(digests):
        return []
    return [digest for digest, count in Counter(digests).items() if count > 1]


def _give_real_key(resource: Resource, digest: bytes, real_keys: Mapping[bytes, str]) -> Resource:
    key = real_keys.get(digest, resource.key)
    return resource if key == resource.key else structs.replace(resource, key=key)


def _resolve_in_turn(
    current: dict[str, Resource], incoming: Iterable[Resource], now: int, clock_policy: ClockPolicy
) -> Iterator[bool]:
    """Put each incoming resource's winners into `current`, and yield whether it had any."""
    for resource in incoming:
        if clock_policy.dates_deletions and not resource.facts:
            resource = _date_deletion(resource, current.get(resource.key), now)
        winners = resolve_conflict(current, resource)
        for winner in winners:
            current[winner.key] = winner
        yield bool(winners)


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
