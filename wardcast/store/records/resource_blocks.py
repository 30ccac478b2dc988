"""Reads the resources and the facts out of *blocks* of either kind.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. A block holds resources of one patient id, and is one row of the `parcels` table. `plain_blocks` and
`object_blocks` give the two formats.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.records.facts import NO_FACTS, pack_facts
from wardcast.records.resource_batch import NO_RESOURCES, ResourceBatch
from wardcast.records.resources import Resource
from wardcast.store.records.object_blocks import read_object_facts, unpack_object_block
from wardcast.store.records.plain_blocks import (
    PLAIN_BLOCK_START,
    list_plain_variables,
    read_plain_facts,
    unpack_plain_blocks,
)

BlockRow = Sequence[Any]
"""A block's id, patient id and content."""


class StoredResource(NamedTuple):
    """A resource, with what `resources.remove` needs to find it again."""

    block_id: int
    digest: bytes  # of its key
    resource: Resource


class StoredBatch(NamedTuple):
    """Stored resources, of which those from plain blocks stay in columns."""

    objects: Sequence[StoredResource] = ()
    plain: ResourceBatch = NO_RESOURCES
    plain_block_ids: Ints = np.zeros(0, np.int64)  # one for each row of `plain`

    def select_plain(self, is_kept: Mask) -> "StoredBatch":
        """Return all the objects, and some of the rows."""
        positions = is_kept.nonzero()[0]
        return StoredBatch(self.objects, self.plain.take(positions), self.plain_block_ids[positions])

    def list_digests(self) -> list[bytes]:
        """Return the digest of each resource's key, those of the objects first."""
        return [*(stored.digest for stored in self.objects), *self.plain.rows["digest"].tolist()]

    def list_block_ids(self) -> list[int]:
        """Return the id of each resource's block, in the same order."""
        return [*(stored.block_id for stored in self.objects), *self.plain_block_ids.tolist()]

    def to_objects(self) -> list[StoredResource]:
        """Return every resource as an object. One with neither deferred references nor links has a stand-in key."""
        digests = self.plain.rows["digest"].tolist()
        return [*self.objects, *map(StoredResource, self.plain_block_ids.tolist(), digests, self.plain.to_resources())]


def unpack_blocks(rows: Iterable[BlockRow], only_digests: Collection[bytes] | None = None) -> StoredBatch:
    """Return the resources in some blocks, or only some of them."""
    objects = []
    plain_rows = []
    for block_id, patient_id, content in rows:
        if content[0] == PLAIN_BLOCK_START:
            plain_rows.append((block_id, patient_id, content))
        else:
            by_digest = unpack_object_block(patient_id, content, only_digests)
            objects += [StoredResource(block_id, digest, resource) for digest, resource in by_digest.items()]
    if not plain_rows:
        return StoredBatch(objects)
    block_ids, patient_ids, contents = zip(*plain_rows, strict=True)
    plain, sizes = unpack_plain_blocks(patient_ids, contents)
    stored = StoredBatch(objects, plain, np.array(block_ids).repeat(sizes))
    return stored if only_digests is None else stored.select_plain(plain.has_digest_in(only_digests))


def list_variable_names(content: bytes) -> Collection[str]:
    """Return the names of a block's variables."""
    if content[0] == PLAIN_BLOCK_START:
        return list_plain_variables(content)
    return {fact.variable for fact in read_object_facts([content])}


def unpack_fact_array(contents: Iterable[bytes], variable_numbers: Mapping[str, int]) -> Floats:
    """Return the facts of some blocks, in their order, as an array of shape (facts, 4)."""
    return np.concatenate([NO_FACTS, *_unpack_fact_arrays(contents, variable_numbers)])


def _unpack_fact_arrays(contents: Iterable[bytes], variable_numbers: Mapping[str, int]) -> Iterator[Floats]:
    """Yield the facts of each run of blocks of one kind."""
    for first_byte, run in groupby(contents, key=itemgetter(0)):
        if first_byte == PLAIN_BLOCK_START:
            yield read_plain_facts(list(run), variable_numbers)
        else:
            yield pack_facts(read_object_facts(run), variable_numbers)
