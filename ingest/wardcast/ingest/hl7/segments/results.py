"""Reads OBR and OBX."""

import re
from collections.abc import Sequence
from functools import cached_property
from zlib import crc32

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import CodeableConcept, Coding, Observation, Quantity, extract_codes
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.context import Hl7MessageContext, read_concept, undefined_code_error
from wardcast.ingest.hl7.parser import Segment
from wardcast.ingest.hl7.segments.orders import OrderGroup
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.units import normalise_unit
from wardcast.ingest.mapping.values import split_quantity
from wardcast.records.deferred_references import FilingNumbers
from wardcast.records.facts import DATED, Fact
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion
from wardcast.records.times import HOUR, SECOND

_STAGES = {
    **dict.fromkeys("PRS", ResourceStage.PRELIMINARY),
    **dict.fromkeys("FUVX", ResourceStage.FINAL),
    **dict.fromkeys("CAB", ResourceStage.CORRECTED),
    **dict.fromkeys("DW", ResourceStage.WITHDRAWN),
    **dict.fromkeys("ION", ResourceStage.PLANNED),
}
"""By OBX-11."""
_ORDER_STAGES = {**dict.fromkeys("PR", ResourceStage.PRELIMINARY), **dict.fromkeys("CM", ResourceStage.CORRECTED)}
"""By OBR-25, for an OBX with no status of its own. With any other it is final."""
_NOT_COLLECTED = ("O", "S", "Y", "Z")
"""The values of OBR-25 which say that no specimen has been received."""
_NOT_A_PATIENTS = ("B", "C", "E", "F", "L", "O", "Q", "R", "V")
"""The roles in SPM-11 of controls, calibrators and pools."""
_LONGEST_TURNAROUND = 6 * HOUR
"""A result with no time of issue that is sent later than this is taken for part of a back-fill."""
_NOT_VALUES = ("ED", "RP", "NA", "MA")
_NULL_FLAVOURS = {"NI", "NAV", "NASK", "ASKU", "UNK", "MSK", "OTH", "INV", "NAN", "OFF"}
"""The flags in OBX-8 which say that there is no value, whatever fills OBX-5."""
_CODED = ("CE", "CWE", "CNE")
_PULSE_AND_BREATHING = ("8867-4", "9279-1", "8889-8")
_VITAL_SIGNS = (CodeableConcept((Coding(code="vital-signs"),)),)


def has_mapped_result(observations: ObservationReader, segments: Sequence[Segment]) -> bool:
    """Whether any OBX has a value and a code that the model binds."""
    return any(
        obx.name == "OBX" and obx.raw_field(5) and observations.match_variable(read_concept(obx, 3), ())
        for obx in segments
    )


