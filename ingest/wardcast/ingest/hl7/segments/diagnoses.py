"""Reads DG1, PR1 and PRB. `wardcast.model.coded_lists` works out what a visit's lists of the first two come to."""

from collections.abc import Sequence

from msgspec.structs import replace

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.content import count_unmapped_code
from wardcast.ingest.fhir.elements import CodeableConcept, Coding, Condition, Meta, extract_codes
from wardcast.ingest.fhir.resource_types.conditions import read_condition
from wardcast.ingest.fhir.resource_types.diagnosis_wording import infer_stage_from_wording
from wardcast.ingest.fhir.resource_types.observations import ObservationReader
from wardcast.ingest.hl7.context import Hl7MessageContext, read_concept, undefined_code_error
from wardcast.ingest.hl7.parser import HL7_NULL, Segment
from wardcast.ingest.items import content_id
from wardcast.records.deferred_references import CodedEntry, CodedList, DiagnosisCertainty, FilingNumbers
from wardcast.records.resources import Resource, ResourceStage
from wardcast.records.times import format_instant

_LONGEST_CODE = 200
_RESOURCE_TYPES = {"DG1": "Condition", "PR1": "Procedure"}
_IDENTIFIER_FIELDS = {"DG1": 20, "PR1": 19}
_ACTION_FIELDS = {"DG1": 21, "PR1": 20}
_SNAPSHOT_ACTIONS = ("", "S")
_ACTIONS = (*_SNAPSHOT_ACTIONS, "A", "D", "U", "X")
_CERTAINTIES = {
    **dict.fromkeys(["W", "WORKING"], DiagnosisCertainty.WORKING),
    **dict.fromkeys(["", "A", "ADMITTING"], DiagnosisCertainty.STATED),
    **dict.fromkeys(["F", "FINAL"], DiagnosisCertainty.FINAL),
}
_PROBLEM_ACTIONS = ("", "AD", "CO", "DE", "LI", "UC", "UN", "UP")
_PROBLEM_CONFIRMATIONS = {
    "": "",
    **dict.fromkeys(["C", "CONFIRMED"], "confirmed"),
    **dict.fromkeys(["PROVISIONAL", "DIFFERENTIAL", "UNCONFIRMED", "PENDING", "WORKING", "RULE OUT"], "provisional"),
    **dict.fromkeys(["REFUTED", "RULED OUT", "ENTERED IN ERROR"], "refuted"),
}
_PROBLEM_LIFE_CYCLES = {
    **dict.fromkeys(["", "A", "ACTIVE", "RECURRENCE", "RELAPSE"], "active"),
    **dict.fromkeys(["I", "R", "INACTIVE", "RESOLVED", "REMISSION"], "resolved"),
    **dict.fromkeys(["CANCELED", "CANCELLED", "DELETED", "ENTERED IN ERROR"], "refuted"),
}


def read_coded_list(
    context: Hl7MessageContext,
    observations: ObservationReader,
    patient: str,
    filing: FilingNumbers,
    segments: Sequence[Segment],
    name: str,
) -> None:
    """Read a visit's DG1 segments, or its PR1 segments, as one list."""
    listed = [
        segment for segment in segments if segment.name == name and (segment.raw_field(3) or segment.raw_field(4))
    ]
    deletes_all = any(segment.name == name and HL7_NULL in segment.fields[1:4] for segment in segments)
    if not (listed or deletes_all) or not context.terms.codes.has_bindings_for(_RESOURCE_TYPES[name]):
        return
    # A charge lists only the codes that it is for, and P12 only those that have changed.
    is_snapshot = context.message_type != "DFT" and context.trigger != "P12"
    is_snapshot &= all(segment.table_code(_ACTION_FIELDS[name]) in _SNAPSHOT_ACTIONS for segment in listed)
    entries = []
    for segment in listed:
        with context.collect_refusals(f"{name} {segment.first_text(1)[:10]}".strip()):
            entries.append(_entry(context, observations, patient, filing, segment))
    is_snapshot &= len(entries) == len(listed)  # what could not be read must not be taken as left out

    with context.collect_refusals(name):
        time, order = context.read_recorded_time_and_order()
        coded_list = CodedList(
            filing.visit,
            name,
            context.message_type,
            time,
            order,
            control_id=context.header.first_text(10)[:_LONGEST_CODE],
            is_snapshot=is_snapshot,
            has_final=name == "PR1"
            or any(_CERTAINTIES.get(dg1.table_code(6)) == DiagnosisCertainty.FINAL for dg1 in listed),
            entries=tuple(entry for entry in entries if entry.variable or not is_snapshot),
        )
        key = f"{_RESOURCE_TYPES[name]}/{content_id('v2 list', patient, coded_list)}"
        context.add_resource(Resource(key, context.make_version(), patient, deferred=(coded_list,), filing=filing))


