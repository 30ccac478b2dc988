"""The routes that reason about a live patient: why their risk is what it is, what if, and what to measure next.

Each handler loads the patient through `risks.live_patient` and hands the question to `wardcast.reasoning`. Each JSON
answer is the patient's ordinary risk plus a field or two, which are null if there is no probability to reason from.

A *finding* is one of the model's inputs as it was observed, and a *slice* is one time step of the patient's stay. A
`Subject` is one patient's inputs under one model version.
"""

from functools import partial
from typing import Annotated

from litestar import Response, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct, structs

from wardcast.bayes.drawing import tornado_svg
from wardcast.bayes.importance import Importance
from wardcast.bayes.information import InformationValue
from wardcast.bayes.sensitivity import Tornado
from wardcast.bayes.sequences.plans import NATURAL
from wardcast.errors import WardcastError
from wardcast.reasoning import explanation, information, sensitivity
from wardcast.reasoning.curves import RiskCurve, curves
from wardcast.reasoning.plans.question import pose_plan_question
from wardcast.reasoning.plans.results import PlanComparison
from wardcast.reasoning.subject import find_horizon_column
from wardcast.reasoning.therapy_choice.preferences import Preferences, check_causal, pose_question
from wardcast.reasoning.therapy_choice.ranking import TherapyRanking, rank_therapies
from wardcast.reasoning.treatments import check_treatments, treatment_assumption
from wardcast.reasoning.what_if import WhatIfResult, what_if
from wardcast.records.horizons import format_horizon
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.risks.live_explanation import (
    EarlierSliceComparison,
    compare_with_earlier_slice,
    explain_with_quotes,
    load_current_slice_run,
)
from wardcast.serving.risks.live_patient import LivePatient, load_live_patient
from wardcast.serving.risks.risk_service import PatientRisk
from wardcast.versions.version import ModelVersion

ValuesByVariable = Annotated[dict[str, float | str | dict[str, float]], Meta(max_length=1000)]
"""For each variable: a number, a category, or a probability for each category."""

_DEFAULT_SPREAD = 0.1
"""How far a sensitivity analysis moves each parameter up and down, relative to its size."""
_SVG = "image/svg+xml"

_post_question = partial(post, status_code=200, sync_to_thread=True, request_max_body_size=2**20)
"""Makes the handler of a question that is sent as a body, and changes nothing."""


class ExplanationResponse(PatientRisk):
    """The risk, with what each finding contributes to it and what has changed lately."""

    explanation: explanation.RiskExplanation | None
    since: EarlierSliceComparison | None


class NextTestsResponse(PatientRisk):
    """The risk, with the measurements that could be taken next, ranked by their value of information."""

    tests: list[InformationValue] | None


class SensitivityResponse(PatientRisk):
    """The risk, with the parameters (`tornado`) and the inputs (`importance`) that it depends on most."""

    tornado: Tornado | None
    importance: list[Importance] | None


class CurvesResponse(PatientRisk):
    """The risk, with its growth over time under the recorded therapy and under each alternative."""

    curves: list[RiskCurve] | None
    causal: bool  # whether the differences between therapies are their effects
    assumption: str


class WhatIfResponse(PatientRisk):
    """The risk, with what it would be under other findings or treatments."""

    what_if: WhatIfResult | None


class WhatIfRequest(Struct, forbid_unknown_fields=True):
    """The values to try: `findings` as if they had been observed, and treatments to set under `do`."""

    findings: ValuesByVariable = {}
    do: ValuesByVariable = {}
    counterfactual: bool = False
    outcome: str | None = None
    horizon: str | None = None


class TherapiesResponse(PatientRisk):
    """The risk, with the therapies ranked by the patient's preferences."""

    ranking: TherapyRanking | None


