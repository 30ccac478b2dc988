"""Reads the results of one order: each OBX (a measurement), and the OBR that says which test was done.

An OBX is built into a FHIR Observation by `result_values`, and then read as FHIR is. This module adds what FHIR would
have said outright: the result's status, its times, and a key by which a correction can find it. A *fact*, which is one
value of a model variable, is *effective* when the specimen was taken, and *known* when the result was issued. "Results"
in `docs/integrating/hl7v2.md` lists the rules.

Error messages start with a verb ("has no ..."), because the caller puts the segment's name before them.
"""

from collections.abc import Sequence
from functools import cached_property
from zlib import crc32

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import IGNORED_STAGE_REASONS, count_unmapped_code
from wardcast.ingest.fhir.elements import Observation, Quantity
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.fields import read_concept, undefined_code_error
from wardcast.ingest.hl7.segments.numeric_arrays import ARRAY_TYPE, ArrayAttributes, index_attributes, read_array
from wardcast.ingest.hl7.segments.orders import OrderGroup
from wardcast.ingest.hl7.segments.report_texts import holds_text, read_report_lines
from wardcast.ingest.hl7.segments.result_kinds import ObxKind, ObxKinds
from wardcast.ingest.hl7.segments.result_values import add_value, find_null_flavour, has_value, unreadable_value_error
from wardcast.ingest.hl7.segments.specimens import IN_LABORATORY_STATUS, list_collection_fields, match_test
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.codes import CodeBinding
from wardcast.ingest.reports.facts import match_report
from wardcast.ingest.treatments.facts import TreatmentRecord, read_treatment_content
from wardcast.records.deferred_references import DeferredReference, FilingNumbers
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion
from wardcast.records.times import HOUR, SECOND
from wardcast.service.hl7.parser import Segment

_STAGE_BY_RESULT_STATUS = {
    **dict.fromkeys(["P", "R", "S"], ResourceStatus.PRELIMINARY),
    **dict.fromkeys(["F", "U", "V", "X"], ResourceStatus.FINAL),
    **dict.fromkeys(["C", "A", "B"], ResourceStatus.CORRECTED),
    **dict.fromkeys(["D", "W"], ResourceStatus.WITHDRAWN),
    **dict.fromkeys(["I", "O", "N"], ResourceStatus.PLANNED),
}
"""By OBX-11."""
_STAGE_BY_ORDER_STATUS = {
    **dict.fromkeys(["P", "R"], ResourceStatus.PRELIMINARY),
    **dict.fromkeys(["C", "M"], ResourceStatus.CORRECTED),
}
"""By OBR-25, for an OBX with no status of its own. With any other code it is final."""
_NON_PATIENT_SPECIMEN_ROLES = ("B", "C", "E", "F", "L", "O", "Q", "R", "V")
"""The roles in SPM-11 of controls, calibrators and pools."""
_MAX_TURNAROUND = 6 * HOUR
"""A result with no time of issue that is sent later than this after its sample is taken for an old one, resent."""
_REPORT_IDENTITY = ("report", "text")
"""What a report's lines are known by within their order."""
_PULSE_AND_BREATHING_LOINC_CODES = ("8867-4", "9279-1", "8889-8")


def has_mapped_result(observations: ObservationReader, segments: Sequence[Segment]) -> bool:
    """Return whether any OBX has a value, and a code that maps to a model variable."""
    return any(
        segment.name == "OBX" and segment.raw_field(5) and observations.match_variable(read_concept(segment, 3), ())
        for segment in segments
    )


def _name_result(obx: Segment) -> str:
    """Return what a refusal calls an OBX, such as "OBX 2"."""
    return f"OBX {obx.first_text(1)[:10]}".strip()


