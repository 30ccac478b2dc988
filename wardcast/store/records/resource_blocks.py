"""Packs resources into the bytes of a *block*, and unpacks them.

A *resource* is one FHIR resource, or the like from HL7 v2 or a table, reduced to the *facts* (timed values) that the
model reads. A block holds resources that came for one patient id in one batch, and is one row of the `parcels` table.
A *plain block* holds plain resources (see `records.resource_batch`) as packed arrays, and an *object block* holds any
resources as MessagePack. Both are stored by position, so the order of their fields is fixed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats
from wardcast.records.deferred_references import DeferredReference, FilingNumbers, ResourceLink
from wardcast.records.facts import EFFECTIVE, KNOWN, NO_FACTS, VALUE, VARIABLE, Fact, pack_facts
from wardcast.records.resource_batch import (
    DIGEST_BYTES,
    NOT_GIVEN,
    RESOURCE_ROW,
    ResourceBatch,
    ResourceRows,
    join_digests,
    make_blank_rows,
    make_stand_in_key,
)
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.records.times import ALWAYS

MAX_BLOCK_RESOURCES = 250
"""A correction to one resource rewrites its whole block, so blocks are kept small."""

_FACT_ROW = np.dtype([("variable", "<u2"), ("value", "<f8"), ("effective", "<i8"), ("known", "<i8")])
_DIGEST_AND_REST = np.dtype([("digest", f"V{DIGEST_BYTES}"), ("rest", f"V{RESOURCE_ROW.itemsize - DIGEST_BYTES}")])
_OPTIONAL_VERSION_FIELDS = ("updated", "issued", "number", "arrival")
_PLAIN_BLOCK_START = 0x95  # MessagePack's first byte for an array of five fields. An object block has four


class _PlainBlock(Struct, array_like=True, gc=False):
    """Plain resources by column. Each of the arrays has a row for each resource."""

    variable_names: bytes  # MessagePack of a map from the numbers in `facts`. Many blocks have the same bytes here
    facts: bytes  # an array of `_FACT_ROW`
    digests: bytes
    version_fields: int  # a bit for each of `_OPTIONAL_VERSION_FIELDS` that is stored
    versions: bytes  # an array of `_build_version_row`


class _PlainBlockFacts(Struct, array_like=True, gc=False):
    """The first fields of a `_PlainBlock`. Decoding to this skips the others."""

    variable_names: bytes
    facts: bytes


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


class PackedBlocks(NamedTuple):
    """Some blocks. Each list has an entry for each block."""

    patient_ids: list[str]
    contents: list[bytes]
    variable_sets: list[int]  # this and `latest_times` are as `label_facts` gives them
    latest_times: list[int]
    sizes: list[int]  # how many resources each holds
    digests: bytes  # of the first block's resources, then of the second's, and so on, end to end


_NO_RARE_FIELDS = _RareFields()
_encode = msgspec.msgpack.Encoder().encode
_decode_plain_block = msgspec.msgpack.Decoder(_PlainBlock).decode
_decode_plain_facts = msgspec.msgpack.Decoder(_PlainBlockFacts).decode
_decode_object_block = msgspec.msgpack.Decoder(_ObjectBlock).decode
_decode_object_facts = msgspec.msgpack.Decoder(_ObjectBlockFacts).decode
_decode_variable_names = lru_cache(maxsize=4096)(msgspec.msgpack.Decoder(dict[int, str]).decode)


def pack_plain_blocks(batch: ResourceBatch) -> PackedBlocks:
    """Return the blocks for a batch in which every resource is plain."""
    order, spans = batch.group_by_patient()
    rows = batch.rows.take(order)
    is_given = [(rows[field] != NOT_GIVEN).any() for field in _OPTIONAL_VERSION_FIELDS]
    version_fields = sum(1 << bit for bit, given in enumerate(is_given) if given)
    version_row = _build_version_row(version_fields)
    versions = _copy_fields(rows, np.empty(len(rows), version_row)).tobytes()
    facts = _copy_fields(rows, np.empty(len(rows), _FACT_ROW)).tobytes()
    digests = rows["digest"].tobytes()
    variables = rows["variable"].tolist()

    @cache
    def describe_variables(numbers: frozenset[int]) -> tuple[bytes, int]:
        names = {number: batch.variable_names[number] for number in sorted(numbers)}
        return _encode(names), _digest_names(frozenset(names.values()))

    patient_ids = []
    contents = []
    variable_sets = []
    starts = []
    sizes = []
    fact_bytes = _FACT_ROW.itemsize
    version_bytes = version_row.itemsize
    for patient_id, span in spans.items():
        for start in range(span.start, span.stop, MAX_BLOCK_RESOURCES):
            stop = min(start + MAX_BLOCK_RESOURCES, span.stop)
            encoded_names, variable_set = describe_variables(frozenset(variables[start:stop]))
            block = _PlainBlock(
                encoded_names,
                facts[start * fact_bytes : stop * fact_bytes],
                digests[start * DIGEST_BYTES : stop * DIGEST_BYTES],
                version_fields,
                versions[start * version_bytes : stop * version_bytes],
            )
            patient_ids.append(patient_id)
            contents.append(_encode(block))
            variable_sets.append(variable_set)
            starts.append(start)
            sizes.append(stop - start)
    latest_times = np.maximum.reduceat(rows["effective"], starts).tolist()
    return PackedBlocks(patient_ids, contents, variable_sets, latest_times, sizes, digests)


def label_facts(facts: Collection[Fact]) -> tuple[int, int]:
    """Return the label of a block with these facts: a digest of their variables, and their latest effective time."""
    variable_set = _digest_names(frozenset(fact.variable for fact in facts))
    return variable_set, max((fact.effective for fact in facts), default=ALWAYS)


@lru_cache(maxsize=4096)
def _digest_names(names: frozenset[str]) -> int:
    return int.from_bytes(blake2b(_encode(sorted(names)), digest_size=8).digest(), signed=True)


def list_variable_names(content: bytes) -> Collection[str]:
    """Return the names of a block's variables."""
    if content[0] == _PLAIN_BLOCK_START:
        return _decode_variable_names(_decode_plain_facts(content).variable_names).values()
    return {fact.variable for facts in _decode_object_facts(content).facts for fact in facts}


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