class TherapiesRequest(Struct, forbid_unknown_fields=True):
    """A patient's preferences: the `worth` of time after each outcome, and the `burden` of each treatment's states."""

    worth: dict[str, float] = {}
    burden: dict[str, dict[str, str]] = {}
    discount: float = 0.0
    horizon: str | None = None


class PlansResponse(PatientRisk):
    """The risk, with its growth over time under the natural course and under each plan of treatment."""

    plans: PlanComparison | None


class PlansRequest(Struct, forbid_unknown_fields=True):
    """Plans such as "drug=A for 2 steps, then drug=B", and the one that their differences are from."""

    plans: list[str] = []
    versus: str = NATURAL
    outcome: str | None = None
    horizon: str | None = None


def create_reasoning_handlers(access: PatientAccess) -> list[HTTPRouteHandler]:
    """Return the handlers, for `patient_risks` to put in its router."""
    return [
        _create_curves_handler(access),
        *_create_explanation_handlers(access),
        *_create_sensitivity_handlers(access),
        _create_what_if_handler(access),
        _create_plans_handler(access),
        _create_therapies_handler(access),
    ]


def _create_curves_handler(access: PatientAccess) -> HTTPRouteHandler:
    @get("/patients/{patient:str}/curves", sync_to_thread=True, summary="The risk by each step, and by therapy")
    def get_curves(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
    ) -> CurvesResponse:
        """By default it runs to the outcome's last horizon."""
        model = access.service_for_request(request).stored_model.model
        outcome_name, _ = model.horizons[find_horizon_column(model, outcome)]
        horizon = horizon or format_horizon(model.spec.outcomes[outcome_name].horizons[-1])
        live = _load_patient(access, request, patient, outcome_name, horizon)
        return CurvesResponse(
            **structs.asdict(live.patient_risk),
            curves=curves(live.subject) if live.subject else None,
            causal=model.spec.causal,
            assumption=treatment_assumption(model),
        )

    return get_curves


def _create_explanation_handlers(access: PatientAccess) -> list[HTTPRouteHandler]:
    @get("/patients/{patient:str}/explanation", sync_to_thread=True, summary="Why the risk is what it is")
    def get_explanation(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        since: Annotated[int | None, QueryParameter(ge=0, le=10**6)] = None,
    ) -> ExplanationResponse:
        """`since` is the number of the slice to compare with: by default, one first horizon ago."""
        live = _load_patient(access, request, patient, outcome, horizon)
        return ExplanationResponse(
            **structs.asdict(live.patient_risk),
            explanation=explain_with_quotes(live, live.subject) if live.subject else None,
            since=compare_with_earlier_slice(live, live.subject, since) if live.subject else None,
        )

    @get("/patients/{patient:str}/next-tests", sync_to_thread=True, summary="What to measure next")
    def get_next_tests(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        threshold: FromQuery[float | None] = None,
        cost: FromQuery[list[str] | None] = None,
    ) -> NextTestsResponse:
        """Each `cost` is VARIABLE:NUMBER, in true positives."""
        live = _load_patient(access, request, patient, outcome, horizon)
        costs = _parse_costs(cost or [])
        tests = information.next_tests(live.subject, costs, threshold) if live.subject else None
        return NextTestsResponse(**structs.asdict(live.patient_risk), tests=tests)

    return [get_explanation, get_next_tests]


def _create_sensitivity_handlers(access: PatientAccess) -> list[HTTPRouteHandler]:
    @get("/patients/{patient:str}/sensitivity", sync_to_thread=True, summary="What the risk depends on")
    def get_sensitivity(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        spread: FromQuery[float] = _DEFAULT_SPREAD,
    ) -> SensitivityResponse:
        live = _load_patient(access, request, patient, outcome, horizon)
        return SensitivityResponse(
            **structs.asdict(live.patient_risk),
            tornado=sensitivity.tornado(live.subject, spread) if live.subject else None,
            importance=sensitivity.importance(live.subject) if live.subject else None,
        )

    @get("/patients/{patient:str}/tornado.svg", sync_to_thread=True, media_type=_SVG, summary="Its tornado plot")
    def get_tornado_plot(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        spread: FromQuery[float] = _DEFAULT_SPREAD,
    ) -> Response[str]:
        subject = _load_patient(access, request, patient, outcome, horizon).require_subject()
        return Response(tornado_svg(sensitivity.tornado(subject, spread)), media_type=_SVG)

    return [get_sensitivity, get_tornado_plot]


