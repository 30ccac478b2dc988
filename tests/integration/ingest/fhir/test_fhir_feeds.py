"""What real FHIR feeds hold, each on a small input."""

import base64
import gzip
import json
import random

import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import bundle, coded, measured, patient, sepsis, stamp, stay, without
from tests.support.feeds.formats import as_xml
from tests.support.reading import Read, checked, site
from wardcast.ingest.fhir import xml

LACTATE = measured("lactate", 2.5, 1, id="lab")
BARE = without(LACTATE, "valueQuantity")
SNOMED = "http://snomed.info/sct"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
ABOUT = {"subject": {"reference": "Patient/p"}}


def visit(*places, end=None, encounter_id="v", **elements):
    """A hospital stay with each (location, start, end)."""
    located = [
        {"location": place, "period": {"start": stamp(start), **({} if until is None else {"end": stamp(until)})}}
        for place, start, until in places
    ]
    return without(stay(start=-10, end=end), "type", "partOf") | {"id": encounter_id, "location": located} | elements


ICU = {"display": "Main, 2 West, ICU"}
WARD = {"display": "Ward 4"}


@pytest.mark.parametrize(
    ("elements", "variable", "wanted"),
    [
        ({"valueString": "<0.5"}, "lactate", 0.5),
        ({"valueString": "18.016 mg/dL"}, "lactate", 2),
        ({"valueString": "98.6", "code": coded("8310-5")}, "temperature", 37),
        ({"valueInteger": 88, "code": coded("8867-4")}, "heart_rate", 88),
        (
            {"valueString": "88.42", "code": coded("14682-9"), "referenceRange": [{"low": {"unit": "µmol/L"}}]},
            "creatinine",
            1,
        ),
        ({"dataAbsentReason": coded("error")}, "lactate", None),
        ({"code": coded("55284-4"), "component": [measured("systolic_bp", 99, 1)]}, "systolic_bp", 99),
        ({"code": coded("3151-8"), "valueQuantity": {"value": 0.5, "unit": "L/min"}}, "fio2", None),
    ],
)
def test_a_value_is_read_however_it_is_sent(elements, variable, wanted):
    assert Read(BARE | elements).values(variable) == ([] if wanted is None else [(1, wanted)])


@pytest.mark.parametrize(
    ("text", "reason"), [("20", "with no unit"), ("1,200", "not one number"), ("1.1-2.2", "not one number")]
)
def test_a_number_in_text_is_never_guessed(text, reason):
    assert reason in Read(BARE | {"code": coded("2160-0"), "valueString": text}).refused[0]


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ([visit((WARD, -10, 0), (ICU, 0, 20), (WARD, 20, None))], [(0, 20)]),
        ([visit((ICU, 0, 8), ({"display": "MICU"}, 8, None))], [(0, None)]),
        ([visit((ICU, 0, 8), (WARD, 8, 30), (ICU, 30, None), end=40)], [(0, 8), (30, 40)]),
        ([visit((ICU, 0, None), (WARD, 8, None))], [(0, 8)]),
        ([visit(location=[{"location": ICU, "status": "active"}])], [(-10, None)]),
        ([visit(location=[{"location": ICU, "status": "reserved"}])], []),
        ([visit(({"display": "ICU Stepdown"}, 0, None))], []),
        ([visit((ICU, 0, 20)), stay(end=20)], [(0, 20)]),
        ([visit((ICU, 0, 20), status="finished")], [(0, 20)]),
        (
            [visit(({"reference": "#l"}, 0, 5), contained=[{"resourceType": "Location", "id": "l", "name": "icu"}])],
            [(0, 5)],
        ),
    ],
    ids=[
        "transfers",
        "bed move",
        "readmission",
        "no ends",
        "no periods",
        "reserved",
        "stepdown",
        "both",
        "finished",
        "contained",
    ],
)
def test_locations_give_episodes(events, wanted):
    assert Read(*events).stays(now=60) == wanted


