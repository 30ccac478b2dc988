"""Rewrites a simulated ward's FHIR R4 events as FHIR XML, FHIR R5, HL7 v2, a long table or an OMOP export.

In those events, the Encounter of an ICU stay has a `type`, and that of the hospital stay around it has none.
"""

import csv
from xml.sax.saxutils import quoteattr

from tests.support.feeds import hl7

_OMOP_VITAL_SIGNS = {"8867-4": 3027018, "8478-0": 3027598, "8480-6": 3004249, "9279-1": 3024171, "8310-5": 3020891}
"""The standard concept for each of these LOINC codes."""
_OMOP_UNITS = {"/min": 8541, "mm[Hg]": 8876, "Cel": 586323}
_OMOP_FEMALE = 8532
_OMOP_MALE = 8507
_OMOP_INPATIENT_VISIT = 9201
_OMOP_INTENSIVE_CARE = 32037
_OMOP_SEPSIS = 132797
_OMOP_FIRST_LOCAL_CONCEPT = 2_000_000_000
_OMOP_COLUMNS = {
    "person": "person_id gender_concept_id year_of_birth month_of_birth day_of_birth",
    "visit_occurrence": "visit_occurrence_id person_id visit_concept_id visit_start_datetime",
    "visit_detail": "visit_detail_id person_id visit_detail_concept_id visit_detail_start_datetime "
    "visit_detail_end_datetime visit_detail_source_value visit_occurrence_id",
    "condition_occurrence": "condition_occurrence_id person_id condition_concept_id condition_start_datetime",
    "measurement": "measurement_id person_id measurement_concept_id measurement_datetime value_as_number "
    "unit_concept_id unit_source_value",
    "concept": "concept_id vocabulary_id concept_code",
    "provider": "provider_id provider_name",
}


def as_xml(resource):
    """Return a resource as FHIR XML."""
    kind = resource["resourceType"]
    return f'<{kind} xmlns="http://hl7.org/fhir">{_xml_children(resource)}</{kind}>'


def as_r5(event):
    """Return an event as FHIR R5. Of the ward's resources, only an Encounter differs."""
    if event["resourceType"] != "Encounter":
        return event
    encounter = dict(event)
    encounter["actualPeriod"] = encounter.pop("period")
    encounter["class"] = [{"coding": [event["class"]]}]
    encounter["status"] = event["status"].replace("finished", "completed")
    if "serviceType" in event:
        encounter["serviceType"] = [{"concept": event["serviceType"]}]
    return encounter


def as_v2(events):
    """Yield HL7 v2 messages in which each patient is admitted to the ward 4W, and moved to the ICU and back."""
    pid_segments = {}

    def adt(trigger, patient_id, instant, place, *segments):
        visit = hl7.segment("PV1", f2="I", f3=place, f19=f"v-{patient_id}")
        return hl7.message(f"ADT^{trigger}", _v2_time(instant), pid_segments[patient_id], visit, *segments)

    for event in events:
        patient_id = _patient_id(event)
        kind = event["resourceType"]
        if kind == "Patient":
            birth_date = event["birthDate"].replace("-", "")
            pid_segments[patient_id] = hl7.pid(patient_id, birth_date, f8=event["gender"][0].upper())
        elif kind == "Encounter" and "type" not in event:
            yield adt("A01", patient_id, event["period"]["start"], "4W")
        elif kind == "Encounter" and "end" in event["period"]:
            yield adt("A02", patient_id, event["period"]["end"], "4W")
        elif kind == "Encounter":
            yield adt("A02", patient_id, event["period"]["start"], _care_unit(event))
        elif kind == "Condition":
            yield adt("A08", patient_id, event["recordedDate"], "", _v2_diagnosis(event))
        else:
            yield _v2_result(event, pid_segments[patient_id])


def as_long_rows(events):
    """Yield the rows of a long table, which has one fact to a row, with its headings first."""
    yield ["patient", "time", "variable", "value", "unit", "end", "known"]
    for event in events:
        patient_id = _patient_id(event)
        kind = event["resourceType"]
        if kind == "Patient":
            yield [patient_id, "", "sex", event["gender"]]
            yield [patient_id, "", "birth_date", event["birthDate"]]
        elif kind == "Encounter":
            period = event["period"]
            variable = "icu_stay" if "type" in event else "hospital_stay"
            yield [patient_id, period["start"], variable, "", "", period.get("end", "")]
            if "serviceType" in event:
                yield [patient_id, period["start"], "icu_unit", _care_unit(event)]
        elif kind == "Condition":
            yield [patient_id, event["onsetDateTime"], "sepsis_diagnosis", "", "", "", event["recordedDate"]]
        else:
            code = _first_code(event["code"])
            quantity = event["valueQuantity"]
            issued = event.get("issued", "")
            yield [patient_id, event["effectiveDateTime"], code, quantity["value"], quantity["unit"], "", issued]