def _create_what_if_handler(access: PatientAccess) -> HTTPRouteHandler:
    @_post_question("/patients/{patient:str}/what-if", summary="The risk with other findings or treatments")
    def run_what_if(request: AnyRequest, patient: FromPath[str], data: WhatIfRequest) -> WhatIfResponse:
        live = _load_patient(access, request, patient, data.outcome, data.horizon)
        check_treatments(live.risk_service.stored_model.model, data.do)  # even for a patient who has no risk
        result = None
        if live.subject:
            run = load_current_slice_run(live)
            result = what_if(live.subject, data.findings, data.do, looking_back=data.counterfactual, run=run)
        return WhatIfResponse(**structs.asdict(live.patient_risk), what_if=result)

    return run_what_if


def _create_therapies_handler(access: PatientAccess) -> HTTPRouteHandler:
    @_post_question("/patients/{patient:str}/therapies", summary="Therapies ranked by the patient's preferences")
    def rank_patient_therapies(
        request: AnyRequest, patient: FromPath[str], data: TherapiesRequest
    ) -> TherapiesResponse:
        """Only a causal model answers. There is no ranking for a patient who has had any of its outcomes."""
        live = _load_patient(access, request, patient, None, None)
        check_causal(live.risk_service.stored_model.model)  # even for a patient who has no risk
        ranking = None
        if live.subject and all(risk.probability is not None for risk in live.patient_risk.risks):
            question = pose_question(live.subject.version, Preferences(**structs.asdict(data)))
            ranking = rank_therapies(live.subject, question)
        return TherapiesResponse(**structs.asdict(live.patient_risk), ranking=ranking)

    return rank_patient_therapies


def _create_plans_handler(access: PatientAccess) -> HTTPRouteHandler:
    @_post_question("/patients/{patient:str}/plans", summary="The risk over time under plans of treatment")
    def compare_plans(request: AnyRequest, patient: FromPath[str], data: PlansRequest) -> PlansResponse:
        """By default it covers every outcome that the patient has not had, each to its last horizon."""
        live = _load_patient(access, request, patient, data.outcome, data.horizon)
        # A plan that the model cannot judge is refused even for a patient who has no risk.
        version = (
            live.subject.version if live.subject else ModelVersion.from_priors(live.risk_service.stored_model.model)
        )
        question = pose_plan_question(version, data.plans, data.versus, data.outcome, data.horizon)
        comparison = None
        if live.subject:
            had_outcomes = {risk.outcome for risk in live.patient_risk.risks if risk.probability is None}
            comparison = question.answer(live.subject.build_feature_batch(), had_outcomes)
        return PlansResponse(**structs.asdict(live.patient_risk), plans=comparison)

    return compare_plans


def _load_patient(
    access: PatientAccess, request: AnyRequest, requested_id: str, outcome: str | None, horizon: str | None
) -> LivePatient:
    """Check and audit the caller's access to a patient, and prepare them for questions about one risk."""
    service, patient_id, risk = access.get_patient(request, requested_id)
    return load_live_patient(service, patient_id, risk, outcome, horizon)


def _parse_costs(texts: list[str]) -> dict[str, float]:
    """Read `cost` parameters, such as "lactate:0.01", into a cost for each variable."""
    costs = {}
    for text in texts:
        variable, _, number = text.rpartition(":")
        try:
            costs[variable] = float(number)
        except ValueError:
            raise WardcastError("Write each cost as VARIABLE:NUMBER.") from None
    return costs
