"""Packs the resources that came for one name in one batch. A row for each would cost three times as much to write."""

from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import Struct

from wardcast.records.deferred_references import DeferredReference, FilingNumbers, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceVersion

DIGEST_BYTES = 12
MAX_BLOCK_RESOURCES = 250
"""Resources in a parcel. A correction to one rewrites them all."""


class _Rest(Struct, array_like=True, gc=False):
    """What few resources have."""

    key: str = ""  # kept only where notes or links need it
    notes: tuple[DeferredReference, ...] = ()
    links: tuple[ResourceLink, ...] = ()
    series: tuple[int, int] | None = None
    filing: FilingNumbers | None = None


class _Parcel(Struct, array_like=True, gc=False):
    facts: list[tuple[Fact, ...]]
    digests: bytes  # of their keys
    versions: list[ResourceVersion]
    rest: dict[int, _Rest]


class _Facts(Struct, array_like=True, gc=False):
    facts: list[tuple[Fact, ...]]


_NOTHING = _Rest()
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Parcel).decode
_decode_facts = msgspec.msgpack.Decoder(_Facts).decode


def pack_block(digests: Iterable[bytes], own: Sequence[Resource]) -> bytes:
    rest = {
        i: _Rest(one.key if one.deferred or one.links else "", one.deferred, one.links, one.series, one.filing)
        for i, one in enumerate(own)
        if one.deferred or one.links or one.series or one.filing
    }
    return _encode(_Parcel([one.facts for one in own], b"".join(digests), [one.version for one in own], rest))


def unpack_block(patient: str | None, content: bytes) -> dict[bytes, Resource]:
    """Return the resources by their keys' digests. Only one with notes or links has its key."""
    parcel, found = _decode(content), {}
    for i, (version, facts) in enumerate(zip(parcel.versions, parcel.facts, strict=True)):
        rest, digest = parcel.rest.get(i, _NOTHING), parcel.digests[i * DIGEST_BYTES : (i + 1) * DIGEST_BYTES]
        found[digest] = Resource(rest.key, version, patient, facts, rest.notes, rest.links, rest.series, rest.filing)
    return found


def unpack_facts(content: bytes) -> Iterable[Fact]:
    return chain.from_iterable(_decode_facts(content).facts)
