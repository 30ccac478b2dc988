"""A patient's course so far, with its forecast."""

import numpy as np
from msgspec import Struct, structs

from wardcast.features.discretisation import INELIGIBLE
from wardcast.records.times import format_instant
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.risk_service import HorizonRisk, PatientRisk, RiskService, build_horizon_risks
from wardcast.store.records import patients, slices
from wardcast.store.registry import versions

StateProbabilities = dict[str, dict[str, float]]


class PastSlice(Struct):
    """`status` and `model_version` are null, and so is each risk, if the slice was back-filled."""

    time: str
    slice: int
    states: StateProbabilities
    status: RiskStatusCode | None
    model_version: int | None
    risks: list[HorizonRisk]


class ForecastSlice(Struct):
    time: str
    states: StateProbabilities


class TrajectoryResponse(PatientRisk):
    """`states` is null and `forecast` empty unless the status is `ok`."""

    states: StateProbabilities | None
    slices: list[PastSlice]
    forecast: list[ForecastSlice]


def load_trajectory(board: RiskService, patient: str) -> TrajectoryResponse | None:
    own, model = board.stored_model.id, board.stored_model.model
    with board.store.read() as connection:
        if not (found := patients.find(connection, own, patient)):
            return None
        risk = found.risk
        closed = (
            slices.load_since(connection, own, {patient: risk.episodes[-1].start})[patient] if risk.episodes else {}
        )
        # Until a new model has worked the patient out, their row is its predecessor's.
        edition = versions.load_stamp(connection, own, risk.version if closed else None)
    answer = board.build_response(patient, risk)
    network = board.load_version(edition).trajectory

    def named(belief: bytes) -> StateProbabilities:
        return network.belief_marginals(np.frombuffer(belief)) if network else {}

    past = []
    for time, one in sorted(closed.items()):
        # An undated diagnosis does not say that the risks before it were given too late.
        if (
            one.findings or (one.prediction_log and not all(risk.episodes[-1].labelled))
        ) and one.eligible != INELIGIBLE:
            status, version = (
                (one.prediction_log.status, one.prediction_log.version) if one.prediction_log else (None, None)
            )
            risks = build_horizon_risks(
                model,
                status,
                *((one.prediction_log.risks, one.prediction_log.intervals) if one.prediction_log else ((), ())),
            )
            past.append(PastSlice(format_instant(time), one.number, named(one.belief), status, version, risks))
    states, forecast = None, []
    if answer.status == RiskStatusCode.OK and risk.as_of is not None:
        states, step = named(risk.belief), model.layout.step
        if network:
            steps = max(horizon for _, horizon in model.horizons) // step
            for i, marginals in enumerate(network.forecast(np.frombuffer(risk.belief), steps), start=1):
                posteriors = network.posteriors(marginals)
                hidden = {name: posteriors[name] for name in model.spec.hidden}
                forecast.append(ForecastSlice(format_instant(risk.as_of + i * step), hidden))
    return TrajectoryResponse(**structs.asdict(answer), states=states, slices=past, forecast=forecast)
