"""Every FHIR element that changes what a resource means, in JSON and in XML, alone and in a Bundle."""

import re

import pytest

from tests.support.feeds.fhir import bundle, coded, measured, patient, sepsis, stamp, stay, without
from tests.support.feeds.formats import as_xml
from tests.support.reading import Read, site

URL = "http://example.org/fhir/negated"
NEGATED = {"modifierExtension": [{"url": URL, "valueBoolean": True}]}
TEST_LABEL = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST"}
SUBJECT = {"subject": {"reference": "Patient/p"}}
TAMOXIFEN = coded("10324", system="rxnorm")
CANCER = "breast-survival"

PULSE = measured("heart_rate", 150, 1)
SIZE = without(PULSE, "category") | {"code": coded("21889-1"), "valueQuantity": {"value": 20, "unit": "mm"}}
ICU = {"resourceType": "Location", "id": "l", "name": "ICU"}
DRUG = {"resourceType": "Medication", "id": "m", "code": TAMOXIFEN}
REPORT = {"resourceType": "DiagnosticReport", "id": "r", "status": "final", **SUBJECT, "contained": [PULSE]}


def treatment(kind, time, **elements):
    return {
        "resourceType": kind,
        "id": "t",
        **SUBJECT,
        "medicationCodeableConcept": TAMOXIFEN,
        time: stamp(1),
    } | elements


def located(location, **elements):
    whereabouts = {"location": {"reference": location}, "period": {"start": stamp(0)}} | elements
    return without(stay(), "type") | {"location": [whereabouts]}


def given_by_reference(reference):
    referring = without(ADMINISTRATION, "medicationCodeableConcept")
    return referring | {"medicationReference": {"reference": reference}}


ADMINISTRATION = treatment("MedicationAdministration", "effectiveDateTime")
STATEMENT = treatment("MedicationStatement", "effectiveDateTime")
REQUEST = treatment("MedicationRequest", "authoredOn")
DISPENSE = treatment("MedicationDispense", "whenHandedOver")
PROCEDURE = treatment("Procedure", "performedDateTime", code=coded("367336001", system="snomed"))

# Each type that is read: a resource, what it needs beside it, its model, and the variable that it gives.
RESOURCES = {
    "Observation": (PULSE, [], "icu-sepsis", "heart_rate"),
    "DiagnosticReport": (REPORT, [], "icu-sepsis", "heart_rate"),
    "Patient": (patient(), [], "icu-sepsis", "birth_date"),
    "Encounter": (stay(), [], "icu-sepsis", "icu_stay"),
    "Location": (ICU, [located("Location/l")], "icu-sepsis", "icu_stay"),
    "Condition": (sepsis(1), [], "icu-sepsis", "sepsis_diagnosis"),
    "Procedure": (PROCEDURE, [], CANCER, "chemo"),
    "Medication": (DRUG, [given_by_reference("Medication/m")], CANCER, "hormone"),
    "MedicationAdministration": (ADMINISTRATION, [], CANCER, "hormone"),
    "MedicationStatement": (STATEMENT, [], CANCER, "hormone"),
    "MedicationRequest": (REQUEST, [], CANCER, "hormone"),
    "MedicationDispense": (DISPENSE, [], CANCER, "hormone"),
}


def xml(resource):
    """An extension's URL is an attribute."""
    return re.sub(r'<modifierExtension><url value=("[^"]*")/>', r"<modifierExtension url=\1>", as_xml(resource))


@pytest.fixture(
    params=[lambda resource: resource, xml, lambda resource: bundle([resource])], ids=["json", "xml", "bundle"]
)
def outcome(request):
    """Say what becomes of a type's resource with some elements changed: "read", "ignored", or why it is refused."""

    def read_changed(kind, changes, **site_keys):
        resource, others, model, variable = RESOURCES[kind]
        changed = {key: value for key, value in (resource | changes).items() if value is not None}
        read = Read(request.param(changed), *others, model=model, local=site(**site_keys))
        if any(fact.variable == variable for fact in read.patients.get("p", ())):
            assert not read.refused
            return "read"
        assert read.refused or read.ignored
        return " ".join(read.refused) or "ignored"

    return read_changed


