"""Reports on learning, and the routes by which a person ends a hold."""

from typing import Literal

from litestar import Router, get, post
from litestar.params import FromQuery
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_instant
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.error_responses import create_error_handler
from wardcast.store.feeds import dead_letters
from wardcast.store.learning import diagnosis_counts, holds, lessons
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel


class LearningReport(Struct):
    model: str
    model_version: int
    clock: str | None
    lessons: dict[str, int]
    holds: list[dict[str, str]]
    dead_letters: int
    undated: list[str]  # for each outcome that lately came with no time of onset, what that means for learning


def build_learning_report(connection: Connection, stored: StoredModel) -> LearningReport:
    clock, _, version, *_ = models.load_progress(connection, stored.id)
    advice = (counted.advice(stored.model.spec) for counted in diagnosis_counts.count_recent(connection, stored, clock))
    return LearningReport(
        stored.model.name,
        version,
        None if clock == ALWAYS else format_instant(clock),
        lessons.count_by_state(connection, stored.id),
        [hold.to_dict() for hold in holds.list_active(connection, stored.id)],
        dead_letters.count(connection, stored.id),
        [sentence for sentence in advice if sentence],
    )


def build_lessons_router(roster: ModelRegistry) -> Router:
    def decide(request: AnyRequest, decision: Literal["release", "discard"], outcome: str | None) -> dict[str, int]:
        with roster.store.write() as connection:
            return {
                "lessons": holds.release_or_discard(
                    connection, roster.model_for_request(request), decision, request.auth.name, outcome
                )
            }

    @get(
        "/",
        opt=require_any_scope(AccessScope.READ, AccessScope.ADMIN, AccessScope.MONITOR),
        sync_to_thread=True,
        summary="The clock, the lessons in each state, and any holds",
    )
    def status(request: AnyRequest) -> LearningReport:
        with roster.store.read() as connection:
            return build_learning_report(connection, roster.model_for_request(request))

    @post("/release", status_code=200, sync_to_thread=True, summary="Learn the held lessons at the next revision")
    def release(request: AnyRequest, outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return decide(request, "release", outcome)

    @post("/discard", status_code=200, sync_to_thread=True, summary="Never learn the held lessons")
    def discard(request: AnyRequest, outcome: FromQuery[str | None] = None) -> dict[str, int]:
        return decide(request, "discard", outcome)

    return Router(
        "/lessons",
        route_handlers=[status, release, discard],
        opt=require_any_scope(AccessScope.ADMIN),
        exception_handlers={WardcastError: create_error_handler(409)},
        tags=["Learning"],
    )
