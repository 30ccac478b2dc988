"""Builds the web application that people and bedside systems call: the API, CDS Hooks and the pages.

`serve` and `run serving` share it.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from litestar import Router
from litestar.exceptions import ServiceUnavailableException
from litestar.types import ASGIApp
from prometheus_client.registry import Collector

from wardcast.app.model_card.statements import describe_card
from wardcast.app.wiring.write_back import start_write_back
from wardcast.errors import WardcastError
from wardcast.ingest.mapping.patient_ids import PatientIdMapper
from wardcast.ingest.mapping.site_file import Site
from wardcast.monitoring import learning_routes
from wardcast.monitoring.feeds.routes import build_feeds_router
from wardcast.monitoring.trust.report import build_trust_router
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
from wardcast.serving.pages.error_page import render_error_page
from wardcast.serving.pages.sign_in import SignInFlow
from wardcast.serving.risks.repository import RENEWAL_INTERVAL_SECONDS
from wardcast.serving.risks.risk_service import RiskService
from wardcast.serving.routes import (
    alert_actions,
    audit_events,
    cds_hooks,
    fast_poll,
    model_views,
    patient_overview,
    patient_risks,
    version_comparisons,
    ward_overview,
)
from wardcast.store.caching.cache import RiskCache
from wardcast.store.database import Store
from wardcast.store.registry.models import StoredModel
from wardcast.updater import routes as administration


def build_web_app(
    stack: ExitStack,
    registry: ModelRegistry,
    risk_service_for: Callable[[StoredModel], RiskService],
    cache: RiskCache,
    authenticator: Authenticator,
    settings: Settings,
    site: Site,
    *,
    is_ready: Callable[[], bool],
    is_live: bool,
    follows_events: bool,
    is_store_responsive: Callable[[], bool] = lambda: True,
    extra_routers: Sequence[Router] = (),
    collectors: Sequence[Collector] = (),
    simulated: bool = False,
) -> ASGIApp:
    """Return the application, and start its background jobs, which run until `stack` closes.

    `is_ready` answers the readiness probe. `collectors` add to `/metrics`. With `simulated`, the pages say that the
    patients are not real. The API answers 503 at once unless `is_store_responsive`. Risks are written to the
    chart only if `is_live`: they are real patients' at the real time, and this is not a candidate's service.
    With `follows_events`, the pages say that the time is the latest event's.
    """
    store = registry.store
    authenticator.store = store
    audit_writer = AuditWriter(store)
    patient_access = PatientAccess(registry, risk_service_for, audit_writer, PatientIdMapper(site.patients))
    stack.enter_context(audit_writer.flush_in_background())
    _start_serving_jobs(stack, store, patient_access, settings)
    start_write_back(stack, registry, patient_access.service_for_model, settings, site, is_live=is_live)

    async def require_store(request: app_factory.AnyRequest) -> None:
        if not is_store_responsive():  # a store that hangs would hang the request too
            raise ServiceUnavailableException("The store is not answering. Try again.")

    api_router = Router(
        "/",
        route_handlers=[
            patient_risks.create_risk_router(patient_access),
            ward_overview.create_ward_router(patient_access),
            patient_overview.create_overview_router(patient_access, describe_card),
            model_views.create_model_router(patient_access),
            version_comparisons.create_comparison_router(patient_access),
            alert_actions.create_alert_router(patient_access),
            cds_hooks.create_cds_hooks_router(patient_access, settings.url),
            audit_events.create_audit_router(patient_access, settings.url),
            learning_routes.build_lessons_router(registry),
            learning_routes.build_drift_router(registry),
            build_trust_router(registry, lambda stored: patient_access.service_for_model(stored).is_behind()),
            build_feeds_router(registry, patient_access.service_for_model),
            administration.build_admin_router(registry, cache),
        ],
        before_request=require_store,
        exception_handlers={WardcastError: create_error_handler(400)},
    )
    sign_in = SignInFlow(store, authenticator, settings)
    page_router = page_routes.create_page_router(patient_access, simulated=simulated, follows_events=follows_events)
    return app_factory.create_application(
        [api_router, page_router, sign_in.create_router(), *extra_routers],
        authenticator,
        is_ready,
        collectors,
        sign_in=sign_in.render_page,
        error_page=render_error_page,
        fast_path=fast_poll.create_poll_fast_path(patient_access, is_store_responsive),
        on_shutdown=[cache.close_async],
    )


def _start_serving_jobs(stack: ExitStack, store: Store, patient_access: PatientAccess, settings: Settings) -> None:
    """Keep cached risks from expiring, deliver alerts, and watch for hospital units whose risks have gone stale."""
    stack.enter_context(
        run_periodically(
            RENEWAL_INTERVAL_SECONDS, patient_access.renew_cached_risks, "Cached risks could not be renewed."
        )
    )
    stack.enter_context(deliver_in_background(store, settings))
    unit_monitor = stale_units.StaleUnitMonitor(patient_access, settings.patience)
    stack.enter_context(
        run_periodically(stale_units.CHECK_INTERVAL_SECONDS, unit_monitor.check_if_due, "Units could not be watched.")
    )
