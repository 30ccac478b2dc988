"""Groups a patient's segments by order, and reads an order's cancellation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.parser import Segment, find_segment, has_segment, split_before
from wardcast.ingest.items import content_id
from wardcast.records.deferred_references import LinkType, OrderCancellation, OrderIdentifiers, ResourceLink
from wardcast.records.resources import Resource

_LONGEST_NUMBER = 200
_CANCELLING_CONTROLS = ("CA", "CR", "OC")
"""Values of ORC-1: cancel the order, it was cancelled as asked, and it was cancelled unasked."""
_RESULTED = ("A", "C", "F", "M", "P", "R")
"""The values of OBR-25 which say that there are results."""
_ORC_FOLLOWS_OBR = {("OUL", "R22"), ("OUL", "R23"), ("OUL", "R24"), ("OPU", "R25")}


@dataclass(frozen=True)
class OrderGroup:
    """One order's segments. `orc`, `obr` and `spm` are empty where it has none."""

    segments: Sequence[Segment]
    orc: Segment
    obr: Segment
    spm: Segment

    def segments_named(self, name: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.name == name]

    @property
    def has_results(self) -> bool:
        return self.obr.table_code(25) in _RESULTED or self.orc.table_code(1) == "RE"

    @property
    def is_cancelled(self) -> bool:
        if self.obr.table_code(25) == "X" or self.orc.table_code(1) in _CANCELLING_CONTROLS:
            return True
        return self.orc.table_code(5) == "CA" and self.obr.table_code(25) not in _RESULTED

    def identify_order(self, collected: int | None = None) -> OrderIdentifiers | None:
        """Return what a cancellation finds the order by, or None if it has no number."""
        placer_number = (self.obr.first_text(2) or self.orc.first_text(2))[:_LONGEST_NUMBER]
        filler_number = (self.obr.first_text(3) or self.orc.first_text(3))[:_LONGEST_NUMBER]
        if not (placer_number or filler_number):
            return None
        return OrderIdentifiers(placer_number, filler_number, self.obr.first_text(4)[:_LONGEST_NUMBER], collected)


def split_into_orders(context: Hl7MessageContext, segments: Sequence[Segment]) -> Iterator[OrderGroup]:
    """Split one patient's segments into orders, after a group for any that belong to no order.

    The standard puts an order's ORC before its OBR, except in the messages that are arranged by specimen. There it
    follows, and one SPM may come before several orders.
    """
    first = next((segment.name for segment in segments if segment.name in ("SPM", "OBR", "ORC")), None)
    orc_follows = (context.message_type, context.trigger) in _ORC_FOLLOWS_OBR and first != "ORC"
    for specimen in split_before(segments, "SPM") if first == "SPM" else [segments]:
        for order in split_before(specimen, "OBR") if orc_follows else _orders_led_by_orc(specimen):
            spm = find_segment(specimen if first == "SPM" else order, "SPM")
            yield OrderGroup(order, find_segment(order, "ORC"), find_segment(order, "OBR"), spm)


def _orders_led_by_orc(segments: Sequence[Segment]) -> Iterator[Sequence[Segment]]:
    """An order begins at its ORC or, if it has none of its own, at its OBR."""
    for run in split_before(segments, "ORC"):
        first, *others = split_before(run, "OBR")
        if first[0].name == "ORC" and others and not has_segment(first, "OBR"):
            first = [*first, *others.pop(0)]
        yield first
        yield from others


def read_cancellation(context: Hl7MessageContext, patient: str, group: OrderGroup) -> None:
    """If an order is cancelled, take back what has been sent under it."""
    if group.orc.table_code(1) == "UC":
        raise WardcastError("could not be cancelled (UC in ORC-1). If it had results, send them again.")
    if not group.is_cancelled:
        return
    # In a request, OBR-7 is when the specimen is wanted. Only a report has the time that its results had.
    is_report = group.obr.table_code(25) == "X" or group.has_results
    if (order := group.identify_order(context.read_exact_time(group.obr, 7) if is_report else None)) is None:
        if group.segments_named("OBX"):
            return  # each is taken back by its own code and time
        raise WardcastError("is cancelled, but has no number in ORC-2, ORC-3, OBR-2 or OBR-3 to find it by.")
    cancellation = OrderCancellation(context.message_order or context.read_recorded_time_and_order()[0], order)
    key = f"ServiceRequest/{content_id('v2 cancellation', patient, cancellation)}"
    context.add_resource(
        Resource(
            key,
            context.make_version(),
            patient,
            deferred=(cancellation,),
            links=(ResourceLink(LinkType.AMENDS, patient, patient),),
        )
    )