def _entry(
    context: Hl7MessageContext, observations: ObservationReader, patient: str, filing: FilingNumbers, segment: Segment
) -> CodedEntry:
    terms, kind = context.terms, _RESOURCE_TYPES[segment.name]
    if (action := segment.table_code(_ACTION_FIELDS[segment.name])) not in _ACTIONS:
        raise undefined_code_error(segment, _ACTION_FIELDS[segment.name])
    code = segment.first_text(3)[:_LONGEST_CODE]
    identifier = segment.first_text(_IDENTIFIER_FIELDS[segment.name])[:_LONGEST_CODE]
    coded = read_concept(segment, 3, segment.first_text(2))
    if not (matches := terms.codes.find_bindings(kind, extract_codes(coded))):
        count_unmapped_code(terms.survey, kind, coded)
        return CodedEntry(code, identifier)
    if action == "D":
        _delete_unlisted(context, patient, filing, segment)
        return CodedEntry(code, identifier, time=context.read_exact_time(segment, 5) if kind == "Procedure" else None)
    if kind == "Procedure":
        performed = terms.timestamps.require_instant(context.read_time(segment, 5), "time in PR1-5")
        return CodedEntry(code, identifier, matches[0].variable_name, time=performed, is_time_exact=True)

    if (certainty := _CERTAINTIES.get(segment.table_code(6))) is None:
        raise undefined_code_error(segment, 6)
    worded = replace(coded, text=segment.first_text(4) or coded.text)
    stage = infer_stage_from_wording(worded, matches[0].variable_name)
    if stage == ResourceStage.WITHDRAWN or _is_history(context, observations, worded):
        return CodedEntry(code, identifier)
    if certainty == DiagnosisCertainty.STATED and stage == ResourceStage.PLANNED:
        certainty = DiagnosisCertainty.WORKING
    text = context.read_optional_time(segment, 5)
    is_exact = text is not None and terms.timestamps.is_precise_enough(text)
    return CodedEntry(
        code,
        identifier,
        matches[0].variable_name,
        certainty,
        time=terms.timestamps.parse(text).middle if text and is_exact else terms.timestamps.earliest_instant(text),
        is_time_exact=is_exact,
        attested=context.read_exact_time(segment, 19),
        present_on_admission=segment.table_code(26) == "Y",
    )


def _is_history(context: Hl7MessageContext, observations: ObservationReader, worded: CodeableConcept) -> bool:
    """Return whether a DG1's wording makes it the patient's past or a relative's."""
    condition = Condition(
        code=worded,
        category=(CodeableConcept(text="encounter-diagnosis"),),
        verification_status=CodeableConcept(text="confirmed"),  # DG1-6 says how sure it is
        recorded_date=_time_sent(context),
    )
    return read_condition(context.terms, observations, condition, "any visit").ignored_reason is not None


def _time_sent(context: Hl7MessageContext) -> str | None:
    return None if context.sent_at is None else format_instant(context.sent_at)


def _delete_unlisted(context: Hl7MessageContext, patient: str, filing: FilingNumbers, segment: Segment) -> None:
    """An older store holds each diagnosis and procedure as a resource of its own, which a deletion must reach too."""
    code = segment.first_text(3)
    names: list[tuple[object, ...]] = [(code, segment.first_text(5))]
    if segment.name == "DG1":
        names = [(filing.visit, code, is_undated) for is_undated in (False, True)]
    for name in names:
        key = f"{_RESOURCE_TYPES[segment.name]}/{content_id('v2', patient, name)}"
        context.add_resource(Resource(key, context.make_version(ResourceStage.WITHDRAWN)))


def read_problem(
    context: Hl7MessageContext, observations: ObservationReader, patient: str, filing: FilingNumbers, prb: Segment
) -> None:
    """Read an entry of the problem list as the Condition that it is."""
    code = read_concept(prb, 3)
    if not context.terms.codes.find_bindings("Condition", extract_codes(code)):
        count_unmapped_code(context.terms.survey, "Condition", code)
        return
    if prb.table_code(1) not in _PROBLEM_ACTIONS:
        raise undefined_code_error(prb, 1)
    key = f"Condition/{content_id('v2 problem', patient, prb.first_text(4) or prb.first_text(3))}"
    if prb.table_code(1) == "DE" or context.trigger == "PC3":
        context.add_resource(Resource(key, context.make_version(ResourceStage.WITHDRAWN)))
        return
    if prb.table_code(1) in ("LI", "UN"):  # these tie it to a goal or an order, and give only its identity
        return
    life_cycle = _status(prb, 14, _PROBLEM_LIFE_CYCLES)
    verification = "refuted" if life_cycle == "refuted" else _status(prb, 13, _PROBLEM_CONFIRMATIONS)
    acted = context.read_optional_time(prb, 2)
    is_added = prb.table_code(1) == "AD" and context.trigger == "PC1"
    condition = Condition(
        meta=Meta(last_updated=acted if is_added else _time_sent(context)) if life_cycle == "resolved" else None,
        code=code,
        verification_status=CodeableConcept((Coding(code=verification),)) if verification else None,
        clinical_status=CodeableConcept((Coding(code="resolved" if life_cycle == "resolved" else "active"),)),
        onset_date_time=context.read_optional_time(prb, 16),
        abatement_date_time=context.read_optional_time(prb, 9),
        recorded_date=context.read_optional_time(prb, 7) or acted,
    )
    content = read_condition(context.terms, observations, condition, None, context.now)
    has_facts = bool(content.facts or content.notes)
    version = context.make_version(content.stage)
    context.add_resource(
        Resource(key, version, patient if has_facts else None, content.facts, content.notes, filing=filing)
    )


def _status(prb: Segment, number: int, meanings: dict[str, str]) -> str:
    """HL7 leaves these statuses to each site, so they are known by their usual words, as the code or its text."""
    code, text = (word.upper().replace("-", " ") for word in prb.components(number)[:2])
    for word in filter(None, (text, code)) if code or text else [""]:
        if (meaning := meanings.get(word, meanings.get(word.partition(" ")[0]))) is not None:
            return meaning
    known = ", ".join(word.lower() for word in meanings if len(word) > 1)
    raise WardcastError(f'has the status "{prb.raw_field(number)[:40]}" in PRB-{number}. Send one of: {known}.')
