"""A simulated patient as a row of a cohort table, or as FHIR R4."""

from collections.abc import Iterator, Mapping
from typing import Any

from wardcast.records.facts import DATED
from wardcast.records.times import HOUR, format_instant
from wardcast.simulation.fhir_resources import ResourceJson
from wardcast.simulation.sampling import SimulatedPatient
from wardcast.spec.schema import ModelSpec, VariableSpec

_SYSTEMS = {
    "loinc": "http://loinc.org",
    "snomed": "http://snomed.info/sct",
    "icd10": "http://hl7.org/fhir/sid/icd-10",
    "icd9": "http://hl7.org/fhir/sid/icd-9-cm",
    "rxnorm": "http://www.nlm.nih.gov/research/umls/rxnorm",
    "cpt": "http://www.ama-assn.org/go/cpt",
}
_RESOLVED = "http://terminology.hl7.org/CodeSystem/condition-clinical|resolved"
_SIMULATED = {
    "security": [
        {"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST", "display": "test health data"}
    ]
}
_SHAPES: dict[str, tuple[str, str, ResourceJson]] = {  # the keys of its code and its time, and what else it needs
    "Observation": ("code", "effectiveDateTime", {"status": "final"}),
    "Condition": ("code", "onsetDateTime", {}),
    "Procedure": ("code", "performedDateTime", {"status": "completed"}),
    "DiagnosticReport": ("code", "effectiveDateTime", {"status": "final"}),
    "MedicationAdministration": ("medicationCodeableConcept", "effectiveDateTime", {"status": "completed"}),
    "MedicationStatement": ("medicationCodeableConcept", "effectiveDateTime", {"status": "active"}),
    "MedicationRequest": ("medicationCodeableConcept", "authoredOn", {"status": "active", "intent": "order"}),
    "MedicationDispense": ("medicationCodeableConcept", "whenHandedOver", {"status": "completed"}),
}


def _timed(spec: ModelSpec, patient: SimulatedPatient) -> dict[str, tuple[float, int]]:
    """Return each variable's value and time. An outcome that is a rule has no variable to record it."""
    starts = spec.variables[spec.episode.starts]
    opening = sum(starts.range) / 2 if starts.range else 0.0 if starts.categories else DATED
    found = {name: (value, patient.start) for name, value in ({spec.episode.starts: opening} | patient.values).items()}
    if (
        (ends := spec.episode.ends)
        and not starts.is_stay
        and starts.resource != "Condition"
        and spec.variables[ends].resource != "Patient"
    ):
        found[ends] = (0.0 if spec.variables[ends].categories else DATED), patient.end
    for name, time in patient.onsets.items():
        if bound := (outcome := spec.outcomes[name]).variable:
            found[bound] = list(spec.variables[bound].categories).index(outcome.state) if outcome.state else DATED, time
    return found


def cohort_headings(spec: ModelSpec) -> list[str]:
    rules = [f"{name} onset" for name, outcome in spec.outcomes.items() if outcome.rule]
    return ["patient", "time", *spec.variables, *rules, "follow_up (hours)"]


def to_cohort_row(spec: ModelSpec, patient: SimulatedPatient) -> dict[str, object]:
    row: dict[str, object] = {"patient": patient.patient_id, "time": format_instant(patient.start)}
    for name, (value, time) in _timed(spec, patient).items():
        variable = spec.variables[name]
        if variable.categories:
            row[name] = list(variable.categories)[int(value)]
        else:
            row[name] = value if variable.is_number else format_instant(time) if variable.is_timed else _day(value)
    row |= {f"{name} onset": format_instant(time) for name, time in patient.onsets.items() if spec.outcomes[name].rule}
    # In a table, an outcome that is a category is dated at the end of follow-up.
    end = min([patient.end, *(time for name, time in patient.onsets.items() if spec.outcomes[name].state)])
    return row | {"follow_up (hours)": round((end - patient.start) / HOUR, 6)}


def _day(value: float) -> str:
    return format_instant(int(value))[:10]


def _concept(text: str) -> ResourceJson:
    system, _, code = text.rpartition("|")
    return {"coding": [({"system": _SYSTEMS.get(system, system)} if system else {}) | {"code": code.removesuffix("*")}]}


def _given(variable: VariableSpec, value: float) -> str:
    return list(variable.categories.values())[int(value)][0] if variable.categories else variable.codes[0].code


def to_fhir_resources(spec: ModelSpec, patient: SimulatedPatient) -> Iterator[ResourceJson]:
    person: ResourceJson = {"resourceType": "Patient", "id": patient.patient_id, "meta": _SIMULATED}
    visits, others, described = list[ResourceJson](), list[ResourceJson](), dict[str, Any]()
    for number, (name, (value, time)) in enumerate(_timed(spec, patient).items()):
        variable, when = spec.variables[name], format_instant(time)
        kind = "MedicationAdministration" if variable.resource == "Medication" else variable.resource
        own = _about(kind, patient.patient_id, number)
        if variable.element == "gender":
            person["gender"] = _given(variable, value).rpartition("|")[2]
        elif kind == "Patient":
            person |= {"deceasedDateTime": when} if variable.is_timed else {"birthDate": _day(value)}
        elif kind == "Encounter":
            concept = _concept(_given(variable, value))
            element: ResourceJson = {
                variable.element or "": {"class": concept["coding"][0], "type": [concept]}.get(
                    variable.element or "", concept
                )
            }
            period = {"start": when, "end": format_instant(patient.end)}
            visits += [
                own | {"status": "finished", "class": {"code": "UNK"}, "period": period} | element
            ] * variable.is_stay
            described |= {} if variable.is_stay else element
        else:
            coded, dated, more = _SHAPES[kind]
            own |= more | {coded: _concept(variable.codes[0].code), dated: when}
            if kind == "Condition" and name == spec.episode.starts:
                own |= {"abatementDateTime": format_instant(patient.end), "clinicalStatus": _concept(_RESOLVED)}
            if category := variable.codes[0].category:
                own["category"] = [_concept(category)]
            if variable.is_number:
                own["valueQuantity"] = {"value": value, "unit": variable.unit}
            elif variable.categories:
                own["valueCodeableConcept"] = _concept(_given(variable, value))
            others.append(own)
    yield from (person, *(described | visit for visit in visits[:1]), *visits[1:], *others)


def case_to_fhir_resources(name: str, time: int, states: Mapping[str, str]) -> Iterator[ResourceJson]:
    """Write a bare network's case as one Observation for each node, coded by its name."""
    yield {"resourceType": "Patient", "id": name, "meta": _SIMULATED}
    for number, (node, state) in enumerate(states.items()):
        content = {
            "status": "final",
            "code": {"text": node},
            "effectiveDateTime": format_instant(time),
            "valueString": state,
        }
        yield _about("Observation", name, number) | content


def _about(kind: str, patient: str, number: int) -> ResourceJson:
    return {
        "resourceType": kind,
        "id": f"{patient}-{number}",
        "meta": _SIMULATED,
        "subject": {"reference": f"Patient/{patient}"},
    }
