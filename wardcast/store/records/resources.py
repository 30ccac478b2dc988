"""Stores the current version of every resource, with its facts.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. Its *deferred references* give facts only together with other resources. Resources are packed in blocks
(see `resource_blocks`), which are the rows of the `parcels` table. `key_index` leads from each key's digest to its
block, and `block_writes` changes both. To correct a resource, the updater calls `remove` and then `add`.

A *tombstone* is what is left of a withdrawn resource: a version with no patient and no content. It keeps an older
version that comes late from being taken as current.

Patient ids here are those that the events gave, before any merge. `patient_records` reads across a patient's aliases.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace
from sqlalchemy import Connection, select, update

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
from wardcast.store.records import key_index
from wardcast.store.records.block_writes import ObjectGroup, insert_blocks, remove_from_blocks
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.plain_blocks import MAX_BLOCK_RESOURCES
from wardcast.store.records.resource_blocks import StoredBatch, StoredResource, unpack_blocks
from wardcast.store.sql.bulk import batched, select_matching, stream_rows

_BLOCKS = tables.parcels
_block = _BLOCKS.c  # `buried` is when a block of tombstones was written, and `noted` that it has deferred references
_BLOCKS_AT_A_TIME = 500


def find(connection: Connection, model_id: int, keys: Iterable[str]) -> dict[str, StoredResource]:
    """Return the current version of each resource that has one, by key."""
    keys_by_digest = {digest_resource_key(key): key for key in keys}
    if not keys_by_digest:
        return {}
    stored_by_key = {}
    for stored in find_by_digest(connection, model_id, join_digests(keys_by_digest)).to_objects():
        key = keys_by_digest[stored.digest]
        stored_by_key[key] = stored._replace(resource=replace(stored.resource, key=key))
    return stored_by_key


def find_by_digest(
    connection: Connection, model_id: int, digests: Digests, key_filter: KeyFilter | None = None
) -> StoredBatch:
    """Return the current version of each resource that has one, given its key's digest.

    A caller that looks for many keys, most of them new, keeps a `key_filter` for the model.
    """
    rows = key_index.find_blocks(connection, model_id, digests, key_filter)
    return unpack_blocks(rows, set(digests.tolist())) if rows else StoredBatch()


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
    return unpack_blocks(sorted(rows, key=itemgetter(0))).to_objects()


def stream_for_patients(connection: Connection, model_id: int, patient_ids: Collection[str]) -> Iterator[StoredBatch]:
    """Yield some patients' resources, a few blocks at a time. The caller may remove each batch as it comes."""
    block_ids = [block_id for (block_id,) in select_matching(connection, _block.patient, model_id, patient_ids, "id")]
    for ids in batched(sorted(block_ids), _BLOCKS_AT_A_TIME):
        yield unpack_blocks(select_matching(connection, _block.id, model_id, ids, "id patient content"))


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
    Tombstones are dated `now`, for retention. Nothing else is, so a caller that has none may give `ALWAYS`.
    """
    # Those with deferred references, and tombstones, get blocks of their own, so that they can be found by column.
    resources_by_kind = defaultdict[tuple[str | None, bool, bool], list[Resource]](list)
    for resource in new_resources:
        resources_by_kind[resource.patient, not resource.deferred, not resource.links].append(resource)

    groups = []
    for (patient_id, lacks_references, lacks_links), alike in resources_by_kind.items():
        tombstoned_at = now if not patient_id and lacks_references and lacks_links else None
        groups += [ObjectGroup(patient_id, tombstoned_at, part) for part in batched(alike, MAX_BLOCK_RESOURCES)]
    insert_blocks(connection, model_id, groups, now, plain_batch, tombstone_rows)


def remove(connection: Connection, model_id: int, old: StoredBatch | Sequence[StoredResource]) -> None:
    """Delete resources and their links. Raise `WriteConflictError` if one is no longer where it was found."""
    remove_from_blocks(connection, model_id, old if isinstance(old, StoredBatch) else StoredBatch(old))


def date_tombstones(connection: Connection, model_id: int, clock: int) -> None:
    """Date at `clock` the tombstones written before the model's clock had started, so that retention can age them."""
    connection.execute(update(_BLOCKS).where(_block.model == model_id, _block.buried == ALWAYS).values(buried=clock))


def remove_tombstones(connection: Connection, model_id: int, before: int, max_blocks: int) -> bool:
    """Delete up to `max_blocks` blocks of tombstones from before a time. Return whether there may be more."""
    query = select(_block.id, _block.patient, _block.content).where(_block.model == model_id, _block.buried < before)
    rows = connection.execute(query.limit(max_blocks)).all()
    remove(connection, model_id, unpack_blocks(rows))
    return len(rows) == max_blocks


def copy_to_successor(connection: Connection, old_model_id: int, new_model_id: int, variables: Collection[str]) -> None:
    """Copy a model's resources to the model that replaces it, keeping only the facts of some variables."""
    query = select(_block.id, _block.patient, _block.buried, _block.content).where(_block.model == old_model_id)
    for rows in batched(stream_rows(connection, query), _BLOCKS_AT_A_TIME):
        groups = []
        plain_resources: list[Resource] = []
        for block_id, patient_id, tombstoned_at, content in rows:
            stored_resources = unpack_blocks([(block_id, patient_id, content)]).to_objects()
            restricted = [stored.resource.restrict_to_variables(variables) for stored in stored_resources]
            plain_resources += filter(is_plain, restricted)
            if others := [resource for resource in restricted if not is_plain(resource)]:
                groups.append(ObjectGroup(patient_id, tombstoned_at, others))
        insert_blocks(connection, new_model_id, groups, ALWAYS, ResourceBatch.from_resources(plain_resources))
