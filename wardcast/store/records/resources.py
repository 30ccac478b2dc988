"""Stores the current version of every resource, with its facts.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. Its *deferred references* give facts only together with other resources. Resources are packed in blocks
(see `resource_blocks`), which are the rows of the `parcels` table. `key_index` leads from each key's digest to its
block. To correct a resource, the updater calls `remove` and then `add`.

A *tombstone* is what is left of a withdrawn resource: a version with no patient and no content. It keeps an older
version that comes late from being taken as current.

Patient ids here are those that the events gave, before any merge. `patient_records` reads across a patient's aliases.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from sqlalchemy import Connection, delete, select, update

from wardcast.records.resource_batch import (
    NO_RESOURCES,
    Digests,
    ResourceBatch,
    digest_resource_key,
    is_plain,
    join_digests,
)
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS
from wardcast.store import tables
from wardcast.store.records import key_index, links
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.key_index import BlockRow
from wardcast.store.records.resource_blocks import (
    MAX_BLOCK_RESOURCES,
    label_facts,
    pack_object_block,
    pack_plain_blocks,
    pack_tombstone_block,
    remove_from_block,
    unpack_block,
)
from wardcast.store.sql.bulk import WriteConflictError, allocate_ids, batched, select_matching, stream_rows, upsert_rows

_BLOCKS = tables.parcels
_block = _BLOCKS.c  # `buried` is when a block of tombstones was written, and `noted` that it has deferred references
_BLOCKS_PER_COPY = 1000


class StoredResource(NamedTuple):
    """A resource, with what `remove` needs to find it again."""

    block_id: int
    digest: bytes  # of its key
    resource: Resource


class _ObjectGroup(NamedTuple):
    """The resources for one object block."""

    patient_id: str | None
    tombstoned_at: int | None  # None unless they are tombstones
    resources: Sequence[Resource]


def find(connection: Connection, model_id: int, keys: Iterable[str]) -> dict[str, StoredResource]:
    """Return the current version of each resource that has one, by key."""
    keys_by_digest = {digest_resource_key(key): key for key in keys}
    if not keys_by_digest:
        return {}
    stored_by_key = {}
    for digest, stored in find_by_digest(connection, model_id, join_digests(keys_by_digest)).items():
        key = keys_by_digest[digest]
        stored_by_key[key] = stored._replace(resource=replace(stored.resource, key=key))
    return stored_by_key


def find_by_digest(
    connection: Connection, model_id: int, digests: Digests, key_filter: KeyFilter | None = None
) -> dict[bytes, StoredResource]:
    """Return the current version of each resource that has one, by its key's digest. Its key may be a stand-in.

    A caller that looks for many keys, most of them new, keeps a `key_filter` for the model.
    """
    stored_by_digest = _unpack_matching(key_index.find_blocks_in_table(connection, model_id, digests), digests)
    if stored_by_digest:
        digests = join_digests([digest for digest in digests.tolist() if digest not in stored_by_digest])
    block_rows = key_index.find_blocks_in_runs(connection, model_id, digests, key_filter)
    return stored_by_digest | _unpack_matching(block_rows, digests)


def load_blocks(connection: Connection, model_id: int, patient_ids: Collection[str]) -> dict[str, list[bytes]]:
    """Return the blocks under each of some patient ids, oldest first, for `resource_blocks` to unpack."""
    contents_by_patient: dict[str, list[bytes]] = {patient_id: [] for patient_id in patient_ids}
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "id patient content")
    for _, patient_id, content in sorted(rows, key=itemgetter(0)):
        contents_by_patient[patient_id].append(content)
    return contents_by_patient


def load_for_patients(
    connection: Connection, model_id: int, patient_ids: Collection[str], *, only_with_references: bool = False
) -> list[StoredResource]:
    """Return some patients' resources, or only those with deferred references.

    One that has neither deferred references nor links comes with a stand-in key, since only its digest is stored.
    """
    only_if = "t.noted = true" if only_with_references else "true"
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "id patient content", only_if=only_if)
    return list(_unpack_rows(sorted(rows, key=itemgetter(0))))


def find_ids_in_use(connection: Connection, model_id: int, patient_ids: Sequence[str]) -> set[str]:
    """Return those of the patient ids under which any resource is stored."""
    rows = select_matching(connection, _block.patient, model_id, patient_ids, "patient")
    return {patient_id for (patient_id,) in rows}


def add(
    connection: Connection,
    model_id: int,
    new_resources: Sequence[Resource],
    now: int,
    plain_batch: ResourceBatch = NO_RESOURCES,
    tombstone_rows: ResourceBatch = NO_RESOURCES,
) -> None:
    """Store resources and their links, a batch of plain ones, and a batch of tombstones that are only rows.

    The caller has found none of their keys stored. Raise `WriteConflictError` if another worker has added one since.
    """
    # Those with deferred references, and tombstones, get blocks of their own, so that they can be found by column.
    resources_by_kind = defaultdict[tuple[str | None, bool, bool], list[Resource]](list)
    for resource in new_resources:
        resources_by_kind[resource.patient, not resource.deferred, not resource.links].append(resource)

    groups = []
    for (patient_id, lacks_references, lacks_links), of_one_kind in resources_by_kind.items():
        tombstoned_at = now if not patient_id and lacks_references and lacks_links else None
        groups += [_ObjectGroup(patient_id, tombstoned_at, part) for part in batched(of_one_kind, MAX_BLOCK_RESOURCES)]
    _insert_blocks(connection, model_id, groups, plain_batch, tombstone_rows, now)


def remove(connection: Connection, model_id: int, old_resources: Sequence[StoredResource]) -> None:
    """Delete resources and their links. Raise `WriteConflictError` if one is no longer where it was found."""
    if not old_resources:
        return
    _remove_from_blocks(connection, model_id, old_resources)
    digests = join_digests(stored.digest for stored in old_resources)
    key_index.remove(connection, model_id, digests, np.array([stored.block_id for stored in old_resources]))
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
        groups = []
        plain_resources: list[Resource] = []
        for patient_id, tombstoned_at, content in rows:
            stored_resources = unpack_block(patient_id, content).values()
            restricted = [resource.restrict_to_variables(variables) for resource in stored_resources]
            plain_resources += filter(is_plain, restricted)
            if others := [resource for resource in restricted if not is_plain(resource)]:
                groups.append(_ObjectGroup(patient_id, tombstoned_at, others))
        _insert_blocks(connection, new_model_id, groups, ResourceBatch.from_resources(plain_resources))


def _unpack_matching(rows: Sequence[BlockRow], digests: Digests) -> dict[bytes, StoredResource]:
    return {stored.digest: stored for stored in _unpack_rows(rows, set(digests.tolist()))} if rows else {}


def _unpack_rows(rows: Iterable[BlockRow], only_digests: Collection[bytes] | None = None) -> Iterator[StoredResource]:
    """Yield the resources in some blocks, or only some of them."""
    for block_id, patient_id, content in rows:
        for digest, resource in unpack_block(patient_id, content, only_digests).items():
            yield StoredResource(block_id, digest, resource)


def _insert_blocks(
    connection: Connection,
    model_id: int,
    groups: Sequence[_ObjectGroup],
    plain_batch: ResourceBatch,
    tombstone_rows: ResourceBatch = NO_RESOURCES,
    now: int = ALWAYS,
) -> None:
    """Write a block for each group and those of the batches, with their entries in the key index and their links."""
    blocks = []  # each as its row, from `patient` on
    sizes = []
    digests = []
    for group in groups:
        group_digests = [digest_resource_key(resource.key) for resource in group.resources]
        has_references = any(resource.deferred for resource in group.resources)
        content = pack_object_block(group_digests, group.resources)
        label = label_facts([fact for resource in group.resources for fact in resource.facts])
        blocks.append((group.patient_id, group.tombstoned_at, has_references, content, *label))
        sizes.append(len(group_digests))
        digests += group_digests
    for start in range(0, len(tombstone_rows), MAX_BLOCK_RESOURCES):
        tombstones = tombstone_rows[start : start + MAX_BLOCK_RESOURCES]
        blocks.append((None, now, False, pack_tombstone_block(tombstones), *label_facts([])))
        sizes.append(len(tombstones))
        digests.append(tombstones.rows["digest"].tobytes())
    if plain_batch:
        packed = pack_plain_blocks(plain_batch)
        blocks += zip(
            packed.patient_ids, repeat(None), repeat(False), packed.contents, packed.variable_sets, packed.latest_times
        )
        sizes += packed.sizes
        digests.append(packed.digests)
    if not blocks:
        return

    block_ids = allocate_ids(connection, _BLOCKS, len(blocks))
    key_index.add(connection, model_id, join_digests(digests), np.array(block_ids).repeat(sizes))
    block_rows = [(block_id, model_id, *block) for block_id, block in zip(block_ids, blocks, strict=True)]
    upsert_rows(connection, _BLOCKS, block_rows)
    linking = (resource for group in groups for resource in group.resources if resource.links)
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
        try:
            new_content = remove_from_block(content, digests_by_block[block_id])
        except KeyError:
            raise WriteConflictError from None
        if new_content:
            label = (None, None)  # it may have lost a variable
            rewritten_rows.append(
                (block_id, model_id, patient_id, tombstoned_at, bool(has_references), new_content, *label)
            )
        else:
            emptied_ids.append(block_id)

    upsert_rows(connection, _BLOCKS, rewritten_rows)
    for block_ids in batched(emptied_ids):
        connection.execute(delete(_BLOCKS).where(_block.id.in_(block_ids)))
