"""The routes that ask why, what if and what next about a live patient."""

from typing import Annotated

import numpy as np
from litestar import Response, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct, structs

from wardcast.bayes.drawing import tornado_svg
from wardcast.bayes.explanation import FindingChange
from wardcast.bayes.importance import Importance
from wardcast.bayes.information import InformationValue
from wardcast.bayes.sensitivity import Tornado
from wardcast.errors import WardcastError
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import SliceRun
from wardcast.reasoning import explanation, information, sensitivity
from wardcast.reasoning.curves import RiskCurve, compute_risk_curves
from wardcast.reasoning.subject import Subject, find_horizon_column
from wardcast.reasoning.treatments import check_treatments, treatment_assumption
from wardcast.reasoning.what_if import WhatIfResult, what_if
from wardcast.records.times import format_duration, format_instant
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.risks.live_patient import LivePatient, load_live_patient
from wardcast.serving.risks.risk_service import PatientRisk
from wardcast.store.records import patient_records, slices

ValuesByVariable = Annotated[dict[str, float | str | dict[str, float]], Meta(max_length=1000)]


class EarlierSliceComparison(Struct):
    """`probability` is that slice's risk under today's version, so that only findings differ."""

    slice: int
    time: str
    probability: float
    changes: list[FindingChange]


class ExplanationResponse(PatientRisk):
    explanation: explanation.RiskExplanation | None
    since: EarlierSliceComparison | None


class NextTestsResponse(PatientRisk):
    tests: list[InformationValue] | None


class SensitivityResponse(PatientRisk):
    tornado: Tornado | None
    importance: list[Importance] | None


class CurvesResponse(PatientRisk):
    curves: list[RiskCurve] | None
    causal: bool  # whether the differences between therapies are their effects
    assumption: str


class WhatIfResponse(PatientRisk):
    what_if: WhatIfResult | None


class WhatIfRequest(Struct, forbid_unknown_fields=True):
    findings: ValuesByVariable = {}
    do: ValuesByVariable = {}
    counterfactual: bool = False
    outcome: str | None = None
    horizon: str | None = None


