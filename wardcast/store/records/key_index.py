"""Leads from the digest of a resource's key to the block that holds the resource.

A key has one entry: either a row of the `resources` table, or a place in `key_runs`. In PostgreSQL every key stays in
the table, whose primary key is what makes two workers collide. In SQLite the table only gathers the keys of small
batches, until there are enough for a run.
"""

from itertools import repeat

import numpy as np
from sqlalchemy import Connection, delete

from wardcast.arrays import Ints
from wardcast.records.resource_batch import Digests, join_digests
from wardcast.store import tables
from wardcast.store.records import key_runs
from wardcast.store.records.key_filter import KeyFilter
from wardcast.store.records.resource_blocks import BlockRow
from wardcast.store.sql.bulk import WriteConflictError, batched, select_matching, upsert_rows
from wardcast.store.sql.driver import run_sql

MIN_KEYS_PER_RUN = 256
"""A batch with this many new keys is written as a run at once."""
MAX_GATHERED_KEYS = 1024
"""About how many keys SQLite's table gathers, and the most that one run takes from it. An old store has all there."""

_KEYS = tables.resources
_SELECT_DISTINCT_BLOCKS = """
    SELECT parcel, (SELECT patient FROM parcels WHERE id = parcel), (SELECT content FROM parcels WHERE id = parcel)
    FROM (SELECT DISTINCT parcel FROM ({}) matches) block_ids
"""


def find_blocks(
    connection: Connection, model_id: int, digests: Digests, key_filter: KeyFilter | None
) -> list[BlockRow]:
    """Return the blocks that hold any of some keys, each once. Very rarely, one holds only a key with the same hash."""
    rows = _find_in_table(connection, model_id, digests) + _find_in_runs(connection, model_id, digests, key_filter)
    return list({row[0]: row for row in rows}.values())


def add(connection: Connection, model_id: int, digests: Digests, block_ids: Ints) -> None:
    """Store the block of each of some new keys. Raise `WriteConflictError` if another worker has added one of them."""
    if _has_runs(connection) and _is_run_due(connection, model_id, digests):
        gathered_digests, gathered_block_ids = _take_gathered(connection, model_id)
        hashes = key_runs.hash_digests(join_digests([digests.tobytes(), *gathered_digests]))
        key_runs.add(connection, model_id, hashes, np.append(block_ids, np.array(gathered_block_ids, np.int64)))
        return
    # In order of digest, the writes keep to nearby pages, and two workers with the same keys cannot deadlock.
    rows = sorted(zip(repeat(model_id), digests.tolist(), block_ids.tolist()))
    if upsert_rows(connection, _KEYS, rows, only_if=None) != len(rows):
        raise WriteConflictError


def remove(connection: Connection, model_id: int, digests: Digests, block_ids: Ints) -> None:
    """Forget some keys, given with their blocks."""
    in_table = sorted(digests.tolist())
    if _has_runs(connection):  # then the table has few of them, and looking is cheaper than deleting
        in_table = [key for (key,) in select_matching(connection, _KEYS.c.key, model_id, in_table, "key")]
    for batch in batched(in_table):
        connection.execute(delete(_KEYS).where(_KEYS.c.model == model_id, _KEYS.c.key.in_(batch)))
    if len(in_table) < len(digests):
        key_runs.remove(connection, model_id, key_runs.hash_digests(digests), block_ids)


def _find_in_table(connection: Connection, model_id: int, digests: Digests) -> list[BlockRow]:
    """Return the blocks to which the table leads from some keys.

    One statement reads the keys and the blocks, so another worker cannot move a resource between the two reads.
    """
    if len(digests) >= MIN_KEYS_PER_RUN and _has_runs(connection) and not _count_gathered(connection, model_id, 1):
        return []
    rows = select_matching(
        connection, _KEYS.c.key, model_id, sorted(digests.tolist()), "parcel", outer_query=_SELECT_DISTINCT_BLOCKS
    )
    return list(rows)


def _find_in_runs(
    connection: Connection, model_id: int, digests: Digests, key_filter: KeyFilter | None
) -> list[BlockRow]:
    """Return the blocks to which the runs lead from some keys."""
    if not (len(digests) and _has_runs(connection)):
        return []
    hashes = key_runs.hash_digests(digests)
    if key_filter:
        hashes = hashes[key_filter.may_hold(connection, model_id, hashes)]
    block_ids = key_runs.find_block_ids(connection, model_id, hashes) if len(hashes) else ()
    return list(select_matching(connection, tables.parcels.c.id, model_id, sorted(block_ids), "id patient content"))


def _has_runs(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def _is_run_due(connection: Connection, model_id: int, digests: Digests) -> bool:
    if len(digests) >= MIN_KEYS_PER_RUN:
        return True
    is_sampled = 0 in digests.tobytes()[:: digests.itemsize]  # counting takes time, so one key in 256 prompts it
    return is_sampled and _count_gathered(connection, model_id, MAX_GATHERED_KEYS) == MAX_GATHERED_KEYS


def _count_gathered(connection: Connection, model_id: int, limit: int) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM resources WHERE model = ? LIMIT ?)"
    [(count,)] = run_sql(connection, query, (model_id, limit)).rows
    return int(count)


def _take_gathered(connection: Connection, model_id: int) -> tuple[list[bytes], list[int]]:
    """Delete up to `MAX_GATHERED_KEYS` of the table's rows, and return their digests and block ids."""
    query = "SELECT key, parcel FROM resources WHERE model = ? ORDER BY key LIMIT ?"
    rows = run_sql(connection, query, (model_id, MAX_GATHERED_KEYS)).rows
    digests = [digest for digest, _ in rows]
    if digests:
        run_sql(connection, "DELETE FROM resources WHERE model = ? AND key <= ?", (model_id, digests[-1]))
    return digests, [block_id for _, block_id in rows]
