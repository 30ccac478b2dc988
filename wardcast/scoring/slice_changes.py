"""Turns scored runs into the closed slices that must be written: those that are new, changed or withdrawn.

A *slice* is one time step of an episode, and a *run* is consecutive slices. A slice is *served* if it gets a risk as
it closes. What was served is never rewritten, even if the slice's findings change.
"""

from collections.abc import Sequence

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.discretisation import INELIGIBLE
from wardcast.features.slice_runs import rows_of_runs
from wardcast.scoring.scored_runs import ScoredSlices
from wardcast.scoring.slice_batch import NO_EXTRAS, SliceBatch, SliceExtras, SliceWidths
from wardcast.scoring.slices import SliceScope
from wardcast.versions.version import ModelVersion

_SERVED_FIELDS = (
    "is_served",
    "version",
    "status",
    "hazards",
    "risks",
    "bounds",
    "served_findings",
    "served_values",
    "served_belief",
)


def find_changed_slices(
    version: ModelVersion, scored: ScoredSlices, beliefs: tuple[Floats, Floats], stored: SliceBatch, scope: SliceScope
) -> SliceBatch:
    """Return the closed slices that are new, or that differ from the `stored` one with the same end.

    `beliefs` is what `filter_beliefs` gives. The slices have the patient numbers and ids of `stored`.
    """
    closed = np.flatnonzero(scored.rows.is_closed)
    slices = _build_slices(version, scored, beliefs, closed, stored.patient_ids)
    stored_rows = scored.match.stored_rows[closed]
    is_new = stored_rows < 0
    slices["is_served"][:] = is_new & _may_be_served(slices, scored.rows.step, scope)
    cautions = [scored.cautions[row] for row in closed.tolist()] if any(scored.cautions) else []
    for row in np.flatnonzero(slices["is_served"]).tolist() if cautions else ():
        _set_caution(slices, row, cautions[row])
    if is_new.all():
        return slices

    rows = np.flatnonzero(~is_new)
    old = stored.select(stored_rows[rows]).widen(slices.widths)
    slices = slices.widen(old.widths)
    is_kept = scored.match.is_kept[closed[rows]]
    is_unchanged = is_kept & _has_same_measurements(slices.select(rows), old)
    _keep_served_risks(slices, rows, old)

    # A kept slice takes only its measurements, and its findings before any outage, from the new one.
    measured = slices["measured"][rows[is_kept]]
    slices.records[rows[is_kept]] = old.records[is_kept]
    slices["measured"][rows[is_kept]] = measured
    return slices.select(np.delete(np.arange(len(slices)), rows[is_unchanged]))


def find_withdrawn_slices(stored: SliceBatch, covered_rows: Ints, since_by_patient: Ints) -> SliceBatch:
    """Return, as no longer at risk, the stored slices that end from their patient's time on and that no run covers.

    `covered_rows` are the stored rows that the runs from those times on have matched. A recorded risk is kept.
    """
    is_withdrawn = stored["is_at_risk"] & (stored["time"] >= since_by_patient[stored.patients])
    is_withdrawn[covered_rows[covered_rows >= 0]] = False
    withdrawn = stored.select(is_withdrawn)
    withdrawn["is_at_risk"][:] = False
    return withdrawn


def _build_slices(
    version: ModelVersion, scored: ScoredSlices, beliefs: tuple[Floats, Floats], rows: Ints, patient_ids: Sequence[str]
) -> SliceBatch:
    """Return some rows as slices, with all that they would record if they were served, but for any caution."""
    beliefs_before, beliefs_after = beliefs
    hidden = scored.hidden
    joint_states = hidden.state_beliefs.shape[1] if hidden else 0
    widths = SliceWidths.for_model(version.model)._replace(belief=beliefs_after.shape[1], joint_states=joint_states)
    slices = SliceBatch.allocate(patient_ids, scored.rows.patients[rows], widths)
    if not len(rows):
        return slices

    records = slices.records
    records["time"] = scored.rows.times[rows]
    records["number"] = scored.rows.numbers[rows]
    records["is_at_risk"] = True
    records["eligibility"] = scored.eligibility[rows]
    records["findings"] = scored.extracted.features.findings[rows]
    records["values"] = scored.stored_values[rows]
    records["measured"] = np.packbits(scored.extracted.is_measured[rows], axis=1)
    records["belief"] = beliefs_after[rows]
    records["hazards"] = scored.prediction.hazards[rows]
    if hidden:
        records["history"] = hidden.histories[rows]
        records["carried"] = hidden.carried[rows]
        records["state_beliefs"] = hidden.state_beliefs[rows]
        records["state_hazards"] = hidden.state_hazards[rows]

    records["version"] = version.number
    records["status"] = scored.statuses[rows]
    records["risks"] = scored.prediction.risks[rows]
    records["bounds"] = scored.prediction.bounds[rows].reshape(len(rows), -1)
    records["served_findings"] = scored.extracted.features.findings[rows]
    records["served_values"] = scored.stored_values[rows]
    records["served_belief"] = beliefs_before[rows]
    _add_extras(slices, scored, rows)
    return slices


def _add_extras(slices: SliceBatch, scored: ScoredSlices, rows: Ints) -> None:
    """Give their extras to the slices that have soft evidence, or findings that an outage withholds."""
    extracted = scored.extracted
    soft_evidence = extracted.features.soft_evidence
    if not (any(soft_evidence) or any(extracted.withheld)):
        return
    is_masked = np.zeros(len(scored.rows), np.bool_)
    for (_, run_rows), withheld in zip(rows_of_runs(extracted.runs), extracted.withheld, strict=True):
        if withheld:
            is_masked[run_rows] = withheld.nodes.any(axis=1)
    for slice_row, row in enumerate(rows.tolist()):
        if is_masked[row] or soft_evidence[row]:
            unmasked = extracted.unmasked_features.findings[row].tobytes() if is_masked[row] else b""
            slices.extras[slice_row] = SliceExtras(soft_evidence[row], unmasked)


def _may_be_served(slices: SliceBatch, step: int, scope: SliceScope) -> Mask:
    """Return which slices get a recorded risk, if they are new."""
    times = slices["time"]
    is_live = (times >= scope.served_from) | ((slices["number"] == 0) & (times >= scope.first_slice_served_from))
    may_be_served: Mask = is_live & (slices["number"] * step <= scope.max_elapsed)
    may_be_served &= slices["eligibility"] != INELIGIBLE
    return may_be_served


def _has_same_measurements(new: SliceBatch, old: SliceBatch) -> Mask:
    """Return, row by row, whether two batches agree on what was measured and on the findings before any outage."""
    is_same: Mask = (new["measured"] == old["measured"]).all(axis=1)
    for row, _ in new.list_extras() + old.list_extras():
        new_extras = new.extras[row] or NO_EXTRAS
        is_same[row] &= new_extras.unmasked_findings == (old.extras[row] or NO_EXTRAS).unmasked_findings
    return is_same


def _keep_served_risks(slices: SliceBatch, rows: Ints, old: SliceBatch) -> None:
    """Copy into some rows what their `old` slices recorded, where those were served."""
    was_served = old["is_served"]
    for field in _SERVED_FIELDS:
        slices[field][rows[was_served]] = old[field][was_served]
    for old_row, extras in old.list_extras():
        _set_caution(slices, int(rows[old_row]), extras.caution)


def _set_caution(slices: SliceBatch, row: int, caution: str) -> None:
    if caution:
        extras = slices.extras[row] or NO_EXTRAS
        slices.extras[row] = SliceExtras(extras.soft_evidence, extras.unmasked_findings, caution)
