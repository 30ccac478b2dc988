"""Raises an alert when a whole unit has gone stale, and ends snoozes. It runs here because the updater may be dead."""

import time
from collections import defaultdict
from uuid import uuid4

from sqlalchemy import Connection

from wardcast.records.times import format_instant, wall_clock_time
from wardcast.scoring.status import RiskStatusCode
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.risks.risk_service import RiskService
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import Alert, AlertChangeKind
from wardcast.store.records import patients
from wardcast.store.registry import models
from wardcast.store.registry.decisions import SYSTEM_ACTOR

CHECK_INTERVAL_SECONDS, _REST = 2.0, 10
_FEWEST = 2
"""One stale patient says nothing of a unit, unless the pipeline is behind."""


class StaleUnitMonitor:
    def __init__(self, boards: PatientAccess, patience: int) -> None:
        """A unit must stay stale for the `patience`, so that a restart alerts nobody."""
        self._boards, self._patience, self._resting_until = boards, patience, 0.0
        self._stale_since: dict[tuple[str, str | None], int] = {}

    def check_if_due(self) -> None:
        """A look at many patients is followed by a longer rest, so that it takes little from the requests."""
        if (began := time.monotonic()) >= self._resting_until:
            self._look()
            self._resting_until = began + _REST * (time.monotonic() - began)

    def _look(self) -> None:
        since: dict[tuple[str, str | None], int] = {}
        for board in map(self._boards.service_for_model, self._boards.registry.models_in_service()):
            name = board.stored_model.model.name
            with board.store.read() as connection:
                if not models.load_progress(connection, board.stored_model.id).alerting:
                    continue
                stale, dark = _units(connection, board)
                since |= {(name, unit): self._stale_since.get((name, unit), wall_clock_time()) for unit in stale}
                due = {
                    unit: text
                    for unit, text in stale.items()
                    if since[name, unit] <= wall_clock_time() - self._patience
                }
                has_work = _steps(connection, board, due, dark)
            if has_work:
                with board.store.write() as connection:
                    alerts.lock(connection)
                    if models.load_progress(connection, board.stored_model.id).alerting:
                        for alert, kind in _steps(connection, board, due, dark):
                            alerts.record_change(connection, alert, kind, SYSTEM_ACTOR)
        self._stale_since = since


def _units(connection: Connection, board: RiskService) -> tuple[dict[str | None, str], set[str | None]]:
    """Return what to say of each unit that is stale, and the units in which anyone is stale and nobody has a risk."""
    reasons, served = defaultdict[str | None, list[str | None]](list), set[str | None]()
    for _, risk, card in patients.stream_in_care(connection, board.stored_model.id):
        status, reason = board.current_status(risk)
        if status == RiskStatusCode.OK:
            served.add(card.unit)
        elif status == RiskStatusCode.STALE and not risk.has_data_after_silence:
            reasons[card.unit].append(reason)
    dark = reasons.keys() - served
    told = {
        unit: f"No risk can be shown for any patient {f'in {unit}' if unit else 'without a unit'}. {reasons[unit][0]}"
        for unit in dark
        if len(reasons[unit]) >= _FEWEST or board.is_behind()
    }
    return told, dark


def _steps(
    connection: Connection, board: RiskService, due: dict[str | None, str], dark: set[str | None]
) -> list[tuple[Alert, AlertChangeKind]]:
    name, now = board.stored_model.model.name, board.now()
    standing = {one.unit: one for one in alerts.list_active(connection, name) if one.kind == "stale unit"}
    over = [one for unit, one in standing.items() if unit not in dark]
    new = [
        Alert(str(uuid4()), name, "stale unit", format_instant(now), due[unit], unit)
        for unit in due.keys() - standing.keys()
    ]
    woken = [one for one in alerts.list_expired_snoozes(connection, name, now) if one not in over]
    kinds: tuple[tuple[list[Alert], AlertChangeKind], ...] = (over, "cleared"), (new, "raised"), (woken, "reminded")
    return [(one, kind) for some, kind in kinds for one in some]
