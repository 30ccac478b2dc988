"""Keeps most of a SQLite store's index of keys in sorted runs, so that adding a key costs the same in any store.

Digests are random. In a large B-tree each new one would land on a page of its own, and a commit would write 4 KiB for
it. Here the keys of a batch are written side by side, as one *run* of entries, each a key's *hash* (the first 8 bytes
of its digest) and its block's id. A run is cut into *pages* by the bits of the hashes, so a look-up reads one of them.

Each run belongs to a *node* of a trie, which covers the hashes with one prefix. New runs go to the root. When a node
has too many, they are merged and shared out among its children. So no step takes long, and a key can be only in the
runs on its own path. This is the LSM-trie of Wu, Xu, Shao and Jiang (USENIX ATC 2015). `key_filter` spares nearly every
new key the look-up.

Nothing here takes a lock, since SQLite has one writer at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from wardcast.arrays import Ints
from wardcast.records.resource_batch import Digests
from wardcast.store import tables
from wardcast.store.sql.bulk import allocate_ids, batched, select_matching, upsert_rows
from wardcast.store.sql.driver import run_sql

MAX_RUNS_PER_NODE = 16
"""A node with this many runs is merged."""
MIN_KEYS_TO_SPLIT = 2**15
"""A merged node with fewer keys keeps them, as one run."""
MAX_KEYS_PER_NODE = 2**19
"""A node with this many keys is merged however few runs it has, which bounds a merge's time and memory."""

# Stored runs depend on these, so they are fixed.
HASH_BITS = 63  # a hash is never negative
_BITS_PER_LEVEL = 4
_ROOT = 1  # a node's number is a 1 and then the bits of its prefix
_KEYS_PER_PAGE = 64  # at most, on average
_PAGE_NUMBER_BITS = 20  # a page's id is its run's id, and then this many bits for its number in the run

_ENTRY_BYTES = 16
_HASH, _BLOCK_ID = range(2)
_PAGES_PER_READ = 10_000
_RUNS = tables.key_runs
_PAGES = tables.key_pages

Entries = NDArray[np.int64]
"""Has a row for each key, which holds its hash and its block's id."""


