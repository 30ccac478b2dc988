"""Many resources as columns, which is how they travel from the readers to the store.

Nearly every resource is *plain*: one fact about one patient, with no deferred references, links, series or filing
numbers. A plain resource is only a row of numbers. So is the tombstone of an Observation that a reader of
columns ignored, since a feed may have more of those than of all else. Any other has a row too, which holds its place,
and is kept whole as a `Resource` object.

A plain resource's key is never read, only compared, so its row holds just the key's *digest*. Turned back into a
`Resource` it has a *stand-in key*, which has the same digest as the real one. So compare digests, and not keys.
"""

import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask
from wardcast.records.facts import Fact, renumber_variables, unpack_fact_records
from wardcast.records.resources import Resource, ResourceVersion
from wardcast.records.times import ALWAYS

DIGEST_BYTES = 12
"""The length of the digest that is stored in place of a resource's key."""
NOT_GIVEN = -(2**63)
"""Stands for None in the columns of a resource's version."""
NO_PATIENT = -1
"""The `patient` of a resource that has none, such as a tombstone."""
NOT_PLAIN = -1
"""The `variable` of a resource that is kept as an object. Its row says only its digest, patient and `known`."""
TOMBSTONE = -2
"""The `variable` of a row that holds only a digest and a version. Its `known` is `ALWAYS`."""

RESOURCE_ROW = np.dtype(
    [
        ("digest", f"V{DIGEST_BYTES}"),
        ("patient", "<i4"),  # an index into `ResourceBatch.patient_ids`
        ("variable", "<i4"),  # an index into `ResourceBatch.variable_names`
        ("stage", "<i4"),
        ("value", "<f8"),
        ("effective", "<i8"),
        ("known", "<i8"),  # for a resource that is not plain, the start of its `known_time_range`
        ("updated", "<i8"),
        ("issued", "<i8"),
        ("number", "<i8"),
        ("arrival", "<i8", (4,)),
    ]
)
"""One resource. `Fact` and `ResourceVersion` explain the fields. It is sent to Kafka as it is, so it is fixed."""

ResourceRows = NDArray[np.void]
"""An array of `RESOURCE_ROW`."""
Digests = NDArray[np.void]
"""An array of digests, such as the `digest` column."""

_ROW_FORMAT = struct.Struct(f"<{DIGEST_BYTES}s3id9q")
_ARRIVAL_OFFSET = RESOURCE_ROW.itemsize - RESOURCE_ROW["arrival"].itemsize
_NO_ARRIVAL = (NOT_GIVEN,) * 4
_BLANK_ROW = np.frombuffer(_ROW_FORMAT.pack(b"", 0, 0, 0, 0.0, 0, 0, *[NOT_GIVEN] * 7), RESOURCE_ROW)
_STAND_IN_PREFIX = "#"  # a real key starts with its resource's type
_start_digest = blake2b(digest_size=DIGEST_BYTES).copy  # faster than making a new one


def digest_resource_key(key: str) -> bytes:
    """Return the hash under which a resource is stored. The key itself may hold a patient's id."""
    if key.startswith(_STAND_IN_PREFIX):
        return bytes.fromhex(key[1:])
    hasher = _start_digest()
    hasher.update(key.encode())
    return hasher.digest()


def digest_resource_keys(keys: Iterable[bytes]) -> Digests:
    """Return the `digest` column for some real keys, each in UTF-8."""
    digests = []
    for key in keys:
        hasher = _start_digest()
        hasher.update(key)
        digests.append(hasher.digest())
    return join_digests(digests)


def join_digests(digests: Iterable[bytes]) -> Digests:
    """Return some digests as an array."""
    return np.frombuffer(b"".join(digests), RESOURCE_ROW["digest"])


def make_stand_in_key(digest: bytes) -> str:
    """Return a key for a resource of which only the digest was kept."""
    return _STAND_IN_PREFIX + digest.hex()


def make_blank_rows(count: int) -> ResourceRows:
    """Return rows for a reader to fill, in which each field of the version but the stage is `NOT_GIVEN`."""
    return _BLANK_ROW.repeat(count)


