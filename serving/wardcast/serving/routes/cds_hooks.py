"""CDS Hooks 2.0: a `patient-view` service for each model."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import quote
from uuid import uuid4

from litestar import Router, get, post
from litestar.params import FromPath
from msgspec import Meta, Struct
from prometheus_client import Counter

from wardcast.bayes.explanation import format_percent
from wardcast.reasoning.explanation import explain
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.scoring.patient_banner import join_display_text
from wardcast.scoring.status import RiskStatusCode
from wardcast.service.auth.callers import PUBLIC_ROUTE, AccessScope, require_any_scope
from wardcast.service.web.app_factory import AnyRequest
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.access.patient_matching import find_matches, read_ehr_patient
from wardcast.serving.risks.live_patient import load_live_patient
from wardcast.serving.risks.risk_service import RiskService
from wardcast.serving.risks.worklist import load_worklist_entry
from wardcast.serving.routes.alert_actions import MAX_REASON_LENGTH, record_alert_action
from wardcast.store.alerting import alerts
from wardcast.store.privacy import audit

_LONGEST_SUMMARY = 139
_OVERRIDES = {
    "known": "Already known and treated",
    "explained": "Explained by something else",
    "wrong-data": "The data is wrong",
}

_calls = Counter("wardcast_hook_calls", "CDS Hooks calls, by whether the patient was found", ["result"])


class _Element(Struct, rename="camel"):
    pass


class HookContext(_Element):
    patient_id: str
    user_id: str = ""


class HookRequest(_Element):
    hook: Literal["patient-view"]
    hook_instance: str
    context: HookContext
    prefetch: dict[str, Any] | None = None


class OverrideCoding(_Element):
    code: str = ""
    display: str = ""


class CardOverrideReason(_Element):
    reason: OverrideCoding | None = None
    user_comment: str = ""


class CardFeedback(_Element):
    card: str
    outcome: Literal["accepted", "overridden"]
    override_reason: CardOverrideReason | None = None


class HookFeedbackRequest(_Element):
    feedback: Annotated[list[CardFeedback], Meta(max_length=100)]


def _plain(text: str) -> str:
    """A card's detail is Markdown."""
    return re.sub(r"([\\`*_\[\]<>&~|#])", r"\\\1", text)


def _cards(board: RiskService, patient: str, risk: CurrentRisk, url: str | None) -> list[dict[str, Any]]:
    model, now, cards = board.stored_model.model, load_worklist_entry(board, patient, risk), []
    for outcome in model.spec.outcomes if now.status != RiskStatusCode.NOT_AT_RISK else ():
        own = now.risks[model.alert_column(outcome)]
        asked, card = (
            load_live_patient(board, patient, risk, outcome, own.horizon),
            dict[str, Any](uuid=str(uuid4()), indicator="info"),
        )
        if asked.subject and own.probability is not None and own.interval:
            summary = f"Risk of {outcome} within {own.horizon}: {format_percent(own.probability)}"
            detail = "{} The 90% interval is {} to {}. As of {}, by version {}.".format(
                explain(asked.subject).summary, *map(format_percent, own.interval), now.as_of, now.model_version
            )
        elif asked.patient_risk.status == RiskStatusCode.OK:
            continue  # this outcome has happened
        else:
            summary, detail = (
                f"No risk of {outcome} can be given. This does not mean that it is low.",
                asked.patient_risk.reason or "",
            )
        if alert := next((one for one in now.alerts if one.outcome == outcome and one.state == "open"), None):
            detail = f"Alert at {alert.raised}: {alert.text} {detail}"
            card = {
                "uuid": alert.id,
                "indicator": "warning",
                "suggestions": [{"label": "Acknowledge", "uuid": str(uuid4())}],
                "selectionBehavior": "at-most-one",
                "overrideReasons": [
                    {"system": "urn:wardcast:dismissal", "code": code, "display": text}
                    for code, text in _OVERRIDES.items()
                ],
            }
        if url:
            address = f"{url}/pages/patient/{quote(patient, safe='')}?model={model.name}"
            card["links"] = [{"label": "Course and reasons", "url": address, "type": "absolute"}]
        source = {"label": f"Wardcast {model.name}"}
        cards.append(card | {"summary": summary[:_LONGEST_SUMMARY], "detail": _plain(detail), "source": source})
    return cards


