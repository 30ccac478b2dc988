"""Writes blocks of resources, and takes resources out of them, keeping `key_index` and `links` in step.

Each block is written with a *label*, for `recent_facts`: a digest of its set of variables, and its latest time.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, delete

from wardcast.records.resource_batch import NO_RESOURCES, ResourceBatch, digest_resource_key, join_digests
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS
from wardcast.store import tables
from wardcast.store.records import key_index, links
from wardcast.store.records.object_blocks import pack_object_block, pack_tombstone_block, unpack_object_block
from wardcast.store.records.plain_blocks import (
    MAX_BLOCK_RESOURCES,
    PLAIN_BLOCK_START,
    digest_variable_names,
    pack_plain_blocks,
    unpack_plain_blocks,
)
from wardcast.store.records.resource_blocks import StoredBatch
from wardcast.store.sql.bulk import WriteConflictError, allocate_ids, batched, select_matching, upsert_rows

_BLOCKS = tables.parcels


class ObjectGroup(NamedTuple):
    """The resources for one object block."""

    patient_id: str | None
    tombstoned_at: int | None  # None unless they are tombstones
    resources: Sequence[Resource]


class _Remainder(NamedTuple):
    """What is left of a block, as the last columns of its row."""

    content: bytes
    variable_set: int
    latest_time: int


def insert_blocks(
    connection: Connection,
    model_id: int,
    groups: Sequence[ObjectGroup],
    now: int,
    plain_batch: ResourceBatch,
    tombstone_rows: ResourceBatch = NO_RESOURCES,
) -> None:
    """Write a block for each group and those of the batches, with their entries in the key index and their links.

    The blocks of `tombstone_rows` are dated `now`.
    """
    blocks = []  # each as its row, from `patient` on
    sizes = []
    digests = []
    for group in groups:
        group_digests = [digest_resource_key(resource.key) for resource in group.resources]
        has_references = any(resource.deferred for resource in group.resources)
        content = pack_object_block(group_digests, group.resources)
        label = _label_resources(group.resources)
        blocks.append((group.patient_id, group.tombstoned_at, has_references, content, *label))
        sizes.append(len(group_digests))
        digests += group_digests
    for start in range(0, len(tombstone_rows), MAX_BLOCK_RESOURCES):
        tombstones = tombstone_rows[start : start + MAX_BLOCK_RESOURCES]
        blocks.append((None, now, False, pack_tombstone_block(tombstones), *_label_resources([])))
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


def remove_from_blocks(connection: Connection, model_id: int, old: StoredBatch) -> None:
    """Rewrite blocks without some resources, and delete those that this empties.

    Each block is read again under a lock, since another worker may be taking something else out of it. Raise
    `WriteConflictError` if a resource is no longer where it was found.
    """
    digests = old.list_digests()
    if not digests:
        return
    block_ids = old.list_block_ids()
    digests_by_block = defaultdict[int, set[bytes]](set)
    for block_id, digest in zip(block_ids, digests, strict=True):
        digests_by_block[block_id].add(digest)
    columns = "id patient buried noted content"
    rows = list(select_matching(connection, _BLOCKS.c.id, model_id, sorted(digests_by_block), columns, lock=True))
    if len(rows) != len(digests_by_block):
        raise WriteConflictError

    plain_contents = {block_id: content for block_id, *_, content in rows if content[0] == PLAIN_BLOCK_START}
    remainders = _remove_from_plain_blocks(plain_contents, digests_by_block) if plain_contents else {}
    emptied_ids = []
    rewritten_rows: list[tuple[Any, ...]] = []
    for block_id, patient_id, tombstoned_at, has_references, content in rows:
        if block_id in plain_contents:
            remainder = remainders.get(block_id)
        else:
            remainder = _remove_from_object_block(content, digests_by_block[block_id])
        if remainder:
            rewritten_rows.append((block_id, model_id, patient_id, tombstoned_at, bool(has_references), *remainder))
        else:
            emptied_ids.append(block_id)

    upsert_rows(connection, _BLOCKS, rewritten_rows)
    for ids in batched(emptied_ids):
        connection.execute(delete(_BLOCKS).where(_BLOCKS.c.id.in_(ids)))
    key_index.remove(connection, model_id, join_digests(digests), np.array(block_ids))
    links.remove(connection, model_id, [stored.resource.key for stored in old.objects if stored.resource.links])


def _remove_from_plain_blocks(
    content_by_block: Mapping[int, bytes], digests_by_block: Mapping[int, set[bytes]]
) -> dict[int, _Remainder]:
    """Return what is left of each block that keeps any resource."""
    # Each block's id stands in for its patient, so that the blocks are packed again one for one.
    batch, sizes = unpack_plain_blocks(list(map(str, content_by_block)), list(content_by_block.values()))
    block_ids = np.array(list(content_by_block)).repeat(sizes).tolist()
    entries = zip(block_ids, batch.rows["digest"].tolist(), strict=True)
    kept = [position for position, (block_id, digest) in enumerate(entries) if digest not in digests_by_block[block_id]]
    if len(batch) - len(kept) != sum(len(digests_by_block[block_id]) for block_id in content_by_block):
        raise WriteConflictError
    if not kept:
        return {}
    packed = pack_plain_blocks(batch.take(kept))
    remainders = map(_Remainder, packed.contents, packed.variable_sets, packed.latest_times)
    return dict(zip(map(int, packed.patient_ids), remainders, strict=True))


def _remove_from_object_block(content: bytes, digests: Collection[bytes]) -> _Remainder | None:
    """Return what is left of a block, if anything."""
    by_digest = unpack_object_block(None, content)
    for digest in digests:
        if by_digest.pop(digest, None) is None:
            raise WriteConflictError
    kept = list(by_digest.values())
    return _Remainder(pack_object_block(by_digest, kept), *_label_resources(kept)) if kept else None


def _label_resources(resources: Sequence[Resource]) -> tuple[int, int]:
    """Return the label of an object block."""
    facts = [fact for resource in resources for fact in resource.facts]
    variable_set = digest_variable_names(frozenset([fact.variable for fact in facts]))
    return variable_set, max([fact.effective for fact in facts], default=ALWAYS)
