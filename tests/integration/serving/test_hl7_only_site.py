"""A site that sends only HL7 v2: its EHR gets the right patient's cards, and valid references to that patient."""

from contextlib import contextmanager

import pytest
from litestar.testing import TestClient

from tests.support.feeds import hl7
from tests.support.pipeline import source
from wardcast.app.wiring.embedded import start_embedded
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, PatientsSection, Site
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.serving.access.patient_references import build_patient_reference

pytestmark = pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")

SYSTEM = "urn:oid:1.2.3"
WITH_SYSTEM = Site(patients=PatientsSection(identifier=["GENERAL", SYSTEM]))
BORN = {"1001": "1954-01-01", "1002": "1960-06-15"}


@contextmanager
def hospital(folder, site):
    """Serve two patients in intensive care, who are known by their record numbers alone."""
    settings = Settings(url="http://127.0.0.1")
    location = str(folder / "ward.db")
    with (
        start_embedded(
            [source("icu-sepsis")], location, Authenticator(settings), settings, use_wall_clock=False, site=site
        ) as run,
        TestClient(run.app, base_url=settings.url) as client,
    ):
        for number, born in BORN.items():
            person = hl7.pid(number, born.replace("-", ""), f5="DOE^JANE")
            admission = hl7.adt("A01", 0, visit=f"v{number}", person=person)
            for message in (admission, hl7.oru(hl7.obx("heart_rate", 90, 0.5), person=person)):
                client.post("/fhir", content=message).raise_for_status()
        yield client


@pytest.fixture(scope="module")
def with_system(tmp_path_factory):
    with hospital(tmp_path_factory.mktemp("with-system"), WITH_SYSTEM) as client:
        yield client


@pytest.fixture(scope="module")
def by_default(tmp_path_factory):
    with hospital(tmp_path_factory.mktemp("by-default"), DEFAULT_SITE) as client:
        yield client


def record_number(value, **extra_fields):
    return {"system": SYSTEM, "value": value, "type": {"coding": [{"code": "MR"}]}} | extra_fields


def cards_for(client, fhir_id, *identifiers, **elements):
    """Call as an EHR does, with the Patient under whichever key discovery asks for it."""
    [service] = client.get("/cds-services").json()["services"]
    resource = {"resourceType": "Patient", "id": fhir_id, "identifier": identifiers} | elements
    prefetch = {key: resource for key, query in service["prefetch"].items() if query == "Patient/{{context.patientId}}"}
    call = {"hook": "patient-view", "hookInstance": "i", "context": {"patientId": fhir_id}, "prefetch": prefetch}
    return client.post("/cds-services/icu-sepsis", json=call).raise_for_status().json()["cards"]


def shown(cards):
    """Return the patients to whose pages the cards link."""
    return [card["links"][0]["url"].rpartition("/")[2].partition("?")[0] for card in cards]


def test_the_sites_record_number_finds_the_patient(with_system):
    assert shown(cards_for(with_system, "eXyz", record_number("1002", type=None))) == ["mrn%3A1002"]


@pytest.mark.parametrize(
    "identifier",
    [
        record_number("1002", system="urn:another-hospital"),
        record_number("1002", use="old"),
        record_number("1002", period={"end": "2019-01-01"}),
        record_number("UNKNOWN"),
        "not an identifier",
    ],
)
def test_a_number_that_may_be_someone_elses_finds_nobody(with_system, identifier):
    assert cards_for(with_system, "eXyz", identifier) == []


def test_numbers_of_two_unmerged_records_give_no_risk(with_system):
    [card] = cards_for(with_system, "eXyz", record_number("1001"), record_number("1002"))
    assert card["summary"].startswith("No risk can be given")


def test_with_no_site_file_a_record_number_is_checked_against_the_birth_date(by_default):
    assert shown(cards_for(by_default, "eXyz", record_number("1002"))) == ["1002"]
    assert shown(cards_for(by_default, "eXyz", record_number("1002", type=None), birthDate=BORN["1002"])) == ["1002"]
    assert cards_for(by_default, "eXyz", record_number("1002", type=None)) == []
    assert cards_for(by_default, "eXyz", record_number("1002"), birthDate="1960-06-16") == []


def test_an_id_that_equals_another_patients_record_number_never_shows_that_patient(by_default):
    assert shown(cards_for(by_default, "1001", record_number("1002"), birthDate=BORN["1002"])) == ["1002"]
    assert cards_for(by_default, "1001", record_number("7777")) == []
    assert shown(cards_for(by_default, "1001", birthDate=BORN["1001"])) == ["1001"]


def test_a_risk_assessment_names_its_subject_by_an_identifier_that_finds_it_again(with_system):
    search_bundle = with_system.get("/fhir/RiskAssessment", params={"patient.identifier": f"{SYSTEM}|1001"}).json()
    subject = search_bundle["entry"][0]["resource"]["subject"]
    assert subject == {"type": "Patient", "identifier": {"system": SYSTEM, "value": "1001"}}


@pytest.mark.parametrize(
    ("systems", "name", "identifier"),
    [
        (["1.2.3"], "mrn:7%2F1", {"system": SYSTEM, "value": "7/1"}),
        (["GENERAL"], "mrn:7", {"assigner": {"display": "GENERAL"}, "value": "7"}),
        ([], "https://lab.example/ids|9", {"system": "https://lab.example/ids", "value": "9"}),
        ([], "x" * 65, {"value": "x" * 65}),
    ],
)
def test_a_name_that_is_no_fhir_id_becomes_an_identifier(systems, name, identifier):
    reference = build_patient_reference(name, PatientIdMapper(PatientsSection(identifier=systems)))
    assert reference == {"type": "Patient", "identifier": identifier}


def test_a_poller_who_is_ahead_of_a_restored_store_is_led_back(by_default):
    assert by_default.get("/alerts/changes?after=500").json() == {"changes": [], "after": 0}
