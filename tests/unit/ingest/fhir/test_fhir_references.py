"""Which resource, or which patient, a FHIR reference points to."""

import pytest
from msgspec import Raw

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import Identifier, Reference
from wardcast.ingest.fhir.references import (
    EMPTY_RESOLVER,
    ReferenceResolver,
    parse_identifier_search,
    parse_resource_key,
)
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import PatientsSection

PATIENT_IDS = PatientIdMapper(PatientsSection(identifier=["urn:hospital"]))


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("Patient/7", "Patient/7"),
        ("https://ehr.example/fhir/Encounter/e1/_history/3", "Encounter/e1"),
        ("Patient?identifier=7", None),
        ("7", None),
    ],
)
def test_a_url_gives_its_type_and_id(url, key):
    assert parse_resource_key(url) == key


def test_a_plus_in_a_searched_identifier_is_not_a_space():
    assert parse_identifier_search("Patient?identifier=urn:lab|A+1") == Identifier("urn:lab", "A+1")


@pytest.mark.parametrize(
    ("subject", "patient_id"),
    [
        (Reference("Patient/7"), "7"),
        (Reference("urn:uuid:abc"), "abc"),
        (Reference("Patient?identifier=urn:hospital|42"), "mrn:42"),
        (Reference(identifier=Identifier("urn:lab", "9")), "urn:lab|9"),
        (Reference("Group/herd"), None),
    ],
)
def test_a_subject_gives_its_patient(subject, patient_id):
    assert EMPTY_RESOLVER.resolve_patient(subject, PATIENT_IDS) == patient_id


def test_a_urn_is_resolved_by_the_innermost_bundle():
    resolver = ReferenceResolver(({"urn:uuid:abc": "Patient/inner"}, {"urn:uuid:abc": "Patient/outer"}))
    assert resolver.resolve_patient(Reference("urn:uuid:abc"), PATIENT_IDS) == "inner"


def test_a_contained_patient_is_known_by_the_sites_record_number():
    contained = Raw(
        b'{"resourceType": "Patient", "id": "p", "identifier":'
        b' [{"system": "urn:lab", "value": "9"}, {"system": "urn:hospital", "value": "42"}]}'
    )
    assert ReferenceResolver((), [contained]).resolve_patient(Reference("#p"), PATIENT_IDS) == "mrn:42"


def test_a_subject_that_is_only_a_name_is_refused():
    with pytest.raises(WardcastError, match=r"has no subject\.reference"):
        EMPTY_RESOLVER.resolve_patient(Reference(display="Ada Lovelace"), PATIENT_IDS)
