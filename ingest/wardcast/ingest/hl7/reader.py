"""One HL7 v2 message to what is read and refused in it."""

from collections.abc import Sequence

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.message_types import IRRELEVANT_MESSAGE, MessageHandling, look_up_handling
from wardcast.ingest.hl7.parser import Segment, find_segment, has_segment, parse_segments, split_before
from wardcast.ingest.hl7.segments.diagnoses import read_coded_list, read_problem
from wardcast.ingest.hl7.segments.medications import PHARMACY_SEGMENT_LAYOUTS, read_pharmacy_segment
from wardcast.ingest.hl7.segments.orders import read_cancellation, split_into_orders
from wardcast.ingest.hl7.segments.patients import read_patient_details, read_patient_merge
from wardcast.ingest.hl7.segments.results import OrderResultReader, has_mapped_result
from wardcast.ingest.hl7.segments.visits import read_movement, read_visit_numbers, read_visit_reassignment
from wardcast.ingest.items import EventItem, IgnoredItem, build_composite_item
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.records.deferred_references import FilingNumbers, MovementType
from wardcast.records.events import Refusal

_PROCESSING_IDS = {"P": "production", "T": "training", "D": "debugging", "N": "non-production", "V": "validation"}
_NO_BEARING = "a kind of HL7 v2 message with no bearing on a risk"


class Hl7Reader:
    def __init__(self, terms: FeedMapping) -> None:
        self._terms = terms
        self._observations = ObservationReader(terms)
        self._processing_ids = {processing_id.upper() for processing_id in terms.site.processing_ids}

    def read(self, event: bytes, where: str, now: int) -> EventItem:
        """Return what a message gives. A time far ahead of `now` is refused."""
        try:
            header, *segments = parse_segments(event, self._terms.site.encoding)
            if reason := self._not_for_us(header):
                return IgnoredItem(reason)
            context = Hl7MessageContext(self._terms, header, segments, now)
            handling = self._handling(context, segments)
            if not (
                handling.is_patient_registry
                or handling.reports_results
                or has_segment(segments, *handling.segments_to_read)
            ):
                return IgnoredItem(_NO_BEARING)
            if not has_segment(segments, "PID"):
                cure = " Send it whole, since it continues another (MSH-14)." if header.raw_field(14) else ""
                raise WardcastError(f"has no PID segment, so it names no patient.{cure}")
        except WardcastError as error:
            return Refusal(where, f"This HL7 v2 message {error}")

        for group in split_before(_without_fragments(context, segments), "PID"):
            with context.collect_refusals("PID"):
                if group[0].name == "PID":
                    self._read_patient(context, handling, group)
                elif has_mapped_result(self._observations, group):
                    raise WardcastError("comes after some results, so they name no patient. Send it before them.")
        unused = "results with no value" if handling.reports_results else "an HL7 v2 message with nothing"
        ignored = None if context.has_relevant_content else f"{unused} that the model binds"
        return build_composite_item(where, context.resources, context.refusal_reasons, ignored)._replace(
            segment_by_key=context.part_names_by_key
        )

    def _not_for_us(self, header: Segment) -> str | None:
        """Return why a message is not about real patients, if MSH-11 says so."""
        processing_id = header.table_code(11) or "P"
        if processing_id in self._processing_ids:
            return None
        if processing_id not in _PROCESSING_IDS:
            raise WardcastError(
                f'has "{processing_id[:10]}" in MSH-11. Send P, or list it under processing_ids in the site file.'
            )
        purpose = _PROCESSING_IDS[processing_id]
        return f"a {purpose} message (MSH-11 is {processing_id}, which is not in the site file's processing_ids)"

    def _handling(self, context: Hl7MessageContext, segments: Sequence[Segment]) -> MessageHandling:
        """Return how a message is read. Refuse one that would otherwise lose a result or a change to a visit."""
        message_type = context.message_type
        if not message_type:
            raise WardcastError("has no type in MSH-9.")
        handling = look_up_handling(message_type, context.trigger)
        if handling is None and has_segment(segments, "PV1", "MRG"):
            raise WardcastError(f'has the type "{message_type[:10]}", which HL7 does not define. Send visits as ADT.')
        handling = handling or IRRELEVANT_MESSAGE
        if handling.refusal_reason:
            raise WardcastError(handling.refusal_reason)
        if "OBX" not in handling.segments_to_read and has_mapped_result(self._observations, segments):
            raise WardcastError(f"has results, which are not read in the type {message_type[:10]}. Send them as ORU.")
        return handling

    def _read_patient(self, context: Hl7MessageContext, handling: MessageHandling, group: Sequence[Segment]) -> None:
        """Read a PID and the segments up to the next."""
        pid = group[0]
        patient = read_patient_details(context, pid, is_patient_registry=handling.is_patient_registry)
        if handling.merges_patients or handling.must_reassign_visit or handling.may_reassign_visit:
            _read_merges(context, handling, patient, group)
        pv1 = find_segment(group, "PV1")
        filing = read_visit_numbers(pid, pv1)
        if handling.movement_type is not None:
            with context.collect_refusals("The visit"):
                read_movement(context, patient, filing, handling.movement_type, pv1)
        # A bill may list several visits, each with its own codes.
        for visit in split_before(group, "PV1") if "DG1" in handling.segments_to_read else ():
            visit_filing = read_visit_numbers(pid, find_segment([*visit, pv1], "PV1"))
            for name in ("DG1", "PR1"):
                read_coded_list(context, self._observations, patient, visit_filing, visit, name)
        for prb in group if "PRB" in handling.segments_to_read else ():
            if prb.name == "PRB":
                with context.collect_refusals("PRB"):
                    read_problem(context, self._observations, patient, filing, prb)
        self._read_orders(context, handling, patient, filing, group)

    def _read_orders(
        self,
        context: Hl7MessageContext,
        handling: MessageHandling,
        patient: str,
        filing: FilingNumbers,
        segments: Sequence[Segment],
    ) -> None:
        for order in split_into_orders(context, segments):
            if "ORC" in handling.segments_to_read:
                with context.collect_refusals("The order"):
                    read_cancellation(context, patient, order)
            is_report = handling.reports_results or order.has_results
            OrderResultReader(context, self._observations, patient, filing, order).read(is_report=is_report)
            for segment in order.segments:
                if segment.name in PHARMACY_SEGMENT_LAYOUTS and segment.name in handling.segments_to_read:
                    with context.collect_refusals(segment.name):
                        read_pharmacy_segment(context, patient, filing, order, segment)


