"""Decides which version of each resource in a spool is current, and which are corrections.

A resource's *position* is how many resources come before it in the files. A tie between versions goes to the later
position. Sorting loses that order, so this comes first.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from wardcast.records.resource_batch import DIGEST_BYTES, ResourceBatch, ResourceRows
from wardcast.records.resources import Resource, resolve_conflict

_FILTER_SIZE = 2**24

_encode_resource = msgspec.msgpack.Encoder().encode
_decode_resource = msgspec.msgpack.Decoder(Resource).decode


class _Version(NamedTuple):
    """One of several resources with the same key."""

    first_known: int
    position: int
    resource: Resource

    @property
    def replay_order(self) -> tuple[int, int]:
        return self.first_known, self.position


class VersionFlags:
    """What becomes of each resource, by position.

    Attributes:
        is_replaced: Whether another version of it is newer.
        is_stale: Whether, besides, a replay would reach it only after the newest, and so must leave it out.
        correction_times: When any version became known that another had come before.

    """

    def __init__(self, resource_count: int) -> None:
        self.is_replaced = np.zeros(resource_count, np.bool_)
        self.is_stale = np.zeros(resource_count, np.bool_)
        self.correction_times: set[int] = set()

    def resolve(
        self, database: sqlite3.Connection, batches: Iterable[ResourceBatch], repeated: NDArray[np.uint64]
    ) -> None:
        """Set the flags, given all the resources in the files' order and what `find_repeated` gave for them."""
        # A table of their low bits rules out most rows, far more quickly than a search would.
        has_low_bits = np.zeros(_FILTER_SIZE, np.bool_)
        has_low_bits[repeated % _FILTER_SIZE] = True
        database.execute("CREATE TABLE repeated (digest BLOB, first_known INTEGER, position INTEGER, content BLOB)")
        first_position = 0
        for batch in batches:
            checksums = checksum_keys(batch.rows)
            candidates = np.flatnonzero(has_low_bits[checksums % _FILTER_SIZE])
            nearest_repeated = repeated.take(repeated.searchsorted(checksums[candidates]), mode="clip")
            repeated_rows = candidates[nearest_repeated == checksums[candidates]]
            versions = batch.take(repeated_rows)
            columns = (
                versions.rows["digest"].tolist(),
                versions.rows["known"].tolist(),
                (first_position + repeated_rows).tolist(),
                map(_encode_resource, versions.to_resources()),
            )
            database.executemany("INSERT INTO repeated VALUES (?, ?, ?, ?)", zip(*columns, strict=True))
            first_position += len(batch)

        for _, rows in groupby(database.execute("SELECT * FROM repeated ORDER BY digest, position"), itemgetter(0)):
            with_same_key = [
                _Version(first_known, position, _decode_resource(content)) for _, first_known, position, content in rows
            ]
            for versions_of_one in _separate_reused_keys(with_same_key):
                self._flag(versions_of_one)

    def _flag(self, versions: Sequence[_Version]) -> None:
        """Flag the versions of one resource, which are given in the files' order."""
        newest = versions[0]
        for version in versions[1:]:
            if version.resource.version.supersedes(newest.resource.version):
                newest = version
        earliest_known = min(version.first_known for version in versions)
        for version in versions:
            self.is_replaced[version.position] = version is not newest
            if version.replay_order > newest.replay_order:
                self.is_stale[version.position] = True
            elif version.first_known > earliest_known:
                self.correction_times.add(version.first_known)


def checksum_keys(rows: ResourceRows) -> NDArray[np.uint64]:
    """Return the first eight bytes of the digest of each row's key."""
    digests = np.ascontiguousarray(rows["digest"]).view([("checksum", "<u8"), ("rest", f"V{DIGEST_BYTES - 8}")])
    return np.ascontiguousarray(digests["checksum"])


def find_repeated(checksums: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return, in order, the checksums that come more than once. To save memory, this sorts them in place."""
    checksums.sort()
    return np.unique(checksums[1:][checksums[1:] == checksums[:-1]])


def _separate_reused_keys(with_same_key: Sequence[_Version]) -> Iterable[list[_Version]]:
    """Split resources that share a key into lists that are truly versions of one another.

    There is usually one list. But a laboratory may use an order number again, for another patient or time, and
    `resolve_conflict` then moves the earlier result to a key of its own.
    """
    current: dict[str, Resource] = {}
    for version in with_same_key:
        if version.resource.series:
            current |= {written.key: written for written in resolve_conflict(current, version.resource)}
    versions_by_new_key = defaultdict(list)
    for version in with_same_key:
        resource = version.resource
        is_moved = resource.series and resource.series_key in current
        versions_by_new_key[resource.series_key if is_moved else None].append(version)
    return versions_by_new_key.values()
