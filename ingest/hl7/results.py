"""Reads OBR and OBX."""

import re
from collections import Counter
from collections.abc import Sequence
from zlib import crc32

from ingest.fhir.content import note_unmapped
from ingest.fhir.elements import Coding, Concept, Observation, Quantity, codes_of
from ingest.fhir.observations import Observations
from ingest.hl7.context import Context, concept
from ingest.hl7.message import Segment
from ingest.items import digest
from ingest.units import spelling
from ingest.values import split_quantity
from wardcast.errors import WardcastError
from wardcast.model.facts import DATED, Fact
from wardcast.model.resource import Resource, ResourceVersion, Stage

_STAGES = {
    **dict.fromkeys("PRS", Stage.PRELIMINARY),
    **dict.fromkeys(["", "F", "U", "V", "X"], Stage.FINAL),
    **dict.fromkeys("CAB", Stage.CORRECTED),
    **dict.fromkeys("DW", Stage.WITHDRAWN),
    **dict.fromkeys("ION", Stage.PLANNED),
}
_NOT_VALUES = ("ED", "RP", "NA", "MA")
_CODED = ("CE", "CWE", "CNE")
_VITAL_SIGNS = (Concept((Coding(code="vital-signs"),)),)


def read_results(context: Context, observations: Observations, patient: str, segments: Sequence[Segment]) -> None:
    """`segments` are one order's: its OBR, if it has one, and all up to the next."""
    obr = segments[0] if segments[0].name == "OBR" else None
    spm = next((one for one in segments if one.name == "SPM"), None)
    results, seen = [one for one in segments if one.name == "OBX"], Counter[tuple[str, ...]]()
    # Monitors send pulse oximetry as arterial saturation, and v2 has no category. A pulse beside it tells them apart.
    category = _VITAL_SIGNS if any(one.first(3) in ("8867-4", "9279-1", "8889-8") for one in results) else ()
    if obr:
        with context.part("OBR"):
            _order(context, patient, obr, spm)
    for obx in results:
        code = concept(obx, 3)
        if not (match := observations.match(code, category)):
            note_unmapped(context.terms.survey, "Observation", code, obx.first(6))
            continue
        with context.part(f"OBX {obx.first(1)[:10]}".strip()):
            if (stage := _STAGES.get(status := obx.first(11).upper())) is None:
                raise WardcastError(f'has the status "{status[:10]}" in OBX-11, which HL7 does not define.')
            if stage == Stage.PLANNED or (status == "U" and not obx.first(5)):
                continue
            time = context.time(obx, 14) or context.time(obr, 7) or context.time(spm, 17)
            issued, facts = context.time(obr, 22), tuple[Fact, ...]()
            if stage != Stage.WITHDRAWN and status != "X":
                is_number = context.terms.spec.variables[match.name].is_number
                known = context.time(obx, 19) or issued  # a panel's own time moves on with each result that it gains
                observation = _observation(obx, code, category, time, known, is_number=is_number)
                facts = observations.read(observation).facts
            own = obx.first(3), obx.raw(4)
            seen[own] += 1
            _add(context, patient, obr, (*own, seen[own]), time, issued, stage, facts)


def _order(context: Context, patient: str, obr: Segment, spm: Segment | None) -> None:
    if found := context.terms.codes.matches("DiagnosticReport", codes_of(concept(obr, 4))):
        time, stamps = context.time(obr, 7) or context.time(spm, 17), context.terms.stamps
        if obr.first(25).upper() == "X":
            _add(context, patient, obr, (obr.first(4),), time, None, Stage.WITHDRAWN, ())
        else:
            taken = stamps.instant(time, "time in OBR-7")
            _add(
                context,
                patient,
                obr,
                (obr.first(4),),
                time,
                None,
                Stage.FINAL,
                (Fact(found[0].name, DATED, taken, taken),),
            )


def _add(
    context: Context, patient: str, obr: Segment | None, own: tuple[object, ...], time: str | None, issued: str | None,
    stage: Stage, facts: tuple[Fact, ...],
) -> None:  # fmt: skip
    """A result is known by its order's number, its code and its sub-id. With no number, its patient and time serve."""
    stamps = context.terms.stamps
    moment, order = stamps.earliest(time) or 0, obr and (obr.components(3)[:2] if obr.first(3) else obr.first(2))
    key = digest("v2", order, own) if order else digest("v2", patient, moment, own)
    version = ResourceVersion(None, stamps.earliest(issued), context.sent, stage)
    series = (crc32(patient.encode()), abs(moment)) if order else None
    resource = Resource(f"Observation/{key}", version, patient if facts else None, facts, series=series)
    context.add(resource, is_news=bool(facts) or stage >= Stage.CORRECTED)


def _observation(
    obx: Segment, code: Concept, category: tuple[Concept, ...], time: str | None, issued: str | None, *, is_number: bool
) -> Observation:
    kind, values, quantity, text, coded = obx.first(2).upper(), obx.repeats(5), None, None, None
    if values and kind not in _NOT_VALUES:
        if is_number:
            quantity, text = _number(obx, [one[:1] for one in values] if kind in _CODED else values, kind == "SN")
        else:
            coded, text = (concept(obx, 5), None) if kind in _CODED else (None, " ".join(values[0]).strip())
    return Observation(
        code=code, category=category, value_quantity=quantity, value_string=text, value_codeable_concept=coded,
        effective_date_time=time, issued=issued,
    )  # fmt: skip


def _number(obx: Segment, values: list[list[str]], is_structured: bool) -> tuple[Quantity | None, str | None]:
    """Return a quantity or, if OBX-6 is empty, the number's text. A remark gives neither."""
    sent = "~".join(map("".join, values))
    if not re.search(r"\d", sent):
        return None, None
    unit, name, *_ = obx.components(6)
    if unit.endswith("10") and name[:1].isdecimal():  # x10^9/L, with its ^ not escaped
        unit, name = f"{unit}^{name}", ""
    found = split_quantity(sent) if len(values) == 1 and (is_structured or not any(values[0][1:])) else None
    if not found or (found[1] and (unit or name) and spelling(found[1]) not in map(spelling, (unit, name))):
        raise WardcastError(f'has "{obx.raw(5)[:40]}" in OBX-5, which is not one number in the unit of OBX-6.')
    return (Quantity(found[0], name or unit, None, unit), None) if unit or name else (None, sent)