def test_a_bed_move_after_a_long_silence_doubles_no_stay():
    assert len(Read(visit((ICU, 0, 100), (ICU, 100, 300), end=300)).stays(now=400)) == 1


def test_a_bed_is_in_its_unit_whenever_the_locations_arrive(pipeline):
    unit = {"resourceType": "Location", "id": "u", "name": "4 East"}
    bed = {"resourceType": "Location", "id": "b", "name": "Bed 2", "partOf": {"reference": "Location/u"}}
    events = [patient(), visit(({"reference": "Location/b"}, 0, None)), *fhir.vitals(2)]
    run = pipeline(site=site(locations={"icu_stay": "4 e*"}))
    for event in [*events, bed]:
        run.send([event])
    assert run.risk().status == "not_at_risk"
    run.send([unit])
    assert run.risk().status == "ok"
    run.send([fhir.deleted(bed)])
    assert run.risk().status == "not_at_risk"


def test_an_icu_encounter_within_a_hospital_stay_is_not_the_hospital_stay():
    inner = visit((ICU, 0, 5), encounter_id="inner", period={"start": stamp(0)}, partOf={"reference": "Encounter/v"})
    assert Read(visit(), inner).values("hospital_stay") == [(-10, 1)]


@pytest.mark.parametrize("encounter", ["v", "emergency"])
def test_a_diagnosis_coded_later_is_no_onset_and_its_visit_teaches_nothing(pipeline, encounter):
    code = coded("A419", system="http://mimic.example/CodeSystem/diagnosis-icd10")
    diagnosis = {"resourceType": "Condition", "id": "dx", "code": code, **ABOUT}
    emergency = visit(encounter_id="emergency", partOf={"reference": "Encounter/v"}) | {"class": {"code": "EMER"}}
    run = pipeline(frozen=True)
    later = visit((ICU, 500, 510), end=510, encounter_id="w") | {"period": {"start": stamp(499), "end": stamp(510)}}
    run.send(
        [patient(), visit((ICU, 0, 10), end=20), emergency, *fhir.vitals(10), later, *fhir.vitals(10, start=500)], 600
    )
    assert {time < fhir.at(20) for _, time, *_ in run.lessons()} == {True, False}
    run.send([diagnosis | {"encounter": {"reference": f"Encounter/{encounter}"}}], 601)
    assert {(time < fhir.at(20), label) for _, time, _, _, label in run.lessons()} == {(False, 0)}


@pytest.mark.parametrize("death", [{"deceasedDateTime": stamp(5)}, {"deceasedDateTime": "2024-03-01"}, {}])
def test_a_death_ends_a_stay_only_at_a_known_time(death):
    assert Read(patient() | death, stay()).stays() == [(0, 5 if "T" in death.get("deceasedDateTime", "") else None)]


@pytest.mark.parametrize("death", [{"deceasedBoolean": True}, {"deceasedDateTime": "2024-03-01"}])
def test_a_dead_patient_has_no_risk(pipeline, death):
    run = pipeline()
    run.send(fhir.admitted(2))
    run.send([patient() | death])
    assert (run.risk().status, run.probabilities()) == ("not_at_risk", [None, None])


def test_a_death_with_no_date_is_never_taught_as_survival():
    cancer = sepsis(0, code=coded("C50.911", system="http://hl7.org/fhir/sid/icd-10-cm"))
    [episode] = Read(patient() | {"deceasedBoolean": True}, cancer, model="oncology").episodes()
    assert episode.labelled == (False,) and episode.at_risk_until == episode.start


GEFITINIB = coded("349472", system=RXNORM)
DRUG = {"resourceType": "Medication", "id": "m", "code": GEFITINIB}
MIXTURE = {"resourceType": "Medication", "id": "mix", "ingredient": [{"itemReference": {"reference": "Medication/m"}}]}
GIVEN = {"resourceType": "MedicationAdministration", "id": "a", "effectiveDateTime": stamp(3), **ABOUT}


