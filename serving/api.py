"""The routes that bedside systems poll."""

from collections.abc import Callable
from typing import Annotated, Any

from litestar import Response, Router, get, post
from litestar.exceptions import ServiceUnavailableException, ValidationException
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Struct

from serving import questions
from serving.board import PatientRisk, known
from serving.boards import Boards
from serving.queries import Answer, Query, answer
from serving.risk_assessment import searchset
from serving.trajectory import Trajectory, trajectory_of
from wardcast.errors import WardcastError
from wardcast.model.facts import Measurement, measurements
from wardcast.reasoning.subject import horizon_column
from wardcast.service.http import FHIR_JSON, AnyRequest, error_response
from wardcast.store import charts


class Worklist(Struct):
    """While `behind`, patients who were admitted lately may be absent."""

    model: str
    behind: bool
    in_care: int
    patients: list[PatientRisk]


def _refusal(request: AnyRequest, error: WardcastError) -> Response[Any]:
    return error_response(request, ValidationException(str(error)))


def routes(boards: Boards, store_answers: Callable[[], bool] = lambda: True) -> Router:
    async def check(request: AnyRequest) -> None:
        if not store_answers():  # a store that hangs would hang the request too
            raise ServiceUnavailableException("The store is not answering. Try again.")

    @get("/patients/{patient:str}/risk", sync_to_thread=True, summary="A patient's current risk")
    def risk(request: AnyRequest, patient: FromPath[str]) -> PatientRisk:
        board = boards.of(request)
        return board.answer(*known(board.identify(patient)))

    @get("/patients/{patient:str}/facts", sync_to_thread=True, summary="The latest value of each measurement")
    def facts(request: AnyRequest, patient: FromPath[str]) -> dict[str, Measurement]:
        board = boards.of(request)
        patient, _ = known(board.identify(patient))
        with board.store.read() as connection:
            return dict(measurements(board.stored.model.spec, charts.stated(connection, board.stored.id, patient)))

    @get(
        "/patients/{patient:str}/trajectory",
        sync_to_thread=True,
        summary="The course so far, with its forecast",
    )
    def trajectory(request: AnyRequest, patient: FromPath[str]) -> Trajectory:
        board = boards.of(request)
        return known(trajectory_of(board, known(board.identify(patient))[0]))

    @get("/worklist", sync_to_thread=True, summary="The patients in care, by risk")
    def worklist(
        request: AnyRequest,
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        limit: Annotated[int | None, QueryParameter(ge=1)] = None,
    ) -> Worklist:
        """Ranks by the first risk that matches `outcome` and `horizon`. Patients with no risk to show come last."""
        model = (board := boards.of(request)).stored.model
        ranked = board.worklist(horizon_column(model, outcome, horizon))
        return Worklist(model.name, board.is_behind(), len(ranked), ranked[:limit])

    @get(
        "/fhir/RiskAssessment",
        sync_to_thread=True,
        media_type=FHIR_JSON,
        summary="The risk as a FHIR searchset",
    )
    def assessment(request: AnyRequest, patient: FromQuery[str]) -> Response[bytes]:
        board = boards.of(request)
        found = board.identify(patient.rpartition("/")[2])
        return Response(searchset(board.answer(*found) if found else None), media_type=FHIR_JSON)

    @post("/query", status_code=200, sync_to_thread=True, request_max_body_size=2**20, summary="An ad hoc query")
    def query(request: AnyRequest, data: Query) -> Answer:
        """Gives each target's posterior under the newest model version. `evidence` gives nodes' states by name."""
        return answer(boards.of(request), data)

    handlers = [risk, facts, trajectory, worklist, assessment, query, *questions.handlers(boards)]
    return Router(
        "/", route_handlers=handlers, tags=["Risks"], before_request=check, exception_handlers={WardcastError: _refusal}
    )