def copy_rows(rows: ResourceRows) -> ResourceRows:
    """Return a copy that may be changed. It is made as bytes, which is faster than numpy's, a field at a time."""
    return np.frombuffer(bytearray(rows.tobytes()), RESOURCE_ROW)


def turn_into_tombstones(rows: ResourceRows, is_emptied: Mask) -> None:
    """Take the fact and the patient out of some rows, in place. None of their stages may be `CORRECTED` or later."""
    if is_emptied.any():
        emptied = {"variable": TOMBSTONE, "patient": NO_PATIENT, "value": 0, "effective": 0, "known": ALWAYS}
        for field, value in emptied.items():
            rows[field][is_emptied] = value


def is_plain(resource: Resource) -> bool:
    """Return whether a row can hold all of a resource."""
    has_rare_fields = resource.deferred or resource.links or resource.series or resource.filing
    return len(resource.facts) == 1 and bool(resource.patient) and not has_rare_fields


class _EncodedBatch(msgspec.Struct, array_like=True, gc=False):
    rows: bytes
    has_arrivals: bool  # if not, each row stops short of that field
    patient_ids: list[str]
    variable_names: list[str]
    others: list[Resource]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_EncodedBatch).decode


class ResourceBatch:
    """Resources in order of arrival. Batches share their arrays and lists, so change none in place.

    Attributes:
        rows: A `RESOURCE_ROW` for each resource.
        patient_ids: The ids that the rows' `patient` points into, as the events gave them. Each comes once, and some
            may be unused.
        variable_names: The same for the rows' `variable`.
        others: The resources whose rows say `NOT_PLAIN`, in the order of those rows.

    >>> version = ResourceVersion(updated=None, issued=None, number=None, stage=2)
    >>> pulse = Resource("Observation/1", version, "ann", (Fact("heart_rate", 90.0, 1000, 2000),))
    >>> batch = ResourceBatch.from_resources([pulse, Resource("Observation/2", version)])
    >>> batch.is_plain.tolist(), batch[:1].to_resources()[0].facts == pulse.facts
    ([True, False], True)

    """

    def __init__(
        self,
        rows: ResourceRows,
        patient_ids: Sequence[str] = (),
        variable_names: Sequence[str] = (),
        others: Sequence[Resource] = (),
    ) -> None:
        self.rows = rows
        self.patient_ids = patient_ids
        self.variable_names = variable_names
        self.others = others

    @classmethod
    def from_resources(cls, resources: Iterable[Resource]) -> "ResourceBatch":
        """Return the batch of some resources."""
        patient_numbers: dict[str, int] = {}
        variable_numbers: dict[str, int] = {}
        packed_rows = []
        others = []
        for resource in resources:
            digest = digest_resource_key(resource.key)
            patient = NO_PATIENT
            if resource.patient is not None:
                patient = patient_numbers.setdefault(resource.patient, len(patient_numbers))
            if is_plain(resource):
                variable = variable_numbers.setdefault(resource.facts[0].variable, len(variable_numbers))
                packed_rows.append(_pack_row(digest, patient, variable, resource.facts[0], resource.version))
            else:
                first_known, _ = resource.known_time_range()
                packed_rows.append(
                    _ROW_FORMAT.pack(digest, patient, NOT_PLAIN, 0, 0.0, 0, first_known, *[NOT_GIVEN] * 7)
                )
                others.append(resource)
        rows = np.frombuffer(b"".join(packed_rows), RESOURCE_ROW)
        return cls(rows, list(patient_numbers), list(variable_numbers), others)

    @classmethod
    def concatenate(cls, batches: Iterable["ResourceBatch"]) -> "ResourceBatch":
        """Return the resources of some batches, one batch after another."""
        parts = [batch for batch in batches if len(batch)]
        if len(parts) <= 1:
            return parts[0] if parts else NO_RESOURCES
        # Joining bytes is many times as fast as `np.concatenate`, which compares the fields of each part.
        rows = np.frombuffer(bytearray().join([part.rows.tobytes() for part in parts]), RESOURCE_ROW)
        sizes = [len(part) for part in parts]
        patient_ids = _merge_names(rows["patient"], [part.patient_ids for part in parts], sizes)
        variable_names = _merge_names(rows["variable"], [part.variable_names for part in parts], sizes)
        return cls(rows, patient_ids, variable_names, [resource for part in parts for resource in part.others])

    @classmethod
    def from_bytes(cls, content: bytes | memoryview) -> "ResourceBatch":
        """Return the batch that `to_bytes` encoded."""
        encoded = _decode(content)
        if encoded.has_arrivals:
            rows = np.frombuffer(encoded.rows, RESOURCE_ROW)
        else:
            short_rows = np.frombuffer(encoded.rows, np.uint8).reshape(-1, _ARRIVAL_OFFSET)
            rows = make_blank_rows(len(short_rows))
            _view_bytes(rows)[:, :_ARRIVAL_OFFSET] = short_rows
        return cls(rows, encoded.patient_ids, encoded.variable_names, encoded.others)

    def to_bytes(self) -> bytes:
        """Return the batch as MessagePack, which names only the patients and variables that it uses."""
        batch = self.drop_unused_names()
        has_arrivals = bool((batch.rows["arrival"][:, 0] != NOT_GIVEN).any())
        rows = batch.rows if has_arrivals else _view_bytes(batch.rows)[:, :_ARRIVAL_OFFSET]
        names = list(batch.patient_ids), list(batch.variable_names)
        return _encode(_EncodedBatch(rows.tobytes(), has_arrivals, *names, list(batch.others)))

    def to_resources(self) -> list[Resource]:
        """Return every resource as an object. One that was only a row has a stand-in key."""
        others = iter(self.others)
        resources = []
        for row in _ROW_FORMAT.iter_unpack(self.rows.tobytes()):
            digest, patient, variable, stage, value, effective, known, updated, issued, number = row[:10]
            if variable == NOT_PLAIN:
                resources.append(next(others))
                continue
            version = ResourceVersion(
                None if updated == NOT_GIVEN else updated,
                None if issued == NOT_GIVEN else issued,
                None if number == NOT_GIVEN else number,
                stage,
                None if row[10] == NOT_GIVEN else row[10:],
            )
            if variable == TOMBSTONE:
                resources.append(Resource(make_stand_in_key(digest), version))
                continue
            fact = Fact(self.variable_names[variable], value, effective, known)
            resources.append(Resource(make_stand_in_key(digest), version, self.patient_ids[patient], (fact,)))
        return resources

    def __len__(self) -> int:
        """Return how many resources it has."""
        return len(self.rows)

    def __getitem__(self, span: slice) -> "ResourceBatch":
        """Return consecutive resources, without copying their rows."""
        start, stop, _ = span.indices(len(self))
        others = self.others
        if others:
            first, last = self.other_positions.searchsorted((start, stop)).tolist()
            others = others[first:last]
        return ResourceBatch(self.rows[start:stop], self.patient_ids, self.variable_names, others)

    def take(self, positions: Ints | Sequence[int]) -> "ResourceBatch":
        """Return the resources at some positions, counted from 0, in the order given."""
        positions = np.asarray(positions, np.int64)
        rows = self.rows.take(positions)
        others = self.others
        if others:
            indices = self.other_positions.searchsorted(positions[rows["variable"] == NOT_PLAIN])
            others = [others[index] for index in indices.tolist()]
        return ResourceBatch(rows, self.patient_ids, self.variable_names, others)

    def select(self, is_selected: Mask) -> "ResourceBatch":
        """Return the resources that a mask picks."""
        positions = is_selected.nonzero()[0]
        return self if len(positions) == len(self) else self.take(positions)

    def drop_unused_names(self) -> "ResourceBatch":
        """Return the same resources, with only the patient ids and variable names that they use."""
        rows = copy_rows(self.rows)
        patient_ids = _keep_used_names(rows["patient"], self.patient_ids)
        variable_names = _keep_used_names(rows["variable"], self.variable_names)
        return ResourceBatch(rows, patient_ids, variable_names, self.others)

    def split_off_tombstone_rows(self) -> tuple["ResourceBatch", "ResourceBatch"]:
        """Return the batch without the tombstones that are only rows, and those."""
        is_tombstone = self.is_tombstone_row
        if not is_tombstone.any():
            return self, NO_RESOURCES
        return self.select(~is_tombstone), self.select(is_tombstone)

    def group_by_patient(self) -> tuple[Ints, dict[str, slice]]:
        """Return the positions in a stable order by patient, and each patient's stretch of that order.

        The resources with no patient come first, and are in no stretch.
        """
        order = self.rows["patient"].argsort(kind="stable")
        patients = self.rows["patient"][order]
        stops = [*((patients[1:] != patients[:-1]).nonzero()[0] + 1).tolist(), len(order)] if len(order) else []
        starts = [0, *stops][:-1]
        return order, {
            self.patient_ids[patient]: slice(start, stop)
            for patient, start, stop in zip(patients[starts].tolist(), starts, stops, strict=True)
            if patient != NO_PATIENT
        }

    def to_fact_array(self, variable_numbers: Mapping[str, int]) -> Floats:
        """Return the facts of a batch in which every resource is plain, as an array of shape (resources, 4)."""
        variables = renumber_variables(self.rows["variable"], self.variable_names, variable_numbers)
        return unpack_fact_records(self.rows, variables)

    def has_digest_in(self, digests: Collection[bytes]) -> Mask:
        """Return whether the digest of each resource's key is among some."""
        return np.fromiter(map(digests.__contains__, self.rows["digest"].tolist()), np.bool_, len(self))

    @property
    def is_plain(self) -> Mask:
        """Whether each resource is one fact, which is in its row."""
        has_fact: Mask = self.rows["variable"] >= 0
        return has_fact

    @property
    def is_tombstone_row(self) -> Mask:
        """Whether each resource is a tombstone that is only a row. There may be more among `others`."""
        is_tombstone: Mask = self.rows["variable"] == TOMBSTONE
        return is_tombstone

    @cached_property
    def other_positions(self) -> Ints:
        """The position of each of `others`."""
        positions: Ints = (self.rows["variable"] == NOT_PLAIN).nonzero()[0]
        return positions