@pytest.mark.parametrize(
    "events",
    [
        [GIVEN | {"medicationCodeableConcept": GEFITINIB}],
        [GIVEN | {"medicationReference": {"reference": "#m"}, "contained": [DRUG]}],
        [GIVEN | {"medicationReference": {"reference": "Medication/m"}}, DRUG],
        [GIVEN | {"medicationReference": {"reference": "Medication/mix"}}, MIXTURE, DRUG],
        [without(GIVEN, "effectiveDateTime") | {"medication": {"concept": GEFITINIB}, "occurenceDateTime": stamp(3)}],
        [GIVEN | {"resourceType": "MedicationStatement", "status": "active", "medicationCodeableConcept": GEFITINIB}],
        [
            {
                **ABOUT,
                "resourceType": "MedicationRequest",
                "authoredOn": stamp(3),
                "medicationCodeableConcept": GEFITINIB,
            }
        ],
        [
            {
                **ABOUT,
                "resourceType": "MedicationDispense",
                "whenHandedOver": stamp(3),
                "medication": {"concept": GEFITINIB},
            }
        ],
    ],
    ids=["coded", "contained", "by reference", "in a mixture", "R5", "statement", "request", "dispense"],
)
def test_a_medication_is_found_however_it_is_named(pipeline, events):
    assert Read(*events, model="oncology").values("gefitinib") == [(3, 1)]
    run = pipeline("oncology")
    for event in [sepsis(3, code=coded("254837009", system=SNOMED)), *events]:
        run.send([event], 4)
    assert run.state("gefitinib", 3) == "yes"


@pytest.mark.parametrize("elements", [{"status": "not-done"}, {"doNotPerform": True}, {"intent": "proposal"}])
def test_a_treatment_that_was_not_given_is_no_fact(elements):
    assert Read(GIVEN | {"medicationCodeableConcept": GEFITINIB} | elements, model="oncology").patients == {}


def test_a_reports_contained_results_are_read_and_one_bad_one_costs_only_itself():
    results = [without(result, "subject", "effectiveDateTime") for result in (LACTATE, measured("wbc", 9, 1))]
    report = {
        "resourceType": "DiagnosticReport",
        "id": "r",
        "effectiveDateTime": stamp(2),
        "contained": results,
        **ABOUT,
    }
    assert [Read(report).values(name) for name in ("lactate", "wbc")] == [[(2, 2.5)], [(2, 9)]]
    assert Read(report | {"status": "corrected", "contained": results[1:]}, report).values("lactate") == []
    partly = Read(report | {"contained": [*results, measured("fio2", 4, 1, unit="L/min")]})
    assert len(partly.patients["p"]) == 2 and "fio2" in partly.refused[0]
    assert "another patient" in Read(report | {"contained": [measured("wbc", 9, 1, "q")]}).refused[0]


TEXT = json.dumps(LACTATE)
STATUS = {"resourceType": "SubscriptionStatus", "type": "event-notification"}


@pytest.mark.parametrize(
    "event",
    [
        *(bundle([LACTATE], kind) for kind in ("transaction", "batch", "searchset", "history", "message", "document")),
        bundle([STATUS, LACTATE], "subscription-notification"),
        bundle([{"resourceType": "Parameters"}, LACTATE], "history"),
        {"headers": {}, "payload": {"operationType": "CREATE", "payload": TEXT}},
        {"message": {"data": base64.b64encode(TEXT.encode()).decode()}},
        {"resource": LACTATE},
        {"payload": as_xml(LACTATE)},
        json.dumps(TEXT),
        f"lab-1:{TEXT}",
        as_xml(bundle([LACTATE])),
    ],
    ids=lambda event: str(event)[:60],
)
def test_every_wrapping_gives_its_resource(event):
    assert Read(event).values("lactate") == [(1, 2.5)]


def test_an_envelope_can_delete():
    deletion = {"payload": {"operationType": "DELETE", "payloadId": "Observation/lab/_history/2"}}
    assert Read(LACTATE, deletion).values("lactate") == []