@pytest.mark.parametrize("kind", RESOURCES)
def test_what_any_resource_can_bear(outcome, kind):
    assert outcome(kind, {}) == "read"
    for changes in (NEGATED, {"implicitRules": URL}):
        assert URL in outcome(kind, changes)
        assert outcome(kind, changes, harmless_modifiers=URL) == "read"
    assert outcome(kind, {"meta": {"security": [TEST_LABEL], "tag": [TEST_LABEL]}}) == "read"


def test_a_modifier_extension_on_any_part_that_is_read_is_refused(outcome):
    pulse_as_text = {"valueQuantity": None, "valueString": "150"}
    for kind, changes in [
        ("Observation", {"code": coded("panel"), "component": [without(PULSE, "resourceType") | NEGATED]}),
        ("Observation", pulse_as_text | {"referenceRange": [{"low": {"unit": "/min"}} | NEGATED]}),
        ("DiagnosticReport", {"contained": [PULSE | NEGATED]}),
        ("Patient", {"link": [{"other": {"reference": "Patient/q"}, "type": "replaces"} | NEGATED]}),
        ("Encounter", {"location": [{"location": {"display": "ICU"}} | NEGATED]}),
        ("Encounter", located("#l") | {"type": None, "contained": [ICU | NEGATED]}),
        ("Condition", {"stage": [{"summary": {"text": "early"}} | NEGATED]}),
        ("Medication", {"ingredient": [{"itemCodeableConcept": TAMOXIFEN} | NEGATED]}),
        ("MedicationStatement", {"adherence": {"code": coded("taking")} | NEGATED}),
        ("MedicationAdministration", given_by_reference("#m") | {"contained": [DRUG | NEGATED]}),
    ]:
        assert URL in outcome(kind, changes), kind


def test_a_modifier_extension_on_what_is_not_read_has_no_bearing(outcome):
    assert outcome("Observation", {"code": coded("unbound")} | NEGATED) == "ignored"
    assert outcome("Patient", {"contact": [NEGATED]}) == "read"
    assert outcome("MedicationAdministration", {"dosage": NEGATED}) == "read"


@pytest.mark.parametrize("written", [lambda resource: resource, xml], ids=["json", "xml"])
def test_a_bundles_own_modifiers_reach_its_entries(written):
    entry = {"resource": PULSE}
    for changes in (
        {"implicitRules": URL},
        {"entry": [entry | NEGATED]},
        {"entry": [entry | {"request": NEGATED}]},
        {"entry": [entry | {"response": NEGATED}]},
    ):
        read = Read(written(bundle([PULSE]) | changes))
        assert read.patients == {}
        assert URL in read.refused[0]


@pytest.mark.parametrize(
    ("kind", "read", "ignored"),
    [
        ("Observation", "preliminary final amended corrected unknown", "registered cancelled entered-in-error"),
        (
            "DiagnosticReport",
            "registered partial preliminary modified final amended corrected appended unknown",
            "cancelled entered-in-error",
        ),
        (
            "Encounter",
            "arrived triaged in-progress onleave on-hold unknown finished discharged completed discontinued",
            "planned cancelled entered-in-error",
        ),
        ("Location", "active suspended inactive", ""),
        ("Medication", "active inactive", "entered-in-error"),
        ("Procedure", "in-progress on-hold stopped completed unknown", "preparation not-done entered-in-error"),
        ("MedicationAdministration", "in-progress on-hold completed stopped unknown", "not-done entered-in-error"),
        (
            "MedicationStatement",
            "active completed stopped on-hold unknown recorded",
            "intended not-taken draft entered-in-error",
        ),
        ("MedicationRequest", "active on-hold completed stopped ended unknown", "draft cancelled entered-in-error"),
        (
            "MedicationDispense",
            "in-progress on-hold completed stopped unknown",
            "preparation cancelled declined entered-in-error",
        ),
    ],
)
def test_every_status_of_r4_and_r5(outcome, kind, read, ignored):
    period = {"period": {"start": stamp(0), "end": stamp(2)}}
    wanted = dict.fromkeys(read.split(), "read") | dict.fromkeys(ignored.split(), "ignored")
    assert {status: outcome(kind, {"status": status} | period) for status in wanted} == wanted


def focus(reference, **elements):
    return {"focus": [{"reference": reference} | elements]}


def adherence(code):
    return {"adherence": {"code": coded(code)}}


