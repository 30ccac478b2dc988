"""Starts the slow jobs that `serve` and `run monitoring` share: calibration, alert budgets and retention.

The first watches the risks for drift. The second moves each alert's threshold to keep to the rate of alerts that the
model file allows. The third deletes data that is older than the settings keep.
"""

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

_CALIBRATION_INTERVAL_SECONDS = 1
_BUDGET_INTERVAL_SECONDS = 5
_SWEEP_INTERVAL_SECONDS = 3600.0
_SWEEP_RETRY_SECONDS = 2


def start_maintenance(
    stack: ExitStack, store: Store, stored_models: Sequence[StoredModel], settings: Settings, *, frozen: bool
) -> None:
    """Run each job on a thread of its own, until `stack` closes. `frozen` says that the models are never updated."""
    if settings.retention:
        models = [stored.model for stored in stored_models]
        for sentence in retention.describe_extended_retention(models, settings.retention):
            log.warning("%s", sentence)
    for stored in stored_models:
        tracker = CalibrationTracker(store, stored, learning_is_off=frozen)
        stack.enter_context(
            run_periodically(_CALIBRATION_INTERVAL_SECONDS, tracker.step, "Calibration could not be followed.")
        )
        keep_budget = partial(adjust_alert_thresholds, store, stored)
        stack.enter_context(
            run_periodically(_BUDGET_INTERVAL_SECONDS, keep_budget, "An alert's budget could not be kept.")
        )

    next_sweep = 0.0

    def sweep_if_due() -> None:
        nonlocal next_sweep
        if time.monotonic() >= next_sweep:
            _delete_expired(store, stored_models, settings)
            next_sweep = time.monotonic() + _SWEEP_INTERVAL_SECONDS  # not reached on failure, so the retry is soon

    stack.enter_context(
        run_periodically(_SWEEP_RETRY_SECONDS, sweep_if_due, "Retention failed, and will be tried again.")
    )


def _delete_expired(store: Store, stored_models: Sequence[StoredModel], settings: Settings) -> None:
    """Delete the patient data and audit entries that are older than the settings keep them for."""
    if settings.retention:
        for name in dict.fromkeys(stored.model.name for stored in stored_models):  # a candidate shares its name
            retention.apply_retention(store, name, settings.retention)
    if settings.audit_retention:
        with store.write() as connection:
            audit.remove_before(connection, wall_clock_time() - settings.audit_retention)
