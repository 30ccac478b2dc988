"""Wires all that people and bedside systems call. `serve` and `run serving` share it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from litestar import Router
from litestar.exceptions import ServiceUnavailableException
from litestar.types import ASGIApp
from prometheus_client.registry import Collector

from wardcast.errors import WardcastError
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import Site
from wardcast.monitoring import drift, feeds, learning
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.background.periodic import run_periodically
from wardcast.service.settings import Settings
from wardcast.service.web import app_factory
from wardcast.service.web.error_responses import create_error_handler
from wardcast.serving.access.audit_writer import AuditWriter
from wardcast.serving.access.patient_access import PatientAccess
from wardcast.serving.alerts import stale_units
from wardcast.serving.alerts.delivery import deliver_in_background
from wardcast.serving.pages import page_routes
from wardcast.serving.pages.sign_in import SignInFlow
from wardcast.serving.risks.repository import RENEWAL_INTERVAL_SECONDS
from wardcast.serving.risks.risk_service import RiskService
from wardcast.serving.routes import alert_actions, audit_events, cds_hooks, fast_poll, model_views, patient_risks
from wardcast.store.caching.cache import RiskCache
from wardcast.store.registry.models import StoredModel
from wardcast.updater import routes as administration


def build_web_app(
    stack: ExitStack,
    roster: ModelRegistry,
    board_of: Callable[[StoredModel], RiskService],
    cache: RiskCache,
    access: Authenticator,
    settings: Settings,
    site: Site,
    *,
    is_ready: Callable[[], bool],
    is_store_responsive: Callable[[], bool] = lambda: True,
    extra_routers: Sequence[Router] = (),
    collectors: Sequence[Collector] = (),
    simulated: bool = False,
) -> ASGIApp:
    async def check(request: app_factory.AnyRequest) -> None:
        if not is_store_responsive():  # a store that hangs would hang the request too
            raise ServiceUnavailableException("The store is not answering. Try again.")

    access.store = store = roster.store
    boards = PatientAccess(roster, board_of, trail := AuditWriter(store), PatientIdMapper(site.patients))
    stack.enter_context(trail.flush_in_background())
    stack.enter_context(
        run_periodically(RENEWAL_INTERVAL_SECONDS, boards.renew_cached_risks, "Cached risks could not be renewed.")
    )
    stack.enter_context(deliver_in_background(store, settings))
    stack.enter_context(
        run_periodically(
            stale_units.CHECK_INTERVAL_SECONDS,
            stale_units.StaleUnitMonitor(boards, settings.patience).check_if_due,
            "Units could not be watched.",
        )
    )
    stored = Router(
        "/",
        route_handlers=[
            patient_risks.create_risk_router(boards),
            model_views.create_model_router(boards),
            alert_actions.create_alert_router(boards),
            cds_hooks.create_cds_hooks_router(boards, settings.url),
            audit_events.create_audit_router(boards, settings.url),
            learning.build_lessons_router(roster),
            drift.build_drift_router(roster),
            feeds.build_feeds_router(roster),
            administration.build_admin_router(roster, cache),
        ],
        before_request=check,
        exception_handlers={WardcastError: create_error_handler(400)},
    )
    sign_in = SignInFlow(store, access, settings)
    routers = [
        stored,
        page_routes.create_page_router(
            roster, lambda request, error: sign_in.render_page(request, error.detail, status=403), simulated=simulated
        ),
        sign_in.create_router(),
        *extra_routers,
    ]
    shortcut = fast_poll.create_poll_fast_path(boards, is_store_responsive)
    return app_factory.create_application(
        routers, access, is_ready, collectors, sign_in.render_page, shortcut, [cache.close_async]
    )
