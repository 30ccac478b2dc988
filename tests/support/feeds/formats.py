"""Writes the simulated ward's R4 events in each of the other formats."""

import csv
from xml.sax.saxutils import quoteattr

from tests.support.feeds import hl7

OMOP = {"8867-4": 3027018, "8478-0": 3027598, "8480-6": 3004249, "9279-1": 3024171, "8310-5": 3020891}
_UNITS = {"/min": 8541, "mm[Hg]": 8876, "Cel": 586323}


def as_xml(resource):
    def children(element):
        for name, values in element.items():
            for value in values if isinstance(values, list) else [values]:
                if not isinstance(value, dict):
                    text = str(value).lower() if isinstance(value, bool) else str(value)
                    yield "" if name == "resourceType" else f"<{name} value={quoteattr(text)}/>"
                else:
                    yield f"<{name}>{as_xml(value) if 'resourceType' in value else ''.join(children(value))}</{name}>"

    kind = resource["resourceType"]
    return f'<{kind} xmlns="http://hl7.org/fhir">{"".join(children(resource))}</{kind}>'


def as_r5(event):
    if event["resourceType"] != "Encounter":
        return event
    new = {key: value for key, value in event.items() if key != "period"}
    new |= {"actualPeriod": event["period"], "class": [{"coding": [event["class"]]}]}
    new |= {"serviceType": [{"concept": event["serviceType"]}]} if "serviceType" in event else {}
    return new | {"status": event["status"].replace("finished", "completed")}


def _who(event):
    return event["subject"]["reference"].partition("/")[2] if "subject" in event else event["id"]


def _code(concept):
    return concept["coding"][0]["code"]


def _unit_of(encounter):
    return _code(encounter["serviceType"]) if "serviceType" in encounter else "ICU"


def as_v2(events):
    """The patient is admitted to a ward, and moved to the ICU and back."""
    people = {}
    for event in events:
        who, kind = _who(event), event["resourceType"]

        def time(text):
            return text.translate(str.maketrans("", "", "-:T")).replace("Z", "+0000")

        def adt(trigger, when, place, *more, who=who):
            visit = hl7.segment("PV1", f2="I", f3=place, f19=f"v-{who}")
            return hl7.message(f"ADT^{trigger}", time(when), people[who], visit, *more)

        if kind == "Patient":
            people[who] = hl7.pid(who, event["birthDate"].replace("-", ""), f8=event["gender"][0].upper())
        elif kind == "Encounter" and "type" not in event:
            yield adt("A01", event["period"]["start"], "4W")
        elif kind == "Encounter":
            period = event["period"]
            yield adt("A02", period["end"], "4W") if "end" in period else adt("A02", period["start"], _unit_of(event))
        elif kind == "Condition":
            times = {"f5": time(event["onsetDateTime"]), "f19": time(event["recordedDate"])}
            diagnosis = hl7.segment("DG1", f3=f"{_code(event['code'])}^^SCT", **times)
            yield adt("A08", event["recordedDate"], "", diagnosis)
        else:
            quantity, when = event["valueQuantity"], time(event["effectiveDateTime"])
            fields = {"f3": f"{_code(event['code'])}^^LN", "f5": quantity["value"], "f6": quantity["unit"], "f14": when}
            order = hl7.segment("OBR", f3=event["id"], f22=time(event.get("issued", "")))
            yield hl7.message("ORU^R01", when, people[who], order, hl7.segment("OBX", f2="NM", f11="F", **fields))


def as_long_rows(events):
    yield ["patient", "time", "variable", "value", "unit", "end", "known"]
    for event in events:
        who, kind, period = _who(event), event["resourceType"], event.get("period", {})
        if kind == "Patient":
            yield from ([who, "", "sex", event["gender"]], [who, "", "birth_date", event["birthDate"]])
        elif kind == "Encounter":
            yield [
                who,
                period["start"],
                "icu_stay" if "type" in event else "hospital_stay",
                "",
                "",
                period.get("end", ""),
            ]
            yield from [[who, period["start"], "icu_unit", _unit_of(event)]] * ("serviceType" in event)
        elif kind == "Condition":
            yield [who, event["onsetDateTime"], "sepsis_diagnosis", "", "", "", event["recordedDate"]]
        else:
            value, unit = event["valueQuantity"]["value"], event["valueQuantity"]["unit"]
            yield [who, event["effectiveDateTime"], _code(event["code"]), value, unit, "", event.get("issued", "")]


def write_rows(path, rows, **options):
    with path.open("w", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def write_omop(folder, events):
    """Vital signs have the standard concepts. The others have made-up ones, which the concept table explains."""
    tables = {
        "person": {0: "person_id gender_concept_id year_of_birth month_of_birth day_of_birth"},
        "visit_occurrence": {0: "visit_occurrence_id person_id visit_concept_id visit_start_datetime"},
        "visit_detail": {
            0: "visit_detail_id person_id visit_detail_concept_id visit_detail_start_datetime "
            "visit_detail_end_datetime visit_detail_source_value visit_occurrence_id"
        },
        "condition_occurrence": {0: "condition_occurrence_id person_id condition_concept_id condition_start_datetime"},
        "measurement": {
            0: "measurement_id person_id measurement_concept_id measurement_datetime value_as_number "
            "unit_concept_id unit_source_value"
        },
        "concept": {0: "concept_id vocabulary_id concept_code"},
        "provider": {0: "provider_id provider_name", 1: [1, "Simulated"]},
    }
    tables = {name: rows | {0: rows[0].split()} for name, rows in tables.items()}

    def time(text):
        return text.replace("T", " ").removesuffix("Z")

    for event in events:
        who, kind, own, period = _who(event), event["resourceType"], event["id"], event.get("period", {})
        if kind == "Patient":
            tables["person"][own] = [who, 8532 if event["gender"] == "female" else 8507, *event["birthDate"].split("-")]
        elif kind == "Encounter" and "type" not in event:
            tables["visit_occurrence"][own] = [own, who, 9201, time(period["start"])]
        elif kind == "Encounter":
            times = time(period["start"]), time(period.get("end", ""))
            tables["visit_detail"][own] = [own, who, 32037, *times, _unit_of(event), f"{who}-hospital"]
        elif kind == "Condition":
            tables["condition_occurrence"][own] = [own, who, 132797, time(event["onsetDateTime"])]
        else:
            code, (value, unit, *_) = _code(event["code"]), event["valueQuantity"].values()
            concept = OMOP.get(code, 2_000_000_000 + int(code.replace("-", "")))
            tables["concept"] |= {} if code in OMOP else {concept: [concept, "LOINC", code]}
            units = (_UNITS[unit], "") if unit in _UNITS else (0, unit)
            tables["measurement"][own] = [own, who, concept, time(event["effectiveDateTime"]), value, *units]
    folder.mkdir()
    for name, rows in tables.items():
        write_rows(folder / f"{name.upper()}.csv", rows.values())
    return folder