def _since(one: LivePatient, subject: Subject, number: int | None) -> EarlierSliceComparison | None:
    board, model, current = one.risk_service, subject.model, one.slice_number
    wanted = (
        max(0, current - max(1, subject.predictor.interval.until // model.layout.step)) if number is None else number
    )
    time = one.episode_start + wanted * model.layout.step
    with board.store.read() as connection:
        found = (
            slices.find_at(connection, board.stored_model.id, one.patient_risk.patient, time)
            if wanted < current
            else None
        )
    if not (found and found.findings):
        if number is None:
            return None
        raise WardcastError(f"This episode has no closed slice {number}. Its trajectory lists those it has.")
    findings = np.frombuffer(found.findings, np.int8)
    maybe_unknown = (
        tuple(model.layout.watched_variables) if found.unmasked_findings else ()
    )  # an outage withheld some of them
    earlier = Subject(
        subject.version,
        subject.horizon_column,
        findings,
        float(wanted),
        found.soft_evidence,
        maybe_unknown,
        np.frombuffer(found.values) if found.values else None,
    )
    return EarlierSliceComparison(
        wanted,
        format_instant(time),
        float(earlier.predict_risks(earlier.build_feature_batch())[0]),
        explanation.changes(subject, earlier),
    )


def _costs(texts: list[str]) -> dict[str, float]:
    try:
        return {name: float(cost) for name, _, cost in (text.rpartition(":") for text in texts)}
    except ValueError:
        raise WardcastError("Write each cost as VARIABLE:NUMBER.") from None


def create_reasoning_handlers(boards: PatientAccess) -> list[HTTPRouteHandler]:
    """Each answer holds the risk. What it adds is null unless the status is `ok`."""

    def asked(request: AnyRequest, patient: str, outcome: str | None, horizon: str | None) -> LivePatient:
        return load_live_patient(*boards.get_patient(request, patient), outcome, horizon)

    @get("/patients/{patient:str}/explanation", sync_to_thread=True, summary="Why the risk is what it is")
    def explained(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        since: Annotated[int | None, QueryParameter(ge=0, le=10**6)] = None,
    ) -> ExplanationResponse:
        """`since` is the number of the slice to compare with: by default, one first horizon ago."""
        one = asked(request, patient, outcome, horizon)
        why, change = (
            (explanation.explain(one.subject), _since(one, one.subject, since)) if one.subject else (None, None)
        )
        return ExplanationResponse(**structs.asdict(one.patient_risk), explanation=why, since=change)

    @get("/patients/{patient:str}/next-tests", sync_to_thread=True, summary="What to measure next")
    def next_tests(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        threshold: FromQuery[float | None] = None,
        cost: FromQuery[list[str] | None] = None,
    ) -> NextTestsResponse:
        """Each `cost` is VARIABLE:NUMBER, in true positives."""
        one, costs = asked(request, patient, outcome, horizon), _costs(cost or [])
        return NextTestsResponse(
            **structs.asdict(one.patient_risk),
            tests=information.rank_next_tests(one.subject, costs, threshold) if one.subject else None,
        )

    @get("/patients/{patient:str}/sensitivity", sync_to_thread=True, summary="What the risk depends on")
    def sensitive(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        spread: FromQuery[float] = 0.1,
    ) -> SensitivityResponse:
        _, answer, subject, *_ = asked(request, patient, outcome, horizon)
        found = (sensitivity.tornado(subject, spread), sensitivity.importance(subject)) if subject else (None, None)
        return SensitivityResponse(**structs.asdict(answer), tornado=found[0], importance=found[1])

    @get(
        "/patients/{patient:str}/tornado.svg",
        sync_to_thread=True,
        media_type="image/svg+xml",
        summary="Its tornado plot",
    )
    def plot(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
        spread: FromQuery[float] = 0.1,
    ) -> Response[str]:
        subject = asked(request, patient, outcome, horizon).require_subject()
        return Response(tornado_svg(sensitivity.tornado(subject, spread)), media_type="image/svg+xml")

    @post(
        "/patients/{patient:str}/what-if",
        status_code=200,
        sync_to_thread=True,
        request_max_body_size=2**20,
        summary="The risk with other findings or treatments",
    )
    def supposed(request: AnyRequest, patient: FromPath[str], data: WhatIfRequest) -> WhatIfResponse:
        one, found = asked(request, patient, data.outcome, data.horizon), None
        board, model, own = one.risk_service, one.risk_service.stored_model.model, one.risk_service.stored_model.id
        check_treatments(model, data.do)
        if one.subject:
            with board.store.read() as connection:
                name = one.patient_risk.patient
                facts = [
                    *patient_records.load_direct_facts(connection, own, name),
                    *patient_records.load_derived_record(connection, own, model.spec, name).facts,
                ]
            run = SliceRun(
                facts_to_array(model.layout, facts),
                one.episode_start,
                range(one.slice_number, one.slice_number),
                one.as_of,
            )
            found = what_if(one.subject, data.findings, data.do, counterfactual=data.counterfactual, run=run)
        return WhatIfResponse(**structs.asdict(one.patient_risk), what_if=found)

    @get("/patients/{patient:str}/curves", sync_to_thread=True, summary="The risk by each step, and by therapy")
    def by_therapy(
        request: AnyRequest,
        patient: FromPath[str],
        outcome: FromQuery[str | None] = None,
        horizon: FromQuery[str | None] = None,
    ) -> CurvesResponse:
        """By default it runs to the outcome's last horizon."""
        model = boards.service_for_request(request).stored_model.model
        name = model.horizons[find_horizon_column(model, outcome)][0]
        _, answer, subject, *_ = asked(
            request, patient, name, horizon or format_duration(model.spec.outcomes[name].horizons[-1])
        )
        return CurvesResponse(
            **structs.asdict(answer),
            curves=compute_risk_curves(subject) if subject else None,
            causal=model.spec.causal,
            assumption=treatment_assumption(model),
        )

    return [by_therapy, explained, next_tests, sensitive, plot, supposed]
