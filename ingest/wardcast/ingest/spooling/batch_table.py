"""Batches of resources in a spool's scratch database, and a sort of them that needs little memory.

The sort is a sample sort. A sample of the keys gives *splitters*, which divide all keys into *buckets* that fit in
memory. One pass deals the resources into their buckets, and each bucket is then sorted as it is read.

Sizes are *weights*, since one resource may hold a device's whole series. A resource that is only a row weighs 1.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import msgspec
import numpy as np

from wardcast.arrays import Ints
from wardcast.records.resource_batch import RESOURCE_ROW, ResourceBatch, ResourceRows
from wardcast.records.resources import Resource

SAMPLE_INTERVAL = 251
"""A sample holds one key for so much weight. It is prime, so that it does not keep step with a feed's regular order."""
BUCKET_SIZE = 2**15
"""About how much weight is sorted at once."""
_BUCKETS_DEALT_AT_ONCE = 4
_OBJECT_WEIGHT = 3  # besides 1 for each of its facts and references

SortKeys = Callable[[ResourceRows], Ints]
"""Returns the key by which each of some rows is sorted."""

_encode_others = msgspec.msgpack.Encoder().encode
_decode_others = msgspec.msgpack.Decoder(list[Resource]).decode


class BatchTable:
    """A table of batches, whose rows all point into the same two lists of names. Those stay in memory."""

    def __init__(
        self, database: sqlite3.Connection, name: str, patient_ids: Sequence[str], variable_names: Sequence[str]
    ) -> None:
        self._database = database
        self._name = name
        self._patient_ids = patient_ids
        self._variable_names = variable_names
        database.execute(f"CREATE TABLE {name} (bucket INTEGER, rows BLOB, others BLOB)")
        database.execute(f"CREATE INDEX {name}_by_bucket ON {name} (bucket)")

    def append(self, batch: ResourceBatch, bucket: int = 0) -> None:
        """Store a batch after the others in its bucket."""
        row = bucket, batch.rows.tobytes(), _encode_others(batch.others)
        self._database.execute(f"INSERT INTO {self._name} VALUES (?, ?, ?)", row)

    def iter_batches(self) -> Iterator[tuple[int, ResourceBatch]]:
        """Yield each batch with its bucket, by bucket and then in the order in which they were stored."""
        query = f"SELECT bucket, rows, others FROM {self._name} ORDER BY bucket, rowid"
        for bucket, packed_rows, others in self._database.execute(query):
            rows = np.frombuffer(packed_rows, RESOURCE_ROW)
            yield bucket, ResourceBatch(rows, self._patient_ids, self._variable_names, _decode_others(others))

    def iter_rows(self) -> Iterator[ResourceRows]:
        """Yield the rows of each batch in the same order, without decoding its objects."""
        for (rows,) in self._database.execute(f"SELECT rows FROM {self._name} ORDER BY bucket, rowid"):
            yield np.frombuffer(rows, RESOURCE_ROW)


class RowSample:
    """Keeps one row for each `SAMPLE_INTERVAL` of weight in the batches that it is shown."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._weight = 0

    def add(self, batch: ResourceBatch) -> None:
        """Take the sample's share of a batch that is not empty."""
        ends = _weigh(batch).cumsum()
        marks = np.arange(-self._weight % SAMPLE_INTERVAL, ends[-1], SAMPLE_INTERVAL)
        self._content += batch.rows.take(ends.searchsorted(marks, "right")).tobytes()
        self._weight += int(ends[-1])

    @property
    def rows(self) -> ResourceRows:
        """The rows so far. A heavy resource's may come several times."""
        return np.frombuffer(bytes(self._content), RESOURCE_ROW)


class SortedBatches:
    """Resources in order of a key. Those with equal keys keep the order in which they were given."""

    def __init__(self, table: BatchTable, batches: Iterable[ResourceBatch], find_keys: SortKeys, sample: Ints) -> None:
        """Deal `batches` into an empty `table`. `sample` holds the keys of the rows that a `RowSample` chose."""
        self._table = table
        self._find_keys = find_keys
        step = max(1, BUCKET_SIZE // SAMPLE_INTERVAL)
        splitters = np.unique(np.sort(sample)[step::step])
        # Each splitter has an odd-numbered bucket to itself, so a key that very many share never has to be sorted.
        self._bucket_starts = np.column_stack([splitters, splitters + 1]).ravel()
        for batch in _join_small_batches(batches, _BUCKETS_DEALT_AT_ONCE * BUCKET_SIZE):
            self._deal(batch)

    def iter_batches(self, *, keeps_ties_together: bool) -> Iterator[ResourceBatch]:
        """Yield all the resources in order. With `keeps_ties_together`, no key is in two batches."""
        for bucket, numbered_pieces in groupby(self._table.iter_batches(), key=itemgetter(0)):
            pieces = (piece for _, piece in numbered_pieces)
            has_one_key = bucket % 2
            if has_one_key and not keeps_ties_together:
                yield from pieces
            else:
                yield self._sort(ResourceBatch.concatenate(pieces))

    def _deal(self, unsorted: ResourceBatch) -> None:
        batch = self._sort(unsorted)
        cuts = self._find_keys(batch.rows).searchsorted(self._bucket_starts).tolist()
        for bucket, (start, stop) in enumerate(pairwise([0, *cuts, len(batch)])):
            if start < stop:
                self._table.append(batch[start:stop], bucket)

    def _sort(self, batch: ResourceBatch) -> ResourceBatch:
        keys = self._find_keys(batch.rows)
        is_sorted = (keys[:-1] <= keys[1:]).all()
        return batch if is_sorted else batch.take(keys.argsort(kind="stable"))


def _weigh(batch: ResourceBatch) -> Ints:
    weights = np.ones(len(batch), np.int64)
    weights[batch.other_positions] = [_OBJECT_WEIGHT + len(other.facts) + len(other.deferred) for other in batch.others]
    return weights


def _join_small_batches(batches: Iterable[ResourceBatch], least_size: int) -> Iterator[ResourceBatch]:
    """Yield the same resources in batches that weigh at least `least_size`, but for the last."""
    waiting = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += int(_weigh(batch).sum())
        if size >= least_size:
            yield ResourceBatch.concatenate(waiting)
            waiting = []
            size = 0
    if size:
        yield ResourceBatch.concatenate(waiting)