class OrderResultReader:
    """Reads the results of one order, or those of a patient that belong to none."""

    def __init__(
        self,
        context: Hl7MessageContext,
        observations: ObservationReader,
        patient: str,
        filing: FilingNumbers,
        group: OrderGroup,
    ) -> None:
        self._context = context
        self._observations = observations
        self._patient = patient
        self._filing = filing
        self._group = group
        self._is_cancelled = group.is_cancelled
        self._repeats: dict[tuple[str, str], int] = {}

    def read(self, *, is_report: bool) -> None:
        """Unless the order `is_report`, its OBR-7 is when a specimen is wanted, and dates no result."""
        context, group = self._context, self._group
        if group.spm.table_code(11) in _NOT_A_PATIENTS:
            return
        if is_report and group.obr.raw_field(4):
            with context.collect_refusals("OBR"):
                self._read_report()
        results = [(obx, read_concept(obx, 3)) for obx in group.segments_named("OBX")]
        # Monitors send pulse oximetry as arterial saturation, and v2 has no category. A pulse beside it shows which.
        category = _VITAL_SIGNS if any(obx.first_text(3) in _PULSE_AND_BREATHING for obx, _ in results) else ()
        for obx, code in results:
            if self._observations.match_variable(code, category):
                with context.collect_refusals(f"OBX {obx.first_text(1)[:10]}".strip()):
                    self._read_result(obx, code, category, is_report=is_report)
            else:
                count_unmapped_code(context.terms.survey, "Observation", code, obx.first_text(6))

    def _read_result(
        self, obx: Segment, code: CodeableConcept, category: tuple[CodeableConcept, ...], *, is_report: bool
    ) -> None:
        if (stage := self._stage(obx)) == ResourceStage.PLANNED:
            return
        code_and_sub_id = obx.first_text(3), obx.raw_field(4)
        self._repeats[code_and_sub_id] = repeat = self._repeats.get(code_and_sub_id, 0) + 1
        time = self._effective_time(obx, is_report=is_report)
        facts: tuple[Fact, ...] = ()
        try:
            if stage != ResourceStage.WITHDRAWN and obx.table_code(11) != "X":
                facts = self._facts(obx, code, category, time)
        finally:  # a refused value still takes back the one that it corrects
            self._add((*code_and_sub_id, repeat), time, stage, facts)

    def _read_report(self) -> None:
        """Read the order itself, for a model that asks whether a test was done."""
        context, obr = self._context, self._group.obr
        matches = context.terms.codes.find_bindings("DiagnosticReport", extract_codes(read_concept(obr, 4)))
        if not matches or (obr.table_code(25) in _NOT_COLLECTED and not self._is_cancelled):
            return
        time = context.read_time(obr, 7) or context.read_time(self._group.spm, 17)
        if self._is_cancelled:
            self._add((obr.first_text(4),), time, ResourceStage.WITHDRAWN, ())
        else:
            taken = context.terms.timestamps.require_instant(time, "time in OBR-7")
            self._add(
                (obr.first_text(4),), time, ResourceStage.FINAL, (Fact(matches[0].variable_name, DATED, taken, taken),)
            )

    def _stage(self, obx: Segment) -> ResourceStage:
        status = obx.table_code(11)
        if status and status not in _STAGES:
            raise undefined_code_error(obx, 11)
        if self._is_cancelled:
            return ResourceStage.WITHDRAWN
        if status == "U" and not obx.first_text(5):  # it changes the status alone
            return ResourceStage.PLANNED
        return _STAGES[status] if status else _ORDER_STAGES.get(self._group.obr.table_code(25), ResourceStage.FINAL)

    def _effective_time(self, obx: Segment, *, is_report: bool) -> str | None:
        """Return the first time of observation that is given or, if that is only a day, an exact one on that day."""
        fields = [(obx, 14), (self._group.obr, 7), (self._group.spm, 17)] if is_report else [(obx, 14)]
        times = filter(None, (self._context.read_time(segment, number) for segment, number in fields))
        first, is_fine = next(times, None), self._context.terms.timestamps.is_precise_enough
        if first is None or is_fine(first):
            return first
        return next((time for time in times if time.startswith(first) and is_fine(time)), first)

    def _facts(
        self, obx: Segment, code: CodeableConcept, category: tuple[CodeableConcept, ...], time: str | None
    ) -> tuple[Fact, ...]:
        context = self._context
        # A panel's own time moves on with each result that it gains.
        issued = context.read_optional_time(obx, 19) or context.read_optional_time(self._group.obr, 22)
        match = self._observations.match_variable(code, category)
        is_number = match is not None and context.terms.spec.variables[match.variable_name].is_number
        if obx.raw_field(8) and (flavour := _null_flavour(obx)):
            if not _has_value(obx):
                return ()
            raise WardcastError(f"has {flavour} in OBX-8, so its OBX-5 is taken for a filler. Leave one of them empty.")
        observation = _observation(obx, code, category, time, issued, is_number=is_number)
        facts = self._observations.read(observation).facts
        if match and not facts and _has_value(obx):
            form = f"the type {obx.table_code(2)}" if obx.table_code(2) in _NOT_VALUES else f'"{obx.raw_field(5)[:40]}"'
            raise WardcastError(
                f"gives {match.variable_name} as {form}, which is not one value. Send one, or X in OBX-11 if there is none."
            )
        if facts and (sent := self._sent_as_issued(facts[0], issued)):
            return tuple(replace(fact, known=sent) for fact in facts)
        return facts

    def _sent_as_issued(self, fact: Fact, issued: str | None) -> int | None:
        """Return MSH-7 if it says better than the time of issue when a result became known."""
        stamps, sent = self._context.terms.timestamps, self._context.sent_at
        if sent is None or (issued and stamps.is_precise_enough(issued)):
            return None
        latest = stamps.parse(issued).latest if issued else fact.effective + _LONGEST_TURNAROUND
        return sent if fact.effective + SECOND <= sent <= min(latest, self._context.now) else None

    def _add(self, name: tuple[object, ...], time: str | None, stage: ResourceStage, facts: tuple[Fact, ...]) -> None:
        """A result is known by its order's number and its `name` in the order. With no number, by patient and time."""
        context, patient, obr = self._context, self._patient, self._group.obr
        moment = context.terms.timestamps.earliest_instant(time) or 0
        number = obr.components(3)[:2] if obr.first_text(3) else obr.first_text(2)
        key = content_id("v2", number, name) if number else content_id("v2", patient, moment, name)
        resource = Resource(
            f"Observation/{key}",
            self._version(stage),
            patient if facts else None,
            facts,
            series=(crc32(patient.encode()), abs(moment)) if number else None,
            filing=self._order_filing,
        )
        context.add_resource(resource, is_relevant=bool(facts) or stage >= ResourceStage.CORRECTED)

    def _version(self, stage: ResourceStage) -> ResourceVersion:
        return ResourceVersion(None, self._reported, self._context.message_order, stage)

    @cached_property
    def _reported(self) -> int | None:
        """OBR-22, if it is exact. A bare day cannot say which of two versions is the later."""
        context, obr = self._context, self._group.obr
        return None if context.read_exact_time(obr, 22) is None else context.read_version_time(obr, 22)

    @cached_property
    def _order_filing(self) -> FilingNumbers | None:
        order = self._group.identify_order(self._context.read_exact_time(self._group.obr, 7))
        return replace(self._filing, order=order) if order or self._filing.visit else None