NO_RESOURCES = ResourceBatch(make_blank_rows(0))
"""The empty batch."""


def _pack_row(digest: bytes, patient: int, variable: int, fact: Fact, version: ResourceVersion) -> bytes:
    return _ROW_FORMAT.pack(
        digest,
        patient,
        variable,
        version.stage,
        fact.value,
        fact.effective,
        fact.known,
        NOT_GIVEN if version.updated is None else version.updated,
        NOT_GIVEN if version.issued is None else version.issued,
        NOT_GIVEN if version.number is None else version.number,
        *(version.arrival or _NO_ARRIVAL),
    )


def _view_bytes(rows: ResourceRows) -> NDArray[np.uint8]:
    """Return contiguous rows as an array of shape (rows, bytes)."""
    return rows.view(np.uint8).reshape(-1, RESOURCE_ROW.itemsize)


def _merge_names(column: NDArray[Any], names_by_part: Sequence[Sequence[str]], sizes: Sequence[int]) -> Sequence[str]:
    """Return one list of all the parts' names, and change `column` to point into it. -1 and -2 stay as they are."""
    if all(names is names_by_part[0] for names in names_by_part):
        return names_by_part[0]
    numbers: dict[str, int] = {}
    new_numbers: list[int] = []  # for each list, -2, -1 and then the new number of each of its names
    start_by_list: dict[int, int] = {}  # slices of one batch share their list, which need be looked through only once
    for names in names_by_part:
        if id(names) not in start_by_list:
            new_numbers += [-2, -1]
            start_by_list[id(names)] = len(new_numbers)
            new_numbers += [numbers.setdefault(name, len(numbers)) for name in names]
    starts = np.repeat([start_by_list[id(names)] for names in names_by_part], sizes)
    column[:] = np.array(new_numbers)[starts + column]
    return list(numbers)


def _keep_used_names(column: NDArray[Any], names: Sequence[str]) -> Sequence[str]:
    """Return the names to which `column` points, and change it to point into those. -1 and -2 stay as they are."""
    is_used = np.zeros(len(names) + 2, np.bool_)  # the last places are those of -2 and -1
    is_used[column] = True
    used = is_used[:-2].nonzero()[0]
    if len(used) == len(names):
        return names
    new_numbers = np.full(len(names) + 2, -1)
    new_numbers[-2] = -2
    new_numbers[used] = np.arange(len(used))
    column[:] = new_numbers[column]
    return [names[number] for number in used.tolist()]
