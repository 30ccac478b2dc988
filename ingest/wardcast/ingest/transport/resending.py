"""Sends again the dead letters that a person has asked for.

Each event keeps its first arrival, so it cannot overturn a correction that has come since.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from wardcast.records.events import Event
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.store.database import Store
from wardcast.store.feeds import dead_letters

_PATIENCE = 60.0
"""Seconds after which letters that are still marked are sent once more."""


def resend_in_background(
    store: Store, model: int, send: Callable[[Sequence[Event]], object]
) -> AbstractContextManager[None]:
    """Whatever reads an event that is sent stores its letter afresh, or ends it. Until then it stays marked."""
    sent, sent_at = list[Event](), 0.0

    def resend() -> None:
        nonlocal sent, sent_at
        with store.read() as connection:
            events = dead_letters.load_events_to_resend(connection, model)
        if events and (events != sent or time.monotonic() - sent_at > _PATIENCE):
            send(events)
            log.info("Dead letters sent again: %d.", len(events))
            sent_at = time.monotonic()
        sent = events

    return run_periodically(1, resend, "Dead letters could not be sent again.")
