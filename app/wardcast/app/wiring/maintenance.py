"""Starts the slow jobs that `serve` and `run monitoring` share: calibration, alert budgets and retention."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from wardcast.monitoring.alert_budgets import adjust_alert_thresholds
from wardcast.monitoring.calibration_tracker import CalibrationTracker
from wardcast.records.times import wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.service.settings import Settings
from wardcast.store.database import Store
from wardcast.store.privacy import audit
from wardcast.store.registry.models import StoredModel
from wardcast.updater.privacy import retention

_SWEEP_EVERY = 3600.0


def start_maintenance(
    stack: ExitStack, store: Store, enrolled: Sequence[StoredModel], settings: Settings, *, frozen: bool
) -> None:
    for sentence in (
        retention.describe_extended_retention([one.model for one in enrolled], settings.retention)
        if settings.retention
        else ()
    ):
        log.warning("%s", sentence)
    for stored in enrolled:
        stack.enter_context(
            run_periodically(
                1, CalibrationTracker(store, stored, frozen=frozen).step, "Calibration could not be followed."
            )
        )
        stack.enter_context(
            run_periodically(5, partial(adjust_alert_thresholds, store, stored), "An alert's budget could not be kept.")
        )
    due = 0.0

    def sweep() -> None:
        nonlocal due
        if time.monotonic() >= due:
            for name in dict.fromkeys(one.model.name for one in enrolled) if settings.retention else ():
                retention.apply_retention(store, name, settings.retention or 0)
            if settings.audit_retention:
                with store.write() as connection:
                    audit.remove_before(connection, wall_clock_time() - settings.audit_retention)
            due = time.monotonic() + _SWEEP_EVERY

    stack.enter_context(run_periodically(2, sweep, "Retention failed, and will be tried again."))
