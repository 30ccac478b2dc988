"""Stores the current version of every resource, with its facts.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. Its *deferred references* give facts only together with other resources. Resources are packed in blocks
(see `resource_blocks`), which are the rows of the `parcels` table. The `resources` table leads from each key's digest
to its block. To correct a resource, the updater calls `remove` and then `add`.

A *tombstone* is what is left of a withdrawn resource: a version with no patient and no content. It keeps an older
version that comes late from being taken as current.

Patient ids here are those that the events gave, before any merge. `patient_records` reads across a patient's aliases.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, delete, select, update

from wardcast.records.facts import Fact
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS
from wardcast.store import tables
from wardcast.store.records import links
from wardcast.store.records.resource_blocks import (
    DIGEST_BYTES,
    MAX_BLOCK_RESOURCES,
    pack_block,
    unpack_block,
    unpack_facts,
)
from wardcast.store.sql.bulk import WriteConflictError, allocate_ids, batched, select_matching, stream_rows, upsert_rows

_BLOCKS = tables.parcels
_KEY_INDEX = tables.resources
_block = _BLOCKS.c  # `buried` is when a block of tombstones was written, and `noted` that it has deferred references
_BLOCKS_PER_COPY = 1000

_SELECT_DISTINCT_BLOCKS = """
    SELECT parcel, (SELECT patient FROM parcels WHERE id = parcel), (SELECT content FROM parcels WHERE id = parcel)
    FROM (SELECT DISTINCT parcel FROM ({}) matches) block_ids
"""


class StoredResource(NamedTuple):
    """A resource, with what `remove` needs to find it again."""

    block_id: int
    digest: bytes  # of its key
    resource: Resource


class _NewBlock(NamedTuple):
    patient_id: str | None
    tombstoned_at: int | None  # None unless its resources are tombstones
    digests: Sequence[bytes]
    resources: Sequence[Resource]


def digest_resource_key(key: str) -> bytes:
    """Return the hash under which a resource is stored. The key itself may hold a patient's id."""
    return blake2b(key.encode(), digest_size=DIGEST_BYTES).digest()


def find(
    connection: Connection, model_id: int, keys: Iterable[str], digest_key: Callable[[str], bytes] = digest_resource_key
) -> dict[str, StoredResource]:
    """Return the current version of each resource that has one, by key.

    One statement reads both tables, so another worker cannot move a resource between the two reads. A caller that goes
    on to `add` the same keys may pass a `digest_key` that remembers its results.
    """
    keys = list(keys)
    keys_by_digest = dict(zip(map(digest_key, keys), keys, strict=True))
    rows = select_matching(
        connection, _KEY_INDEX.c.key, model_id, sorted(keys_by_digest), "parcel", outer_query=_SELECT_DISTINCT_BLOCKS
    )
    # Each batch of keys may return the same block, which need be unpacked only once.
    blocks = {block_id: (patient_id, content) for block_id, patient_id, content in rows}
    stored_by_key = {}
    for block_id, (patient_id, content) in blocks.items():
        for digest, resource in unpack_block(patient_id, content).items():
            if key := keys_by_digest.get(digest):
                stored_by_key[key] = StoredResource(block_id, digest, replace(resource, key=key))
    return stored_by_key


def stream_facts(
    connection: Connection, model_id: int, patient_ids: Collection[str]
) -> Iterator[tuple[str, Iterable[Fact]]]:
    """Yield (patient id, facts) for each block of some patients."""
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "patient content")
    return ((patient_id, unpack_facts(content)) for patient_id, content in rows)


def load_for_patients(
    connection: Connection, model_id: int, patient_ids: Collection[str], *, only_with_references: bool = False
) -> list[StoredResource]:
    """Return some patients' resources, or only those with deferred references.

    A resource that has neither deferred references nor links comes with an empty key, since only its digest is stored.
    """
    only_if = "t.noted = true" if only_with_references else "true"
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "id patient content", only_if=only_if)
    return list(_unpack_rows(rows))


def find_ids_in_use(connection: Connection, model_id: int, patient_ids: Sequence[str]) -> set[str]:
    """Return those of the patient ids under which any resource is stored."""
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "patient")
    return {patient_id for (patient_id,) in rows}


def add(
    connection: Connection,
    model_id: int,
    new_resources: Sequence[Resource],
    now: int,
    digest_key: Callable[[str], bytes] = digest_resource_key,
) -> None:
    """Store resources and their links. Raise `WriteConflictError` if the model already has one of their keys."""
    # Those with deferred references, and tombstones, get blocks of their own, so that they can be found by column.
    groups = defaultdict[tuple[str | None, bool, bool], list[Resource]](list)
    for resource in new_resources:
        groups[resource.patient, not resource.deferred, not resource.links].append(resource)

    blocks = []
    for (patient_id, lacks_references, lacks_links), group in groups.items():
        are_tombstones = not patient_id and lacks_references and lacks_links
        for batch in batched(group, MAX_BLOCK_RESOURCES):
            digests = [digest_key(resource.key) for resource in batch]
            blocks.append(_NewBlock(patient_id, now if are_tombstones else None, digests, batch))
    _insert_blocks(connection, model_id, blocks)


