"""Reads one HL7 v2 message into the resources to store, and the reasons for any part that is refused.

An event that starts with MSH is parsed once, and each model's `Hl7Reader` reads the result. It checks the header, looks
up how that kind of message is read in `message_types`, and hands each patient's segments to the modules in `segments`.
A bad segment is refused alone, and the rest of the message is still read. A *resource* is the unit that is stored, such
as one result or one transfer. The model *binds* a code if that maps to one of its variables.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.echoes import drop_echoes
from wardcast.ingest.hl7.message_types import DOCUMENT_MESSAGE, IRRELEVANT_MESSAGE, MessageHandling, look_up_handling
from wardcast.ingest.hl7.segments.diagnoses import read_coded_list
from wardcast.ingest.hl7.segments.medications import PHARMACY_SEGMENT_LAYOUTS, read_pharmacy_segment
from wardcast.ingest.hl7.segments.orders import read_cancellation, split_into_orders
from wardcast.ingest.hl7.segments.patients import read_patient_details, read_patient_merge
from wardcast.ingest.hl7.segments.problems import read_problem
from wardcast.ingest.hl7.segments.report_texts import read_document
from wardcast.ingest.hl7.segments.result_kinds import ObxKinds
from wardcast.ingest.hl7.segments.results import OrderResultReader, has_mapped_result
from wardcast.ingest.hl7.segments.visits import read_movement, read_visit_numbers, read_visit_reassignment
from wardcast.ingest.items import EventItem, IgnoredItem, build_composite_item
from wardcast.ingest.mapping.echoes import ECHO_REASON
from wardcast.ingest.mapping.feed_mapping import FeedMapping
from wardcast.ingest.shared_results import SharedResults
from wardcast.records.deferred_references import FilingNumbers, MovementType
from wardcast.records.events import Refusal
from wardcast.service.hl7.parser import Segment, find_segment, has_segment, parse_segments, split_before

_PURPOSE_BY_PROCESSING_ID = {
    "P": "production",
    "T": "training",
    "D": "debugging",
    "N": "non-production",
    "V": "validation",
}
_IRRELEVANT_MESSAGE_REASON = "a kind of HL7 v2 message with no bearing on a risk"


class ParsedHl7Message(NamedTuple):
    """A message that has been split into segments."""

    header: Segment
    segments: Sequence[Segment]  # all but the header
    where: str  # its origin, for a refusal to show


def parse_message(event: bytes, where: str, default_encoding: str) -> ParsedHl7Message | Refusal:
    """Split a message into segments, or refuse it. `default_encoding` is for one that names none."""
    try:
        header, *segments = parse_segments(event, default_encoding)
    except WardcastError as error:
        return _refuse_message(where, error)
    return ParsedHl7Message(header, segments, where)


def _refuse_message(where: str, error: WardcastError) -> Refusal:
    return Refusal(where, f"This HL7 v2 message {error}")


class Hl7Reader:
    """Reads HL7 v2 messages for one model and site. No message affects how another is read."""

    def __init__(self, mapping: FeedMapping) -> None:
        self._mapping = mapping
        self._observations = ObservationReader(mapping)
        self._kinds = ObxKinds(mapping, self._observations)
        self._accepted_processing_ids = {processing_id.upper() for processing_id in mapping.site.processing_ids}

    def read(self, message: ParsedHl7Message, now: int, shared: SharedResults | None) -> EventItem:
        """Return the resources in a message with any partial refusal, or why all of it is ignored or refused.

        `now` is when it was received, in ms since the epoch, and a time far ahead of that is refused. `shared` holds
        what any other models have made of it.
        """
        header, sent_segments, where = message
        try:
            if reason := self._ignored_processing_id_reason(header):
                return IgnoredItem(reason)
            segments = drop_echoes(self._mapping.echoes, sent_segments)
            context = Hl7MessageContext(self._mapping, header, segments, now, shared)
            handling = self._choose_handling(context, segments)
            has_only_echoes = len(segments) < len(sent_segments) and not has_segment(segments, "OBX")
            if has_only_echoes and handling.reports_results:  # its PID is Wardcast's own copy, so is not read either
                return IgnoredItem(ECHO_REASON)
            is_always_read = handling.is_patient_registry or handling.reports_results
            if not (is_always_read or has_segment(segments, *handling.segments_to_read)):
                return IgnoredItem(_IRRELEVANT_MESSAGE_REASON)
            if not has_segment(segments, "PID"):
                advice = " Send it whole, since it continues another (MSH-14)." if header.raw_field(14) else ""
                raise WardcastError(f"has no PID segment, so it names no patient.{advice}")
        except WardcastError as error:
            return _refuse_message(where, error)

        for patient_segments in split_before(_drop_split_segments(context, segments), "PID"):
            with context.collect_refusals("PID"):
                if patient_segments[0].name == "PID":
                    self._read_patient(context, handling, patient_segments)
                elif has_mapped_result(self._observations, patient_segments):
                    raise WardcastError("comes after some results, so they name no patient. Send it before them.")

        if context.has_relevant_content:
            ignored_reason = context.unread_reason
        elif context.ignored_reason:
            ignored_reason = context.ignored_reason
        elif handling.reports_results:
            ignored_reason = "results with no value that the model binds"
        else:
            ignored_reason = "an HL7 v2 message with nothing that the model binds"
        item = build_composite_item(where, context.resources, context.refusal_reasons, ignored_reason)
        return item._replace(segment_by_key=context.part_names_by_key)

    def _ignored_processing_id_reason(self, header: Segment) -> str | None:
        """Return why a message is ignored, if MSH-11 marks it as a kind that the site does not take, such as a test."""
        processing_id = header.table_code(11) or "P"
        if processing_id in self._accepted_processing_ids:
            return None
        if processing_id not in _PURPOSE_BY_PROCESSING_ID:
            raise WardcastError(
                f'has "{processing_id[:10]}" in MSH-11. Send P, or list it under processing_ids in the site file.'
            )
        purpose = _PURPOSE_BY_PROCESSING_ID[processing_id]
        return f"a {purpose} message (MSH-11 is {processing_id}, which is not in the site file's processing_ids)"

    def _choose_handling(self, context: Hl7MessageContext, segments: Sequence[Segment]) -> MessageHandling:
        """Return how a message is read. Raise if that would silently lose a result or a change to a visit."""
        message_type = context.message_type
        if not message_type:
            raise WardcastError("has no type in MSH-9.")
        handling = look_up_handling(message_type, context.trigger)
        if handling is None and has_segment(segments, "PV1", "MRG"):
            raise WardcastError(f'has the type "{message_type[:10]}", which HL7 does not define. Send visits as ADT.')
        handling = handling or IRRELEVANT_MESSAGE
        if message_type == "MDM" and self._mapping.report_readers:
            handling = DOCUMENT_MESSAGE
        if handling.refusal_reason:
            raise WardcastError(handling.refusal_reason)
        if "OBX" not in handling.segments_to_read and has_mapped_result(self._observations, segments):
            raise WardcastError(f"has results, which are not read in the type {message_type[:10]}. Send them as ORU.")
        return handling

    def _read_patient(self, context: Hl7MessageContext, handling: MessageHandling, segments: Sequence[Segment]) -> None:
        """Read one patient's segments: a PID, and all that follows it up to the next PID."""
        pid = segments[0]
        patient_id = read_patient_details(context, pid, is_patient_registry=handling.is_patient_registry)
        if handling.merges_patients or handling.must_reassign_visit or handling.may_reassign_visit:
            _read_merges(context, handling, patient_id, segments)
        pv1 = find_segment(segments, "PV1")
        visit_numbers = read_visit_numbers(pid, pv1)
        if handling is DOCUMENT_MESSAGE:
            with context.collect_refusals("The document"):
                read_document(context, patient_id, visit_numbers, segments)
            return
        if handling.movement_type is not None:
            with context.collect_refusals("The visit"):
                read_movement(context, patient_id, visit_numbers, handling.movement_type, pid, pv1)
        if "DG1" in handling.segments_to_read:
            self._read_diagnoses_and_procedures(context, patient_id, segments)
        if "PRB" in handling.segments_to_read:
            for segment in segments:
                if segment.name == "PRB":
                    with context.collect_refusals("PRB"):
                        read_problem(context, self._observations, patient_id, visit_numbers, segment)
        self._read_orders(context, handling, patient_id, visit_numbers, segments)

    def _read_diagnoses_and_procedures(
        self, context: Hl7MessageContext, patient_id: str, segments: Sequence[Segment]
    ) -> None:
        """Read the DG1 and PR1 segments of each visit, since a bill may list several visits with their own codes."""
        pid = segments[0]
        first_pv1 = find_segment(segments, "PV1")  # for any codes that come before it
        for visit_segments in split_before(segments, "PV1"):
            visit_numbers = read_visit_numbers(pid, find_segment([*visit_segments, first_pv1], "PV1"))
            for segment_name in ("DG1", "PR1"):
                read_coded_list(context, self._observations, patient_id, visit_numbers, visit_segments, segment_name)

    def _read_orders(
        self,
        context: Hl7MessageContext,
        handling: MessageHandling,
        patient_id: str,
        visit_numbers: FilingNumbers,
        segments: Sequence[Segment],
    ) -> None:
        """Read each order's cancellation, results and drugs."""
        for order in split_into_orders(context, segments):
            if "ORC" in handling.segments_to_read:
                with context.collect_refusals("The order"):
                    read_cancellation(context, patient_id, order)
            is_report = handling.reports_results or order.has_results
            if has_segment(order.segments, "OBX", "OBR") or order.spm.raw_field(4):  # else it has no test or result
                OrderResultReader(
                    context, self._observations, self._kinds, patient_id, visit_numbers, order, is_report=is_report
                ).read()
            for segment in order.segments:
                if segment.name in PHARMACY_SEGMENT_LAYOUTS and segment.name in handling.segments_to_read:
                    with context.collect_refusals(segment.name):
                        read_pharmacy_segment(context, patient_id, visit_numbers, order, segment)


