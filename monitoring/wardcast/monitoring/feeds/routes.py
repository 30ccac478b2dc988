"""The routes under `/feeds` and `/dead-letters`, which are for administrators."""

import time
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Annotated, Any

from litestar import Response, Router, get, post
from litestar.params import FromPath, QueryParameter
from msgspec import Struct
from sqlalchemy import Connection

from wardcast.errors import WardcastError
from wardcast.monitoring.feeds import refused_events
from wardcast.monitoring.feeds.model_report import FeedsReport, build_feeds_report
from wardcast.monitoring.feeds.overview import Pipeline, RunningModel, build_overview
from wardcast.monitoring.feeds.refused_events import GroupedLetters
from wardcast.monitoring.site_status import describe_kept_events, describe_site_files
from wardcast.phrases import phrase_count
from wardcast.records.times import MINUTE, wall_clock_time
from wardcast.service.auth.callers import AccessScope, require_any_scope
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.web.app_factory import AnyRequest
from wardcast.service.web.conditional_get import PollResponder
from wardcast.service.web.error_responses import create_error_handler
from wardcast.store.feeds import dead_letters, intake_counts
from wardcast.store.learning import holds
from wardcast.store.privacy import audit
from wardcast.store.registry.models import StoredModel

_MAX_CAUSES_LISTED = 50
_MAX_LETTERS_LISTED = 500
_MAX_RESEND_SECONDS = 25.0
"""A request waits no longer than this, since a proxy may end it at 30 seconds. The resending goes on."""
_MAX_GROUPS_AGE_SECONDS = 60.0
_MAX_GROUPING_SHARE = 0.1
"""Of the time, that may go on grouping while dead letters pour in."""


class ResendRequest(Struct, forbid_unknown_fields=True):
    """Which dead letters to read again."""

    cause: str | None = None  # all, if None


class _GroupCache:
    """Keeps the dead letters' groups until the letters change, since grouping many is too slow for each poll."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._groups: GroupedLetters | None = None
        self._model_ids: list[int] = []
        self._stamp: object = None
        self._reusable_until = 0.0  # whatever has changed. This and the next are on the monotonic clock
        self._expires_at = 0.0

    def get_groups(self, connection: Connection, models: Sequence[StoredModel]) -> GroupedLetters:
        model_ids = [stored.id for stored in models]
        stamp = dead_letters.load_stamp(connection, model_ids)
        with self._lock:
            now = time.monotonic()
            is_current = now < self._reusable_until or (stamp == self._stamp and now < self._expires_at)
            if self._groups is None or model_ids != self._model_ids or not is_current:
                self._groups = refused_events.group_by_cause(connection, models, _MAX_CAUSES_LISTED)
                self._model_ids = model_ids
                self._stamp = stamp
                self._reusable_until = now + (time.monotonic() - now) / _MAX_GROUPING_SHARE
                self._expires_at = now + _MAX_GROUPS_AGE_SECONDS
            return self._groups

    def clear(self) -> None:
        with self._lock:
            self._groups = None


def build_feeds_router(registry: ModelRegistry, pipeline_of: Callable[[StoredModel], Pipeline]) -> Router:
    """Return the routes. `pipeline_of` gives a model's clock, and whether its workers are behind."""
    store = registry.store
    responder = PollResponder()
    group_cache = _GroupCache()

    def choose_models(request: AnyRequest) -> list[StoredModel]:
        """Return every model in service. A candidate that the request names takes its namesake's place."""
        named = registry.model_for_request(request)
        return [named if stored.model.name == named.model.name else stored for stored in registry.models_in_service()]

    @get("/feeds", sync_to_thread=True, summary="One model's rates, silent variables, unmapped codes and dead letters")
    def status(request: AnyRequest) -> FeedsReport:
        with store.read() as connection:
            return build_feeds_report(connection, registry.model_for_request(request))

    @get("/feeds/overview", sync_to_thread=True, summary="Whether everything is arriving, for all the models")
    def overview(request: AnyRequest) -> Response[bytes]:
        models = choose_models(request)
        running = [RunningModel(stored, pipeline_of(stored)) for stored in models]
        with store.read() as connection:
            letters = group_cache.get_groups(connection, models)
            stamp = (letters, _load_stamp(connection, running))
            return responder.respond(request, stamp, lambda: build_overview(connection, running, letters))

    @get("/dead-letters", sync_to_thread=True, summary="The refused events, newest first")
    def list_letters(
        request: AnyRequest,
        cause: Annotated[str | None, QueryParameter()] = None,
        offset: Annotated[int, QueryParameter(ge=0, le=10**9)] = 0,
        limit: Annotated[int, QueryParameter(ge=1, le=_MAX_LETTERS_LISTED)] = 20,
    ) -> dict[str, Any]:
        model_ids = [stored.id for stored in choose_models(request)]
        with store.read() as connection:
            entries = dead_letters.stream_newest(connection, model_ids, limit, offset, cause)
            summaries = [refused_events.summarise_letter(entry, cause) for entry in entries]
            return {"total": dead_letters.count_events(connection, model_ids, cause), "dead_letters": summaries}

    @post("/dead-letters/resend", status_code=200, sync_to_thread=True, summary="Read refused events again, and wait")
    def resend_group(request: AnyRequest, data: ResendRequest) -> dict[str, int]:
        models = choose_models(request)
        model_ids = [stored.id for stored in models]
        with store.read() as connection:
            letter_ids = dead_letters.choose_ids(connection, model_ids, data.cause)
        with store.write() as connection:
            dead_letters.request_resend(connection, model_ids, letter_ids)
            change = f"resent {phrase_count(len(letter_ids), 'dead letter')}, of the cause {data.cause or 'any'}"
            for stored in models:
                audit.add(connection, request.auth.name, audit.AuditAction.CHANGE, change, stored.model.name)
        counts = refused_events.wait_for_resend(store, model_ids, letter_ids, _MAX_RESEND_SECONDS)
        group_cache.clear()
        return counts._asdict()

    @post(
        "/dead-letters/{letter:str}/resend", status_code=202, sync_to_thread=True, summary="Read a refused event again"
    )
    def resend(request: AnyRequest, letter: FromPath[str]) -> dict[str, str]:
        stored = registry.model_for_request(request)
        with store.write() as connection:
            letter_id = dead_letters.find(connection, [stored.id], letter).id
            dead_letters.request_resend(connection, [stored.id], [letter_id])
            change = f"resent dead letter {letter_id}"
            audit.add(connection, request.auth.name, audit.AuditAction.CHANGE, change, stored.model.name)
        return {"id": letter_id}

    return Router(
        "/",
        route_handlers=[status, overview, list_letters, resend_group, resend],
        opt=require_any_scope(AccessScope.ADMIN),
        exception_handlers={WardcastError: create_error_handler(404)},
        tags=["Feeds"],
    )


def _load_stamp(connection: Connection, running: Sequence[RunningModel]) -> object:
    """Return a value that changes with any of the overview but its dead letters, and in any case each minute."""
    this_minute = wall_clock_time() // MINUTE * MINUTE
    of_models = [
        (
            stored.id,
            pipeline.is_behind(),
            pipeline.describe_outage(),
            intake_counts.sum_results_by_minute(connection, stored.model.name, this_minute - MINUTE),
            holds.list_active(connection, stored.id),
            dead_letters.count_marks(connection, [stored.id]),
        )
        for stored, pipeline in running
    ]
    return this_minute, of_models, describe_site_files(connection), describe_kept_events(connection)