def remove(connection: Connection, model_id: int, old_resources: Sequence[StoredResource]) -> None:
    """Delete resources and their links. Raise `WriteConflictError` if one is no longer where it was found."""
    _remove_from_blocks(connection, model_id, old_resources)
    for digests in batched(sorted(stored.digest for stored in old_resources)):
        connection.execute(delete(_KEY_INDEX).where(_KEY_INDEX.c.model == model_id, _KEY_INDEX.c.key.in_(digests)))
    links.remove(connection, model_id, [stored.resource.key for stored in old_resources if stored.resource.links])


def date_tombstones(connection: Connection, model_id: int, clock: int) -> None:
    """Date at `clock` the tombstones written before the model's clock had started, so that retention can age them."""
    connection.execute(update(_BLOCKS).where(_block.model == model_id, _block.buried == ALWAYS).values(buried=clock))


def remove_tombstones(connection: Connection, model_id: int, before: int, max_blocks: int) -> bool:
    """Delete up to `max_blocks` blocks of tombstones from before a time. Return whether there may be more."""
    query = select(_block.id, _block.patient, _block.content).where(_block.model == model_id, _block.buried < before)
    rows = connection.execute(query.limit(max_blocks)).all()
    remove(connection, model_id, list(_unpack_rows(rows)))
    return len(rows) == max_blocks


def copy_to_successor(connection: Connection, old_model_id: int, new_model_id: int, variables: Collection[str]) -> None:
    """Copy a model's resources to the model that replaces it, keeping only the facts of some variables."""
    query = select(_block.patient, _block.buried, _block.content).where(_block.model == old_model_id)
    for rows in batched(stream_rows(connection, query), _BLOCKS_PER_COPY):
        blocks = []
        for patient_id, tombstoned_at, content in rows:
            by_digest = unpack_block(patient_id, content)
            restricted = [resource.restrict_to_variables(variables) for resource in by_digest.values()]
            blocks.append(_NewBlock(patient_id, tombstoned_at, list(by_digest), restricted))
        _insert_blocks(connection, new_model_id, blocks)


def _unpack_rows(rows: Iterable[Sequence[Any]]) -> Iterator[StoredResource]:
    """Yield the resources in rows of (block id, patient id, content)."""
    for block_id, patient_id, content in rows:
        for digest, resource in unpack_block(patient_id, content).items():
            yield StoredResource(block_id, digest, resource)


def _insert_blocks(connection: Connection, model_id: int, blocks: Sequence[_NewBlock]) -> None:
    """Write blocks, with their resources' entries in the key index and their links."""
    block_rows = []
    index_rows = list[tuple[int, bytes, int]]()
    for block_id, block in zip(allocate_ids(connection, _BLOCKS, len(blocks)), blocks, strict=True):
        has_references = any(map(attrgetter("deferred"), block.resources))
        content = pack_block(block.digests, block.resources)
        block_rows.append((block_id, model_id, block.patient_id, block.tombstoned_at, has_references, content))
        index_rows += zip(repeat(model_id), block.digests, repeat(block_id))

    # In order of digest, the writes keep to nearby pages, and two workers with the same keys cannot deadlock.
    index_rows.sort(key=itemgetter(1))
    if upsert_rows(connection, _KEY_INDEX, index_rows, only_if=None) != len(index_rows):
        raise WriteConflictError
    upsert_rows(connection, _BLOCKS, block_rows)
    linking = (resource for block in blocks for resource in block.resources if resource.links)
    links.add(connection, model_id, [(resource.key, link) for resource in linking for link in resource.links])


def _remove_from_blocks(connection: Connection, model_id: int, old_resources: Sequence[StoredResource]) -> None:
    """Rewrite blocks without some resources, and delete those that this empties.

    Each block is read again under a lock, since another worker may be taking something else out of it.
    """
    digests_by_block = defaultdict[int, set[bytes]](set)
    for stored in old_resources:
        digests_by_block[stored.block_id].add(stored.digest)

    emptied_ids = []
    rewritten_rows = []
    columns = "id patient buried noted content"
    rows = list(select_matching(connection, _block.id, model_id, sorted(digests_by_block), columns, lock=True))
    if len(rows) != len(digests_by_block):
        raise WriteConflictError
    for block_id, patient_id, tombstoned_at, has_references, content in rows:
        by_digest = unpack_block(patient_id, content)
        removed_digests = digests_by_block[block_id]
        if not removed_digests <= by_digest.keys():
            raise WriteConflictError
        kept = {digest: resource for digest, resource in by_digest.items() if digest not in removed_digests}
        if kept:
            new_content = pack_block(kept, list(kept.values()))
            rewritten_rows.append((block_id, model_id, patient_id, tombstoned_at, bool(has_references), new_content))
        else:
            emptied_ids.append(block_id)

    upsert_rows(connection, _BLOCKS, rewritten_rows)
    for block_ids in batched(emptied_ids):
        connection.execute(delete(_BLOCKS).where(_block.id.in_(block_ids)))
