"""The patients in care, with who and where they are, their alerts and, for a ward's screen, their trend and reasons."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct, msgpack, structs

from wardcast.errors import WardcastError
from wardcast.reasoning.explanation import explain
from wardcast.scoring.current_risk import CurrentRisk, PredictionInputs
from wardcast.scoring.patient_banner import PatientBanner
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.risks.live_patient import build_subject
from wardcast.serving.risks.risk_service import PatientRisk, RiskService
from wardcast.store.alerting import alerts, budgets
from wardcast.store.alerting.alerts import Alert
from wardcast.store.records import patients, slices
from wardcast.store.registry import models, versions
from wardcast.store.registry.versions import VersionStamp

MAX_DETAILED_PATIENTS = 200
_TREND, _REASONS, _LEAST_LOG_ODDS = 12, 3, 0.05
_ORDER = {status: i for i, status in enumerate(RiskStatusCode)}


class WorklistEntry(PatientRisk, omit_defaults=True):
    name: str | None
    number: str | None
    unit: str | None
    bed: str | None
    alerts: list[Alert]
    trend: list[float | None] | None = None  # the risks recorded for the last slices, oldest first
    reasons: list[str] | None = None  # what raises the risk most


class Worklist(Struct):
    """While `behind`, patients who were admitted lately may be absent."""

    model: str
    behind: bool
    outage: str | None  # which feeds are broken, if any is
    in_care: int
    units: (
        dict[str, int] | None
    )  # how many are in each, unless one is polled without `detail`. "" is for those with none
    alerting: bool
    thresholds: dict[str, float | None]
    unit_alerts: list[Alert]
    patients: list[WorklistEntry]


def load_worklist_entry(board: RiskService, patient: str, risk: CurrentRisk) -> WorklistEntry:
    with board.store.read() as connection:
        card, own = (
            patients.load_banner(connection, board.stored_model.id, patient),
            alerts.list_for_patients(connection, board.stored_model.model.name, [patient]),
        )
    return _listed(board, patient, risk, card, [one for one in own if one.state != "cleared"])


def _listed(
    board: RiskService, patient: str, risk: CurrentRisk, card: PatientBanner, standing: list[Alert]
) -> WorklistEntry:
    return WorklistEntry(**structs.asdict(board.build_response(patient, risk)), **card._asdict(), alerts=standing)


def build_worklist(board: RiskService, column: int, unit: str | None, limit: int | None, *, detail: bool) -> Worklist:
    """Highest risk first, then those whose risk cannot be shown. Only the first of them are given in `detail`."""
    stored, standing = board.stored_model, defaultdict[str | None, list[Alert]](list)
    if unit and not unit.isprintable():
        raise WardcastError("A unit's name is plain text.")
    with board.store.read() as connection:
        alerting = models.load_progress(connection, stored.id).alerting
        for alert in alerts.list_active(connection, stored.model.name) if alerting else ():
            standing[alert.patient].append(alert)
        rows = [
            (_listed(board, p, risk, card, standing.get(p, [])), risk)
            for p, risk, card in patients.stream_in_care(connection, stored.id, unit)
        ]
        units, thresholds = (
            patients.count_by_unit(connection, stored.id) if unit is None or detail else None,
            budgets.load_effective_thresholds(connection, stored),
        )
    rows.sort(key=lambda row: (_ORDER[row[0].status], -(row[0].risks[column].probability or 0), row[0].patient))
    if detail:
        _add_detail(board, column, rows[:limit][:MAX_DETAILED_PATIENTS])
    of_units = [one for one in standing[None] if unit in (None, one.unit or "")]
    shown = [one for one, _ in rows[:limit]]
    is_behind, outage = board.is_behind(), board.describe_outage()
    return Worklist(stored.model.name, is_behind, outage, len(rows), units, alerting, thresholds, of_units, shown)


def _add_detail(board: RiskService, column: int, rows: Sequence[tuple[WorklistEntry, CurrentRisk]]) -> None:
    own, step = board.stored_model.id, board.stored_model.model.layout.step
    shown = [
        (one, risk, risk.inputs) for one, risk in rows if risk.inputs and one.risks[column].probability is not None
    ]
    since = {
        one.patient: risk.episodes[-1].start + max(0, basis.slice_number - _TREND) * step for one, risk, basis in shown
    }
    with board.store.read() as connection:
        closed, editions = slices.load_since(connection, own, since), dict[int, VersionStamp]()
        for number in {risk.version for _, risk, _ in shown}:
            with suppress(WardcastError):  # a changed model has yet to work these patients out
                editions[number] = versions.load_stamp(connection, own, number)
    for one, risk, basis in shown:
        records = [past.prediction_log for _, past in sorted(closed[one.patient].items()) if past.findings]
        one.trend = [
            record.risks[column] if record and record.status == RiskStatusCode.OK else None for record in records
        ]
        if risk.version in editions:
            one.reasons = _reasons(board, editions[risk.version], column, msgpack.encode(basis))


@lru_cache(maxsize=4096)
def _reasons(board: RiskService, edition: VersionStamp, column: int, encoded: bytes) -> list[str]:
    subject = build_subject(board.load_version(edition), column, msgpack.decode(encoded, type=PredictionInputs))
    return [one.text for one in explain(subject).contributions if one.log_odds >= _LEAST_LOG_ODDS][:_REASONS]
