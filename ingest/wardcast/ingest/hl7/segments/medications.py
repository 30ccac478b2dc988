"""Reads the pharmacy's segments: a drug that was ordered (RXO, RXE), dispensed (RXD) or given (RXA).

A drug gives a *fact* (a timed value) for each model variable that it maps to. Its value is the constant DATED, so it
says only that this happened, and when. The dose is not kept. Error messages start with a verb ("has no ..."), because
the caller puts the segment's name before them.
"""

from typing import NamedTuple

from msgspec.structs import replace

from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import extract_codes
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.fields import read_concept, undefined_code_error
from wardcast.ingest.hl7.parser import Segment, find_segment
from wardcast.ingest.hl7.segments.orders import OrderGroup
from wardcast.ingest.items import content_id
from wardcast.records.deferred_references import FilingNumbers
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion


class _PharmacyLayout(NamedTuple):
    resource_type: str  # the FHIR type that the segment corresponds to
    code_field: int
    time_field: int | None  # None for a prescription, whose order gives the time


PHARMACY_SEGMENT_LAYOUTS = {
    "RXO": _PharmacyLayout("MedicationRequest", code_field=1, time_field=None),
    "RXE": _PharmacyLayout("MedicationRequest", code_field=2, time_field=None),
    "RXD": _PharmacyLayout("MedicationDispense", code_field=2, time_field=3),
    "RXA": _PharmacyLayout("MedicationAdministration", code_field=5, time_field=3),
}
_WAS_GIVEN_BY_COMPLETION_STATUS = {"": True, "CP": True, "PA": True, "NA": False, "RE": False}
"""By RXA-20: complete, partial, not administered and refused."""
_KNOWN_ACTIONS = ("", "A", "D", "U", "X")
"""By RXA-21: add, delete, update and no change."""
_STOPPING_CONTROLS = ("DC", "DR", "OD", "HD", "HR", "OH")
"""The values of ORC-1 that discontinue or hold an order. The drug was still prescribed, so they change no fact."""


def read_pharmacy_segment(
    context: Hl7MessageContext, patient_id: str, visit_numbers: FilingNumbers, order: OrderGroup, segment: Segment
) -> None:
    """Add to the context the facts of an RXO, RXE, RXD or RXA, or their withdrawal if it was cancelled or not given."""
    mapping = context.mapping
    layout = PHARMACY_SEGMENT_LAYOUTS[segment.name]
    is_prescription = layout.time_field is None
    is_dose = segment.name == "RXA"
    if not mapping.codes.has_bindings_for(layout.resource_type):
        return
    if is_prescription and order.control in _STOPPING_CONTROLS:
        return
    drug = read_concept(segment, layout.code_field)
    mixture_components = [read_concept(rxc, 2) for rxc in order.segments_named("RXC")]
    bindings = mapping.codes.find_bindings(layout.resource_type, extract_codes(drug, *mixture_components))
    variable_names = sorted({binding.variable_name for binding in bindings})
    if not variable_names:
        count_unmapped_code(mapping.survey, layout.resource_type, drug)
        return

    time_text = context.read_time(segment, layout.time_field) if layout.time_field else _read_order_time(context, order)
    effective = mapping.timestamps.require_instant(time_text, "time")
    # Only a prescription is known by its order's number, and filed under it. Others are known by their time, so that
    # cancelling an order does not undo the doses that were given under it.
    identifiers = order.identify_order() if is_prescription else None
    identity = (identifiers.placer_number or identifiers.filler_number) if identifiers else effective
    key = f"{layout.resource_type}/{content_id('v2', patient_id, identity, variable_names)}"
    is_withdrawn = (is_dose and not _was_given(segment)) or order.is_cancelled
    stage = ResourceStatus.WITHDRAWN if is_withdrawn else ResourceStatus.FINAL
    version = ResourceVersion(updated=None, issued=None, number=context.message_order, stage=stage)
    if is_withdrawn:
        context.add_resource(Resource(key, version))  # an empty version, which takes back the earlier ones
        return

    charted = context.read_exact_time(segment, 22) if is_dose else None
    known = max(effective, charted or effective)
    facts = tuple(Fact(name, DATED, effective, known) for name in variable_names)
    context.add_resource(Resource(key, version, patient_id, facts, filing=replace(visit_numbers, order=identifiers)))


def _read_order_time(context: Hl7MessageContext, order: OrderGroup) -> str | None:
    """Return when an order took effect, else when it was entered, else when it is to start, else when it was sent."""
    tq1 = find_segment(order.segments, "TQ1")
    return (
        context.read_time(order.orc, 15)
        or context.read_time(order.orc, 9)
        or context.read_time(tq1, 7)
        or context.read_time(context.header, 7)
    )


def _was_given(rxa: Segment) -> bool:
    """Return whether the patient received the dose, by each field that can say that they did not."""
    completion_status = rxa.table_code(20)
    if completion_status not in _WAS_GIVEN_BY_COMPLETION_STATUS:
        raise undefined_code_error(rxa, 20)
    action = rxa.table_code(21)
    if action not in _KNOWN_ACTIONS:
        raise undefined_code_error(rxa, 21)
    amount = rxa.first_text(6)
    is_zero_dose = bool(amount) and not amount.strip("0.")
    has_refusal_reason = bool(rxa.first_text(18))
    is_denied = action == "D" or has_refusal_reason or is_zero_dose
    return _WAS_GIVEN_BY_COMPLETION_STATUS[completion_status] and not is_denied
