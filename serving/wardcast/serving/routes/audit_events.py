"""`GET /fhir/AuditEvent`, which gives administrators the audit trail as FHIR R4 AuditEvents."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple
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

_DICOM_SYSTEM = "http://dicom.nema.org/resources/ontology/DCM"
_ENTITY_TYPE_SYSTEM = "http://terminology.hl7.org/CodeSystem/audit-entity-type"
_OUTCOME_SUCCESS = "0"


class _EventCoding(NamedTuple):
    dicom_code: str
    display: str
    action: str  # Read, Update, Delete or Execute


_EVENT_CODINGS = {
    AuditAction.READ: _EventCoding("110110", "Patient Record", "R"),
    AuditAction.ANSWER: _EventCoding("110110", "Patient Record", "U"),
    AuditAction.ERASE: _EventCoding("110110", "Patient Record", "D"),
    AuditAction.CHANGE: _EventCoding("110100", "Application Activity", "U"),
    AuditAction.SIGN_IN: _EventCoding("110114", "User Authentication", "E"),
}


def build_audit_event(number: int, entry: AuditEntry) -> dict[str, Any]:
    """Return an entry of the audit trail as an AuditEvent, whose id is the entry's number. `wardcast audit` uses it."""
    coding = _EVENT_CODINGS[AuditAction(entry.action)]
    event: dict[str, Any] = {
        "resourceType": "AuditEvent",
        "id": str(number),
        "type": {"system": _DICOM_SYSTEM, "code": coding.dicom_code, "display": coding.display},
        "action": coding.action,
        "recorded": format_instant(entry.time),
        "outcome": _OUTCOME_SUCCESS,
        "outcomeDesc": entry.what,
        "agent": [{"who": {"display": entry.who}, "requestor": True}],
        "source": {"observer": {"display": "Wardcast"}},
    }
    entities = []
    if entry.patient:
        person_type = {"system": _ENTITY_TYPE_SYSTEM, "code": "1", "display": "Person"}
        entities.append({"what": build_patient_reference(entry.patient), "type": person_type})
    if entry.model:
        object_type = {"system": _ENTITY_TYPE_SYSTEM, "code": "2", "display": "System Object"}
        entities.append({"what": {"display": entry.model}, "type": object_type})
    if entities:  # FHIR forbids empty arrays
        event["entity"] = entities
    return event


def create_audit_router(access: PatientAccess, public_url: str | None) -> Router:
    """Return the search route. Its links begin with `public_url`, or else with the address that the request came to."""

    @get("/fhir/AuditEvent", sync_to_thread=True, media_type=FHIR_JSON, summary="The audit trail, oldest first")
    def search(
        request: AnyRequest,
        patient: FromQuery[str | None] = None,
        date: FromQuery[list[str] | None] = None,
        after: Annotated[int, QueryParameter(name="_after", ge=0, lt=2**62)] = 0,
        count: Annotated[int, QueryParameter(name="_count", ge=1, le=10_000)] = 1000,
    ) -> dict[str, Any]:
        """Each `date` begins with ge or le."""
        since, until = parse_date_filters(date or ())
        if patient and not patient.isprintable():
            raise WardcastError("A patient's id is plain text.")
        # Reading the trail is itself audited. Flushing puts that, and every queued read, into this answer.
        default_model = access.registry.model_names[0]
        access.audit_writer.record_read(request.auth.name, "GET /fhir/AuditEvent", default_model, [None])
        access.audit_writer.flush()
        with access.registry.store.read() as connection:
            patient_ids = audit.find_patient_ids(connection, patient.removeprefix("Patient/")) if patient else []
            page = audit.read_page(connection, after, count, patient_ids, since, until)

        base_url = public_url or f"{request.url.scheme}://{request.url.netloc}"
        links = [_build_page_link(request, base_url, "self", after)]
        if len(page) == count:
            last_number, _ = page[-1]
            links.append(_build_page_link(request, base_url, "next", last_number))
        bundle: dict[str, Any] = {"resourceType": "Bundle", "type": "searchset", "link": links}
        if page:
            bundle["entry"] = [_build_bundle_entry(base_url, number, entry) for number, entry in page]
        return bundle

    return Router("/", route_handlers=[search], opt=require_any_scope(AccessScope.ADMIN), tags=["Administration"])


def parse_date_filters(filters: Sequence[str]) -> tuple[int, int]:
    """Return the first and last times, in ms since the epoch, that all of a search's `date` parameters allow."""
    since = ALWAYS  # before every real time
    until = NEVER  # after every real time
    for text in filters:
        comparator = text[:2]
        if comparator not in ("ge", "le"):
            raise WardcastError("Write a date as ge2025-03-01 or le2025-03-01T08:00Z.")
        first, last = parse_time_range(text[2:].replace(" ", "+"))  # an offset's unescaped + arrives as a space
        if comparator == "ge":
            since = max(since, first)
        else:
            until = min(until, last)
    return since, until


def _build_page_link(request: AnyRequest, base_url: str, relation: str, after: int) -> dict[str, str]:
    """Return a link to the same search, for the page that follows entry number `after`."""
    filters = [(name, value) for name, value in request.query_params.multi_items() if name != "_after"]
    query = urlencode([*filters, ("_after", after)])
    return {"relation": relation, "url": f"{base_url}/fhir/AuditEvent?{query}"}


def _build_bundle_entry(base_url: str, number: int, entry: AuditEntry) -> dict[str, Any]:
    return {
        "fullUrl": f"{base_url}/fhir/AuditEvent/{number}",
        "resource": build_audit_event(number, entry),
        "search": {"mode": "match"},
    }
