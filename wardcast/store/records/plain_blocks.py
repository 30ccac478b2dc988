"""Packs plain resources (see `records.resource_batch`) into *plain blocks* of arrays, and unpacks many at a time.

A block is stored by position, so the order of its fields is fixed. `resource_blocks` reads blocks of either kind.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats, Ints
from wardcast.records.facts import unpack_fact_records
from wardcast.records.resource_batch import (
    DIGEST_BYTES,
    NOT_GIVEN,
    RESOURCE_ROW,
    ResourceBatch,
    ResourceRows,
    join_digests,
    make_blank_rows,
)

MAX_BLOCK_RESOURCES = 250
"""A correction to one resource rewrites its whole block, so blocks of either kind are kept small."""
PLAIN_BLOCK_START = 0x95
"""MessagePack's first byte for an array of five fields. An object block has four."""

_FACT_ROW = np.dtype([("variable", "<u2"), ("value", "<f8"), ("effective", "<i8"), ("known", "<i8")])
_OPTIONAL_VERSION_FIELDS = ("updated", "issued", "number", "arrival")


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


class PackedBlocks(NamedTuple):
    """Some blocks. Each list has an entry for each block."""

    patient_ids: list[str]
    contents: list[bytes]
    variable_sets: list[int]  # as `digest_variable_names` gives them
    latest_times: list[int]  # of their facts' effective times
    sizes: list[int]  # how many resources each holds
    digests: bytes  # of the first block's resources, then of the second's, and so on, end to end


_encode = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(_PlainBlock).decode
_decode_facts = msgspec.msgpack.Decoder(_PlainBlockFacts).decode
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
        return _encode(names), digest_variable_names(frozenset(names.values()))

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


def unpack_plain_blocks(patient_ids: Sequence[str], contents: Sequence[bytes]) -> tuple[ResourceBatch, list[int]]:
    """Return the resources of at least one block, given each block's patient, and how many each block holds."""
    blocks = list(map(_decode_block, contents))
    patient_numbers = defaultdict[str, int](count().__next__)  # numbers each name as it is met
    variable_numbers = defaultdict[str, int](count().__next__)
    facts, variables, sizes = _join_facts(blocks, variable_numbers)
    rows = make_blank_rows(len(facts))
    for field in ("value", "effective", "known"):
        rows[field] = facts[field]
    rows["variable"] = variables
    rows["patient"] = np.array([patient_numbers[patient_id] for patient_id in patient_ids]).repeat(sizes)
    rows["digest"] = join_digests([block.digests for block in blocks])

    fields_by_block = [block.version_fields for block in blocks]
    fields_by_row = np.array(fields_by_block).repeat(sizes)
    for version_fields in set(fields_by_block):
        packed = b"".join([block.versions for block in blocks if block.version_fields == version_fields])
        versions = np.frombuffer(packed, _build_version_row(version_fields))
        positions = (fields_by_row == version_fields).nonzero()[0]
        for field in versions.dtype.names or ():
            rows[field][positions] = versions[field]
    return ResourceBatch(rows, list(patient_numbers), list(variable_numbers)), sizes


def read_plain_facts(contents: Sequence[bytes], variable_numbers: Mapping[str, int]) -> Floats:
    """Return the facts of at least one block, in their order, as an array of shape (facts, 4)."""
    rows, variables, _ = _join_facts(list(map(_decode_facts, contents)), variable_numbers)
    return unpack_fact_records(rows, variables)


def list_plain_variables(content: bytes) -> Collection[str]:
    """Return the names of a block's variables."""
    return _decode_variable_names(_decode_facts(content).variable_names).values()


@lru_cache(maxsize=4096)
def digest_variable_names(names: frozenset[str]) -> int:
    """Return the number that stands for a set of variables in the label of a block of either kind."""
    return int.from_bytes(blake2b(_encode(sorted(names)), digest_size=8).digest(), signed=True)


def _join_facts(
    blocks: Sequence[_PlainBlock] | Sequence[_PlainBlockFacts], variable_numbers: Mapping[str, int]
) -> tuple[ResourceRows, Ints, list[int]]:
    """Return some blocks' rows of `_FACT_ROW`, each row's variable in the caller's numbers, and each block's size."""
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
    return rows, np.array(new_numbers)[starts.repeat(sizes) + rows["variable"]], sizes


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
