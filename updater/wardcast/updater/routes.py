"""The routes by which a person changes the model, turns alerts on, or erases a patient."""

from litestar import Router, post
from litestar.params import FromPath
from msgspec import Struct

from wardcast.errors import WardcastError
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import create_error_handler
from wardcast.store.caching.cache import RiskCache
from wardcast.updater.engine import alerting
from wardcast.updater.lifecycle import promotion
from wardcast.updater.privacy import erasure


class JobDecisionRequest(Struct, forbid_unknown_fields=True):
    """Names the job that the person was looking at, so that they never approve another."""

    job: int


class RollbackRequest(Struct, forbid_unknown_fields=True):
    version: int | None = None


class AlertingSwitch(Struct, forbid_unknown_fields=True):
    on: bool


def build_admin_router(roster: ModelRegistry, cache: RiskCache) -> Router:
    store = roster.store

    @post("/model/promote", status_code=200, sync_to_thread=True, summary="Approve the challenger that passed the gate")
    def promote(request: AnyRequest, data: JobDecisionRequest) -> dict[str, int]:
        return {
            "version": promotion.promote_challenger(
                store, roster.model_for_request(request), request.auth.name, data.job
            )
        }

    @post("/model/reject", status_code=200, sync_to_thread=True, summary="End the relearning job in hand")
    def reject(request: AnyRequest, data: JobDecisionRequest) -> dict[str, int]:
        return {"job": promotion.reject_job(store, roster.model_for_request(request), request.auth.name, data.job)}

    @post("/model/rollback", status_code=200, sync_to_thread=True, summary="Go back to an earlier version")
    def roll_back(request: AnyRequest, data: RollbackRequest) -> dict[str, int]:
        if not 0 <= (data.version or 0) < 2**31:
            raise WardcastError("There is no such version.")
        base, new = promotion.roll_back(store, roster.model_for_request(request), request.auth.name, data.version)
        return {"to": base, "version": new}

    @post("/model/alerts", status_code=200, sync_to_thread=True, summary="Turn the model's alerts on or off")
    def switch(request: AnyRequest, data: AlertingSwitch) -> AlertingSwitch:
        with store.write() as connection:
            alerting.set_alerting(connection, roster.model_for_request(request), request.auth.name, enabled=data.on)
        return data

    @post("/patients/{patient:str}/erase", status_code=200, sync_to_thread=True, summary="Erase a patient for good")
    def erase(request: AnyRequest, patient: FromPath[str]) -> dict[str, int]:
        return erasure.erase_patient(store, cache, patient, request.auth.name)._asdict()

    return Router(
        "/",
        route_handlers=[promote, reject, roll_back, switch, erase],
        opt=require_any_scope(AccessScope.ADMIN),
        request_max_body_size=2**16,
        exception_handlers={WardcastError: create_error_handler(409)},
        tags=["Administration"],
    )
