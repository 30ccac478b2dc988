"""The routes that list alerts, and by which a person answers one."""

from typing import Annotated, Literal

from litestar import Response, Router, get, post
from litestar.exceptions import HTTPException, NotFoundException
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, MINUTE, NEVER
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.routes.etags import respond_with_etag
from wardcast.store.alerting import alerts
from wardcast.store.alerting.alerts import Alert, AlertChange
from wardcast.store.privacy import audit

MAX_REASON_LENGTH = 1000
_PAGE = 500
AlertAction = Literal["acknowledged", "snoozed", "dismissed"]


class AlertActionRequest(Struct, forbid_unknown_fields=True):
    reason: Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] = ""
    minutes: Annotated[int, Meta(ge=1, le=DAY // MINUTE)] = 60  # of a snooze


class AlertChangePage(Struct):
    changes: list[AlertChange]
    after: int  # to give next time


def record_alert_action(
    connection: Connection, alert: Alert, kind: AlertAction, by: str, reason: str, until: int = NEVER
) -> Alert:
    """The caller holds the lock on alerts."""
    audit.add(connection, by, audit.AuditAction.ANSWER, f"{kind} alert {alert.id}", alert.model, alert.patient)
    return alerts.record_change(connection, alert, kind, by, reason or None, until)


def create_alert_router(boards: PatientAccess) -> Router:
    store = boards.registry.store

    def found(connection: Connection, own: str) -> Alert:
        if not (alert := alerts.find(connection, own)):
            raise NotFoundException("There is no such alert.")
        return alert

    def answer(request: AnyRequest, own: str, kind: AlertAction, reply: AlertActionRequest | None) -> Alert:
        reply, until = reply or AlertActionRequest(), NEVER
        if kind == "dismissed" and not reply.reason.strip():
            raise WardcastError("Give a reason for dismissing it.")
        with store.write() as connection:
            alerts.lock(connection)
            if (alert := found(connection, own)).state == "cleared":
                raise HTTPException("This alert has cleared.", status_code=409)
            if kind == "snoozed":
                until = boards.service_for_model(boards.registry.get_model(alert.model)).now() + reply.minutes * MINUTE
            return record_alert_action(connection, alert, kind, request.auth.name, reply.reason.strip(), until)

    @get("/", sync_to_thread=True, summary="The alerts that stand")
    def standing(request: AnyRequest, unit: FromQuery[str | None] = None) -> Response[bytes]:
        board = boards.service_for_request(request)
        with store.read() as connection:
            listed = [
                one
                for one in alerts.list_active(connection, board.stored_model.model.name)
                if unit in (None, one.unit or "")
            ]
        boards.audit_read(request, board, [one.patient for one in listed])
        return respond_with_etag(request, {"alerts": listed})

    @get("/changes", sync_to_thread=True, summary="Every change to an alert, in order")
    def changes(request: AnyRequest, after: Annotated[int, QueryParameter(ge=0, lt=2**62)] = 0) -> AlertChangePage:
        board = boards.service_for_request(request)
        with store.read() as connection:
            page = alerts.list_changes_after(connection, after, _PAGE, board.stored_model.model.name)
            # A store restored from a backup numbers its changes from there, so a reader who is ahead is led back.
            reached = page[-1].number if page else min(after, alerts.last_change_number(connection))
        boards.audit_read(request, board, [one.alert.patient for one in page])
        return AlertChangePage(page, reached)

    @get("/{alert:str}", sync_to_thread=True, summary="One alert's history")
    def history(request: AnyRequest, alert: FromPath[str]) -> list[AlertChange]:
        with store.read() as connection:
            own, listed = found(connection, alert), alerts.load_history(connection, alert)
        boards.audit_read(request, boards.service_for_model(boards.registry.get_model(own.model)), [own.patient])
        return listed

    @post("/{alert:str}/acknowledge", status_code=200, sync_to_thread=True, summary="Say that it has been seen to")
    def acknowledge(request: AnyRequest, alert: FromPath[str], data: AlertActionRequest | None = None) -> Alert:
        return answer(request, alert, "acknowledged", data)

    @post("/{alert:str}/snooze", status_code=200, sync_to_thread=True, summary="Be reminded later, if it still stands")
    def snooze(request: AnyRequest, alert: FromPath[str], data: AlertActionRequest | None = None) -> Alert:
        return answer(request, alert, "snoozed", data)

    @post("/{alert:str}/dismiss", status_code=200, sync_to_thread=True, summary="Set it aside, with a reason")
    def dismiss(request: AnyRequest, alert: FromPath[str], data: AlertActionRequest | None = None) -> Alert:
        return answer(request, alert, "dismissed", data)

    handlers = [standing, changes, history, acknowledge, snooze, dismiss]
    return Router(
        "/alerts",
        route_handlers=handlers,
        opt=require_any_scope(AccessScope.READ),
        request_max_body_size=2**16,
        tags=["Alerts"],
    )