def _ambiguity_card(board: RiskService) -> dict[str, Any]:
    return {
        "uuid": str(uuid4()),
        "indicator": "info",
        "summary": "No risk can be given. This does not mean that it is low.",
        "detail": "This patient's record numbers belong to several records in care, which have not been merged.",
        "source": {"label": f"Wardcast {board.stored_model.model.name}"},
    }


def create_cds_hooks_router(boards: PatientAccess, url: str | None) -> Router:
    roster = boards.registry

    @get("/", opt=PUBLIC_ROUTE, summary="CDS Hooks discovery")
    async def discovery() -> dict[str, list[dict[str, Any]]]:
        specs = [stored.model.spec for stored in roster.models_in_service()]
        return {
            "services": [
                {
                    "hook": "patient-view",
                    "id": one.name,
                    "title": f"Wardcast {one.name}",
                    "description": one.title or f"The risk of {', '.join(one.outcomes)}",
                    "prefetch": {"patient": "Patient/{{context.patientId}}"},
                }
                for one in specs
            ]
        }

    @post("/{service:str}", status_code=200, sync_to_thread=True, summary="The cards for a patient")
    def call(request: AnyRequest, service: FromPath[str], data: HookRequest) -> dict[str, list[dict[str, Any]]]:
        board = boards.service_for_model(roster.get_model(service))
        fhir_id = data.context.patient_id.removeprefix("Patient/")
        ehr_patient = read_ehr_patient((data.prefetch or {}).get("patient"), fhir_id)
        matches = find_matches(board, boards.naming_rules, fhir_id, ehr_patient)
        if not matches:
            _calls.labels("unknown" if ehr_patient else "unknown_without_prefetch").inc()
            return {"cards": []}
        if len(matches) > 1:
            _calls.labels("ambiguous").inc()
            return {"cards": [_ambiguity_card(board)]}
        _calls.labels("matched").inc()
        [match] = matches
        who = (
            f"{request.auth.name}, for {user}"
            if (user := join_display_text(data.context.user_id))
            else request.auth.name
        )
        boards.audit_writer.record_read(who, "CDS Hooks patient-view", board.stored_model.model.name, [match.patient])
        return {"cards": _cards(board, match.patient, match.risk, url)}

    @post("/{service:str}/feedback", status_code=200, sync_to_thread=True, summary="What a clinician did with cards")
    def feedback(request: AnyRequest, service: FromPath[str], data: HookFeedbackRequest) -> dict[str, str]:
        """Accepting an alert's card acknowledges it, and overriding dismisses it."""
        name, by = roster.get_model(service).model.name, request.auth.name
        with roster.store.write() as connection:
            alerts.lock(connection)
            for one in data.feedback:
                override = one.override_reason or CardOverrideReason()
                parts = [override.reason and (override.reason.display or override.reason.code), override.user_comment]
                reason = ". ".join(part for part in parts if isinstance(part, str) and part)[:MAX_REASON_LENGTH]
                if (alert := alerts.find(connection, one.card)) and alert.model == name and alert.state != "cleared":
                    if one.outcome == "accepted":
                        record_alert_action(connection, alert, "acknowledged", by, reason)
                    else:
                        record_alert_action(
                            connection, alert, "dismissed", by, reason or "Overridden in the EHR, with no reason."
                        )
                else:
                    audit.add(
                        connection,
                        by,
                        audit.AuditAction.ANSWER,
                        f"{one.outcome} card {join_display_text(one.card)}",
                        name,
                    )
        return {}

    return Router(
        "/cds-services",
        route_handlers=[discovery, call, feedback],
        opt=require_any_scope(AccessScope.READ, AccessScope.HOOKS),
        request_max_body_size=2**22,
        tags=["CDS Hooks"],
    )