def _read_merges(
    context: Hl7MessageContext, handling: MessageHandling, patient_id: str, segments: Sequence[Segment]
) -> None:
    """Read each MRG among a patient's segments. It holds the old numbers, and the PID and the next PV1 hold the new."""
    pid = segments[0]
    merges = split_before(segments, "MRG")[1:]
    if not merges and (handling.merges_patients or handling.must_reassign_visit):
        context.refusal_reasons.append("The merge has no MRG segment.")
    for merge_segments in merges:
        mrg = merge_segments[0]
        pv1 = find_segment([*merge_segments, *segments], "PV1")  # if none follows the MRG, the patient's first
        new_numbers = read_visit_numbers(pid, pv1)
        with context.collect_refusals("The merge"):
            if handling.merges_patients:
                read_patient_merge(context, pid, mrg)
            if handling.must_reassign_visit or handling.may_reassign_visit:
                read_visit_reassignment(context, patient_id, new_numbers, mrg, required=handling.must_reassign_visit)
            if handling.must_reassign_visit and pv1.raw_field(19):  # the PV1 also gives the visit's present state
                read_movement(context, patient_id, new_numbers, MovementType.UPDATE, pid, pv1)


def _drop_split_segments(context: Hl7MessageContext, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Refuse and leave out each piece of a segment that is split between messages, since its fields may be cut short.

    The parser has joined each ADD that continues a segment in this message. One that is left either opens the message,
    with the rest of an earlier message's segment, or is empty. An empty one before a DSC says that the segment before
    it goes on in the next message.
    """
    if not has_segment(segments, "ADD"):
        return segments
    add_positions = {position for position, segment in enumerate(segments) if segment.name == "ADD"}
    piece_positions = set()
    for position in add_positions:
        if position == 0:
            piece_positions.add(position)
        elif has_segment(segments[position + 1 : position + 2], "DSC"):
            piece_positions.add(position - 1)
    for position in sorted(piece_positions):
        context.refusal_reasons.append(
            f"{segments[position].name} is part of a segment that is split between messages. Send it whole."
        )
    left_out = add_positions | piece_positions
    return [segment for position, segment in enumerate(segments) if position not in left_out]