def unpack_block(
    patient_id: str | None, content: bytes, only_digests: Collection[bytes] | None = None
) -> dict[bytes, Resource]:
    """Return a block's resources by their keys' digests, or only some of them.

    One with deferred references or links has its real key, and any other a stand-in.
    """
    is_plain = content[0] == _PLAIN_BLOCK_START
    block = _decode_plain_block(content) if is_plain else _decode_object_block(content)
    positions = {
        digest: position
        for position, digest in enumerate(_split_digests(block.digests))
        if only_digests is None or digest in only_digests
    }
    if isinstance(block, _PlainBlock):
        batch = _to_batch(patient_id or "", block).take(list(positions.values()))
        return dict(zip(positions, batch.to_resources(), strict=True))
    resources = {}
    for digest, position in positions.items():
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


def remove_from_block(content: bytes, digests: Collection[bytes]) -> bytes | None:
    """Return a block without some resources, or None if that empties it. Raise `KeyError` if it lacks one of them."""
    if content[0] != _PLAIN_BLOCK_START:
        resources = unpack_block(None, content)
        for digest in digests:
            del resources[digest]
        return pack_object_block(resources, list(resources.values())) if resources else None
    block = _decode_plain_block(content)
    positions = {digest: position for position, digest in enumerate(_split_digests(block.digests))}
    for digest in digests:
        del positions[digest]
    return pack_plain_blocks(_to_batch("", block).take(list(positions.values()))).contents[0] if positions else None


def unpack_fact_array(contents: Iterable[bytes], variable_numbers: Mapping[str, int]) -> Floats:
    """Return the facts of some blocks, in their order, as an array of shape (facts, 4)."""
    return np.concatenate([NO_FACTS, *_unpack_fact_arrays(contents, variable_numbers)])


def _unpack_fact_arrays(contents: Iterable[bytes], variable_numbers: Mapping[str, int]) -> Iterator[Floats]:
    """Yield the facts of each run of blocks of one kind."""
    for first_byte, run in groupby(contents, key=itemgetter(0)):
        if first_byte == _PLAIN_BLOCK_START:
            yield _read_plain_facts(list(map(_decode_plain_facts, run)), variable_numbers)
        else:
            facts_by_resource = (facts for content in run for facts in _decode_object_facts(content).facts)
            yield pack_facts(chain.from_iterable(facts_by_resource), variable_numbers)


def _read_plain_facts(blocks: Sequence[_PlainBlockFacts], variable_numbers: Mapping[str, int]) -> Floats:
    # One table turns every block's numbers into the caller's. Each distinct map of names has a stretch of it.
    new_numbers: list[int] = []
    start_by_names = dict.fromkeys([block.variable_names for block in blocks], 0)
    for encoded_names in start_by_names:
        start = start_by_names[encoded_names] = len(new_numbers)
        names = _decode_variable_names(encoded_names)
        new_numbers += [0] * (max(names) + 1)
        for number, name in names.items():
            new_numbers[start + number] = variable_numbers[name]
    starts = np.array([start_by_names[block.variable_names] for block in blocks])
    sizes = [len(block.facts) // _FACT_ROW.itemsize for block in blocks]

    rows = np.frombuffer(b"".join([block.facts for block in blocks]), _FACT_ROW)
    facts = np.empty((len(rows), 4))
    facts[:, VARIABLE] = np.array(new_numbers)[starts.repeat(sizes) + rows["variable"]]
    facts[:, VALUE] = rows["value"]
    facts[:, EFFECTIVE] = rows["effective"]
    facts[:, KNOWN] = rows["known"]
    return facts


def _to_batch(patient_id: str, block: _PlainBlock) -> ResourceBatch:
    facts = np.frombuffer(block.facts, _FACT_ROW)
    versions = np.frombuffer(block.versions, _build_version_row(block.version_fields))
    rows = make_blank_rows(len(facts))
    rows["digest"] = join_digests([block.digests])
    for columns in (facts, versions):
        for field in columns.dtype.names or ():
            rows[field] = columns[field]
    names = _decode_variable_names(block.variable_names)
    return ResourceBatch(rows, [patient_id], [names.get(number, "") for number in range(max(names) + 1)])


@cache
def _build_version_row(version_fields: int) -> np.dtype[np.void]:
    """Return the type of a row that holds a version's stage, and those of its other fields whose bits are set."""
    stored_fields = [field for bit, field in enumerate(_OPTIONAL_VERSION_FIELDS) if version_fields >> bit & 1]
    return np.dtype([("stage", "u1"), *((field, RESOURCE_ROW[field]) for field in stored_fields)])


def _copy_fields(rows: ResourceRows, narrow_rows: ResourceRows) -> ResourceRows:
    """Fill `narrow_rows` from the fields of `rows` that have the same names, and return them."""
    for field in narrow_rows.dtype.names or ():
        narrow_rows[field] = rows[field]
    return narrow_rows


def _split_digests(digests: bytes) -> list[bytes]:
    split: list[bytes] = join_digests([digests]).tolist()
    return split
