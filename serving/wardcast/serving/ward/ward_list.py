"""Builds the ward list: a row for each patient whom any running model has in care, the most urgent first.

A patient's *concerns* are why they may need someone, and the first of them decides their place. Among patients with the
same first concern, the highest level comes first. `model_reading.py` says what a level is.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from sqlalchemy import Connection

from wardcast.records.times import NEVER
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.serving.risks.worklist import find_main_reasons
from wardcast.serving.ward.model_reading import (
    ModelReading,
    RiskStanding,
    WardOutcome,
    WardRisk,
    WardStatus,
    use_display_names,
)
from wardcast.serving.ward.search import compile_search
from wardcast.serving.ward.trends import judge_direction, load_histories
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import Alert
from wardcast.store.records import patients

Concern = Literal["alert", "high", "recorded", "unknown"]
"""An open alert; a high risk; an outcome that has happened; a risk that cannot be given. The most urgent is first."""
_CONCERNS: tuple[Concern, ...] = get_args(Concern)
_LEAST_EXPLAINED_LEVEL = 0.5
"""A lower risk is given no reasons unless it is rising, since they would be normal values or tests left undone."""
DEFAULT_ROW_COUNT = 100


class WardQuery(NamedTuple):
    """Which patients to list. A `search` looks through everyone, whatever the `unit` and `concern`."""

    unit: str | None = None  # None for all units, and "" for the patients who have none
    concern: Concern | None = None
    search: str = ""
    limit: int = DEFAULT_ROW_COUNT

    @property
    def unit_to_read(self) -> str | None:
        """The unit whose patients are enough to answer it, or None if all are needed."""
        return None if self.search else self.unit


class WardRow(Struct):
    """One patient, with each risk of every model that has them in care."""

    patient: str
    name: str | None
    number: str | None  # the medical record number
    unit: str | None
    bed: str | None
    concerns: list[Concern]
    risks: list[WardRisk]
    lead: int  # which of the risks matters most
    reasons: list[str]  # what raises that one most; none for a calm patient
    alerts: list[Alert]  # the active ones


class OpenAlert(Struct):
    """An alert that nobody has answered, with the name of its patient, if it has one."""

    name: str | None
    alert: Alert


class WardModel(Struct):
    """Whatever makes one model's part of the list less than it seems."""

    name: str
    behind: bool  # the pipeline lags, so every risk is stale and new patients may be absent
    outage: str | None  # which feeds are broken, if any is
    alerting: bool  # whether its alerts are switched on
    silent_units: list[str]  # while they are, the units with patients that get none


class WardList(Struct):
    """The listed `patients`, and a summary of the unit that neither a search nor a limit affects."""

    models: list[WardModel]
    outcomes: list[WardOutcome]
    units: list[str]  # all that have patients
    in_care: int
    counts: dict[Concern, int]  # how many patients have each concern
    open_alerts: list[OpenAlert]  # about patients, oldest first
    unit_alerts: list[Alert]  # the active ones about a whole unit
    matching: int  # how many patients there are to list, before the limit
    patients: list[WardRow]


@dataclass(slots=True)
class _Patient:
    """A patient's row as it is put together."""

    id: str
    banner: PatientBanner
    alerts: Sequence[Alert]
    encoded_risks: dict[str, bytes]  # by model
    statuses: tuple[WardStatus, ...] = ()  # of all their outcomes
    highest_level: float = 0
    concerns: tuple[Concern, ...] = ()
    # These two are filled in only if they are listed.
    stored_risks: Mapping[str, CurrentRisk] = field(default_factory=dict)
    risks: Sequence[WardRisk] = ()

    def add_standing(self, standing: RiskStanding) -> None:
        """Take in how they stand under one model."""
        self.statuses += standing.statuses
        if standing.highest_level > self.highest_level:
            self.highest_level = standing.highest_level

    def find_concerns(self) -> None:
        """Set `concerns`, once every model's risk is in."""
        has_open_alert = bool(self.alerts) and any(alert.state == "open" for alert in self.alerts)
        self.concerns = _list_concerns(has_open_alert, self.highest_level >= 1, self.statuses)


