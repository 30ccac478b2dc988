"""The routes that bedside systems poll."""

from typing import Annotated

from litestar import Response, Router, get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, FromQuery, QueryParameter

from wardcast.errors import WardcastError
from wardcast.features.measurements import DisplayedMeasurement, format_measurements
from wardcast.reasoning.subject import find_horizon_column
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import FHIR_JSON
from wardcast.serving.access.patient_access import SINGLE_PATIENT_ROUTE, PatientAccess
from wardcast.serving.risks.ad_hoc_queries import QueryRequest, QueryResponse, answer_patient_query, answer_query
from wardcast.serving.risks.risk_assessment import encode_risk_searchset
from wardcast.serving.risks.risk_service import PatientRisk, require_patient
from wardcast.serving.risks.trajectory import TrajectoryResponse, load_trajectory
from wardcast.serving.risks.worklist import Worklist, WorklistEntry, build_worklist, load_worklist_entry
from wardcast.serving.routes import reasoning
from wardcast.serving.routes.etags import respond_with_etag
from wardcast.store.records import patient_records

_BY_IDENTIFIER = ("patient.identifier", "patient:identifier", "subject.identifier", "subject:identifier")


def create_risk_router(boards: PatientAccess) -> Router:
    @get("/patients", sync_to_thread=True, summary="Find a patient by ?identifier=system|value")
    def search(request: AnyRequest, identifier: FromQuery[str]) -> WorklistEntry:
        return load_worklist_entry(*boards.get_patient(request, boards.patient_id_for_identifier(identifier)))

    @get("/patients/{patient:str}", sync_to_thread=True, summary="A patient's risk, name, bed and alerts")
    def one(request: AnyRequest, patient: FromPath[str]) -> WorklistEntry:
        return load_worklist_entry(*boards.get_patient(request, patient))

    @get("/patients/{patient:str}/risk", sync_to_thread=True, summary="A patient's current risk")
    def risk(request: AnyRequest, patient: FromPath[str]) -> PatientRisk:
        board, patient, own = boards.get_patient(request, patient)
        return board.build_response(patient, own)

    @get("/patients/{patient:str}/facts", sync_to_thread=True, summary="The latest value of each measurement")
    def facts(request: AnyRequest, patient: FromPath[str]) -> dict[str, DisplayedMeasurement]:
        board, patient, _ = boards.get_patient(request, patient)
        with board.store.read() as connection:
            return dict(
                format_measurements(
                    board.stored_model.model.spec,
                    patient_records.load_direct_facts(connection, board.stored_model.id, patient),
                )
            )

    @get("/patients/{patient:str}/trajectory", sync_to_thread=True, summary="The course so far, with its forecast")
    def trajectory(request: AnyRequest, patient: FromPath[str]) -> TrajectoryResponse:
        return require_patient(load_trajectory(*boards.get_patient(request, patient)[:2]))

    @get(
        "/worklist",
        opt=require_any_scope(AccessScope.READ),
        sync_to_thread=True,
        summary="The patients in care, by risk",
        responses={200: ResponseSpec(Worklist, generate_examples=False)},
    )
    def ranked(
        request: AnyRequest,
        unit: FromQuery[str | None] = None,
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        limit: Annotated[int | None, QueryParameter(ge=1)] = None,
        detail: FromQuery[bool] = False,
    ) -> Response[bytes]:
        """Ranks by the first risk that matches `outcome` and `horizon`. Patients with no risk to show come last."""
        board = boards.service_for_request(request)
        found = build_worklist(
            board, find_horizon_column(board.stored_model.model, outcome, horizon), unit, limit, detail=detail
        )
        boards.audit_read(request, board, [own.patient for own in found.patients])
        return respond_with_etag(request, found)

    @get("/fhir/RiskAssessment", sync_to_thread=True, media_type=FHIR_JSON, summary="The risk as a FHIR searchset")
    def assessment(request: AnyRequest, patient: FromQuery[str | None] = None) -> Response[bytes]:
        """Name the patient by `patient`, or by `patient.identifier=system|value`."""
        names = [
            boards.patient_id_for_identifier(request.query_params[key])
            for key in _BY_IDENTIFIER
            if key in request.query_params
        ]
        if len(names := names + ([patient.rpartition("/")[2]] if patient else [])) != 1:
            raise WardcastError("Name one patient, as patient=ID or patient.identifier=system|value.")
        found = boards.find_patient(request, names[0])
        risk = found[0].build_response(*found[1:]) if found else None
        return Response(encode_risk_searchset(risk, boards.naming_rules), media_type=FHIR_JSON)

    @post(
        "/query",
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN),
        status_code=200,
        sync_to_thread=True,
        request_max_body_size=2**20,
        summary="An ad hoc query",
    )
    def query(request: AnyRequest, data: QueryRequest) -> QueryResponse:
        """Gives each target's posterior under the newest model version. `evidence` gives nodes' states by name."""
        if not data.targets and data.rank != "most_probable":
            raise WardcastError("Name a node under targets.")
        if data.patient is None:
            return answer_query(boards.service_for_request(request), data)
        return answer_patient_query(*boards.get_patient(request, data.patient), data)

    handlers = [
        search,
        one,
        risk,
        facts,
        trajectory,
        ranked,
        assessment,
        query,
        *reasoning.create_reasoning_handlers(boards),
    ]
    return Router("/", route_handlers=handlers, opt=SINGLE_PATIENT_ROUTE, tags=["Risks"])
