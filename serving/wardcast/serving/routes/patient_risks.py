"""The routes that give risks: for one patient, for the ward, as FHIR, and for an ad hoc query.

Handlers only check access and pass arguments on; the `risks` package builds the answers. Most polls of
`/patients/{patient}/risk` never get here, because `fast_poll` answers them first.
"""

from typing import Annotated

from litestar import Response, Router, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, FromQuery, QueryParameter

from wardcast.errors import WardcastError
from wardcast.features.measurements import DisplayedMeasurement, format_measurements
from wardcast.reasoning.subject import find_horizon_column
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.conditional_get import respond_with_etag
from wardcast.service.web.error_responses import FHIR_JSON
from wardcast.serving.access.patient_access import SINGLE_PATIENT_ROUTE, PatientAccess
from wardcast.serving.risks.ad_hoc_queries import QueryRequest, QueryResponse, answer_patient_query, answer_query
from wardcast.serving.risks.risk_assessment import encode_risk_searchset
from wardcast.serving.risks.risk_service import PatientRisk, require_patient
from wardcast.serving.risks.trajectory import TrajectoryResponse, load_trajectory
from wardcast.serving.risks.worklist import Worklist, WorklistEntry, build_worklist, load_worklist_entry
from wardcast.serving.routes import reasoning
from wardcast.store.records import recent_facts

_IDENTIFIER_PARAMETERS = ("patient.identifier", "patient:identifier", "subject.identifier", "subject:identifier")
"""The ways in which a FHIR search can name a patient by identifier."""
_MAX_QUERY_BYTES = 2**20


def create_risk_router(access: PatientAccess) -> Router:
    """Return these routes and those of `reasoning`. A token for one patient may use any that sets no other scopes."""
    handlers = [
        *_create_patient_handlers(access),
        _create_worklist_handler(access),
        _create_risk_assessment_handler(access),
        _create_query_handler(access),
        *reasoning.create_reasoning_handlers(access),
    ]
    return Router("/", route_handlers=handlers, opt=SINGLE_PATIENT_ROUTE, tags=["Risks"])


def _create_patient_handlers(access: PatientAccess) -> list[HTTPRouteHandler]:
    @get("/patients", sync_to_thread=True, summary="Find a patient by ?identifier=system|value")
    def find_by_identifier(request: AnyRequest, identifier: FromQuery[str]) -> WorklistEntry:
        service, patient_id, risk = access.get_patient(request, access.patient_id_for_identifier(identifier))
        return load_worklist_entry(service, patient_id, risk)

    @get("/patients/{patient:str}", sync_to_thread=True, summary="A patient's risk, name, bed and alerts")
    def get_patient(request: AnyRequest, patient: FromPath[str]) -> WorklistEntry:
        service, patient_id, risk = access.get_patient(request, patient)
        return load_worklist_entry(service, patient_id, risk)

    @get("/patients/{patient:str}/risk", sync_to_thread=True, summary="A patient's current risk")
    def get_risk(request: AnyRequest, patient: FromPath[str]) -> PatientRisk:
        service, patient_id, risk = access.get_patient(request, patient)
        return service.build_response(patient_id, risk)

    @get("/patients/{patient:str}/facts", sync_to_thread=True, summary="The latest value of each measurement")
    def get_facts(request: AnyRequest, patient: FromPath[str]) -> dict[str, DisplayedMeasurement]:
        service, patient_id, _ = access.get_patient(request, patient)
        model = service.stored_model.model
        with service.store.read() as connection:
            facts = recent_facts.load_latest_facts(connection, service.stored_model.id, model.layout, patient_id)
        return dict(format_measurements(model.spec, facts.select_first_and_last()))

    @get("/patients/{patient:str}/trajectory", sync_to_thread=True, summary="The course so far, with its forecast")
    def get_trajectory(request: AnyRequest, patient: FromPath[str]) -> TrajectoryResponse:
        service, patient_id, _ = access.get_patient(request, patient)
        return require_patient(load_trajectory(service, patient_id))

    return [find_by_identifier, get_patient, get_risk, get_facts, get_trajectory]


def _create_worklist_handler(access: PatientAccess) -> HTTPRouteHandler:
    @get(
        "/worklist",
        opt=require_any_scope(AccessScope.READ),
        sync_to_thread=True,
        summary="The patients in care, by risk",
        responses={200: ResponseSpec(Worklist, generate_examples=False)},
    )
    def get_worklist(
        request: AnyRequest,
        unit: FromQuery[str | None] = None,
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        limit: Annotated[int | None, QueryParameter(ge=1)] = None,
        detail: FromQuery[bool] = False,
    ) -> Response[bytes]:
        """Rank by the first risk that matches `outcome` and `horizon`. Patients with no risk to show come last."""
        service = access.service_for_request(request)
        column = find_horizon_column(service.stored_model.model, outcome, horizon)
        worklist = build_worklist(service, column, unit, limit, detail=detail)
        access.audit_read(request, service, [entry.patient for entry in worklist.patients])
        return respond_with_etag(request, worklist)

    return get_worklist


def _create_risk_assessment_handler(access: PatientAccess) -> HTTPRouteHandler:
    @get("/fhir/RiskAssessment", sync_to_thread=True, media_type=FHIR_JSON, summary="The risk as a FHIR searchset")
    def search_assessments(request: AnyRequest, patient: FromQuery[str | None] = None) -> Response[bytes]:
        """Name the patient by `patient`, or by `patient.identifier=system|value`."""
        requested_ids = [
            access.patient_id_for_identifier(request.query_params[parameter])
            for parameter in _IDENTIFIER_PARAMETERS
            if parameter in request.query_params
        ]
        if patient:
            requested_ids.append(patient.rpartition("/")[2])  # it may be an id, Patient/ID or a full URL
        if len(requested_ids) != 1:
            raise WardcastError("Name one patient, as patient=ID or patient.identifier=system|value.")
        match = access.find_patient(request, requested_ids[0])
        patient_risk = match.service.build_response(match.patient_id, match.risk) if match else None
        return Response(encode_risk_searchset(patient_risk, access.naming_rules), media_type=FHIR_JSON)

    return search_assessments


def _create_query_handler(access: PatientAccess) -> HTTPRouteHandler:
    @post(
        "/query",
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN),
        status_code=200,
        sync_to_thread=True,
        request_max_body_size=_MAX_QUERY_BYTES,
        summary="An ad hoc query",
    )
    def run_query(request: AnyRequest, data: QueryRequest) -> QueryResponse:
        """Give each target's posterior under the newest model version. `evidence` gives nodes' states by name."""
        if not data.targets and data.rank != "most_probable":
            raise WardcastError("Name a node under targets.")
        if data.patient is None:
            return answer_query(access.service_for_request(request), data)
        service, patient_id, risk = access.get_patient(request, data.patient)
        return answer_patient_query(service, patient_id, risk, data)

    return run_query