@pytest.mark.parametrize(
    ("kind", "changes", "wanted"),
    [
        ("Observation", focus("Patient/fetus"), "ignored"),
        ("Observation", focus("RelatedPerson/donor"), "ignored"),
        ("Observation", focus("BodyStructure/1"), "ignored"),
        ("Observation", focus("#x") | {"contained": [patient("x") | {"identifier": [{"value": "7"}]}]}, "ignored"),
        ("Observation", {"focus": [{"display": "Fetus A"}]}, "ignored"),
        ("Observation", focus("urn:uuid:1"), "focus of no known type"),
        ("Observation", focus("https://example.org/fhir/Patient/p"), "read"),
        ("Observation", focus("Device/monitor"), "read"),
        ("Observation", focus("urn:uuid:1", type="Condition"), "read"),
        ("DiagnosticReport", {"contained": [PULSE | focus("Patient/fetus")]}, "ignored"),
        ("DiagnosticReport", {"contained": [PULSE | {"status": "entered-in-error"}]}, "ignored"),
        ("Observation", {"valueQuantity": {"value": 150, "unit": "/min", "comparator": ">="}}, "read"),
        ("Observation", {"valueQuantity": {"value": 150, "unit": "/min", "comparator": "ad"}}, "comparator"),
        ("Patient", {"active": False}, "read"),
        ("Patient", {"link": [{"other": {"reference": "Patient/q"}, "type": "seealso"}]}, "read"),
        ("Patient", {"link": [{"other": {"reference": "Patient/q"}, "type": "refer"}]}, "read"),
        ("Condition", {"verificationStatus": coded("unconfirmed")}, "ignored"),
        ("Condition", {"verificationStatus": coded("provisional")}, "ignored"),
        ("Condition", {"verificationStatus": coded("differential")}, "ignored"),
        ("Condition", {"verificationStatus": coded("REFUTED")}, "ignored"),
        ("Condition", {"verificationStatus": coded("confirmed", "refuted")}, "ignored"),
        ("Condition", {"verificationStatus": {"text": "Entered in Error"}}, "ignored"),
        ("Condition", {"verificationStatus": {"text": "Ruled out"}}, 'verificationStatus "ruled-out"'),
        ("Condition", {"clinicalStatus": {"text": "Cancelled"}}, 'clinicalStatus "cancelled"'),
        ("Condition", {"clinicalStatus": "active"}, "read"),
        ("Condition", {"clinicalStatus": coded("resolved")}, "read"),
        ("Condition", {"clinicalStatus": coded("resolved"), "onsetDateTime": None}, "ignored"),
        ("MedicationRequest", {"doNotPerform": True}, "ignored"),
        ("MedicationRequest", {"doNotPerform": False}, "read"),
        *(("MedicationRequest", {"intent": intent}, "ignored") for intent in ("proposal", "plan", "option")),
        *(("MedicationRequest", {"intent": intent}, "read") for intent in ("order", "original-order", "filler-order")),
        ("MedicationStatement", adherence("not-taking"), "ignored"),
        *(("MedicationStatement", adherence(code), "read") for code in ("taking", "stopped", "on-hold", "unknown")),
        ("MedicationStatement", {"taken": "n"}, "ignored"),
        ("MedicationAdministration", {"notGiven": True}, "ignored"),
        ("Procedure", {"notDone": True}, "ignored"),
        ("MedicationDispense", {"status": "in-progress", "whenHandedOver": None}, "ignored"),
    ],
)
def test_the_modifiers_of_each_type(outcome, kind, changes, wanted):
    assert wanted in outcome(kind, changes)


@pytest.mark.parametrize("reference", ["Condition/cancer", "BodyStructure/tumour"])
def test_a_cancers_own_measurements_have_a_focus_and_are_read(reference):
    assert Read(SIZE | focus(reference), model=CANCER).values("size") == [(1, 20)]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("Observation", focus("Patient/fetus")),
        ("Observation", NEGATED),
        ("Condition", NEGATED),
        ("MedicationStatement", adherence("not-taking")),
        ("Medication", {"status": "entered-in-error"}),
    ],
)
def test_a_version_that_gains_a_modifier_takes_back_the_one_before(kind, changes):
    resource, others, model, _ = RESOURCES[kind]
    assert Read(resource, *others, resource | changes, model=model).patients == {}
