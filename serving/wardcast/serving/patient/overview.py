"""Builds the whole of a patient's page from one snapshot of the store, so that no two of its parts can disagree.

The risks of every model come from the code that makes the ward's row. The reasons and the timeline are of one model,
the first of the `services`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.reasoning.subject import find_horizon_column
from wardcast.records.times import NEVER
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.alerts.histories import AlertHistory, load_alert_histories
from wardcast.serving.patient.headline import write_headline
from wardcast.serving.patient.reasons import Reasons, build_reasons
from wardcast.serving.patient.timeline import Timeline, build_timeline, find_first_drawn_time, parse_span
from wardcast.serving.risks.live_explanation import choose_earlier_slice
from wardcast.serving.risks.live_patient import load_live_patient
from wardcast.serving.risks.risk_service import PatientRisk, RiskService, require_patient
from wardcast.serving.ward.model_reading import ModelReading, WardOutcome
from wardcast.serving.ward.ward_list import WardModel, WardRow, build_patient_row, describe_model
from wardcast.store.alerting import alerts, budgets
from wardcast.store.records import patients
from wardcast.store.records.recent_facts import load_recent_facts


class OverviewQuery(NamedTuple):
    """Which risk to explain and draw, by default that of the model's first alert, and over how long."""

    outcome: str | None = None
    horizon: str | None = None
    span: str | None = None


class PatientOverview(Struct):
    """What is happening to a patient, and why."""

    headline: str
    row: WardRow  # who they are, with the risks of this model and of every other that has them in care
    models: list[WardModel]
    outcomes: list[WardOutcome]  # for each of the row's risks
    selected: int  # which of those the reasons and the timeline are of
    risk: PatientRisk  # this model's, at every horizon
    reasons: Reasons | None  # None if the selected risk has no probability
    timeline: Timeline
    alerts: list[AlertHistory]  # of every running model, the newest first


def stamp_overview(connection: Connection, services: Mapping[str, RiskService], patient_id: str) -> object:
    """Return a cheap value that changes whenever the overview would, except by the passing of time."""
    stamps = []
    for service in services.values():
        stored = service.stored_model
        commit_numbers = patients.load_commit_numbers(connection, stored.id, [patient_id])
        if commit_numbers:
            patient_alerts = alerts.list_for_patients(connection, stored.model.name, [patient_id])
            thresholds = budgets.load_effective_thresholds(connection, stored)
            pipeline = service.is_behind(), service.describe_outage()
            stamps.append((stored.id, commit_numbers, patient_alerts, thresholds, pipeline))
    return stamps


def build_overview(
    connection: Connection, services: Mapping[str, RiskService], patient_id: str, query: OverviewQuery
) -> tuple[PatientOverview, int]:
    """Return a patient's overview, and the time after which the first of its risks is stale, in ms since the epoch."""
    span = parse_span(query.span)
    own_name = next(iter(services))
    risks = _load_risks(connection, services, patient_id)
    risk = require_patient(risks.get(own_name))
    views = {name: services[name].at_moment(connection) for name in risks}
    service = views[own_name]
    model = service.stored_model.model
    column = _choose_column(service, query)
    outcome, horizon = model.horizons[column]

    readings = {
        name: ModelReading(connection, name, view, horizon if name == own_name else None)
        for name, view in views.items()
    }
    row = build_patient_row(connection, list(readings.values()), patient_id, risks)
    selected = next(
        number for number, listed in enumerate(row.risks) if (listed.model, listed.outcome) == (own_name, outcome)
    )
    outcomes = [readings[listed.model].columns[listed.outcome].outcome for listed in row.risks]

    live = load_live_patient(service, patient_id, risk, outcome, outcomes[selected].horizon)
    slices_from = live.find_slice_start(choose_earlier_slice(live, live.subject)) if live.subject else service.now()
    drawn_from = find_first_drawn_time(model, risk, service.now(), span)
    recent = load_recent_facts(connection, service.stored_model.id, model.layout, patient_id, slices_from, drawn_from)
    live = live._replace(recent_facts=recent)
    timeline = build_timeline(live, risk, recent.facts, column, span)
    lane_variables = {lane.variable for lane in timeline.lanes}
    model_names = [running.stored_model.model.name for running in services.values()]
    overview = PatientOverview(
        headline="Death is recorded." if risk.has_died else write_headline(row, readings, timeline.lanes),
        row=row,
        models=[describe_model(reading) for reading in readings.values()],
        outcomes=outcomes,
        selected=selected,
        risk=live.patient_risk,
        reasons=build_reasons(live, live.subject, lane_variables) if live.subject else None,
        timeline=timeline,
        alerts=load_alert_histories(connection, model_names, patient_id),
    )
    expiries = [
        stored.status.fresh_until
        for name, stored in risks.items()
        if views[name].current_status(stored)[0] == RiskStatusCode.OK
    ]
    return overview, min(expiries, default=NEVER)


def _load_risks(connection: Connection, services: Mapping[str, RiskService], patient_id: str) -> dict[str, CurrentRisk]:
    """Return the patient's stored risk under the first model, and under each other that has them in care."""
    risks = {}
    for number, (name, service) in enumerate(services.items()):
        stored = patients.find(connection, service.stored_model.id, patient_id)
        if stored and (number == 0 or stored.risk.in_care):
            risks[name] = stored.risk
    return risks


def _choose_column(service: RiskService, query: OverviewQuery) -> int:
    """Return the position of the risk to explain among the model's horizons."""
    model = service.stored_model.model
    if query.horizon:
        return find_horizon_column(model, query.outcome, query.horizon)
    alerted = next((name for name, outcome in model.spec.outcomes.items() if outcome.alert), None)
    outcome, _ = model.horizons[find_horizon_column(model, query.outcome or alerted)]
    return model.alert_column(outcome)
