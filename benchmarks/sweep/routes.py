"""The routes' cases. A size says which store is served: the one that grows in `beds`, or in `days`."""

from benchmarks.sweep.cases import SAME_JOB, RouteCase
from benchmarks.sweep.inputs import PATIENT_ID, SCALE


def route(
    name: str, size: str, job_growth: int, query: str = "", body: object = None, *, once: bool = False
) -> RouteCase:
    """Return the case of a request. `once` is for one whose repeats are cached, or have nothing left to do."""
    path = name.split()[1].format(patient=PATIENT_ID, service="icu-sepsis")
    return RouteCase(name, size, job_growth, path + query, body, is_repeatable=not once)


_HOOK = {"hook": "patient-view", "hookInstance": "1", "context": {"patientId": PATIENT_ID}}
_PATIENT = {"resourceType": "Patient", "id": "sim-new", "birthDate": "1950-01-01"}
_ONE_PATIENT = ["", "/risk", "/facts", "/alerts", "/overview", "/curves", "/explanation", "/next-tests"]
_ONE_PATIENT += ["/sensitivity", "/tornado.svg"]

CASES = [
    # The patient has been in care for as many days as the store holds.
    *(
        route(f"GET /patients/{{patient}}{ending}", size, SAME_JOB)
        for ending in _ONE_PATIENT
        for size in ("beds", "days")
    ),
    route("GET /patients/{patient}/trajectory", "days", SCALE),
    route("POST /patients/{patient}/what-if", "days", SAME_JOB, body={"findings": {"lactate": 5}}),
    route("GET /fhir/RiskAssessment", "beds", SAME_JOB, f"?patient={PATIENT_ID}"),
    route("POST /cds-services/{service}", "beds", SAME_JOB, body=_HOOK),
    route("POST /query", "beds", SAME_JOB, body={"targets": ["circulation"]}, once=True),
    route("POST /fhir", "beds", SAME_JOB, body=_PATIENT, once=True),
    route("GET /ward", "beds", SCALE),
    route("GET /ward", "days", SAME_JOB),
    route("GET /worklist", "beds", SCALE, "?detail=true"),
    route("GET /worklist", "days", SAME_JOB),
    route("GET /alerts", "beds", SCALE),
    route("GET /alerts/changes", "beds", SCALE),
    route("GET /fhir/AuditEvent", "beds", SCALE),
    route("GET /feeds", "beds", SCALE),
    route("GET /feeds/overview", "beds", SCALE, once=True),
    route("GET /feeds/overview", "days", SAME_JOB),
    route("GET /dead-letters", "beds", SCALE),
    route("GET /metrics", "beds", SCALE),
    route("GET /metrics", "days", SAME_JOB),
    route("GET /model", "days", SAME_JOB),
    route("GET /models", "days", SAME_JOB),
    route("GET /model/card", "days", SAME_JOB),
    route("GET /model/networks", "days", SAME_JOB, once=True),
    route("GET /model/effects", "days", SAME_JOB, once=True),
    route("GET /model/learned", "days", SAME_JOB, once=True),
    route("GET /model/diff", "days", SAME_JOB, "?before=1&after=2", once=True),
    route("GET /model/versions", "days", SCALE),
    route("GET /model/trust", "days", SAME_JOB),
    route("GET /lessons", "days", SAME_JOB),
    route("GET /drift", "days", SAME_JOB),
    route("GET /decisions", "days", SCALE),
    # These change the store, so they come last.
    route("POST /dead-letters/resend", "beds", SCALE, body={}, once=True),
    route("POST /model/alerts", "beds", SCALE, body={"on": False}, once=True),
    route("POST /model/rollback", "days", SCALE, body={"version": 1}, once=True),
    route("POST /patients/{patient}/erase", "beds", SCALE, once=True),
]

REASONS_FOR_NO_CASE = {
    "Its answer is fixed": [
        *("GET /", "GET /pages/patient/{patient}", "GET /pages/model", "GET /pages/model/card", "GET /pages/feeds"),
        *("GET /pages/model/explore", "GET /health", "GET /ready", "GET /openapi.json", "GET /fhir/metadata"),
        "GET /cds-services",
    ],
    "It reads or changes one row, found by its key": [
        *("GET /sign-in", "POST /sign-in", "GET /sign-in/provider", "GET /sign-in/return", "POST /sign-out"),
        *("GET /patients", "GET /alerts/{alert}", "POST /alerts/{alert}/acknowledge", "POST /alerts/{alert}/snooze"),
        *("POST /alerts/{alert}/dismiss", "POST /alerts/{alert}/reopen", "POST /cds-services/{service}/feedback"),
        *("POST /dead-letters/{letter}/resend", "POST /alertmanager", "POST /model/reject"),
    ],
    "It takes one event, as `POST /fhir` does": [
        *("POST /fhir/{kind}", "PUT /fhir/{kind}", "PUT /fhir/{kind}/{own_id}", "DELETE /fhir/{kind}/{own_id}"),
    ],
    "It does for one patient what the command `plans` or `rank-therapies` does for many": [
        *("POST /patients/{patient}/plans", "POST /patients/{patient}/therapies"),
    ],
    "It is as the command of its name": ["POST /lessons/release", "POST /lessons/discard", "POST /model/promote"],
}
