"""A closed slice as an object, for code that shows or checks one patient. `slice_batch.py` has slices as columns.

A slice closes when its time step ends. A late fact or a correction may change its findings afterwards, but the risk
that was given at the time, its `PredictionLog`, is never rewritten.

A *finding* is the state of one node (a model feature), a *fact* is one timed value, and a *lesson* is a training
example made from a slice. A slice is *served* if it gets a risk as it closes, and *back-filled* if it had ended before
the updater knew of it. `ALWAYS` and `NEVER` are minus and plus infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from wardcast.features.batches import SoftFindings
from wardcast.features.outages import Outage
from wardcast.records.times import ALWAYS, NEVER
from wardcast.scoring.hidden_tracking import HiddenStateRecord
from wardcast.scoring.slice_batch import NO_EXTRAS, SliceBatch, split_into_bytes
from wardcast.scoring.status import STATUS_CODES, RiskStatusCode


class PredictionLog(Struct, frozen=True, gc=False):
    """The risks that a slice was given when it closed, with what they were worked out from."""

    version: int
    status: RiskStatusCode
    risks: list[float]  # for each of the model's horizons
    findings: bytes  # a byte for each node's state
    belief_before: bytes  # the hidden nodes' distribution at the slice's start, as float64
    credible_bounds: list[float]  # credible intervals: each risk's low bound, then its high one
    values: bytes = b""  # each node's value as float64, if the model `keeps_values`
    caution: str = ""  # what the predictors said must be shown with the risks


class Slice(Struct, frozen=True, gc=False):
    """One closed time step of a patient's episode, as the current facts give it."""

    time: int  # its end
    number: int  # its place in the episode; slice 0 is the start itself
    findings: bytes | None  # a byte for each node's state; None once the patient is known not to have been at risk
    eligibility: int  # ELIGIBLE, UNDECIDED or INELIGIBLE
    belief: bytes  # the hidden nodes' distribution at its end, as float64
    hazards: list[float]  # the chance of an onset in each of the model's time intervals; never redone once served
    prediction_log: PredictionLog | None  # None if, when first stored, it was back-filled, ineligible or out of scope
    measured: bytes  # a bit for each variable that is watched for outages: whether it had a new value
    soft_evidence: SoftFindings
    unmasked_findings: bytes = b""  # the findings as the facts alone give them, if an outage withholds any
    values: bytes = b""  # each node's value as float64, if the model `keeps_values`
    hidden: HiddenStateRecord | None = None  # None unless an outcome has a hidden parent


@dataclass(frozen=True)
class SliceScope:
    """Which slices get a recorded risk, and which give lessons.

    Attributes:
        max_elapsed: Only slices that end within this long of their episode's start count.
        served_from: A slice that ended before this time is back-filled, and gets no recorded risk.
        first_slice_served_from: Slice 0 ends at admission, before any message can tell of it. So it still gets a
            recorded risk if it ended from this time on.
        learns_from: Lessons that were due before this time taught the model that this one replaced.
        kept_from: An episode that ended before this time has been deleted, with its slices and lessons.
        outages: The feed outages whose events are still missing.

    """

    max_elapsed: int = NEVER
    served_from: int = ALWAYS
    first_slice_served_from: int = NEVER
    learns_from: int = ALWAYS
    kept_from: int = ALWAYS
    outages: Sequence[Outage] = ()


def list_slices(batch: SliceBatch) -> list[tuple[str, Slice]]:
    """Return (patient id, slice) for each row of a batch."""
    extras = [slice_extras or NO_EXTRAS for slice_extras in batch.extras.tolist()]
    findings = zip(split_into_bytes(batch["findings"]), batch["is_at_risk"].tolist(), strict=True)
    logs = map(
        PredictionLog,
        batch["version"].tolist(),
        [STATUS_CODES[status] for status in batch["status"].tolist()],
        batch["risks"].tolist(),
        split_into_bytes(batch["served_findings"]),
        split_into_bytes(batch["served_belief"]),
        batch["bounds"].tolist(),
        split_into_bytes(batch["served_values"]),
        [slice_extras.caution for slice_extras in extras],
    )
    slices = map(
        Slice,
        batch["time"].tolist(),
        batch["number"].tolist(),
        [states if is_at_risk else None for states, is_at_risk in findings],
        batch["eligibility"].tolist(),
        split_into_bytes(batch["belief"]),
        batch["hazards"].tolist(),
        [log if is_served else None for log, is_served in zip(logs, batch["is_served"].tolist(), strict=True)],
        split_into_bytes(batch["measured"]),
        [slice_extras.soft_evidence for slice_extras in extras],
        [slice_extras.unmasked_findings for slice_extras in extras],
        split_into_bytes(batch["values"]),
        _list_hidden_records(batch),
    )
    patient_ids = [batch.patient_ids[patient] for patient in batch.patients.tolist()]
    return list(zip(patient_ids, slices, strict=True))


def _list_hidden_records(batch: SliceBatch) -> Sequence[HiddenStateRecord | None]:
    if not batch.widths.joint_states:
        return [None] * len(batch)
    histories = split_into_bytes(batch["history"])
    return list(map(HiddenStateRecord, histories, batch["state_beliefs"].tolist(), batch["state_hazards"].tolist()))
