"""The standing version of every resource, with its facts, and the tombstones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, delete, select, update

from wardcast.records.facts import Fact
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS
from wardcast.store.records import links
from wardcast.store.records.resource_blocks import (
    DIGEST_BYTES,
    MAX_BLOCK_RESOURCES,
    pack_block,
    unpack_block,
    unpack_facts,
)
from wardcast.store.sql.bulk import WriteConflictError, allocate_ids, batched, select_matching, stream_rows, upsert_rows
from wardcast.store.tables import parcels, resources

c = parcels.c
_THEIR_PARCELS = """
    SELECT parcel, (SELECT patient FROM parcels WHERE id = parcel), (SELECT content FROM parcels WHERE id = parcel)
    FROM (SELECT DISTINCT parcel FROM ({}) found) each_once
"""


class StoredResource(NamedTuple):
    block_id: int
    digest: bytes
    resource: Resource


class _Parcel(NamedTuple):
    patient: str | None
    buried: int | None
    digests: Sequence[bytes]
    resources: Sequence[Resource]


def digest_resource_key(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=DIGEST_BYTES).digest()


def find(
    connection: Connection, model: int, keys: Iterable[str], digest: Callable[[str], bytes] = digest_resource_key
) -> dict[str, StoredResource]:
    """Return the standing version of each resource that has one. One statement reads keys and parcels together."""
    wanted = dict(zip(map(digest, keys := list(keys)), keys, strict=True))
    rows = select_matching(connection, resources.c.key, model, sorted(wanted), "parcel", outer_query=_THEIR_PARCELS)
    return {
        key: StoredResource(parcel, own, replace(resource, key=key))
        for parcel, held in {parcel: held for parcel, *held in rows}.items()
        for own, resource in unpack_block(*held).items()
        if (key := wanted.get(own))
    }


def stream_facts(connection: Connection, model: int, names: Collection[str]) -> Iterator[tuple[str, Iterable[Fact]]]:
    """Yield the names' facts, a few at a time."""
    rows = select_matching(connection, c.patient, model, names, "patient content")
    return ((name, unpack_facts(content)) for name, content in rows)


def load_for_patients(
    connection: Connection, model: int, names: Collection[str], *, only_with_references: bool = False
) -> list[StoredResource]:
    """Return the names' resources, or those with notes. Only one with notes or links has its key."""
    only_if = "t.noted = true" if only_with_references else "true"
    rows = select_matching(connection, c.patient, model, names, "id patient content", only_if=only_if)
    return [StoredResource(parcel, *pair) for parcel, *rest in rows for pair in unpack_block(*rest).items()]


def find_ids_in_use(connection: Connection, model: int, names: Sequence[str]) -> set[str]:
    """Return the names under which anything stands."""
    return {name for (name,) in select_matching(connection, c.patient, model, names, "patient")}


def add(
    connection: Connection,
    model: int,
    new: Sequence[Resource],
    now: int,
    digest: Callable[[str], bytes] = digest_resource_key,
) -> None:
    """Store resources whose keys the model does not have."""
    alike = defaultdict[tuple[str | None, bool, bool], list[Resource]](list)
    for one in new:
        alike[one.patient, not one.deferred, not one.links].append(one)
    filled = [
        _Parcel(patient, now if not patient and all(bare) else None, [digest(one.key) for one in some], some)
        for (patient, *bare), own in alike.items()
        for some in batched(own, MAX_BLOCK_RESOURCES)
    ]
    _put(connection, model, filled)


def remove(connection: Connection, model: int, old: Sequence[StoredResource]) -> None:
    """Each parcel is read again under a lock, since another worker may be taking something else out of it."""
    leaving = defaultdict[int, set[bytes]](set)
    for one in old:
        leaving[one.block_id].add(one.digest)
    emptied, rewritten = [], []
    rows = select_matching(connection, c.id, model, sorted(leaving), "id patient buried noted content", lock=True)
    for parcel, patient, buried, noted, content in list(rows):
        held, gone = unpack_block(patient, content), leaving.pop(parcel)
        if not gone <= held.keys():
            raise WriteConflictError
        if kept := {digest: one for digest, one in held.items() if digest not in gone}:
            rewritten.append((parcel, model, patient, buried, bool(noted), pack_block(kept, list(kept.values()))))
        else:
            emptied.append(parcel)
    if leaving:
        raise WriteConflictError
    upsert_rows(connection, parcels, rewritten)
    for ids in batched(emptied):
        connection.execute(delete(parcels).where(c.id.in_(ids)))
    for keys in batched(sorted(one.digest for one in old)):
        connection.execute(delete(resources).where(resources.c.model == model, resources.c.key.in_(keys)))
    links.remove(connection, model, [one.resource.key for one in old if one.resource.links])


def date_tombstones(connection: Connection, model: int, clock: int) -> None:
    """Those that came before the clock started have no date."""
    connection.execute(update(parcels).where(c.model == model, c.buried == ALWAYS).values(buried=clock))


def remove_tombstones(connection: Connection, model: int, before: int, most: int) -> bool:
    """Delete up to `most` parcels of old tombstones. Return whether there may be more."""
    rows = connection.execute(select(c.id, c.content).where(c.model == model, c.buried < before).limit(most)).all()
    remove(
        connection,
        model,
        [StoredResource(own, *pair) for own, content in rows for pair in unpack_block(None, content).items()],
    )
    return len(rows) == most


def copy_to_successor(connection: Connection, old: int, new: int, variables: Collection[str]) -> None:
    """Copy a model's resources to its successor, with the facts of some variables."""
    query = select(c.patient, c.buried, c.content).where(c.model == old)
    for rows in batched(stream_rows(connection, query), 1000):
        filled = []
        for patient, buried, content in rows:
            held = unpack_block(patient, content)
            filled.append(
                _Parcel(patient, buried, list(held), [one.restrict_to_variables(variables) for one in held.values()])
            )
        _put(connection, new, filled)


def _put(connection: Connection, model: int, filled: Sequence[_Parcel]) -> None:
    """Keys go in in order: that keeps to nearby pages, and two workers with the same keys cannot deadlock."""
    rows, keys = [], list[tuple[int, bytes, int]]()
    for own, one in zip(allocate_ids(connection, parcels, len(filled)), filled, strict=True):
        noted = any(map(attrgetter("deferred"), one.resources))
        rows.append((own, model, one.patient, one.buried, noted, pack_block(one.digests, one.resources)))
        keys += zip(repeat(model), one.digests, repeat(own))
    keys.sort(key=itemgetter(1))
    if upsert_rows(connection, resources, keys, only_if=None) != len(keys):
        raise WriteConflictError
    upsert_rows(connection, parcels, rows)
    linked = (resource for one in filled for resource in one.resources if resource.links)
    links.add(connection, model, [(resource.key, link) for resource in linked for link in resource.links])