def stamp_ward_list(connection: Connection, readings: Sequence[ModelReading], query: WardQuery) -> object:
    """Return a cheap value that changes whenever `build_ward_list` would, except for risks growing stale."""
    return query, alerts.last_change_number(connection), [reading.stamp(query.unit_to_read) for reading in readings]


def build_ward_list(connection: Connection, readings: Sequence[ModelReading], query: WardQuery) -> tuple[WardList, int]:
    """Return the list, and the time after which the first of its risks is stale, in ms since the epoch."""
    matches_search = compile_search(query.search)
    active_alerts = [
        alert
        for reading in readings
        if reading.is_alerting
        for alert in alerts.list_active(connection, reading.model.name)
    ]
    ranked, fresh_until = _rank_patients(connection, readings, active_alerts, query.unit_to_read)
    in_unit = [patient for patient in ranked if query.unit in (None, patient.banner.unit or "")]
    if query.search:
        matching = [patient for patient in ranked if matches_search(patient.id, patient.banner)]
    else:
        matching = [patient for patient in in_unit if query.concern is None or query.concern in patient.concerns]
    listed = matching[: query.limit]
    for patient in listed:
        patient.stored_risks = {name: patients.decode_risk(risk) for name, risk in patient.encoded_risks.items()}
    _add_shown_risks(connection, readings, listed)

    counts = Counter(concern for patient in in_unit for concern in patient.concerns)
    open_alerts = [
        OpenAlert(patient.banner.name, alert)
        for patient in in_unit
        for alert in patient.alerts
        if alert.state == "open"
    ]
    readings_by_name = {reading.name: reading for reading in readings}
    ward_list = WardList(
        models=[describe_model(reading) for reading in readings],
        outcomes=[columns.outcome for reading in readings for columns in reading.columns.values()],
        units=sorted({unit for reading in readings for unit in reading.unit_stamps}),
        in_care=len(in_unit),
        counts={concern: counts[concern] for concern in _CONCERNS},
        open_alerts=sorted(open_alerts, key=lambda entry: entry.alert.raised),
        unit_alerts=[alert for alert in active_alerts if not alert.patient and query.unit in (None, alert.unit or "")],
        matching=len(matching),
        patients=[_build_row(patient, readings_by_name) for patient in listed],
    )
    return ward_list, fresh_until


def build_patient_row(
    connection: Connection, readings: Sequence[ModelReading], patient_id: str, risks: Mapping[str, CurrentRisk]
) -> WardRow:
    """Return one patient's row, given their stored risk under each of the readings' models. They may have left."""
    active_alerts = [
        alert
        for reading in readings
        if reading.is_alerting
        for alert in alerts.list_for_patients(connection, reading.model.name, [patient_id])
        if alert.state != "cleared"
    ]
    caring = next((reading for reading in readings if risks[reading.name].in_care), readings[0])
    banner = patients.load_banner(connection, caring.service.stored_model.id, patient_id)
    patient = _Patient(patient_id, banner, active_alerts, {}, stored_risks=risks)
    for reading in readings:
        patient.add_standing(reading.find_standing(risks[reading.name]))
    patient.find_concerns()
    _add_shown_risks(connection, readings, [patient])
    return _build_row(patient, {reading.name: reading for reading in readings})


def _rank_patients(
    connection: Connection, readings: Sequence[ModelReading], active_alerts: Sequence[Alert], unit: str | None
) -> tuple[list[_Patient], int]:
    """Return the patients in care, the most urgent first, and when the first of their risks turns stale."""
    alerts_by_patient = defaultdict[str | None, list[Alert]](list)
    for alert in active_alerts:
        alerts_by_patient[alert.patient].append(alert)

    patients_by_id: dict[str, _Patient] = {}
    fresh_until = NEVER
    for reading in readings:
        model_id = reading.service.stored_model.id
        for patient_id, encoded_risk, banner in patients.stream_encoded_in_care(connection, model_id, unit):
            if patient_id not in patients_by_id:
                patients_by_id[patient_id] = _Patient(patient_id, banner, alerts_by_patient.get(patient_id, ()), {})
            patient = patients_by_id[patient_id]
            patient.encoded_risks[reading.name] = encoded_risk
            standing = reading.recall_standing(encoded_risk)
            patient.add_standing(standing)
            fresh_until = min(fresh_until, standing.fresh_until)
    for patient in patients_by_id.values():
        patient.find_concerns()
    return sorted(patients_by_id.values(), key=_rank), fresh_until


