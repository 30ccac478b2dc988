"""Builds small FHIR events. Times are hours from ORIGIN."""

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
WELL = {"heart_rate": 76, "mean_bp": 85, "systolic_bp": 125, "respiratory_rate": 15, "temperature": 36.8}
ILL = {"heart_rate": 128, "mean_bp": 58, "systolic_bp": 84, "respiratory_rate": 31, "temperature": 39.1}
_ids = count()


def at(hours):
    return ORIGIN + round(hours * HOUR)


def stamp(hours):
    return format_instant(at(hours))


def patient(who="p", born="1954-01-01"):
    return fhir_resources.build_patient(who, "female", born)


def stay(who="p", start=0, end=None, **more):
    return fhir_resources.build_icu_stay(who, at(start), None if end is None else at(end), None) | more


def measured(variable, value, hours, who="p", unit=None, issued=None, **more):
    code, usual = CODES[variable]
    event = fhir_resources.build_observation(
        f"o{next(_ids)}", who, code, value, unit or usual, stamp(hours), vital_sign=False
    )
    return event | ({} if issued is None else {"issued": stamp(issued)}) | more


def sepsis(onset, recorded=None, who="p", **more):
    return (
        fhir_resources.build_condition(who, "91302008", at(onset), at(onset if recorded is None else recorded)) | more
    )


def vitals(hours, who="p", values=WELL, start=0):
    """One set of vital signs in the middle of each of the first `hours` hours."""
    return [measured(name, value, start + hour + 0.5, who) for hour in range(hours) for name, value in values.items()]


def admitted(hours, who="p", values=WELL, start=0):
    return [patient(who), stay(who, start), *vitals(hours, who, values, start)]


def bundle(resources, kind="collection"):
    return {"resourceType": "Bundle", "type": kind, "entry": [{"resource": resource} for resource in resources]}


def deleted(resource):
    entry = {"request": {"method": "DELETE", "url": f"{resource['resourceType']}/{resource['id']}"}}
    return {"resourceType": "Bundle", "type": "transaction", "entry": [entry]}


def without(resource, *keys):
    return {key: value for key, value in resource.items() if key not in keys}


def encoded(event):
    return (
        event.encode() if isinstance(event, str) else event if isinstance(event, bytes) else json.dumps(event).encode()
    )


def coded(*codes, system="http://loinc.org"):
    return {"coding": [{"system": system, "code": code} for code in codes]}


def write(path, resources):
    path.write_text("".join(json.dumps(resource) + "\n" for resource in resources))
    return path
