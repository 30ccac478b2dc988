"""What the feeds are sending, what has gone silent, and what was refused."""

from typing import Any

import msgspec
from litestar import Router, get, post
from litestar.params import FromPath
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.model.feeds import HOURS_KEPT
from wardcast.model.times import DAY, HOUR, MINUTE, format_instant, wall_time
from wardcast.service.callers import Scope, needs
from wardcast.service.http import AnyRequest
from wardcast.service.refusals import refusal
from wardcast.service.roster import Roster
from wardcast.store import audit, dead_letters, holds, intake, outages
from wardcast.store.models import StoredModel

_LISTED, _LONGEST_TEXT = 30, 1000
_RESULTS = ("read", "ignored", "refused")


class Feed(Struct):
    variable: str
    state: str  # "flowing", "silent", "shifted" or "not seen"
    since: str | None
    last_day: int  # slices in which it was measured
    usual_day: float | None  # the mean over the days before


class Feeds(Struct):
    model: str
    minutes: list[dict[str, Any]]  # the last hour's resources, by what became of them
    variables: list[Feed]
    holds: list[dict[str, str]]
    unmapped_codes: list[dict[str, Any]]  # in the last day
    unknown_units: list[dict[str, Any]]
    dead_letters: int
    newest_dead_letters: list[dict[str, Any]]


def report(connection: Connection, stored: StoredModel) -> Feeds:
    name, now = stored.model.name, wall_time() // MINUTE * MINUTE
    counts = intake.results(connection, name, now - HOUR)
    minutes = [
        {"time": format_instant(time), **{result: counts.get((time, result), 0) for result in _RESULTS}}
        for time in range(now - HOUR + MINUTE, now + 1, MINUTE)
    ]

    def commonest(kind: intake.Kind, *keys: str) -> list[dict[str, Any]]:
        found = intake.commonest(connection, name, kind, now - DAY, _LISTED)
        return [dict(zip(keys, msgspec.json.decode(what), strict=True), count=count) for what, count in found]

    letters = [
        {
            "id": entry.id,
            "received": format_instant(entry.received),
            "where": entry.letter.refusals[0].where[:_LONGEST_TEXT],
            "reason": entry.letter.refusals[0].reason[:_LONGEST_TEXT],
            "refusals": len(entry.letter.refusals),
        }
        for entry in dead_letters.newest(connection, stored.id, _LISTED)
    ]
    return Feeds(
        name,
        minutes,
        _variables(connection, stored),
        [hold.described() for hold in holds.standing(connection, stored.id)],
        commonest("code", "kind", "code", "display", "unit"),
        commonest("unit", "variable", "unit"),
        dead_letters.count(connection, stored.id),
        letters,
    )


def _variables(connection: Connection, stored: StoredModel) -> list[Feed]:
    tallies = {
        hour: one.states.sum(axis=1) for hour, one in outages.recent_tallies(connection, stored.id, HOURS_KEPT).items()
    }
    broken = {one.outage.variable: one.outage for one in outages.every(connection, stored.id) if one.is_open}
    edge, found = max(tallies, default=0) - 24, []
    days_before = (edge - min(tallies, default=0) + 1) / 24
    for i, name in enumerate(stored.model.layout.watched):
        recent, earlier = (
            int(sum(n[i] for hour, n in tallies.items() if (hour > edge) == late)) for late in (True, False)
        )
        state = broken[name].kind if name in broken else "flowing" if recent else "not seen"
        since = format_instant(broken[name].since) if name in broken else None
        found.append(Feed(name, state, since, recent, earlier / days_before if days_before >= 1 else None))
    return sorted(found, key=lambda one: (one.since is None, one.state))


def routes(roster: Roster) -> Router:
    @get("/feeds", sync_to_thread=True, summary="Rates, silent variables, unmapped codes and dead letters")
    def status(request: AnyRequest) -> Feeds:
        with roster.store.read() as connection:
            return report(connection, roster.of(request))

    @post(
        "/dead-letters/{letter:str}/resend", status_code=202, sync_to_thread=True, summary="Read a refused event again"
    )
    def resend(request: AnyRequest, letter: FromPath[str]) -> dict[str, str]:
        stored = roster.of(request)
        with roster.store.write() as connection:
            dead_letters.ask_to_resend(
                connection, stored.id, [own := dead_letters.find(connection, stored.id, letter).id]
            )
            audit.add(
                connection, request.auth.name, audit.Action.CHANGE, f"resent dead letter {own}", stored.model.name
            )
        return {"id": own}

    return Router(
        "/",
        route_handlers=[status, resend],
        opt=needs(Scope.ADMIN),
        exception_handlers={WardcastError: refusal(404)},
        tags=["Feeds"],
    )