def _has_value(obx: Segment) -> bool:
    return any(map(any, obx.repetitions(5)))


def _null_flavour(obx: Segment) -> str | None:
    """Return the flag in OBX-8 which says that there is no value, if there is one.

    Laboratories also write NA where no range applies, so that counts only beside a zero.
    """
    flags = {components[0].upper() for components in obx.repetitions(8)}
    if "NA" in flags and (quantity := split_quantity(obx.first_text(5))) and quantity[0] == 0:
        return "NA"
    return min(flags & _NULL_FLAVOURS, default=None)


def _observation(
    obx: Segment,
    code: CodeableConcept,
    category: tuple[CodeableConcept, ...],
    time: str | None,
    issued: str | None,
    *,
    is_number: bool,
) -> Observation:
    observation = Observation(code=code, category=category, effective_date_time=time, issued=issued)
    value_type, values = obx.table_code(2), obx.repetitions(5)
    if not values or value_type in _NOT_VALUES:
        return observation
    if is_number:
        numbers = [components[:1] for components in values] if value_type in _CODED else values
        quantity, text = _number(obx, numbers, is_structured=value_type == "SN")
        return replace(observation, value_quantity=quantity, value_string=text)
    if value_type in _CODED:
        return replace(observation, value_codeable_concept=read_concept(obx, 5))
    return replace(observation, value_string=" ".join(values[0]).strip())


def _number(obx: Segment, values: list[list[str]], *, is_structured: bool) -> tuple[Quantity | None, str | None]:
    """Return a quantity or, if OBX-6 is empty, the number's text. A remark gives neither."""
    sent = "~".join(map("".join, values))
    if not re.search(r"\d", sent):
        return None, None
    unit, name, *_ = obx.components(6)
    if unit.endswith("10") and name[:1].isdecimal():  # x10^9/L, with its ^ not escaped
        unit, name = f"{unit}^{name}", ""
    found = split_quantity(sent) if len(values) == 1 and (is_structured or not any(values[0][1:])) else None
    if not found or (found[1] and (unit or name) and normalise_unit(found[1]) not in map(normalise_unit, (unit, name))):
        raise WardcastError(f'has "{obx.raw_field(5)[:40]}" in OBX-5, which is not one number in the unit of OBX-6.')
    return (Quantity(found[0], name or unit, None, unit), None) if unit or name else (None, sent)
