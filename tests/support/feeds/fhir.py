"""Builds small FHIR R4 events, as dictionaries.

Times are hours from `ORIGIN`, and `who` is a patient's id. Any other keyword argument sets that FHIR element.
"""

import json
from datetime import UTC, datetime
from itertools import count

from wardcast.records.times import HOUR, format_instant, to_instant
from wardcast.simulation import fhir_resources

ORIGIN = to_instant(datetime(2024, 3, 1, tzinfo=UTC))
CODES = {
    "heart_rate": ("8867-4", "/min"),
    "mean_bp": ("8478-0", "mm[Hg]"),
    "systolic_bp": ("8480-6", "mm[Hg]"),
    "respiratory_rate": ("9279-1", "/min"),
    "temperature": ("8310-5", "Cel"),
    "lactate": ("32693-4", "mmol/L"),
    "wbc": ("6690-2", "10*3/uL"),
    "fio2": ("3150-0", "1"),
}
"""Each variable's LOINC code and usual unit."""
SEPSIS_CODE = "91302008"
"""In SNOMED CT."""
WELL = {"heart_rate": 76, "mean_bp": 85, "systolic_bp": 125, "respiratory_rate": 15, "temperature": 36.8}
ILL = {"heart_rate": 128, "mean_bp": 58, "systolic_bp": 84, "respiratory_rate": 31, "temperature": 39.1}
_observation_numbers = count()


def at(hours):
    """Return a time as Wardcast holds it, in ms since the epoch."""
    return ORIGIN + round(hours * HOUR)


def stamp(hours):
    """Return a time as FHIR writes it, such as 2024-03-01T06:00:00Z."""
    return format_instant(at(hours))


def patient(who="p", born="1954-01-01"):
    """Return a female Patient."""
    return fhir_resources.build_patient(who, "female", born)


def stay(who="p", start=0, end=None, **elements):
    """Return the Encounter of an ICU stay, which is still in progress if it has no `end`."""
    return fhir_resources.build_icu_stay(who, at(start), None if end is None else at(end), None) | elements


def measured(variable, value, hours, who="p", unit=None, issued=None, **elements):
    """Return an Observation with a new id, of one of the variables in `CODES`. `issued` is when it became known."""
    code, usual_unit = CODES[variable]
    observation = fhir_resources.build_observation(
        f"o{next(_observation_numbers)}", who, code, value, unit or usual_unit, stamp(hours), vital_sign=False
    )
    if issued is not None:
        observation["issued"] = stamp(issued)
    return observation | elements


def sepsis(onset, recorded=None, who="p", **elements):
    """Return a Condition of sepsis, which by default is recorded at its onset."""
    recorded = onset if recorded is None else recorded
    return fhir_resources.build_condition(who, SEPSIS_CODE, at(onset), at(recorded)) | elements


def vitals(hours, who="p", values=WELL, start=0):
    """Return one set of vital signs in the middle of each of the first `hours` hours from `start`."""
    return [measured(name, value, start + hour + 0.5, who) for hour in range(hours) for name, value in values.items()]


def admitted(hours, who="p", values=WELL, start=0):
    """Return a patient, their open ICU stay, and `hours` hours of vital signs."""
    return [patient(who), stay(who, start), *vitals(hours, who, values, start)]


def bundle(resources, kind="collection"):
    """Return a Bundle of some resources, whose type is `kind`."""
    return {"resourceType": "Bundle", "type": kind, "entry": [{"resource": resource} for resource in resources]}


def deleted(resource):
    """Return a transaction Bundle that deletes a resource."""
    entry = {"request": {"method": "DELETE", "url": f"{resource['resourceType']}/{resource['id']}"}}
    return {"resourceType": "Bundle", "type": "transaction", "entry": [entry]}


def without(resource, *keys):
    """Return a copy of a resource that lacks some elements."""
    return {key: value for key, value in resource.items() if key not in keys}


def encoded(event):
    """Return the bytes of an event that is a FHIR resource, text such as an HL7 v2 message, or already bytes."""
    if isinstance(event, bytes):
        return event
    text = event if isinstance(event, str) else json.dumps(event)
    return text.encode()


def coded(*codes, system="http://loinc.org"):
    """Return a CodeableConcept with some codes from one system."""
    return {"coding": [{"system": system, "code": code} for code in codes]}


def write(path, resources):
    """Write resources to an NDJSON file, and return its path."""
    path.write_text("".join(json.dumps(resource) + "\n" for resource in resources))
    return path
