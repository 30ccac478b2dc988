"""Risks and audit entries as FHIR resources."""

import json

import pytest
from msgspec import structs

from wardcast.errors import WardcastError
from wardcast.records.times import format_instant
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.risk_assessment import encode_risk_searchset
from wardcast.serving.risks.risk_service import HorizonRisk, PatientRisk
from wardcast.serving.routes.audit_events import build_audit_event, parse_date_filters
from wardcast.store.privacy.audit import AuditAction, AuditEntry

RISK = PatientRisk(
    patient="p1",
    model="icu",
    model_version=3,
    as_of="2025-03-01T08:00:00Z",
    status=RiskStatusCode.OK,
    reason=None,
    risks=[HorizonRisk("sepsis", "6h", 0.125, (0.1, 0.15)), HorizonRisk("death", "1d", None, None)],
    unknown_inputs=(),
    caution=None,
)


def assess(**changes):
    [entry] = json.loads(encode_risk_searchset(structs.replace(RISK, **changes)))["entry"]
    return entry["resource"]


def test_a_prediction_is_a_percentage_over_its_horizon_and_an_outcome_that_has_happened_has_none():
    assert assess()["prediction"] == [
        {
            "outcome": {"text": "sepsis"},
            "probabilityDecimal": 12.5,
            "whenPeriod": {"start": "2025-03-01T08:00:00Z", "end": "2025-03-01T14:00:00Z"},
            "rationale": "90% credible interval: 10% to 15%",
        }
    ]


def test_a_stale_risk_is_cancelled_with_its_reason_and_no_number():
    assessment = assess(status=RiskStatusCode.STALE, reason="No pulse lately.")
    assert assessment["status"] == "cancelled"
    assert assessment["note"] == [{"text": "stale: No pulse lately."}]
    assert "prediction" not in assessment


def test_a_caution_travels_with_the_risk():
    assert assess(caution="Lactate is unknown.")["note"] == [{"text": "Lactate is unknown."}]


def test_an_assessment_keeps_its_id_until_its_content_changes():
    assert assess()["id"] == assess()["id"] != assess(model_version=4)["id"]


def test_an_unknown_patient_gives_an_empty_searchset():
    assert json.loads(encode_risk_searchset(None)) == {"resourceType": "Bundle", "type": "searchset", "total": 0}


def test_an_erasure_is_audited_as_a_deletion_of_the_patients_record():
    event = build_audit_event(7, AuditEntry(0, "officer", AuditAction.ERASE.value, "erased", "icu", "p1"))
    assert (event["id"], event["action"], event["type"]["code"]) == ("7", "D", "110110")
    assert [entity["what"] for entity in event["entity"]] == [{"reference": "Patient/p1"}, {"display": "icu"}]


def test_a_sign_in_names_no_entity():
    event = build_audit_event(1, AuditEntry(0, "nurse", AuditAction.SIGN_IN.value, "signed in", None, None))
    assert event["agent"][0]["who"] == {"display": "nurse"}
    assert "entity" not in event


def test_date_filters_narrow_each_other_and_an_unescaped_offset_is_understood():
    since, _ = parse_date_filters(["ge2025-03-02T08:00:00 01:00", "ge2025-03-01", "le2025-04-01"])
    assert format_instant(since) == "2025-03-02T07:00:00Z"


def test_a_date_filter_needs_ge_or_le():
    with pytest.raises(WardcastError, match="ge2025-03-01"):
        parse_date_filters(["2025-03-01"])
