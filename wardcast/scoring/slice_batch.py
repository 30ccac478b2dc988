"""Closed slices as columns: the form in which they are worked out, stored, and read for learning and monitoring.

A *slice* is one time step of a patient's episode, and a *finding* is the state of one node in it. A slice is *served*
if it got a risk as it closed. A late fact may change its findings afterwards, but never what was served. `slices.py`
has the same content as an object for each slice, for code that shows one patient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from wardcast.arrays import Ints, Mask
from wardcast.features.batches import SoftFindings
from wardcast.versions.model import Model

SliceRecords = NDArray[np.void]
"""A structured array with a record for each slice. `record_type` lists the fields."""


class SliceWidths(NamedTuple):
    """How many entries the fields of a slice's record have. Stored by position."""

    nodes: int = 0
    values: int = 0  # as many as the nodes if the model `keeps_values`, and otherwise 0
    intervals: int = 0
    horizons: int = 0
    measured_bytes: int = 0
    belief: int = 0  # 0 if there are no hidden nodes
    joint_states: int = 0  # of the outcomes' hidden parents; 0 if there are none

    @classmethod
    def for_model(cls, model: Model) -> Self:
        """Return the widths that a model file decides. The last two come with its networks, and are left at 0."""
        node_count = len(model.spec.nodes)
        return cls(
            nodes=node_count,
            values=node_count if model.keeps_values else 0,
            intervals=len(model.intervals),
            horizons=len(model.horizons),
            measured_bytes=-(-len(model.layout.watched_variables) // 8),
        )


@cache
def record_type(widths: SliceWidths) -> np.dtype[np.void]:
    """Return the type of a slice's record. Its bytes are stored as they are, so the order of its fields is fixed."""
    tracked_width = widths.belief if widths.joint_states else 0
    fields: list[tuple[Any, ...]] = [
        ("time", "<i8"),  # its end
        ("number", "<i8"),  # its place in the episode; slice 0 is the start itself
        ("values", "<f8", (widths.values,)),  # each node's value
        ("belief", "<f8", (widths.belief,)),  # the hidden nodes' distribution at its end
        ("hazards", "<f8", (widths.intervals,)),  # the chance of an onset in each interval; never redone once served
        # These four are what `TrackedStates` has of the outcomes' hidden parents.
        ("history", "<f8", (tracked_width + bool(tracked_width),)),
        ("carried", "<f8", (tracked_width,)),
        ("state_beliefs", "<f8", (widths.joint_states,)),
        ("state_hazards", "<f8", (widths.intervals, widths.joint_states)),
        # From here to `served_findings`, the fields mean nothing unless the slice was served.
        ("risks", "<f8", (widths.horizons,)),
        ("bounds", "<f8", (2 * widths.horizons,)),  # credible intervals: each risk's low bound, then its high one
        ("served_values", "<f8", (widths.values,)),
        ("served_belief", "<f8", (widths.belief,)),  # at the slice's start
        ("version", "<i4"),
        ("status", "u1"),  # a place in `STATUS_CODES`
        ("served_findings", "i1", (widths.nodes,)),
        ("is_served", "?"),  # false if, when first stored, it was back-filled, ineligible or out of scope
        ("is_at_risk", "?"),  # false once the patient is known not to have been; its findings then mean nothing
        ("eligibility", "i1"),  # ELIGIBLE, UNDECIDED or INELIGIBLE
        ("findings", "i1", (widths.nodes,)),
        ("measured", "u1", (widths.measured_bytes,)),  # a bit for each watched variable: whether it had a new value
    ]
    return np.dtype(fields, align=True)


class SliceExtras(Struct, frozen=True, array_like=True, gc=False):
    """What few slices have, and has no fixed size. Stored by position."""

    soft_evidence: SoftFindings = {}
    unmasked_findings: bytes = b""  # the findings as the facts alone give them, if an outage withholds any
    caution: str = ""  # what the predictors said must be shown with the served risks


NO_EXTRAS = SliceExtras()


@dataclass(frozen=True, eq=False)
class SliceBatch:
    """Some patients' closed slices, a row for each. `batch["findings"]` gives the column of a field of `record_type`.

    Attributes:
        patient_ids: The patients whom the rows may be of.
        patients: For each row, its patient's place in `patient_ids`.
        widths: Those of the records' fields.
        records: The fields that every slice has.
        extras: For each row, its `SliceExtras`, or None if it has none.

    """

    patient_ids: Sequence[str]
    patients: Ints
    widths: SliceWidths
    records: SliceRecords
    extras: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, field: str) -> NDArray[Any]:
        return self.records[field]

    @classmethod
    def allocate(cls, patient_ids: Sequence[str], patients: Ints, widths: SliceWidths) -> Self:
        """Return slices of these patients in which every field is 0, to be filled in."""
        records = np.zeros(len(patients), record_type(widths))
        return cls(patient_ids, patients, widths, records, np.empty(len(patients), np.object_))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join end to end one or more batches that have the same `patient_ids`."""
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        if len(batches) == 1:
            return batches[0]
        widths = SliceWidths(*map(max, *(batch.widths for batch in batches)))
        # As plain bytes, or numpy would copy them a field at a time.
        record_bytes = np.concatenate([batch.widen(widths).records.view(np.uint8) for batch in batches])
        return cls(
            batches[0].patient_ids,
            np.concatenate([batch.patients for batch in batches]),
            widths,
            record_bytes.view(record_type(widths)),
            np.concatenate([batch.extras for batch in batches]),
        )

    def widen(self, least: SliceWidths) -> Self:
        """Return the slices with fields at least that wide, padded with zeros.

        Slices that an earlier release stored are narrower in the fields that they did not have.
        """
        widths = SliceWidths(*map(max, self.widths, least))
        if widths == self.widths:
            return self
        records = np.zeros(len(self), record_type(widths))
        for field in records.dtype.names or ():
            records[field][tuple(map(slice, self[field].shape))] = self[field]
        return type(self)(self.patient_ids, self.patients, widths, records, self.extras)

    def select(self, rows: Ints | Mask) -> Self:
        """Return a copy of the slices that some row numbers or a mask pick."""
        numbers = rows.nonzero()[0] if rows.dtype == np.bool_ else rows
        records = self.records.take(numbers)
        return type(self)(self.patient_ids, self.patients[numbers], self.widths, records, self.extras[numbers])

    def sort(self) -> Self:
        """Return the slices in order of patient and then of time. Of two with the same end, the later row is kept."""
        keys = self._keys
        if (keys[1:] > keys[:-1]).all():
            return self
        order = keys.argsort(kind="stable")
        is_last = np.append(keys[order[1:]] != keys[order[:-1]], True)
        return self.select(order[is_last])

    def find_rows(self, patients: Ints, times: Ints) -> Ints:
        """Return the row of each patient's slice that ends at each time, or -1. The batch must be sorted."""
        if not len(self):
            return np.full(len(patients), -1)
        wanted = _pair_for_sorting(patients, times)
        rows = self._keys.searchsorted(wanted)
        return np.where(self._keys.take(rows, mode="clip") == wanted, rows, -1)

    def list_extras(self) -> list[tuple[int, SliceExtras]]:
        """Return (row, extras) for the few slices that have any."""
        return [(row, self.extras[row]) for row in self.extras.nonzero()[0].tolist()]

    @cached_property
    def _keys(self) -> NDArray[np.complex128]:
        return _pair_for_sorting(self.patients, self["time"])


def split_into_bytes(array: NDArray[Any]) -> list[bytes]:
    """Return the bytes of each row of a two-dimensional array."""
    if not array.size:
        return [b""] * len(array)
    rows: list[bytes] = np.ascontiguousarray(array).view(f"V{array[0].nbytes}").ravel().tolist()
    return rows


def _pair_for_sorting(patients: Ints, times: Ints) -> NDArray[np.complex128]:
    """Return each pair as a complex number. numpy orders those by real part and then by imaginary, with no rounding."""
    return patients + 1j * times
