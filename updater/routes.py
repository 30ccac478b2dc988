"""The routes by which a person changes the model, turns alerts on, or erases a patient."""

from litestar import Router, post
from litestar.params import FromPath
from msgspec import Struct

from updater import alerting, erasure, promotion
from wardcast.errors import WardcastError
from wardcast.service.callers import Scope, needs
from wardcast.service.http import AnyRequest
from wardcast.service.refusals import refusal
from wardcast.service.roster import Roster
from wardcast.store.cache import Cache


class Seen(Struct, forbid_unknown_fields=True):
    """Names the job that the person was looking at, so that they never approve another."""

    job: int


class Restored(Struct, forbid_unknown_fields=True):
    version: int | None = None


class Switch(Struct, forbid_unknown_fields=True):
    on: bool


def routes(roster: Roster, cache: Cache) -> Router:
    store = roster.store

    @post("/model/promote", status_code=200, sync_to_thread=True, summary="Approve the challenger that passed the gate")
    def promote(request: AnyRequest, data: Seen) -> dict[str, int]:
        return {"version": promotion.promote(store, roster.of(request), request.auth.name, data.job)}

    @post("/model/reject", status_code=200, sync_to_thread=True, summary="End the relearning job in hand")
    def reject(request: AnyRequest, data: Seen) -> dict[str, int]:
        return {"job": promotion.reject(store, roster.of(request), request.auth.name, data.job)}

    @post("/model/rollback", status_code=200, sync_to_thread=True, summary="Go back to an earlier version")
    def roll_back(request: AnyRequest, data: Restored) -> dict[str, int]:
        if not 0 <= (data.version or 0) < 2**31:
            raise WardcastError("There is no such version.")
        base, new = promotion.roll_back(store, roster.of(request), request.auth.name, data.version)
        return {"to": base, "version": new}

    @post("/model/alerts", status_code=200, sync_to_thread=True, summary="Turn the model's alerts on or off")
    def switch(request: AnyRequest, data: Switch) -> Switch:
        with store.write() as connection:
            alerting.switch(connection, roster.of(request), request.auth.name, on=data.on)
        return data

    @post("/patients/{patient:str}/erase", status_code=200, sync_to_thread=True, summary="Erase a patient for good")
    def erase(request: AnyRequest, patient: FromPath[str]) -> dict[str, int]:
        return erasure.erase(store, cache, patient, request.auth.name)._asdict()

    return Router(
        "/",
        route_handlers=[promote, reject, roll_back, switch, erase],
        opt=needs(Scope.ADMIN),
        request_max_body_size=2**16,
        exception_handlers={WardcastError: refusal(409)},
        tags=["Administration"],
    )
