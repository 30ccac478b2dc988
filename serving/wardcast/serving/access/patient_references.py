"""Turns the names under which patients are kept back into FHIR references."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

_FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_OID = re.compile(r"[0-2](\.(0|[1-9]\d*))+")
_ABSOLUTE_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+")


class PatientNamingRules(Protocol):
    """The site's rules for naming patients, which `PatientIdMapper` holds."""

    @property
    def record_number_systems(self) -> Sequence[str]:
        """The systems of the site's record numbers. With none, a record number is taken as the FHIR id."""

    def has_record_number_system(self, systems: Iterable[str | None]) -> bool: ...

    def from_record_number(self, value: str) -> str: ...

    def from_identifier(self, system: str | None, value: str) -> str: ...

    def to_identifier(self, name: str) -> tuple[str | None, str] | None: ...


def build_patient_reference(name: str, names: PatientNamingRules | None = None) -> dict[str, Any]:
    """Return a FHIR Reference to a patient: by id if the name is a valid one, and otherwise by identifier.

    >>> build_patient_reference("p1")
    {'reference': 'Patient/p1'}
    >>> build_patient_reference("bed_4")
    {'type': 'Patient', 'identifier': {'value': 'bed_4'}}
    """
    system_and_value = names.to_identifier(name) if names else None
    if not system_and_value and _FHIR_ID.fullmatch(name):
        return {"reference": f"Patient/{name}"}
    system, value = system_and_value or (None, name)
    identifier: dict[str, Any] = {"value": value}
    if system and _OID.fullmatch(system):
        identifier["system"] = f"urn:oid:{system}"
    elif system and _ABSOLUTE_URI.fullmatch(system):
        identifier["system"] = system
    elif system:  # an HL7 v2 namespace, which FHIR does not allow as a system
        identifier["assigner"] = {"display": system}
    return {"type": "Patient", "identifier": identifier}
