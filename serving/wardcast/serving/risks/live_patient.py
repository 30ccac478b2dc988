"""Prepares a stored patient for the questions in `wardcast.reasoning`: why, what if, and what to measure next.

Those questions take a `Subject`, which is one patient's inputs under one model version. It is rebuilt here from the
very inputs and version that gave the stored risk, so that an explanation always matches the number on show.
"""

from typing import NamedTuple

from litestar.exceptions import HTTPException
from msgspec import structs

from wardcast.errors import WardcastError
from wardcast.reasoning.subject import Subject, find_horizon_column
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.risk_service import PatientRisk, RiskService, build_horizon_risks
from wardcast.store.records.recent_facts import RecentFacts
from wardcast.store.registry import versions
from wardcast.versions.model import Model


class LivePatient(NamedTuple):
    """A patient's current risk and, if it has a probability to show, what is needed to reason about it."""

    risk_service: RiskService
    patient_risk: PatientRisk
    subject: Subject | None = None  # None if there is no probability, and then the fields below are unset
    episode_start: int = 0  # when their present period at risk began, in ms since the epoch
    slice_number: int = 0  # of the current time step, counted from the episode's start
    as_of: int | None = None  # the time of the data behind the risk, in ms since the epoch
    recent_facts: RecentFacts | None = None  # if the caller has loaded some already

    def find_slice_start(self, slice_number: int) -> int:
        """Return when one of the present episode's slices starts, in ms since the epoch."""
        return self.episode_start + (slice_number - 1) * self.risk_service.stored_model.model.layout.step

    def require_subject(self) -> Subject:
        """Return the subject, or raise a 409 that says why no risk can be shown for the patient."""
        if self.subject is None:
            reason = self.patient_risk.reason or "The outcome has happened."
            raise HTTPException(f"This patient has no risk to reason from. {reason}", status_code=409)
        return self.subject


def load_live_patient(
    service: RiskService, patient_id: str, risk: CurrentRisk, outcome: str | None = None, horizon: str | None = None
) -> LivePatient:
    """Return a patient, ready for questions about the first risk that matches `outcome` and `horizon`.

    There is no subject if the status is not `ok`, or if that outcome has happened.
    """
    model = service.stored_model.model
    patient_risk = service.build_response(patient_id, risk)
    column = find_horizon_column(model, outcome, horizon)
    if patient_risk.status != RiskStatusCode.OK or not risk.inputs:
        return LivePatient(service, patient_risk)
    try:
        with service.store.read() as connection:
            stamp = versions.load_stamp(connection, service.stored_model.id, risk.version)
    except WardcastError:  # the risk cites a version of the model that this one replaced
        return LivePatient(service, _mark_awaiting_new_model(patient_risk, model))
    if risk.probabilities[column] is None:
        return LivePatient(service, patient_risk)
    return LivePatient(
        risk_service=service,
        patient_risk=patient_risk,
        subject=Subject.from_inputs(service.load_version(stamp), column, risk.inputs),
        episode_start=risk.episodes[-1].start,
        slice_number=risk.inputs.slice_number,
        as_of=risk.as_of,
    )


def _mark_awaiting_new_model(patient_risk: PatientRisk, model: Model) -> PatientRisk:
    """Return the risk as stale, without the numbers that the previous model gave."""
    return structs.replace(
        patient_risk,
        status=RiskStatusCode.STALE,
        reason="A changed model has yet to work this patient out.",
        risks=build_horizon_risks(model, RiskStatusCode.STALE, probabilities=(), interval_ends=()),
        unknown_inputs=(),
        caution=None,
    )
