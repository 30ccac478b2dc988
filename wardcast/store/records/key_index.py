"""Leads from the digest of a resource's key to the block that holds the resource."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from sqlalchemy import Connection, delete

from wardcast.arrays import Ints
from wardcast.records.resource_batch import Digests
from wardcast.store import tables
from wardcast.store.sql.bulk import WriteConflictError, batched, select_matching, upsert_rows

_KEYS = tables.resources
_SELECT_DISTINCT_BLOCKS = """
    SELECT parcel, (SELECT patient FROM parcels WHERE id = parcel), (SELECT content FROM parcels WHERE id = parcel)
    FROM (SELECT DISTINCT parcel FROM ({}) matches) block_ids
"""


def find_blocks(connection: Connection, model_id: int, digests: Digests) -> list[Sequence[Any]]:
    """Return (id, patient id, content) for each block that holds any of some keys.

    One statement reads both tables, so another worker cannot move a resource between the two reads.
    """
    rows = select_matching(
        connection, _KEYS.c.key, model_id, sorted(digests.tolist()), "parcel", outer_query=_SELECT_DISTINCT_BLOCKS
    )
    return list({row[0]: row for row in rows}.values())  # each batch of keys may return the same block


def add(connection: Connection, model_id: int, digests: Digests, block_ids: Ints) -> None:
    """Store each key's block. Raise `WriteConflictError` if another worker has added one of the keys."""
    # In order of digest, the writes keep to nearby pages, and two workers with the same keys cannot deadlock.
    rows = sorted(zip(repeat(model_id), digests.tolist(), block_ids.tolist()))
    if upsert_rows(connection, _KEYS, rows, only_if=None) != len(rows):
        raise WriteConflictError


def remove(connection: Connection, model_id: int, digests: Sequence[bytes]) -> None:
    """Forget some keys."""
    for batch in batched(sorted(digests)):
        connection.execute(delete(_KEYS).where(_KEYS.c.model == model_id, _KEYS.c.key.in_(batch)))