def _read_merges(context: Hl7MessageContext, handling: MessageHandling, patient: str, group: Sequence[Segment]) -> None:
    """Read each MRG, with the PV1 that follows it."""
    pid = group[0]
    merges = split_before(group, "MRG")[1:]
    if not merges and (handling.merges_patients or handling.must_reassign_visit):
        context.refusal_reasons.append("The merge has no MRG segment.")
    for segments in merges:
        mrg, pv1 = segments[0], find_segment([*segments, *group], "PV1")
        filing = read_visit_numbers(pid, pv1)
        with context.collect_refusals("The merge"):
            if handling.merges_patients:
                read_patient_merge(context, pid, mrg)
            if handling.must_reassign_visit or handling.may_reassign_visit:
                read_visit_reassignment(context, patient, filing, mrg, required=handling.must_reassign_visit)
            if handling.must_reassign_visit and pv1.raw_field(19):  # it also says how the visit now stands
                read_movement(context, patient, filing, MovementType.UPDATE, pv1)


def _without_fragments(context: Hl7MessageContext, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Refuse and leave out each piece of a segment that is split between messages, since its fields may be cut."""
    if not has_segment(segments, "ADD"):
        return segments
    # `parse` has joined every other ADD. One that is left either opens the message or is empty, and marks a cut.
    cuts = {i for i, segment in enumerate(segments) if segment.name == "ADD"}
    fragments = {max(0, i - 1) for i in cuts if i == 0 or has_segment(segments[i + 1 : i + 2], "DSC")}
    for i in sorted(fragments):
        context.refusal_reasons.append(
            f"{segments[i].name} is part of a segment that is split between messages. Send it whole."
        )
    left_out = cuts | fragments
    return [segment for i, segment in enumerate(segments) if i not in left_out]
