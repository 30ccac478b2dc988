"""What the feeds are sending, what has gone silent, and what was refused."""

from typing import Any

import msgspec
from litestar import Router, get, post
from litestar.params import FromPath
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, HOUR, MINUTE, format_instant, wall_clock_time
from wardcast.scoring.outage_detection import HOURS_KEPT
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import create_error_handler
from wardcast.store.feeds import dead_letters, intake_counts, outages
from wardcast.store.learning import holds
from wardcast.store.privacy import audit
from wardcast.store.registry.models import StoredModel

_LISTED, _LONGEST_TEXT = 30, 1000
_RESULTS = ("read", "ignored", "refused")


class VariableFeedStatus(Struct):
    variable: str
    state: str  # "flowing", "silent", "shifted" or "not seen"
    since: str | None
    last_day: int  # slices in which it was measured
    usual_day: float | None  # the mean over the days before


class FeedsReport(Struct):
    model: str
    minutes: list[dict[str, Any]]  # the last hour's resources, by what became of them
    variables: list[VariableFeedStatus]
    holds: list[dict[str, str]]
    unmapped_codes: list[dict[str, Any]]  # in the last day
    unknown_units: list[dict[str, Any]]
    dead_letters: int
    newest_dead_letters: list[dict[str, Any]]


def build_feeds_report(connection: Connection, stored: StoredModel) -> FeedsReport:
    name, now = stored.model.name, wall_clock_time() // MINUTE * MINUTE
    counts = intake_counts.load_result_counts(connection, name, now - HOUR)
    minutes = [
        {"time": format_instant(time), **{result: counts.get((time, result), 0) for result in _RESULTS}}
        for time in range(now - HOUR + MINUTE, now + 1, MINUTE)
    ]

    def commonest(kind: intake_counts.IntakeCountKind, *keys: str) -> list[dict[str, Any]]:
        found = intake_counts.list_most_common(connection, name, kind, now - DAY, _LISTED)
        return [dict(zip(keys, msgspec.json.decode(what), strict=True), count=count) for what, count in found]

    letters = [
        {
            "id": entry.id,
            "received": format_instant(entry.received),
            "where": entry.letter.refusals[0].where[:_LONGEST_TEXT],
            "reason": entry.letter.refusals[0].reason[:_LONGEST_TEXT],
            "refusals": len(entry.letter.refusals),
        }
        for entry in dead_letters.list_newest(connection, stored.id, _LISTED)
    ]
    return FeedsReport(
        name,
        minutes,
        _variables(connection, stored),
        [hold.to_dict() for hold in holds.list_active(connection, stored.id)],
        commonest("code", "kind", "code", "display", "unit"),
        commonest("unit", "variable", "unit"),
        dead_letters.count(connection, stored.id),
        letters,
    )


def _variables(connection: Connection, stored: StoredModel) -> list[VariableFeedStatus]:
    tallies = {
        hour: one.states.sum(axis=1)
        for hour, one in outages.load_hourly_counts(connection, stored.id, HOURS_KEPT).items()
    }
    broken = {one.outage.variable: one.outage for one in outages.list_faults(connection, stored.id) if one.is_open}
    edge, found = max(tallies, default=0) - 24, []
    days_before = (edge - min(tallies, default=0) + 1) / 24
    for i, name in enumerate(stored.model.layout.watched_variables):
        recent, earlier = (
            int(sum(n[i] for hour, n in tallies.items() if (hour > edge) == late)) for late in (True, False)
        )
        state = broken[name].kind if name in broken else "flowing" if recent else "not seen"
        since = format_instant(broken[name].since) if name in broken else None
        found.append(
            VariableFeedStatus(name, state, since, recent, earlier / days_before if days_before >= 1 else None)
        )
    return sorted(found, key=lambda one: (one.since is None, one.state))


def build_feeds_router(roster: ModelRegistry) -> Router:
    @get("/feeds", sync_to_thread=True, summary="Rates, silent variables, unmapped codes and dead letters")
    def status(request: AnyRequest) -> FeedsReport:
        with roster.store.read() as connection:
            return build_feeds_report(connection, roster.model_for_request(request))

    @post(
        "/dead-letters/{letter:str}/resend", status_code=202, sync_to_thread=True, summary="Read a refused event again"
    )
    def resend(request: AnyRequest, letter: FromPath[str]) -> dict[str, str]:
        stored = roster.model_for_request(request)
        with roster.store.write() as connection:
            dead_letters.request_resend(
                connection, stored.id, [own := dead_letters.find(connection, stored.id, letter).id]
            )
            audit.add(
                connection, request.auth.name, audit.AuditAction.CHANGE, f"resent dead letter {own}", stored.model.name
            )
        return {"id": own}

    return Router(
        "/",
        route_handlers=[status, resend],
        opt=require_any_scope(AccessScope.ADMIN),
        exception_handlers={WardcastError: create_error_handler(404)},
        tags=["Feeds"],
    )