def write_rows(path, rows, **options):
    """Write a CSV file, with any of `csv.writer`'s options, and return its path."""
    with path.open("w", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def write_omop(folder, events):
    """Write the events as an OMOP export in a new folder, and return the folder."""
    rows_by_table = {table: {} for table in _OMOP_COLUMNS}
    rows_by_table["provider"][1] = [1, "Simulated"]  # a table that Wardcast has no use for
    for event in events:
        for table, row in _omop_rows(event):
            row_id = row[0]
            rows_by_table[table][row_id] = row  # a later version of a resource replaces the earlier
    folder.mkdir()
    for table, rows in rows_by_table.items():
        write_rows(folder / f"{table.upper()}.csv", [_OMOP_COLUMNS[table].split(), *rows.values()])
    return folder


def _patient_id(event):
    return event["subject"]["reference"].partition("/")[2] if "subject" in event else event["id"]


def _first_code(concept):
    return concept["coding"][0]["code"]


def _care_unit(encounter):
    return _first_code(encounter["serviceType"]) if "serviceType" in encounter else "ICU"


def _xml_children(element):
    children = []
    for name, content in element.items():
        if name != "resourceType":
            values = content if isinstance(content, list) else [content]
            children += [_xml_element(name, value) for value in values]
    return "".join(children)


def _xml_element(name, value):
    if isinstance(value, dict):
        content = as_xml(value) if "resourceType" in value else _xml_children(value)
        return f"<{name}>{content}</{name}>"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"<{name} value={quoteattr(text)}/>"


def _v2_time(instant):
    return instant.translate(str.maketrans("", "", "-:T")).replace("Z", "+0000")


def _v2_diagnosis(condition):
    return hl7.segment(
        "DG1",
        f3=f"{_first_code(condition['code'])}^^SCT",
        f5=_v2_time(condition["onsetDateTime"]),
        f19=_v2_time(condition["recordedDate"]),
    )


def _v2_result(observation, pid_segment):
    quantity = observation["valueQuantity"]
    measured_at = _v2_time(observation["effectiveDateTime"])
    code = f"{_first_code(observation['code'])}^^LN"
    order = hl7.segment("OBR", f3=observation["id"], f22=_v2_time(observation.get("issued", "")))
    result = hl7.segment("OBX", f2="NM", f3=code, f5=quantity["value"], f6=quantity["unit"], f11="F", f14=measured_at)
    return hl7.message("ORU^R01", measured_at, pid_segment, order, result)


def _omop_time(instant):
    return instant.replace("T", " ").removesuffix("Z")


def _omop_rows(event):
    """Yield (table, row) for an event. Each row starts with its id."""
    patient_id = _patient_id(event)
    kind = event["resourceType"]
    if kind == "Patient":
        gender = _OMOP_FEMALE if event["gender"] == "female" else _OMOP_MALE
        yield "person", [patient_id, gender, *event["birthDate"].split("-")]
    elif kind == "Encounter" and "type" not in event:
        yield "visit_occurrence", [event["id"], patient_id, _OMOP_INPATIENT_VISIT, _omop_time(event["period"]["start"])]
    elif kind == "Encounter":
        start = _omop_time(event["period"]["start"])
        end = _omop_time(event["period"].get("end", ""))
        visit_id = f"{patient_id}-hospital"
        yield "visit_detail", [event["id"], patient_id, _OMOP_INTENSIVE_CARE, start, end, _care_unit(event), visit_id]
    elif kind == "Condition":
        yield "condition_occurrence", [event["id"], patient_id, _OMOP_SEPSIS, _omop_time(event["onsetDateTime"])]
    else:
        yield from _omop_measurement_rows(event)


def _omop_measurement_rows(observation):
    """Vital signs have the standard concepts. The others have made-up ones, which the concept table explains."""
    code = _first_code(observation["code"])
    concept = _OMOP_VITAL_SIGNS.get(code)
    if concept is None:
        concept = _OMOP_FIRST_LOCAL_CONCEPT + int(code.replace("-", ""))
        yield "concept", [concept, "LOINC", code]
    value = observation["valueQuantity"]["value"]
    unit = observation["valueQuantity"]["unit"]
    unit_cells = (_OMOP_UNITS[unit], "") if unit in _OMOP_UNITS else (0, unit)
    measured_at = _omop_time(observation["effectiveDateTime"])
    yield "measurement", [observation["id"], _patient_id(observation), concept, measured_at, value, *unit_cells]
