"""Writes the FHIR R4 resources of an ICU stay."""

from typing import Any

from wardcast.records.times import format_instant

ResourceJson = dict[str, Any]

_TERMS = "http://terminology.hl7.org/CodeSystem"
_INPATIENT = {"system": f"{_TERMS}/v3-ActCode", "code": "IMP"}


def _concept(system: str, code: str) -> ResourceJson:
    return {"coding": [{"system": system, "code": code}]}


def _about(kind: str, own_id: str, patient_id: str) -> ResourceJson:
    return {"resourceType": kind, "id": own_id, "subject": {"reference": f"Patient/{patient_id}"}}


def build_patient(patient_id: str, gender: str, birth_date: str | None) -> ResourceJson:
    born = {"birthDate": birth_date} if birth_date else {}
    return {"resourceType": "Patient", "id": patient_id, "gender": gender, **born}


def build_name_fields(name: str, number: str) -> ResourceJson:
    identifier = {"type": _concept(f"{_TERMS}/v2-0203", "MR"), "system": "urn:wardcast:simulated", "value": number}
    return {"name": [{"text": name}], "identifier": [identifier]}


def build_bed_fields(name: str) -> ResourceJson:
    return {
        "location": [
            {"location": {"display": name}, "physicalType": _concept(f"{_TERMS}/location-physical-type", "bd")}
        ]
    }


def build_hospital_stay(patient_id: str, start: int) -> ResourceJson:
    return _about("Encounter", f"{patient_id}-hospital", patient_id) | {
        "status": "in-progress",
        "class": _INPATIENT,
        "period": {"start": format_instant(start)},
    }


def build_icu_stay(patient_id: str, start: int, end: int | None, unit: str | None) -> ResourceJson:
    return _about("Encounter", f"{patient_id}-icu", patient_id) | {
        "status": "in-progress" if end is None else "finished",
        "class": _INPATIENT,
        "type": [_concept(f"{_TERMS}/v3-RoleCode", "ICU")],
        **({"serviceType": {"coding": [{"code": unit}]}} if unit else {}),
        "partOf": {"reference": f"Encounter/{patient_id}-hospital"},
        "period": {"start": format_instant(start), **({} if end is None else {"end": format_instant(end)})},
    }


def build_observation(
    own_id: str, patient_id: str, loinc: str, value: float, ucum: str, effective: str, *, vital_sign: bool
) -> ResourceJson:
    return _about("Observation", own_id, patient_id) | {
        "status": "final",
        "category": [_concept(f"{_TERMS}/observation-category", "vital-signs" if vital_sign else "laboratory")],
        "code": _concept("http://loinc.org", loinc),
        "effectiveDateTime": effective,
        "valueQuantity": {"value": value, "unit": ucum, "system": "http://unitsofmeasure.org", "code": ucum},
    }


def build_text_observation(patient_id: str, code: str, text: str, effective: int) -> ResourceJson:
    return _about("Observation", f"{patient_id}-{code}", patient_id) | {
        "status": "final",
        "code": {"coding": [{"code": code}]},
        "effectiveDateTime": format_instant(effective),
        "valueString": text,
    }


def build_condition(patient_id: str, snomed: str, onset: int, recorded: int) -> ResourceJson:
    return _about("Condition", f"{patient_id}-{snomed}", patient_id) | {
        "clinicalStatus": _concept(f"{_TERMS}/condition-clinical", "active"),
        "verificationStatus": _concept(f"{_TERMS}/condition-ver-status", "confirmed"),
        "code": _concept("http://snomed.info/sct", snomed),
        "onsetDateTime": format_instant(onset),
        "recordedDate": format_instant(recorded),
    }
