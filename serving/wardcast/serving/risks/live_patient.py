"""A live patient as the subject of a question."""

from typing import NamedTuple

import numpy as np
from litestar.exceptions import HTTPException
from msgspec import structs

from wardcast.errors import WardcastError
from wardcast.reasoning.subject import Subject, find_horizon_column
from wardcast.scoring.current_risk import CurrentRisk, PredictionInputs
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.risk_service import PatientRisk, RiskService, build_horizon_risks
from wardcast.store.registry import versions
from wardcast.versions.version import ModelVersion


class LivePatient(NamedTuple):
    risk_service: RiskService
    patient_risk: PatientRisk
    subject: Subject | None = None  # None if the risk is not shown
    episode_start: int = 0  # of the episode
    slice_number: int = 0  # of the current slice
    as_of: int | None = None

    def require_subject(self) -> Subject:
        if self.subject is None:
            reason = self.patient_risk.reason or "The outcome has happened."
            raise HTTPException(f"This patient has no risk to reason from. {reason}", status_code=409)
        return self.subject


def build_subject(version: ModelVersion, column: int, basis: PredictionInputs) -> Subject:
    return Subject(
        version,
        column,
        np.frombuffer(basis.findings, np.int8),
        basis.elapsed,
        basis.soft_evidence,
        basis.withheld_variables,
        np.frombuffer(basis.values) if basis.values else None,
    )


def load_live_patient(
    board: RiskService, patient: str, risk: CurrentRisk, outcome: str | None = None, horizon: str | None = None
) -> LivePatient:
    model, answer = board.stored_model.model, board.build_response(patient, risk)
    column = find_horizon_column(model, outcome, horizon)
    if answer.status != RiskStatusCode.OK or not risk.inputs:
        return LivePatient(board, answer)
    try:
        with board.store.read() as connection:
            edition = versions.load_stamp(connection, board.stored_model.id, risk.version)
    except WardcastError:
        reason, risks = (
            "A changed model has yet to work this patient out.",
            build_horizon_risks(model, RiskStatusCode.STALE, (), ()),
        )
        return LivePatient(
            board,
            structs.replace(
                answer, status=RiskStatusCode.STALE, reason=reason, risks=risks, unknown_inputs=(), caution=None
            ),
        )
    if risk.probabilities[column] is None:
        return LivePatient(board, answer)
    subject = build_subject(board.load_version(edition), column, risk.inputs)
    return LivePatient(board, answer, subject, risk.episodes[-1].start, risk.inputs.slice_number, risk.as_of)