@lru_cache(maxsize=1024)
def _list_concerns(has_open_alert: bool, is_high: bool, statuses: tuple[WardStatus, ...]) -> tuple[Concern, ...]:
    """Return a patient's concerns, the most urgent first. One whom no model covers is `unknown`, and so not calm."""
    is_present = {
        "alert": has_open_alert,
        "high": is_high,
        "recorded": "recorded" in statuses,
        "unknown": "stale" in statuses or "insufficient" in statuses or set(statuses) == {"not_at_risk"},
    }
    return tuple(concern for concern in _CONCERNS if is_present[concern])


def _rank(patient: _Patient) -> tuple[int, float, str]:
    urgency = _CONCERNS.index(patient.concerns[0]) if patient.concerns else len(_CONCERNS)
    return urgency, -patient.highest_level, patient.id


def _add_shown_risks(connection: Connection, readings: Sequence[ModelReading], listed: Sequence[_Patient]) -> None:
    """Fill in the `risks` of the patients who are listed."""
    for patient in listed:
        caring = [reading for reading in readings if reading.name in patient.stored_risks]
        patient.risks = [risk for reading in caring for risk in reading.list_risks(patient.stored_risks[reading.name])]
    for reading in readings:
        _add_trends(connection, reading, listed)


def _add_trends(connection: Connection, reading: ModelReading, listed: Sequence[_Patient]) -> None:
    """Fill in the `trend` and `direction` of one model's risks, wherever there is a probability."""
    shown = [
        (patient, risk)
        for patient in listed
        for risk in patient.risks
        if risk.model == reading.name and risk.probability is not None
    ]
    stored_risks = {patient.id: patient.stored_risks[reading.name] for patient, _ in shown}
    histories = load_histories(connection, reading, stored_risks)
    for patient, risk in shown:
        columns = reading.columns[risk.outcome]
        risk.trend = [risks[columns.shown] if risks else None for risks in histories[patient.id]]
        risk.direction = judge_direction(risk.trend, risk.probability or 0, columns.outcome.high_from)


def _build_row(patient: _Patient, readings_by_name: dict[str, ModelReading]) -> WardRow:
    """Return a patient's row. Its lead is the risk with an open alert, or else that with the highest level."""
    alerted = {(alert.model, alert.outcome) for alert in patient.alerts if alert.state == "open"}
    lead = max(patient.risks, key=lambda risk: ((risk.model, risk.outcome) in alerted, risk.level or 0))
    reading = readings_by_name[lead.model]
    stored_risk = patient.stored_risks[lead.model]
    version_stamp = reading.find_version_stamp(stored_risk.version)
    reasons = []
    if version_stamp and ((lead.level or 0) >= _LEAST_EXPLAINED_LEVEL or lead.direction == "rising"):
        reasons = find_main_reasons(reading.service, version_stamp, reading.columns[lead.outcome].shown, stored_risk)
    return WardRow(
        patient=patient.id,
        **patient.banner._asdict(),
        concerns=list(patient.concerns),
        risks=list(patient.risks),
        lead=patient.risks.index(lead),
        reasons=reasons,
        alerts=list(patient.alerts),
    )


def describe_model(reading: ModelReading) -> WardModel:
    """Return what makes one model's risks less than they seem."""
    outage = reading.outage and use_display_names(reading.model, reading.outage)
    return WardModel(reading.name, reading.is_behind, outage, reading.is_alerting, reading.silent_units)
