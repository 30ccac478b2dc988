"""The audit trail as FHIR R4 AuditEvents."""

from typing import Annotated, Any
from urllib.parse import urlencode

from litestar import Router, get
from litestar.params import FromQuery, QueryParameter

from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, NEVER, format_instant, parse_time_range
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import FHIR_JSON
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.access.patient_references import build_patient_reference
from wardcast.store.privacy import audit
from wardcast.store.privacy.audit import AuditAction, AuditEntry

_DICOM = "http://dicom.nema.org/resources/ontology/DCM"
_ENTITIES = "http://terminology.hl7.org/CodeSystem/audit-entity-type"
_KINDS = {
    AuditAction.READ: ("110110", "Patient Record", "R"),
    AuditAction.ANSWER: ("110110", "Patient Record", "U"),
    AuditAction.ERASE: ("110110", "Patient Record", "D"),
    AuditAction.CHANGE: ("110100", "Application Activity", "U"),
    AuditAction.SIGN_IN: ("110114", "User Authentication", "E"),
}


def build_audit_event(number: int, entry: AuditEntry) -> dict[str, Any]:
    (code, display, action), entities = _KINDS[AuditAction(entry.action)], []
    if entry.patient:
        what = build_patient_reference(entry.patient)
        entities.append({"what": what, "type": {"system": _ENTITIES, "code": "1", "display": "Person"}})
    if entry.model:
        entities.append(
            {"what": {"display": entry.model}, "type": {"system": _ENTITIES, "code": "2", "display": "System Object"}}
        )
    return {
        "resourceType": "AuditEvent",
        "id": str(number),
        "type": {"system": _DICOM, "code": code, "display": display},
        "action": action,
        "recorded": format_instant(entry.time),
        "outcome": "0",
        "outcomeDesc": entry.what,
        "agent": [{"who": {"display": entry.who}, "requestor": True}],
        "source": {"observer": {"display": "Wardcast"}},
        **({"entity": entities} if entities else {}),
    }


def create_audit_router(boards: PatientAccess, url: str | None) -> Router:
    store = boards.registry.store

    @get("/fhir/AuditEvent", sync_to_thread=True, media_type=FHIR_JSON, summary="The audit trail, oldest first")
    def search(
        request: AnyRequest,
        patient: FromQuery[str | None] = None,
        date: FromQuery[list[str] | None] = None,
        after: Annotated[int, QueryParameter(name="_after", ge=0, lt=2**62)] = 0,
        count: Annotated[int, QueryParameter(name="_count", ge=1, le=10_000)] = 1000,
    ) -> dict[str, Any]:
        """Each `date` begins with ge or le."""
        since, until = ALWAYS, NEVER
        for text in date or ():
            if text[:2] not in ("ge", "le"):
                raise WardcastError("Write a date as ge2025-03-01 or le2025-03-01T08:00Z.")
            first, last = parse_time_range(text[2:].replace(" ", "+"))
            since, until = (max(since, first), until) if text[:2] == "ge" else (since, min(until, last))
        if patient and not patient.isprintable():
            raise WardcastError("A patient's id is plain text.")
        boards.audit_writer.record_read(
            request.auth.name, "GET /fhir/AuditEvent", boards.registry.model_names[0], [None]
        )
        boards.audit_writer.flush()
        with store.read() as connection:
            names = audit.find_patient_ids(connection, patient.removeprefix("Patient/")) if patient else []
            found = audit.read_page(connection, after, count, names, since, until)
        base = url or f"{request.url.scheme}://{request.url.netloc}"

        def link(relation: str, number: int) -> dict[str, str]:
            query = [*(pair for pair in request.query_params.multi_items() if pair[0] != "_after"), ("_after", number)]
            return {"relation": relation, "url": f"{base}/fhir/AuditEvent?{urlencode(query)}"}

        links = [link("self", after), *([link("next", found[-1][0])] if len(found) == count else [])]
        entries = [
            {
                "fullUrl": f"{base}/fhir/AuditEvent/{number}",
                "resource": build_audit_event(number, entry),
                "search": {"mode": "match"},
            }
            for number, entry in found
        ]
        return {"resourceType": "Bundle", "type": "searchset", "link": links, **({"entry": entries} if entries else {})}

    return Router("/", route_handlers=[search], opt=require_any_scope(AccessScope.ADMIN), tags=["Administration"])
