"""Starts the slow jobs that `serve` and `run monitoring` share: calibration, alert budgets and retention."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from monitoring.budget import keep_budgets
from monitoring.tracker import Tracker
from updater import retention
from wardcast.model.times import wall_time
from wardcast.service.logs import log
from wardcast.service.periodic import every
from wardcast.service.settings import Settings
from wardcast.store import audit
from wardcast.store.database import Store
from wardcast.store.models import StoredModel

_SWEEP_EVERY = 3600.0


def start_upkeep(
    stack: ExitStack, store: Store, enrolled: Sequence[StoredModel], settings: Settings, *, frozen: bool
) -> None:
    for sentence in (
        retention.lengthened([one.model for one in enrolled], settings.retention) if settings.retention else ()
    ):
        log.warning("%s", sentence)
    for stored in enrolled:
        stack.enter_context(every(1, Tracker(store, stored, frozen=frozen).step, "Calibration could not be followed."))
        stack.enter_context(every(5, partial(keep_budgets, store, stored), "An alert's budget could not be kept."))
    due = 0.0

    def sweep() -> None:
        nonlocal due
        if time.monotonic() >= due:
            for name in dict.fromkeys(one.model.name for one in enrolled) if settings.retention else ():
                retention.sweep(store, name, settings.retention or 0)
            if settings.audit_retention:
                with store.write() as connection:
                    audit.remove_before(connection, wall_time() - settings.audit_retention)
            due = time.monotonic() + _SWEEP_EVERY

    stack.enter_context(every(2, sweep, "Retention failed, and will be tried again."))
