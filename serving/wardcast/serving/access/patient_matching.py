"""Finds the patient whose chart an EHR has open, by its FHIR id or by the record numbers of its Patient resource.

A feed of HL7 v2 carries no FHIR ids. Unless the site file names the system of its record numbers, those share one set
of names with FHIR ids, so one patient's number can equal another's id. Such a match needs a second piece of evidence.
"""

from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.records.times import HOUR, to_instant
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.serving.access.patient_references import PatientNamingRules
from wardcast.serving.risks.risk_service import RiskService
from wardcast.store.records import patient_records, patients

_MOST_IDENTIFIERS = 200
_WIDEST_ZONE = 14 * HOUR
"""A birth date is kept as midnight in the site's zone, which is at most this far from UTC."""


class IdentifierTypeCoding(Struct):
    code: str = ""


class IdentifierType(Struct):
    coding: list[IdentifierTypeCoding] = []
    text: str = ""


class IdentifierPeriod(Struct):
    end: str = ""


class EhrIdentifier(Struct):
    system: str | None = None
    value: str = ""
    use: str = ""
    type: IdentifierType | None = None
    period: IdentifierPeriod | None = None

    def is_current(self) -> bool:
        """A number that is old or has ended may have gone to someone else."""
        has_ended = self.period and self.period.end and self.period.end[:10] < datetime.now(UTC).date().isoformat()
        return bool(self.value.strip()) and self.use != "old" and not has_ended

    def is_typed_as_record_number(self) -> bool:
        kind = self.type or IdentifierType()
        return kind.text.upper() == "MRN" or any(coding.code == "MR" for coding in kind.coding)


class EhrPatient(Struct, rename="camel"):
    """What is needed of a FHIR Patient."""

    resource_type: Literal["Patient"]
    id: str
    identifier: list[EhrIdentifier] = []
    birth_date: str = ""


class PatientMatch(NamedTuple):
    patient: str
    risk: CurrentRisk


def read_ehr_patient(resource: object, fhir_id: str) -> EhrPatient | None:
    """Return a prefetched Patient, or None if the resource is absent, malformed or someone else's."""
    try:
        ehr_patient = msgspec.convert(resource, EhrPatient)
    except msgspec.ValidationError:
        return None
    return ehr_patient if ehr_patient.id == fhir_id else None


def find_matches(
    board: RiskService, names: PatientNamingRules, fhir_id: str, ehr_patient: EhrPatient | None
) -> list[PatientMatch]:
    """Return the stored patients who are this one. There are several only if records in care have not been linked."""
    matches = []
    if by_id := board.resolve_patient(fhir_id):
        match = PatientMatch(*by_id)
        if names.record_number_systems or not ehr_patient or not _is_anothers_number(board, match, ehr_patient):
            if match.risk.in_care:
                return [match]
            matches.append(match)
    if ehr_patient:
        for identifier in ehr_patient.identifier[:_MOST_IDENTIFIERS]:
            if identifier.is_current() and (by_number := _by_number(board, names, identifier, ehr_patient)):
                matches.append(by_number)
    distinct = list({match.patient: match for match in matches}.values())
    return [match for match in distinct if match.risk.in_care] or distinct[:1]


def _by_number(
    board: RiskService, names: PatientNamingRules, identifier: EhrIdentifier, ehr_patient: EhrPatient
) -> PatientMatch | None:
    identified = None
    with suppress(WardcastError):  # a placeholder, such as UNKNOWN
        identified = board.resolve_patient(names.from_record_number(identifier.value))
    if not identified:
        return None
    match = PatientMatch(*identified)
    if names.has_record_number_system([identifier.system]):
        return match
    same_birth_date = _has_same_birth_date(board, match, ehr_patient)
    if same_birth_date is not None:
        return match if same_birth_date else None
    is_same_number = identifier.is_typed_as_record_number() and _record_number(board, match) == identifier.value.strip()
    return match if is_same_number and not names.record_number_systems else None


def _is_anothers_number(board: RiskService, match: PatientMatch, ehr_patient: EhrPatient) -> bool:
    """Return whether the EHR's id has found a different patient, whose record number happens to equal it."""
    numbers = [identifier.value for identifier in ehr_patient.identifier if identifier.is_typed_as_record_number()]
    stored_number = _record_number(board, match)
    if ehr_patient.id in numbers or stored_number in numbers:
        return False
    same_birth_date = _has_same_birth_date(board, match, ehr_patient)
    if same_birth_date is not None:
        return not same_birth_date
    return bool(numbers) and stored_number == ehr_patient.id


def _record_number(board: RiskService, match: PatientMatch) -> str | None:
    with board.store.read() as connection:
        return patients.load_banner(connection, board.stored_model.id, match.patient).number


def _has_same_birth_date(board: RiskService, match: PatientMatch, ehr_patient: EhrPatient) -> bool | None:
    """Return None if either side has no full date. Wardcast keeps one only for a model that reads age."""
    try:
        born = date.fromisoformat(ehr_patient.birth_date)
    except ValueError:
        return None
    midnight = to_instant(datetime(born.year, born.month, born.day, tzinfo=UTC))
    variables = {
        name for name, variable in board.stored_model.model.spec.variables.items() if variable.element == "birthDate"
    }
    with board.store.read() as connection:
        facts = patient_records.load_direct_facts(connection, board.stored_model.id, match.patient)
    stored = [fact.value for fact in facts if fact.variable in variables and isinstance(fact.value, float)]
    return any(abs(time - midnight) <= _WIDEST_ZONE for time in stored) if stored else None
