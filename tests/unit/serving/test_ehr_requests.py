"""Reading what an EHR sends to the CDS Hooks routes."""

import msgspec
import pytest

from wardcast.serving.access.patient_matching import EhrIdentifier, read_ehr_patient
from wardcast.serving.routes.cds_hooks import CardFeedback


@pytest.mark.parametrize(
    ("identifier", "is_current"),
    [
        ({"value": "123"}, True),
        ({"value": "123", "period": {"end": "2999-01-01"}}, True),
        ({"value": "123", "period": {"end": "2001-01-01T00:00:00Z"}}, False),
        ({"value": "123", "use": "old"}, False),
        ({"value": " "}, False),
    ],
)
def test_a_number_that_may_have_gone_to_someone_else_is_not_current(identifier, is_current):
    assert msgspec.convert(identifier, EhrIdentifier).is_current() is is_current


@pytest.mark.parametrize(
    ("identifier_type", "is_record_number"),
    [
        ({"coding": [{"code": "MR"}]}, True),
        ({"text": "mrn"}, True),
        ({"coding": [{"code": "SS"}]}, False),
        (None, False),
    ],
)
def test_a_record_number_is_known_by_its_code_or_its_text(identifier_type, is_record_number):
    identifier = msgspec.convert({"value": "123", "type": identifier_type}, EhrIdentifier)
    assert identifier.is_typed_as_record_number() is is_record_number


def test_a_prefetched_patient_is_read():
    resource = {"resourceType": "Patient", "id": "p1", "birthDate": "1960-05-04", "gender": "female"}
    assert read_ehr_patient(resource, "p1").birth_date == "1960-05-04"


@pytest.mark.parametrize(
    "resource", [None, {"resourceType": "Patient", "id": "p2"}, {"resourceType": "OperationOutcome", "id": "p1"}]
)
def test_a_prefetch_that_is_not_this_patient_is_ignored(resource):
    assert read_ehr_patient(resource, "p1") is None


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        (None, ""),
        ({"reason": {"code": "known"}}, "known"),
        ({"reason": {"code": "known", "display": "Treated"}, "userComment": "Since noon"}, "Treated. Since noon"),
        ({"userComment": "x" * 1500}, "x" * 1000),
    ],
    ids=["none", "code", "display and comment", "too long"],
)
def test_an_overrides_reason_joins_its_coding_and_its_comment(override, reason):
    feedback = msgspec.convert({"card": "c", "outcome": "overridden", "overrideReason": override}, CardFeedback)
    assert feedback.describe_reason() == reason
