"""Raises an alert when a whole unit has gone stale, and ends snoozes. It runs here because the updater may be dead."""

import time
from collections import defaultdict
from uuid import uuid4

from sqlalchemy import Connection

from serving.board import Board
from serving.boards import Boards
from wardcast.model.status import Status
from wardcast.model.times import format_instant, wall_time
from wardcast.store import alerts, models, patients
from wardcast.store.alerts import Alert, Kind
from wardcast.store.decisions import WARDCAST

EVERY, _REST = 2.0, 10
_FEWEST = 2
"""One stale patient says nothing of a unit, unless the pipeline is behind."""


class Watch:
    def __init__(self, boards: Boards, patience: int) -> None:
        """A unit must stay stale for the `patience`, so that a restart alerts nobody."""
        self._boards, self._patience, self._resting_until = boards, patience, 0.0
        self._stale_since: dict[tuple[str, str | None], int] = {}

    def step(self) -> None:
        """A look at many patients is followed by a longer rest, so that it takes little from the requests."""
        if (began := time.monotonic()) >= self._resting_until:
            self._look()
            self._resting_until = began + _REST * (time.monotonic() - began)

    def _look(self) -> None:
        since: dict[tuple[str, str | None], int] = {}
        for board in map(self._boards.board, self._boards.roster.in_service()):
            name = board.stored.model.name
            with board.store.read() as connection:
                if not models.reached(connection, board.stored.id).alerting:
                    continue
                stale, dark = _units(connection, board)
                since |= {(name, unit): self._stale_since.get((name, unit), wall_time()) for unit in stale}
                due = {unit: text for unit, text in stale.items() if since[name, unit] <= wall_time() - self._patience}
                has_work = _steps(connection, board, due, dark)
            if has_work:
                with board.store.write() as connection:
                    alerts.lock(connection)
                    if models.reached(connection, board.stored.id).alerting:
                        for alert, kind in _steps(connection, board, due, dark):
                            alerts.record(connection, alert, kind, WARDCAST)
        self._stale_since = since


def _units(connection: Connection, board: Board) -> tuple[dict[str | None, str], set[str | None]]:
    """Return what to say of each unit that is stale, and the units in which anyone is stale and nobody has a risk."""
    reasons, served = defaultdict[str | None, list[str | None]](list), set[str | None]()
    for _, risk, card in patients.in_care(connection, board.stored.id):
        status, reason = board.status(risk)
        if status == Status.OK:
            served.add(card.unit)
        elif status == Status.STALE and not risk.is_back:
            reasons[card.unit].append(reason)
    dark = reasons.keys() - served
    told = {
        unit: f"No risk can be shown for any patient {f'in {unit}' if unit else 'without a unit'}. {reasons[unit][0]}"
        for unit in dark
        if len(reasons[unit]) >= _FEWEST or board.is_behind()
    }
    return told, dark


def _steps(
    connection: Connection, board: Board, due: dict[str | None, str], dark: set[str | None]
) -> list[tuple[Alert, Kind]]:
    name, now = board.stored.model.name, board.now()
    standing = {one.unit: one for one in alerts.standing(connection, name) if one.kind == "stale unit"}
    over = [one for unit, one in standing.items() if unit not in dark]
    new = [
        Alert(str(uuid4()), name, "stale unit", format_instant(now), due[unit], unit)
        for unit in due.keys() - standing.keys()
    ]
    woken = [one for one in alerts.woken(connection, name, now) if one not in over]
    kinds: tuple[tuple[list[Alert], Kind], ...] = (over, "cleared"), (new, "raised"), (woken, "reminded")
    return [(one, kind) for some, kind in kinds for one in some]
