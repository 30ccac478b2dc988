"""A risk as a FHIR R4 RiskAssessment."""

from hashlib import blake2b
from typing import Any
from uuid import UUID

import msgspec

from wardcast.records.times import format_instant, parse_duration, parse_instant
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.access.patient_references import PatientNamingRules, build_patient_reference
from wardcast.serving.risks.risk_service import PatientRisk


def encode_risk_searchset(answer: PatientRisk | None, names: PatientNamingRules | None = None) -> bytes:
    from fhir.resources.R4B.bundle import Bundle  # slow to import, and no other route needs it

    bundle: dict[str, Any] = {"resourceType": "Bundle", "type": "searchset", "total": int(answer is not None)}
    if answer:
        own = str(UUID(bytes=blake2b(msgspec.json.encode(answer), digest_size=16).digest(), version=4))
        bundle["entry"] = [
            {"fullUrl": f"urn:uuid:{own}", "resource": _assessment(own, answer, names), "search": {"mode": "match"}}
        ]
    content: str = Bundle.model_validate(bundle).model_dump_json()
    return content.encode()


def _assessment(own: str, answer: PatientRisk, names: PatientNamingRules | None) -> dict[str, Any]:
    assessment: dict[str, Any] = {
        "resourceType": "RiskAssessment",
        "id": own,
        "status": "final" if answer.status == RiskStatusCode.OK else "cancelled",
        "subject": build_patient_reference(answer.patient, names),
        "method": {"text": f"Wardcast {answer.model}, model version {answer.model_version}"},
        "occurrenceDateTime": answer.as_of,
    }
    if answer.status != RiskStatusCode.OK or answer.as_of is None:
        return assessment | {"note": [{"text": f"{answer.status}: {answer.reason}"}]}
    start = parse_instant(answer.as_of)
    predictions = [
        {
            "outcome": {"text": risk.outcome},
            "probabilityDecimal": round(100 * risk.probability, 10),  # FHIR defines it as a percentage
            "whenPeriod": {
                "start": answer.as_of,
                "end": format_instant(start + parse_duration(risk.horizon)),
            },
            "rationale": "90% credible interval: {:.3g}% to {:.3g}%".format(*(100 * end for end in risk.interval)),
        }
        for risk in answer.risks
        if risk.probability is not None and risk.interval
    ]
    notes = {"note": [{"text": answer.caution}]} if answer.caution else {}
    return assessment | {"prediction": predictions} | notes