def test_a_history_lists_its_newest_version_first():
    assert Read(bundle([measured("lactate", 4, 1, id="lab"), LACTATE], "history")).values("lactate") == [(1, 4)]


@pytest.mark.parametrize(("method", "reason"), [("PUT", "full-resource"), ("PATCH", "whole resource")])
def test_a_change_that_does_not_bring_its_resource_is_refused(method, reason):
    notification = bundle([STATUS], "subscription-notification")
    notification["entry"].append({"request": {"method": method, "url": "Observation/lab"}})
    assert reason in Read(notification).refused[0]


def test_a_conditional_update_corrects_the_resource_with_that_identifier():
    request = {"method": "PUT", "url": "Observation?identifier=lab|7"}
    entries = [{"resource": without(measured("lactate", value, 1), "id"), "request": request} for value in (2, 4)]
    assert Read({"resourceType": "Bundle", "entry": entries}).values("lactate") == [(1, 4)]


def test_long_ids_and_far_years_are_read():
    far = LACTATE | {"id": "x" * 130, "effectiveDateTime": "2201-01-01T00:00:00-04:00"}
    assert len(Read(far, far).values("lactate")) == 1


def test_a_bulk_export_gives_what_the_ordered_stream_does(tmp_path):
    events = [*fhir.admitted(3), stay(end=3), sepsis(2), *fhir.admitted(2, "q")]
    ordered = checked(fhir.write(tmp_path / "stream.ndjson", events))
    random.Random(0).shuffle(events)
    folder = tmp_path / "export"
    folder.mkdir()
    for kind in {event["resourceType"] for event in events}:
        lines = "".join(json.dumps(event) + "\n" for event in events if event["resourceType"] == kind)
        (folder / f"{kind}.000.ndjson.gz").write_bytes(gzip.compress(lines.encode()))
    (folder / "manifest.json").write_text(json.dumps({"transactionTime": stamp(4), "output": []}, indent=1))
    exported = checked(folder)
    assert exported["ignored"] == {"a bulk export's manifest": 1}
    assert [exported[key] for key in ("facts", "found", "episodes")] == [
        ordered[k] for k in ("facts", "found", "episodes")
    ]


@pytest.mark.parametrize("written", [json.dumps, as_xml])
def test_strict_mode_refuses_what_is_otherwise_read(written):
    untidy = written(without(LACTATE, "status"))
    assert Read(untidy).values("lactate") == Read(written(LACTATE), local=site(strict="R4")).values("lactate") != []
    assert "status" in Read(untidy, local=site(strict="R4")).refused[0]


def test_xml_never_resolves_an_entity(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("lab")
    laughs = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10}">' for i in range(1, 12))
    for entities in (f'<!ENTITY e11 SYSTEM "{secret.as_uri()}">', f'<!ENTITY e0 "lab">{laughs}', '<!ENTITY e11 "lab">'):
        read = Read(f"<!DOCTYPE Observation [{entities}]>" + as_xml(LACTATE).replace('"lab"', '"&e11;"'))
        assert (read.patients, len(read.refused)) == ({}, 1)


def test_xml_past_a_limit_is_refused_by_its_name(monkeypatch):
    assert "limit" in Read('<Bundle xmlns="http://hl7.org/fhir">' + "<entry>" * 100_000).refused[0]
    monkeypatch.setattr(xml, "MAX_XML_TAGS", 5)
    assert "over 5 tags" in Read(as_xml(LACTATE)).refused[0]


def test_envelopes_past_the_limit_are_refused():
    event = LACTATE
    for _ in range(9):
        event = {"payload": event}
    assert "limit" in Read(event).refused[0]


def test_a_file_that_expands_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "e.ndjson.gz"
    path.write_bytes(gzip.compress((b" " * 2**20 + b"\n") * 200))
    assert "limit of 400 times" in checked(path)["refused"][0]["reason"]