class KeyRun(NamedTuple):
    """A run's row in the store."""

    id: int  # each is higher than those of the model's earlier runs
    node: int
    key_count: int  # when it was written
    first_block: int  # the range of its entries' block ids
    last_block: int

    @property
    def page_bits(self) -> int:
        """How many bits of a hash, after the node's prefix, give the number of its page."""
        return min((max(self.key_count - 1, 0) // _KEYS_PER_PAGE).bit_length(), _PAGE_NUMBER_BITS)

    def locate_pages(self, hashes: Ints) -> Ints:
        """Return the id of the page in which each of some hashes that its node covers would be."""
        page_bits = self.page_bits
        page_numbers = hashes >> (_count_free_bits(self.node) - page_bits) & (1 << page_bits) - 1
        return page_numbers + (self.id << _PAGE_NUMBER_BITS)


def hash_digests(digests: Digests) -> Ints:
    """Return the hash of each digest."""
    first_bytes = np.ndarray(len(digests), "<i8", digests.tobytes(), strides=digests.itemsize)
    hashes: Ints = first_bytes & (1 << HASH_BITS) - 1
    return hashes


def find_block_ids(connection: Connection, model_id: int, hashes: Ints) -> set[int]:
    """Return the ids of the blocks that hold a key with any of some hashes."""
    hashes = np.sort(hashes)
    runs = _find_runs(connection, model_id, hashes)
    page_ids = {page_id for run in runs for page_id in run.locate_pages(hashes[_span(hashes, run.node)]).tolist()}
    block_ids = set()
    for batch in batched(sorted(page_ids), _PAGES_PER_READ):
        rows = select_matching(connection, _PAGES.c.id, model_id, batch, "content")
        entries = _join_pages(content for (content,) in rows)
        nearest = hashes.take(hashes.searchsorted(entries[:, _HASH]), mode="clip")
        block_ids.update(entries[nearest == entries[:, _HASH], _BLOCK_ID].tolist())
    return block_ids


def add(connection: Connection, model_id: int, hashes: Ints, block_ids: Ints) -> None:
    """Store at least one key as a new run, and merge one node if it is full."""
    _write_run(connection, model_id, _ROOT, _sort(np.column_stack([hashes, block_ids])))
    # Any one hash is a random path. Each node lies on one about as often as it gains a run.
    runs_by_node = defaultdict[int, list[KeyRun]](list)
    for run in _find_runs(connection, model_id, hashes[:1]):
        runs_by_node[run.node].append(run)
    for node, runs in sorted(runs_by_node.items()):
        if len(runs) >= MAX_RUNS_PER_NODE or sum(run.key_count for run in runs) >= MAX_KEYS_PER_NODE:
            _merge_node(connection, model_id, node, runs)
            return


def remove(connection: Connection, model_id: int, hashes: Ints, block_ids: Ints) -> None:
    """Delete some entries, and pass over any that are in no run."""
    removed = _sort(np.column_stack([hashes, block_ids]))
    hashes = removed[:, _HASH].copy()
    may_hold_one = f"t.first_block <= {block_ids.max():d} AND t.last_block >= {block_ids.min():d}"
    page_ids = set()
    for run in _find_runs(connection, model_id, hashes, may_hold_one):
        covered = removed[_span(hashes, run.node)]
        is_in_range = (covered[:, _BLOCK_ID] >= run.first_block) & (covered[:, _BLOCK_ID] <= run.last_block)
        page_ids.update(run.locate_pages(covered[is_in_range, _HASH]).tolist())

    removed_entries = set(_split_entries(removed.tobytes()))
    for batch in batched(sorted(page_ids), _PAGES_PER_READ):
        rewritten_rows = []
        emptied_ids = []
        for page_id, content in list(select_matching(connection, _PAGES.c.id, model_id, batch, "id content")):
            kept = b"".join([entry for entry in _split_entries(content) if entry not in removed_entries])
            if not kept:
                emptied_ids.append((page_id,))
            elif kept != content:
                rewritten_rows.append((page_id, model_id, kept))
        upsert_rows(connection, _PAGES, rewritten_rows)
        run_sql(connection, "DELETE FROM key_pages WHERE id = ?", emptied_ids, many=True)


def list_runs(connection: Connection, model_id: int, after_id: int = 0) -> list[KeyRun]:
    """Return a model's runs, or those written after one, oldest first."""
    query = f"SELECT {', '.join(KeyRun._fields)} FROM key_runs WHERE model = ? AND id > ? ORDER BY id"
    return [KeyRun(*row) for row in run_sql(connection, query, (model_id, after_id)).rows]


def load_hashes(connection: Connection, run: KeyRun) -> Ints:
    """Return a run's hashes, in order."""
    return _load_entries(connection, run)[:, _HASH].copy()


def _load_entries(connection: Connection, run: KeyRun) -> Entries:
    """Return a run's entries, in order of hash."""
    query = "SELECT content FROM key_pages WHERE id >= ? AND id < ? ORDER BY id"
    return _join_pages(content for (content,) in run_sql(connection, query, _page_id_range(run)).rows)


def _find_runs(connection: Connection, model_id: int, hashes: Ints, only_if: str = "true") -> list[KeyRun]:
    """Return the runs of the nodes on the paths of some hashes."""
    [(deepest_node,)] = run_sql(connection, "SELECT max(node) FROM key_runs WHERE model = ?", (model_id,)).rows
    nodes = set()
    for prefix_bits in range(0, (deepest_node or 0).bit_length(), _BITS_PER_LEVEL):
        nodes.update((hashes >> (HASH_BITS - prefix_bits) | _ROOT << prefix_bits).tolist())
    rows = select_matching(connection, _RUNS.c.node, model_id, nodes, " ".join(KeyRun._fields), only_if=only_if)
    return [KeyRun(*row) for row in rows]


def _merge_node(connection: Connection, model_id: int, node: int, runs: Sequence[KeyRun]) -> None:
    """Replace a node's runs with one, or with one for each of its children."""
    entries = _sort(np.concatenate([_load_entries(connection, run) for run in runs]))
    # The new runs come first, and there is one even if it is empty, so that no id is ever used again.
    if len(entries) < MIN_KEYS_TO_SPLIT:
        _write_run(connection, model_id, node, entries)
    else:
        hashes = entries[:, _HASH].copy()
        for child in range(node << _BITS_PER_LEVEL, (node + 1) << _BITS_PER_LEVEL):
            if len(child_entries := entries[_span(hashes, child)]):
                _write_run(connection, model_id, child, child_entries)
    run_sql(connection, "DELETE FROM key_pages WHERE id >= ? AND id < ?", list(map(_page_id_range, runs)), many=True)
    run_sql(connection, "DELETE FROM key_runs WHERE id = ?", [(run.id,) for run in runs], many=True)


def _write_run(connection: Connection, model_id: int, node: int, entries: Entries) -> None:
    """Store entries that are in order of hash, and that the node covers."""
    [run_id] = allocate_ids(connection, _RUNS, 1)
    block_ids = entries[:, _BLOCK_ID] if len(entries) else np.zeros(1, np.int64)
    run = KeyRun(run_id, node, len(entries), int(block_ids.min()), int(block_ids.max()))
    upsert_rows(connection, _RUNS, [(run_id, model_id, *run[1:])])

    page_ids = run.locate_pages(entries[:, _HASH])
    starts = np.diff(page_ids, prepend=-1).nonzero()[0]
    offsets = [*(starts * _ENTRY_BYTES).tolist(), entries.nbytes]
    content = entries.astype("<i8", copy=False).tobytes()
    pages = zip(page_ids[starts].tolist(), offsets, offsets[1:], strict=False)
    upsert_rows(connection, _PAGES, [(page_id, model_id, content[start:stop]) for page_id, start, stop in pages])


def _count_free_bits(node: int) -> int:
    """Return how many bits of a hash come after a node's prefix."""
    return HASH_BITS - (node.bit_length() - 1)


def _span(sorted_hashes: Ints, node: int) -> slice:
    """Return the stretch of some sorted hashes that a node covers."""
    free_bits = _count_free_bits(node)
    first_hash = (node << free_bits) - (_ROOT << HASH_BITS)
    last_hash = first_hash + (1 << free_bits) - 1
    return slice(sorted_hashes.searchsorted(first_hash), sorted_hashes.searchsorted(last_hash, "right"))


def _page_id_range(run: KeyRun) -> tuple[int, int]:
    return run.id << _PAGE_NUMBER_BITS, (run.id + 1) << _PAGE_NUMBER_BITS


def _sort(entries: Entries) -> Entries:
    return entries.take(entries[:, _HASH].argsort(), axis=0)


def _join_pages(contents: Iterable[bytes]) -> Entries:
    return np.frombuffer(b"".join(contents), "<i8").reshape(-1, 2)


def _split_entries(content: bytes) -> list[bytes]:
    entries: list[bytes] = np.frombuffer(content, f"V{_ENTRY_BYTES}").tolist()
    return entries
