"""Reads the pharmacy's segments: a drug that was ordered (RXO, RXE), dispensed (RXD) or given (RXA)."""

from typing import NamedTuple

from msgspec.structs import replace

from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import extract_codes
from wardcast.ingest.hl7.context import Hl7MessageContext, read_concept, undefined_code_error
from wardcast.ingest.hl7.parser import Segment, find_segment
from wardcast.ingest.hl7.segments.orders import OrderGroup
from wardcast.ingest.items import content_id
from wardcast.records.deferred_references import FilingNumbers
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion


class _Layout(NamedTuple):
    resource_type: str
    code_field: int
    time_field: int | None  # None if the order gives the time


PHARMACY_SEGMENT_LAYOUTS = {
    "RXO": _Layout("MedicationRequest", 1, None),
    "RXE": _Layout("MedicationRequest", 2, None),
    "RXD": _Layout("MedicationDispense", 2, 3),
    "RXA": _Layout("MedicationAdministration", 5, 3),
}
_WAS_GIVEN = {"": True, "CP": True, "PA": True, "NA": False, "RE": False}
"""By RXA-20: complete, partial, not administered and refused."""
_ACTIONS = ("", "A", "D", "U", "X")
_STOPPING_CONTROLS = ("DC", "DR", "OD", "HD", "HR", "OH")
"""The values of ORC-1 that discontinue or hold an order. It has still been made, at its own time."""


def read_pharmacy_segment(
    context: Hl7MessageContext, patient: str, filing: FilingNumbers, group: OrderGroup, segment: Segment
) -> None:
    """Read one of the segments in `PHARMACY_SEGMENT_LAYOUTS`, with the components of its order's mixture."""
    terms, layout = context.terms, PHARMACY_SEGMENT_LAYOUTS[segment.name]
    is_request = layout.time_field is None
    if not terms.codes.has_bindings_for(layout.resource_type) or (
        is_request and group.orc.table_code(1) in _STOPPING_CONTROLS
    ):
        return
    drug = read_concept(segment, layout.code_field)
    codes = extract_codes(drug, *(read_concept(rxc, 2) for rxc in group.segments_named("RXC")))
    if not (names := sorted({match.variable_name for match in terms.codes.find_bindings(layout.resource_type, codes)})):
        count_unmapped_code(terms.survey, layout.resource_type, drug)
        return

    text = context.read_time(segment, layout.time_field) if layout.time_field else _order_time(context, group)
    time = terms.timestamps.require_instant(text, "time")
    order = group.identify_order()
    identity = order.placer_number or order.filler_number if order and is_request else time
    key = f"{layout.resource_type}/{content_id('v2', patient, identity, names)}"
    is_taken_back = not _was_given(segment) if segment.name == "RXA" else False
    if is_taken_back or group.is_cancelled:
        context.add_resource(Resource(key, ResourceVersion(None, None, context.message_order, ResourceStage.WITHDRAWN)))
        return
    entered = context.read_exact_time(segment, 22) if segment.name == "RXA" else None
    facts = tuple(Fact(name, DATED, time, max(time, entered or time)) for name in names)
    # Cancelling an order does not undo the doses that were given under it.
    filing = replace(filing, order=order if is_request else None)
    context.add_resource(
        Resource(
            key, ResourceVersion(None, None, context.message_order, ResourceStage.FINAL), patient, facts, filing=filing
        )
    )


def _order_time(context: Hl7MessageContext, group: OrderGroup) -> str | None:
    """Return when an order took effect, else when it was entered, else when it is to start, else when it was sent."""
    fields = ((group.orc, 15), (group.orc, 9), (find_segment(group.segments, "TQ1"), 7), (context.header, 7))
    return next(filter(None, (context.read_time(segment, number) for segment, number in fields)), None)


def _was_given(rxa: Segment) -> bool:
    if rxa.table_code(20) not in _WAS_GIVEN:
        raise undefined_code_error(rxa, 20)
    if rxa.table_code(21) not in _ACTIONS:
        raise undefined_code_error(rxa, 21)
    is_zero_dose = bool(rxa.first_text(6)) and not rxa.first_text(6).strip("0.")
    return _WAS_GIVEN[rxa.table_code(20)] and rxa.table_code(21) != "D" and not (rxa.first_text(18) or is_zero_dose)
