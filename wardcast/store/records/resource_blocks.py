"""Packs resources into the bytes of a *block*, and unpacks them.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. A block holds resources that came for one patient id in one batch, and is one row of the `parcels` table. A
row for each resource would cost three times as much to write. The structs here are stored by position, so their order
is fixed.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import Struct

from wardcast.records.deferred_references import DeferredReference, FilingNumbers, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceVersion

DIGEST_BYTES = 12
"""The length of the digest that is stored in place of a resource's key."""
MAX_BLOCK_RESOURCES = 250
"""A correction to one resource rewrites its whole block, so blocks are kept small."""


class _RareFields(Struct, array_like=True, gc=False):
    """The fields of a `Resource` that few have. That class explains them."""

    key: str = ""  # kept only if it has deferred references or links, which need it
    deferred: tuple[DeferredReference, ...] = ()
    links: tuple[ResourceLink, ...] = ()
    series: tuple[int, int] | None = None
    filing: FilingNumbers | None = None


class _Block(Struct, array_like=True, gc=False):
    """Resources by column: the first three fields have an entry for each."""

    facts: list[tuple[Fact, ...]]
    digests: bytes  # of their keys, end to end
    versions: list[ResourceVersion]
    rare_fields: dict[int, _RareFields]  # by position, for those that have any


class _BlockFacts(Struct, array_like=True, gc=False):
    """The first field of a `_Block`. Decoding to this skips the others."""

    facts: list[tuple[Fact, ...]]


_NO_RARE_FIELDS = _RareFields()
_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(_Block).decode
_decode_facts = msgspec.msgpack.Decoder(_BlockFacts).decode


def pack_block(digests: Iterable[bytes], resources: Sequence[Resource]) -> bytes:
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
    return _encode(_Block(facts, b"".join(digests), versions, rare_fields))


def unpack_block(patient_id: str | None, content: bytes) -> dict[bytes, Resource]:
    """Return a block's resources by their keys' digests. Only one with deferred references or links has its key."""
    block = _decode_block(content)
    resources = {}
    for position, (version, facts) in enumerate(zip(block.versions, block.facts, strict=True)):
        rare = block.rare_fields.get(position, _NO_RARE_FIELDS)
        digest = block.digests[position * DIGEST_BYTES : (position + 1) * DIGEST_BYTES]
        resources[digest] = Resource(
            rare.key, version, patient_id, facts, rare.deferred, rare.links, rare.series, rare.filing
        )
    return resources


def unpack_facts(content: bytes) -> Iterable[Fact]:
    """Return the facts of all a block's resources, without the cost of building those."""
    return chain.from_iterable(_decode_facts(content).facts)
