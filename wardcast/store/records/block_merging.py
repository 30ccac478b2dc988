"""Merges a patient's small blocks now and then, so that readings which came singly load as fast as those in batches.

A monitor sends each reading, or each minute's few, by itself, and each is then stored as a block. Only blocks with the
same set of variables are merged, so their labels serve `recent_facts` as well as before. Nothing depends on which
block a resource is in, so a merge may be left out at any time.
"""

from itertools import accumulate

from sqlalchemy import Connection, bindparam, false, func, select

from wardcast.records.resource_batch import Digests
from wardcast.records.times import ALWAYS
from wardcast.store.records import resources
from wardcast.store.records.resource_blocks import unpack_blocks
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import parcels

MAX_BATCH_TO_MERGE = 256
"""A larger batch is a replay or a backlog, which a merge would only delay."""
KEYS_PER_PROMPT = 128
"""One key in this many, picked by its digest, prompts a look at its patient's blocks. So no counts need be kept."""
MIN_BLOCKS_TO_MERGE = 32

_SMALL_BLOCK_BYTES = 1024  # about 15 readings
_MAX_MERGED_BYTES = 64 * 1024  # which bounds the wait of the batch that merges
_MAX_MERGED_BLOCKS = 500

_block = parcels.c
_example = parcels.alias("example").c
_SELECT_SMALL_BLOCKS_ALIKE = PreparedStatement(
    select(_block.id, _block.patient, _block.content)
    .where(_example.id == bindparam("example_id"), _block.noted == false())
    .where(_block.model == _example.model, _block.patient == _example.patient, _block.variables == _example.variables)
    .where(func.length(_block.content) < _SMALL_BLOCK_BYTES)
    .order_by(_block.time)
    .limit(_MAX_MERGED_BLOCKS)
    .with_for_update(of=parcels, skip_locked=True)  # it never waits for a worker that is correcting or merging one
)


def merge_if_due(connection: Connection, model_id: int, batch_digests: Digests) -> None:
    """Make at most one merge, if one of the keys of a batch that has just been stored prompts it.

    The merged resources get new blocks, so any `StoredResource` that the caller holds is then out of date. Another
    worker that is about to replace one of them gets a `WriteConflictError`.
    """
    if len(batch_digests) > MAX_BATCH_TO_MERGE:
        return
    for position, digest in enumerate(batch_digests.tolist()):
        if digest[-1] % KEYS_PER_PROMPT == 0:
            prompting = resources.find_by_digest(connection, model_id, batch_digests[position : position + 1])
            for block_id in prompting.list_block_ids():
                _merge_blocks_like(connection, model_id, block_id)
            return


def _merge_blocks_like(connection: Connection, model_id: int, example_id: int) -> None:
    """Merge the oldest small blocks that have the same patient id and variables as one block, if there are enough."""
    rows = _SELECT_SMALL_BLOCKS_ALIKE.run(connection, example_id=example_id)
    if len(rows) < MIN_BLOCKS_TO_MERGE:
        return
    total_bytes = accumulate(len(content) for _, _, content in rows)
    old = unpack_blocks(row for row, total in zip(rows, total_bytes, strict=True) if total <= _MAX_MERGED_BYTES)
    resources.remove(connection, model_id, old)
    undated = ALWAYS  # the time is only for tombstones, which have no patient and so are never merged
    resources.add(connection, model_id, [stored.resource for stored in old.objects], undated, old.plain)