class OrderResultReader:
    """Reads the results of one order, or those of a patient that belong to no order.

    `is_report` is whether the order reports results. If it only asks for them, its OBR-7 is when a specimen is wanted,
    and dates no result.
    """

    def __init__(
        self,
        context: Hl7MessageContext,
        observations: ObservationReader,
        kinds: ObxKinds,
        patient_id: str,
        visit_numbers: FilingNumbers,
        order: OrderGroup,
        *,
        is_report: bool,
    ) -> None:
        self._context = context
        self._observations = observations
        self._kinds = kinds
        self._patient_id = patient_id
        self._visit_numbers = visit_numbers
        self._order = order
        self._is_report = is_report
        self._is_cancelled = order.is_cancelled
        self._counts_by_code_and_sub_id: dict[tuple[str, str], int] = {}
        self._effective_times: dict[tuple[str, bool], str | None] = {}

    def read(self) -> None:
        """Add to the context a resource for each result that maps to a model variable. A bad one is refused alone."""
        context = self._context
        order = self._order
        if order.spm.table_code(11) in _NON_PATIENT_SPECIMEN_ROLES:
            return
        bindings = match_test(context.mapping, order)
        results = order.segments_named("OBX")
        reported_variables: list[str] = []
        if context.mapping.report_readers:
            results, reported_variables = self._take_report(results, bindings)
        if bindings:
            with context.collect_refusals("OBR"):
                self._read_test_done(
                    [binding for binding in bindings if binding.variable_name not in reported_variables]
                )
        # Monitors send pulse oximetry under the code for arterial saturation, and HL7 v2 has no category to tell them
        # apart. A pulse or a respiratory rate in the same order shows that it comes from a monitor.
        is_from_monitor = any(obx.first_text(3) in _PULSE_AND_BREATHING_LOINC_CODES for obx in results)
        for obx in results:
            kind = self._kinds.describe(obx, is_from_monitor=is_from_monitor)
            if kind.variable_name:
                with context.collect_refusals(_name_result(obx)):
                    self._read_result(obx, kind, kind.variable_name)
            elif context.mapping.survey:
                count_unmapped_code(context.mapping.survey, "Observation", kind.code, obx.first_text(6))

    def _take_report(
        self, results: Sequence[Segment], test_bindings: Sequence[CodeBinding]
    ) -> tuple[list[Segment], list[str]]:
        """Read the results that are the lines of a report. Return the others, and the report's variables if it has one.

        They are lines if the order's code, or their own, is that of a report whose text the model reads.
        """
        mapping = self._context.mapping
        of_order = [test for test in test_bindings if self._is_report and test.variable_name in mapping.report_readers]
        bindings: dict[str, CodeBinding] = {}
        coded_variables = set()
        lines: list[Segment] = []
        others: list[Segment] = []
        for obx in results:
            code = read_concept(obx, 3)
            if coded := self._observations.match_variable(code, ()):
                coded_variables.add(coded.variable_name)
            reports = (of_order or match_report(mapping, code)) if holds_text(obx) and not coded else []
            bindings |= {report.variable_name: report for report in reports}
            (lines if reports else others).append(obx)
        with self._context.collect_refusals("The report"):
            if lines and self._read_report(lines, list(bindings.values()), coded_variables):
                return others, list(bindings)
        return others, []

    def _read_report(
        self, lines: Sequence[Segment], bindings: Sequence[CodeBinding], coded_variables: set[str]
    ) -> bool:
        """Add a report as one resource, so that a correction replaces all of it. Return False if it is pending."""
        context = self._context
        stages = [self._read_stage(obx) for obx in lines]
        if set(stages) == {ResourceStatus.PLANNED}:
            return False
        time_text = self._read_effective_time(lines[0], is_occurrence=True)
        current = [(obx, stage) for obx, stage in zip(lines, stages, strict=True) if stage not in IGNORED_STAGE_REASONS]
        if not current:
            self._add_resource(_REPORT_IDENTITY, time_text, ResourceStatus.WITHDRAWN, ())
            return True
        order_stage = _STAGE_BY_ORDER_STATUS.get(self._order.result_status, ResourceStatus.PRELIMINARY)
        stage = max(order_stage, *(stage for _, stage in current))
        effective, _ = context.mapping.timestamps.require_instant_or_day(time_text, "time in OBR-7")
        issued = context.read_exact_time(self._order.obr, 22) or context.read_exact_time(lines[0], 19)
        is_corrected = stage == ResourceStatus.CORRECTED
        known = issued or (context.sent_at if is_corrected else self._sending_time_as_known(effective, None))
        record = TreatmentRecord(time_text, recorded=known)
        content = read_report_lines(context, bindings, [obx for obx, _ in current], stage, record, coded_variables)
        self._add_resource(_REPORT_IDENTITY, time_text, stage, content.facts, content.deferred)
        return True

    def _read_test_done(self, bindings: Sequence[CodeBinding]) -> None:
        """Read that the order's test was done, if it shows that its specimen was collected.

        With no bindings, the report says so instead, and this only takes back what an earlier message said.
        """
        fields = list_collection_fields(self._order, is_report=self._is_report)
        if not fields:
            return
        time_text = self._read_first_time(fields)
        identity = (self._order.obr.first_text(4),)
        if self._is_cancelled:
            self._add_resource(identity, time_text, ResourceStatus.WITHDRAWN, ())
            return
        self._context.mapping.timestamps.require_instant_or_day(time_text, "time in OBR-7")  # to name the field
        content = read_treatment_content(self._context.mapping, TreatmentRecord(time_text), bindings)
        self._add_resource(identity, time_text, ResourceStatus.FINAL, content.facts)

    def _read_result(self, obx: Segment, kind: ObxKind, variable_name: str) -> None:
        context = self._context
        stage = self._read_stage(obx)
        is_in_laboratory = kind.is_occurrence and obx.table_code(11) == IN_LABORATORY_STATUS
        if stage == ResourceStatus.PLANNED and not is_in_laboratory:
            return
        # Within its order, a result is known by its code, its sub-id (OBX-4), and how many so far have had both.
        code_and_sub_id = (kind.identifier, obx.raw_field(4))
        count = self._counts_by_code_and_sub_id.get(code_and_sub_id, 0) + 1
        self._counts_by_code_and_sub_id[code_and_sub_id] = count
        shared_key = None
        if context.shared is not None and kind.shared_rules:
            shared_key = id(obx), count, kind.shared_rules, context.now
            if resource := context.shared.get(shared_key):
                context.add_resource(resource)
                return
        time_text = self._read_effective_time(obx, is_occurrence=kind.is_occurrence)
        facts: tuple[Fact, ...] = ()
        try:
            if stage != ResourceStatus.WITHDRAWN and obx.table_code(11) != "X":  # X: no result could be obtained
                facts = self._read_facts(obx, kind, variable_name, time_text)
        finally:  # a refused value still takes back the one that it corrects
            self._add_resource((*code_and_sub_id, count), time_text, stage, facts)
        if shared_key and context.shared is not None and facts and not context.refusal_reasons:
            context.shared[shared_key] = context.resources[-1]

    def _read_stage(self, obx: Segment) -> ResourceStatus:
        """Return how far a result has come, by its own status or else its order's. PLANNED means that it is skipped."""
        status = obx.table_code(11)
        if status and status not in _STAGE_BY_RESULT_STATUS:
            raise undefined_code_error(obx, 11)
        if self._is_cancelled:
            return ResourceStatus.WITHDRAWN
        if status == "U" and not obx.first_text(5):  # it makes an earlier value final, without repeating it
            return ResourceStatus.PLANNED
        if status:
            return _STAGE_BY_RESULT_STATUS[status]
        return _STAGE_BY_ORDER_STATUS.get(self._order.result_status, ResourceStatus.FINAL)

    def _read_effective_time(self, obx: Segment, *, is_occurrence: bool) -> str | None:
        """Return the first time in OBX-14, OBR-7 or SPM-17. A culture's OBX-14 may be when it grew, so comes last."""
        key = obx.raw_field(14), is_occurrence  # an order's results seldom differ in these
        if key not in self._effective_times:
            order_fields = [(self._order.obr, 7), (self._order.spm, 17)] if self._is_report else []
            fields = [*order_fields, (obx, 14)] if is_occurrence else [(obx, 14), *order_fields]
            self._effective_times[key] = self._read_first_time(fields)
        return self._effective_times[key]

    def _read_first_time(self, fields: Sequence[tuple[Segment, int]]) -> str | None:
        """Return the first time in some fields. If that is only a day, prefer an exact one on that day."""
        is_precise_enough = self._context.mapping.timestamps.is_precise_enough
        # This is lazy, so a bad time in a field that is not needed refuses nothing.
        times = filter(None, (self._context.read_time(segment, number) for segment, number in fields))
        first = next(times, None)
        if first is None or is_precise_enough(first):
            return first
        return next((time for time in times if time.startswith(first) and is_precise_enough(time)), first)

    def _read_facts(self, obx: Segment, kind: ObxKind, variable_name: str, time_text: str | None) -> tuple[Fact, ...]:
        """Return the facts of a result, or none if it has no value. Raise if it has one that cannot be read."""
        context = self._context
        # OBX-19 comes first, because a panel's own time, in OBR-22, moves on with each result that it gains.
        issued_text = context.read_optional_time(obx, 19) or context.read_optional_time(self._order.obr, 22)
        if obx.raw_field(8) and (null_flavour := find_null_flavour(obx)):
            if not has_value(obx):
                return ()
            raise WardcastError(
                f"has {null_flavour} in OBX-8, so its OBX-5 is taken for a filler. Leave one of them empty."
            )
        fact = self._kinds.read_bare_number(obx, kind, time_text, issued_text)
        if fact:
            facts: tuple[Fact, ...] = (fact,)
        else:
            observation = Observation(
                code=kind.code, category=kind.category, effective_date_time=time_text, issued=issued_text
            )
            facts = self._read_value(obx, observation, variable_name)
        if facts and (known := self._sending_time_as_known(facts[-1].effective, issued_text)):
            return tuple(replace(fact, known=max(known, fact.known) if kind.is_occurrence else known) for fact in facts)
        return facts

    def _read_value(self, obx: Segment, observation: Observation, variable_name: str) -> tuple[Fact, ...]:
        """Add an OBX's value to an Observation that has its code and times, and return the facts that this gives."""
        context = self._context
        variable = context.mapping.spec.variables[variable_name]
        answer = context.mapping.values.find_answer(variable_name, obx.components(5)) if variable.answers else None
        if variable.is_number and obx.table_code(2) == ARRAY_TYPE and has_value(obx):
            series = read_array(obx, self._array_attributes, self._measure_span(observation.effective_date_time))
            observation = replace(observation, value_sampled_data=series)
        elif answer is None:
            observation = add_value(observation, obx, is_number=variable.is_number)
        else:
            observation = replace(observation, value_quantity=Quantity(answer, variable.unit))
        content = self._observations.read(observation)
        facts = content.facts
        for reason in content.refusal_reasons:  # of some samples in a series
            with context.collect_refusals(_name_result(obx)):
                raise WardcastError(reason)
        if not facts and has_value(obx) and not observation.value_sampled_data:
            raise unreadable_value_error(obx, variable_name)
        return facts

    def _measure_span(self, start_text: str | None) -> int | None:
        """Return the time from a series' start to the order's end in OBR-8, if both are given."""
        start = self._context.mapping.timestamps.earliest_instant(start_text)
        end = self._context.read_exact_time(self._order.obr, 8)
        return None if start is None or end is None else end - start

    @cached_property
    def _array_attributes(self) -> ArrayAttributes:
        return index_attributes(self._order.segments_named("OBX"))

    def _sending_time_as_known(self, effective: int, issued_text: str | None) -> int | None:
        """Return MSH-7 if it is the best guide to when a result became known, and otherwise None.

        It is if there is no exact time of issue, and the message was sent by the day of issue or soon after the sample.
        """
        timestamps = self._context.mapping.timestamps
        sent_at = self._context.sent_at
        if sent_at is None or (issued_text and timestamps.is_precise_enough(issued_text)):
            return None
        latest = timestamps.parse(issued_text).latest if issued_text else effective + _MAX_TURNAROUND
        return sent_at if effective + SECOND <= sent_at <= min(latest, self._context.now) else None

    def _add_resource(
        self,
        identity: tuple[object, ...],
        time_text: str | None,
        stage: ResourceStatus,
        facts: tuple[Fact, ...],
        quotes: tuple[DeferredReference, ...] = (),
    ) -> None:
        """Add one result to the context. With no facts, it takes back the earlier versions of that result.

        Its key comes from its order's number and its `identity` in the order. With no number, patient and time serve.
        """
        context = self._context
        patient_id = self._patient_id
        time = context.mapping.timestamps.earliest_instant(time_text) or 0
        order_number = self._order_number
        if order_number:
            resource_id = content_id("v2", order_number, identity)
            # Some monitors send one order number for ever. This tells their results apart by patient and time.
            series = (crc32(patient_id.encode()), abs(time))
        else:
            resource_id = content_id("v2", patient_id, time, identity)
            series = None
        # Versions are ordered by when they were reported, then by when they were sent, then by their stage.
        version = ResourceVersion(None, self._reported_at, context.message_order, stage)
        resource = Resource(
            f"Observation/{resource_id}",
            version,
            patient_id if facts else None,
            facts,
            quotes,
            series=series,
            filing=self._filing_numbers,
        )
        context.add_resource(resource, is_relevant=bool(facts) or stage >= ResourceStatus.CORRECTED)

    @cached_property
    def _order_number(self) -> list[str] | str:
        """The filler's number with its namespace, or else the placer's number."""
        obr = self._order.obr
        return obr.components(3)[:2] if obr.first_text(3) else obr.first_text(2)

    @cached_property
    def _reported_at(self) -> int | None:
        """OBR-22, if it is exact. A bare day cannot say which of two versions is the later."""
        if self._context.read_exact_time(self._order.obr, 22) is None:
            return None
        return self._context.read_version_time(self._order.obr, 22)

    @cached_property
    def _filing_numbers(self) -> FilingNumbers | None:
        """The order and visit numbers by which a later cancellation, or a move of the visit, finds these results."""
        collected = self._context.read_exact_time(self._order.obr, 7)
        identifiers = self._order.identify_order(collected)
        return replace(self._visit_numbers, order=identifiers) if identifiers or self._visit_numbers.visit else None
