"""Finds the stored patient whose chart an EHR has open, for a CDS Hooks call.

The EHR sends its FHIR id for the patient, and usually their Patient resource too. Wardcast tries the id first, and
then the medical record numbers (MRNs) in the resource.

A feed of HL7 v2 carries no FHIR ids. Unless the site file (the hospital's configuration) names the system of its
record numbers, those numbers are used as ids, so one patient's number can equal another's FHIR id. Such a match needs
a second piece of evidence: the birth date, or an identifier that is typed as a record number.
"""

from datetime import UTC, date, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.records.times import HOUR, to_instant
from wardcast.serving.access.patient_references import PatientNamingRules
from wardcast.serving.risks.risk_service import ResolvedPatient, RiskService
from wardcast.store.records import patient_records, patients

_MAX_IDENTIFIERS = 200
_MAX_UTC_OFFSET = 14 * HOUR
"""A birth date is stored as midnight in the site's time zone, which is at most this far from UTC."""
_DATE_LENGTH = len("YYYY-MM-DD")


class IdentifierTypeCoding(Struct):
    """One of a FHIR `Identifier.type.coding`. The code MR means a medical record number."""

    code: str = ""


class IdentifierType(Struct):
    """A FHIR `Identifier.type`, which says what kind of number it is."""

    coding: list[IdentifierTypeCoding] = []
    text: str = ""


class IdentifierPeriod(Struct):
    """A FHIR `Identifier.period`. Only the end of its validity matters here."""

    end: str = ""


class EhrIdentifier(Struct):
    """One of the identifiers in the EHR's Patient resource."""

    system: str | None = None
    value: str = ""
    use: str = ""
    type: IdentifierType | None = None
    period: IdentifierPeriod | None = None

    def is_current(self) -> bool:
        """Return whether it has a value and is still in use. An old or ended number may have gone to someone else."""
        end_date = self.period.end[:_DATE_LENGTH] if self.period else ""
        has_ended = bool(end_date) and end_date < datetime.now(UTC).date().isoformat()
        return bool(self.value.strip()) and self.use != "old" and not has_ended

    def is_typed_as_record_number(self) -> bool:
        """Return whether its type, as a code or as text, says that it is a medical record number."""
        identifier_type = self.type or IdentifierType()
        return identifier_type.text.upper() == "MRN" or any(coding.code == "MR" for coding in identifier_type.coding)


class EhrPatient(Struct, rename="camel"):
    """The parts of the EHR's FHIR Patient resource that matching reads."""

    resource_type: Literal["Patient"]
    id: str
    identifier: list[EhrIdentifier] = []
    birth_date: str = ""


def read_ehr_patient(resource: object, fhir_id: str) -> EhrPatient | None:
    """Parse a prefetched Patient. Return None if the resource is absent, malformed or someone else's."""
    try:
        ehr_patient = msgspec.convert(resource, EhrPatient)
    except msgspec.ValidationError:
        return None
    return ehr_patient if ehr_patient.id == fhir_id else None


def find_matches(
    service: RiskService, naming_rules: PatientNamingRules, fhir_id: str, ehr_patient: EhrPatient | None
) -> list[ResolvedPatient]:
    """Return the stored patients who are the EHR's patient: those in care, or else the first that matched.

    *In care* means thought to be in a bed now. There are several only if one person has several records in care,
    which have not been merged.
    """
    matches = []
    if match := _match_by_id(service, naming_rules, fhir_id, ehr_patient):
        if match.risk.in_care:
            return [match]
        matches.append(match)
    if ehr_patient:
        for identifier in ehr_patient.identifier[:_MAX_IDENTIFIERS]:
            if not identifier.is_current():
                continue
            if match := _match_by_record_number(service, naming_rules, identifier, ehr_patient):
                matches.append(match)
    distinct = list({match.patient_id: match for match in matches}.values())
    in_care = [match for match in distinct if match.risk.in_care]
    return in_care or distinct[:1]


def _match_by_id(
    service: RiskService, naming_rules: PatientNamingRules, fhir_id: str, ehr_patient: EhrPatient | None
) -> ResolvedPatient | None:
    """Return the patient stored under the EHR's id, unless the evidence shows them to be someone else."""
    match = service.resolve_patient(fhir_id)
    numbers_serve_as_ids = not naming_rules.record_number_systems
    if match and numbers_serve_as_ids and ehr_patient and _is_someone_else(service, match.patient_id, ehr_patient):
        return None
    return match


def _match_by_record_number(
    service: RiskService, naming_rules: PatientNamingRules, identifier: EhrIdentifier, ehr_patient: EhrPatient
) -> ResolvedPatient | None:
    """Return the patient who has this number, if its system, the birth date or its type confirms the match."""
    try:
        match = service.resolve_patient(naming_rules.from_record_number(identifier.value))
    except WardcastError:  # a placeholder, such as UNKNOWN
        return None
    if not match:
        return None
    if naming_rules.has_record_number_system([identifier.system]):
        return match
    same_birth_date = _has_same_birth_date(service, match.patient_id, ehr_patient)
    if same_birth_date is not None:
        return match if same_birth_date else None
    if naming_rules.record_number_systems or not identifier.is_typed_as_record_number():
        return None
    return match if _load_record_number(service, match.patient_id) == identifier.value.strip() else None


def _is_someone_else(service: RiskService, patient_id: str, ehr_patient: EhrPatient) -> bool:
    """Return whether the EHR's id has found a different patient, whose record number happens to equal it."""
    ehr_numbers = [identifier.value for identifier in ehr_patient.identifier if identifier.is_typed_as_record_number()]
    stored_number = _load_record_number(service, patient_id)
    if ehr_patient.id in ehr_numbers or stored_number in ehr_numbers:
        return False
    same_birth_date = _has_same_birth_date(service, patient_id, ehr_patient)
    if same_birth_date is not None:
        return not same_birth_date
    return bool(ehr_numbers) and stored_number == ehr_patient.id


def _load_record_number(service: RiskService, patient_id: str) -> str | None:
    with service.store.read() as connection:
        return patients.load_banner(connection, service.stored_model.id, patient_id).number


def _has_same_birth_date(service: RiskService, patient_id: str, ehr_patient: EhrPatient) -> bool | None:
    """Compare the stored birth date with the EHR's. Return None if either side has no full date.

    Wardcast stores one only for a model that reads age.
    """
    try:
        birth_date = date.fromisoformat(ehr_patient.birth_date)
    except ValueError:
        return None
    utc_midnight = to_instant(datetime(birth_date.year, birth_date.month, birth_date.day, tzinfo=UTC))
    variables = service.stored_model.model.spec.variables
    birth_variables = {name for name, variable in variables.items() if variable.element == "birthDate"}
    with service.store.read() as connection:
        facts = patient_records.load_direct_facts(connection, service.stored_model.id, patient_id)
    # A fact is one value read from a feed. A birth date's is in ms since the epoch.
    birth_times = [fact.value for fact in facts.select_variables(birth_variables)]
    if not birth_times:
        return None
    return any(abs(birth_time - utc_midnight) <= _MAX_UTC_OFFSET for birth_time in birth_times)
