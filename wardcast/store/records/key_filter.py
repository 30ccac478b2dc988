"""A Bloom filter over a model's `key_runs`, which shows without reading them that a key is new, as nearly all are.

It is a split block filter, as in Parquet. A key's hash picks a block of eight 32-bit words, and one bit in each.
"""

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from wardcast.arrays import Ints, Mask, inlined, kernel
from wardcast.store.records import key_runs
from wardcast.store.records.key_runs import HASH_BITS

MIN_BLOCKS = 2**12
_MAX_BLOCKS = 2**23
"""That is 256 MiB, for 134 million keys. With more, it passes more new keys, which costs only time."""
_KEYS_PER_BLOCK = 16
"""When it is this full, about one new key in 800 passes."""
_WORDS_PER_BLOCK = 8
_BITS_PER_CHOICE = 5  # to pick one of a word's 32 bits


class KeyFilter:
    """Holds every key in one model's runs. It reads new runs as they come, so drop it if a transaction rolls back."""

    def __init__(self) -> None:
        self._blocks = np.zeros((0, _WORDS_PER_BLOCK), np.uint32)
        self._room = 0  # how many more keys it takes before it is built afresh
        self._last_run_id = 0

    def may_hold(self, connection: Connection, model_id: int, hashes: Ints) -> Mask:
        """Return False for each hash that is in none of the model's runs, or nearly each."""
        self._catch_up(connection, model_id)
        passes = np.zeros(len(hashes), np.bool_)
        if len(self._blocks):
            _test_hashes(self._blocks, hashes, passes)
        return passes

    def _catch_up(self, connection: Connection, model_id: int) -> None:
        runs = key_runs.list_runs(connection, model_id, self._last_run_id)
        if runs and self._room <= 0:
            runs = key_runs.list_runs(connection, model_id)
            self._clear(sum(run.key_count for run in runs))
        for run in runs:
            hashes = key_runs.load_hashes(connection, run)
            self._room -= _add_hashes(self._blocks, hashes)
            self._last_run_id = run.id

    def _clear(self, key_count: int) -> None:
        """Empty the filter, and size it for that many keys and half as many again."""
        wanted_keys = key_count + key_count // 2
        block_count = min(max(wanted_keys // _KEYS_PER_BLOCK, MIN_BLOCKS), _MAX_BLOCKS)
        self._blocks = np.zeros((block_count, _WORDS_PER_BLOCK), np.uint32)
        self._room = max(block_count * _KEYS_PER_BLOCK, wanted_keys)


@inlined
def _pick_block(key_hash: int, block_count: int) -> int:
    """Scale a hash's top 32 bits to a block's number. A sorted run thus goes through the blocks in order."""
    return (key_hash >> (HASH_BITS - 32)) * block_count >> 32


@inlined
def _pick_bit(key_hash: int, word: int) -> int:
    return 1 << (key_hash >> (word * _BITS_PER_CHOICE) & 31)


@kernel
def _add_hashes(blocks: NDArray[np.uint32], hashes: Ints) -> int:
    """Set each hash's bits, and return how many of the hashes were new to the filter."""
    new_count = 0
    for key_hash in hashes:
        block = _pick_block(key_hash, len(blocks))
        missing_bits = 0
        for word in range(_WORDS_PER_BLOCK):
            bit = _pick_bit(key_hash, word)
            missing_bits |= bit & ~blocks[block, word]
            blocks[block, word] |= bit
        new_count += missing_bits != 0
    return new_count


@kernel
def _test_hashes(blocks: NDArray[np.uint32], hashes: Ints, passes: Mask) -> None:
    """Write to `passes` whether all of each hash's bits are set."""
    for position in range(len(hashes)):
        block = _pick_block(hashes[position], len(blocks))
        missing_bits = 0
        for word in range(_WORDS_PER_BLOCK):
            missing_bits |= _pick_bit(hashes[position], word) & ~blocks[block, word]
        passes[position] = missing_bits == 0
