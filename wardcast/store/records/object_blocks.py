"""Packs any resources into an *object block* of MessagePack, and unpacks them.

A block is stored by position, so the order of its fields is fixed. `resource_blocks` reads blocks of either kind.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import msgspec
import numpy as np
from msgspec import Struct

from wardcast.records.deferred_references import DeferredReference, FilingNumbers, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.resource_batch import DIGEST_BYTES, RESOURCE_ROW, ResourceBatch, join_digests, make_stand_in_key
from wardcast.records.resources import Resource, ResourceVersion

_DIGEST_AND_REST = np.dtype([("digest", f"V{DIGEST_BYTES}"), ("rest", f"V{RESOURCE_ROW.itemsize - DIGEST_BYTES}")])


class _RareFields(Struct, array_like=True, gc=False):
    """The fields of a `Resource` that few have. That class explains them."""

    key: str = ""  # kept only if it has deferred references or links, which need it
    deferred: tuple[DeferredReference, ...] = ()
    links: tuple[ResourceLink, ...] = ()
    series: tuple[int, int] | None = None
    filing: FilingNumbers | None = None


class _ObjectBlock(Struct, array_like=True, gc=False):
    """Any resources by column: the first three fields have an entry for each."""

    facts: list[tuple[Fact, ...]]
    digests: bytes  # of their keys, end to end
    versions: list[ResourceVersion]
    rare_fields: dict[int, _RareFields]  # by position, for those that have any


class _ObjectBlockFacts(Struct, array_like=True, gc=False):
    """The first field of an `_ObjectBlock`. Decoding to this skips the others."""

    facts: list[tuple[Fact, ...]]


_NO_RARE_FIELDS = _RareFields()
_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(_ObjectBlock).decode
_decode_facts = msgspec.msgpack.Decoder(_ObjectBlockFacts).decode


def pack_object_block(digests: Iterable[bytes], resources: Sequence[Resource]) -> bytes:
    """Return the block for some resources, given their keys' digests in the same order. It omits their patient."""
    rare_fields = {}
    for position, resource in enumerate(resources):
        if resource.deferred or resource.links or resource.series or resource.filing:
            key = resource.key if resource.deferred or resource.links else ""
            rare_fields[position] = _RareFields(
                key, resource.deferred, resource.links, resource.series, resource.filing
            )
    facts = [resource.facts for resource in resources]
    versions = [resource.version for resource in resources]
    return _encode(_ObjectBlock(facts, b"".join(digests), versions, rare_fields))


def pack_tombstone_block(tombstones: ResourceBatch) -> bytes:
    """Return what `pack_object_block` would for a batch of tombstones that are only rows."""
    rows = tombstones.rows
    # They differ only in their digests and versions, and a version is made an object only once.
    all_but_digests = np.frombuffer(rows.tobytes(), _DIGEST_AND_REST)["rest"].tolist()
    positions = {rest: position for position, rest in enumerate(all_but_digests)}
    examples = tombstones.take(list(positions.values())).to_resources()
    version_by_rest = {rest: example.version for rest, example in zip(positions, examples, strict=True)}
    versions = list(map(version_by_rest.__getitem__, all_but_digests))
    return _encode(_ObjectBlock([()] * len(rows), rows["digest"].tobytes(), versions, {}))


def unpack_object_block(
    patient_id: str | None, content: bytes, only_digests: Collection[bytes] | None = None
) -> dict[bytes, Resource]:
    """Return a block's resources by their keys' digests, or only some of them.

    One with deferred references or links has its real key, and any other a stand-in.
    """
    block = _decode_block(content)
    resources = {}
    for position, digest in enumerate(join_digests([block.digests]).tolist()):
        if only_digests is None or digest in only_digests:
            rare = block.rare_fields.get(position, _NO_RARE_FIELDS)
            resources[digest] = Resource(
                rare.key or make_stand_in_key(digest),
                block.versions[position],
                patient_id,
                block.facts[position],
                rare.deferred,
                rare.links,
                rare.series,
                rare.filing,
            )
    return resources


def read_object_facts(contents: Iterable[bytes]) -> Iterator[Fact]:
    """Yield the facts of some blocks, in their order."""
    return chain.from_iterable(facts for content in contents for facts in _decode_facts(content).facts)
