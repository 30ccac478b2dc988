"""Reads PID and MRG: who a message is about, and which numbers are one patient."""

from typing import NamedTuple
from urllib.parse import unquote

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.resource_types.patients import read_birth_facts, read_death_facts, read_sex_facts
from wardcast.ingest.hl7.context import Hl7MessageContext, undefined_code_error
from wardcast.ingest.hl7.parser import HL7_NULL, Segment
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.timestamps import drop_placeholder_date
from wardcast.records.deferred_references import LinkType, NameAndRecordNumber, ResourceLink
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStage, ResourceVersion
from wardcast.records.times import ALWAYS
from wardcast.scoring.patient_banner import join_display_text

_SEXES = {"F": "female", "M": "male", "O": "other", "A": "other"}
_IS_DEAD = {"Y": True, "YES": True, "N": False, "NO": False, "": None, "U": None, "UNK": None}


class Hl7PatientId(NamedTuple):
    patient_id: str
    authority: str  # that assigned the number; empty if the site file names the authorities


class _Identifier(NamedTuple):
    number: str
    authority: list[str]  # its local name, then its universal id and that id's type
    kind: str


def identify_patient(context: Hl7MessageContext, segment: Segment, *fields: int) -> Hl7PatientId:
    """Name a patient by the site's number in some fields, or else by the first record number, or else the first."""
    names, marks = context.terms.patient_ids, segment.delimiters
    identifiers = [
        _Identifier(number, marks.split_subcomponents(components[3]), marks.decode_text(components[4]))
        for field in fields
        for components in segment.raw_repetitions(field)
        if (number := marks.decode_text(components[0]))
    ]
    if survey := context.terms.survey:
        survey.identifier_systems.update(
            {identifier.authority[0] or identifier.kind for identifier in identifiers} - {""}
        )
    if names.record_number_systems:
        identifiers = [each for each in identifiers if names.has_record_number_system([*each.authority, each.kind])]
    if not identifiers:
        wanted = (
            f" from {' or '.join(names.record_number_systems)}, as the site file asks"
            if names.record_number_systems
            else ""
        )
        raise WardcastError(f"has no patient number in {segment.name}-{fields[0]}{wanted}.")
    best = min(identifiers, key=lambda identifier: identifier.kind.upper() not in ("MR", "MRN"))
    return Hl7PatientId(names.from_record_number(best.number), "" if names.record_number_systems else best.authority[0])


def read_patient_details(context: Hl7MessageContext, pid: Segment, *, is_patient_registry: bool) -> str:
    """Read a patient's details, and return their name.

    Each field is a resource of its own, since one that is empty changes nothing. The registry's ADT messages outrank a
    laboratory's copy, which may be out of date.
    """
    terms = context.terms
    patient, authority = identify_patient(context, pid, 3, 2)
    version = ResourceVersion(
        context.message_order if is_patient_registry else ALWAYS, None, context.message_order, ResourceStage.FINAL
    )

    def add(field: str, facts: list[Fact], *notes: NameAndRecordNumber) -> None:
        key = f"Patient/{content_id('v2', patient, authority, field)}"
        context.add_resource(Resource(key, version, patient, tuple(facts), notes), is_relevant=is_patient_registry)

    if pid.raw_field(5):
        family, *given = pid.first_subcomponents(5)[:3]
        number = unquote(
            patient.removeprefix(terms.site.patients.prefix if terms.patient_ids.record_number_systems else "")
        )
        add(
            "name",
            [],
            NameAndRecordNumber(None if pid.raw_field(5) == HL7_NULL else join_display_text(*given, family), number),
        )
    if pid.raw_field(8):
        with context.collect_refusals("PID-8"):
            add("sex", _sex(context, pid))
    born = None
    if _birth_date(pid) or pid.raw_field(7) == HL7_NULL:
        with context.collect_refusals("PID-7"):
            add("birth", read_birth_facts(terms, _birth_date(pid)))
            born = _birth_date(pid)
    if (pid.raw_field(29) or pid.raw_field(30)) and terms.codes.has_bindings_for("deceased"):
        with context.collect_refusals("PID"):
            add("death", _death(context, pid, born))
    return patient


def _sex(context: Hl7MessageContext, pid: Segment) -> list[Fact]:
    sex = pid.first_text(8)
    if sex[:8].isdecimal() and len(sex) >= 8:
        raise WardcastError(
            "holds a date, so a character in the name has split a field. Escape it, or name the encoding in MSH-18."
        )
    return read_sex_facts(context.terms, [(None, sex), (None, _SEXES.get(sex.upper()))])


def _birth_date(pid: Segment) -> str | None:
    day = pid.first_text(7)[:8]
    if not day.strip("0"):
        return None
    iso = "-".join(filter(None, (day[:4], day[4:6], day[6:]))) if day.isdecimal() else pid.first_text(7)
    return drop_placeholder_date(iso)


def _death(context: Hl7MessageContext, pid: Segment, born: str | None) -> list[Fact]:
    if pid.table_code(30) not in _IS_DEAD:
        raise undefined_code_error(pid, 30)
    is_dead = _IS_DEAD[pid.table_code(30)]
    facts = read_death_facts(context.terms, context.read_optional_time(pid, 29), is_dead=bool(is_dead), birth_date=born)
    if facts and is_dead is False:
        context.refusal_reasons.append(
            "PID has a time of death in PID-29 and N in PID-30, so is read as alive. Correct one."
        )
        return []
    return facts


def read_patient_merge(context: Hl7MessageContext, pid: Segment, mrg: Segment) -> None:
    """Make the patient in MRG the one in PID."""
    if context.trigger == "A46" and pid.raw_field(3) and not mrg.raw_field(1):
        return  # it changes PID-2, and the patient is named by PID-3
    old, new = identify_patient(context, mrg, 1, 4), identify_patient(context, pid, 3, 2)
    if old.patient_id == new.patient_id:
        return
    if context.trigger == "A43" and old.authority != new.authority:
        raise WardcastError("has numbers from two authorities. Set patients.identifier in the site file.")
    link = ResourceLink(LinkType.REPLACED_BY, old.patient_id, new.patient_id, context.message_order or 0)
    context.add_resource(
        Resource(
            f"Patient/{content_id('v2 merge', old.patient_id, new.patient_id)}", context.make_version(), links=(link,)
        )
    )
