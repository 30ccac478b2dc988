"""Sends each change to an alert to the webhooks and to Kafka, again and again until each has taken it.

New changes go first, in order. One that fails waits for a retry, and holds back only later changes to the same alert.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from hashlib import blake2b

import httpx
from prometheus_client import Counter

from wardcast.records.times import MINUTE, SECOND, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.service.settings import Settings, decode_webhook_keys
from wardcast.serving.alerts.senders import AlertSender, DeliveryFailure, open_kafka_sender, post_webhook
from wardcast.store.alerting import deliveries
from wardcast.store.alerting.deliveries import Delivery
from wardcast.store.database import Store

_POLL_SECONDS = 0.25
_TIMEOUT_SECONDS = 15.0
_TURN_SECONDS = 5.0
"""A replica starts no request this long after it took the lease, so that it has finished before that runs out."""
_LEASE = MINUTE
_LONGEST_PAUSE = MINUTE
_OVERTAKEN_AFTER = 4
"""Attempts at a refused change. From then on its alert's later changes go past it, since one may be a reminder."""

_tries = Counter("wardcast_alert_deliveries", "Tries at delivering a change to an alert", ["destination", "result"])


class AlertDestination:
    """One webhook, or Kafka. Its address may hold a secret, so only the label is ever stored or shown."""

    def __init__(self, store: Store, label: str, address: str, send: AlertSender) -> None:
        self._store = store
        self._send = send
        self.label = label
        self.key = blake2b(address.encode(), digest_size=12).hexdigest()
        self._counters = {result: _tries.labels(label, result) for result in ("delivered", "refused", "failed")}

    def deliver_due_changes(self) -> None:
        """Send what is due, if no other replica is doing so. A failure ends the turn, which spares a sick receiver."""
        with self._store.read() as connection:
            if not deliveries.has_work(connection, self.key):
                return
        with self._store.write() as connection:
            if not deliveries.acquire_lease(connection, self.key, _LEASE):
                return
            deliveries.enqueue(connection, self.key, self.label)
        deadline = time.monotonic() + _TURN_SECONDS
        failure = None
        try:
            while not failure and time.monotonic() < deadline:
                with self._store.read() as connection:
                    queue = deliveries.list_next_due(connection, self.key)
                if not queue:
                    break
                failure = self._send_in_order(queue, deadline)
        finally:
            with self._store.write() as connection:
                deliveries.release_lease(
                    connection, self.key, min(failure.retry_after, _LONGEST_PAUSE) if failure else 0
                )

    def _send_in_order(self, queue: Sequence[Delivery], deadline: float) -> DeliveryFailure | None:
        """Send one alert's waiting changes. Return the last failure, if there was any."""
        last_failure = None
        for delivery in queue:
            if failure := self._attempt(delivery):
                last_failure = failure
                if not failure.is_refusal or delivery.attempts + 1 < _OVERTAKEN_AFTER:
                    break
            if time.monotonic() >= deadline:
                break
        return last_failure

    def _attempt(self, delivery: Delivery) -> DeliveryFailure | None:
        """Send one change, and record how that went."""
        change = delivery.change
        try:
            failure = self._send(change)
        except Exception as error:
            failure = DeliveryFailure(type(error).__name__)
        if not failure:
            self._counters["delivered"].inc()
            with self._store.write() as connection:
                deliveries.mark_delivered(connection, self.key, change.number)
            return None
        self._counters["refused" if failure.is_refusal else "failed"].inc()
        if not delivery.attempts:
            log.error(
                "Change %d to an alert did not reach %s: %s. It will be sent again until it does. "
                "See `wardcast alerts undelivered`.",
                change.number,
                self.label,
                failure.problem,
            )
        pause = min(SECOND * 2 ** min(delivery.attempts, 10), _LONGEST_PAUSE)
        with self._store.write() as connection:
            deliveries.mark_failed(connection, self.key, change, failure.problem, wall_clock_time() + pause)
        return failure


@contextmanager
def open_destinations(store: Store, settings: Settings) -> Iterator[list[AlertDestination]]:
    """Yield the destinations that the settings name, each registered in the store."""
    with ExitStack() as stack:
        destinations = []
        if settings.webhooks and settings.webhook_secret:
            client = stack.enter_context(httpx.Client(timeout=_TIMEOUT_SECONDS))
            keys = decode_webhook_keys(settings.webhook_secret)
            for number, url in enumerate(settings.webhooks, start=1):
                destinations.append(
                    AlertDestination(store, f"webhook {number}", url, partial(post_webhook, client, url, keys))
                )
        if settings.kafka:
            destinations.append(
                AlertDestination(store, "Kafka", settings.topics, stack.enter_context(open_kafka_sender(settings)))
            )
        configured = [destination.key for destination in destinations]
        for destination in destinations:
            with store.write() as connection:
                deliveries.register_destination(connection, destination.key, destination.label, configured)
        yield destinations


@contextmanager
def deliver_in_background(store: Store, settings: Settings) -> Iterator[None]:
    """Keep delivering to every destination, each in a thread of its own."""
    with open_destinations(store, settings) as destinations, ExitStack() as threads:
        for destination in destinations:
            threads.enter_context(
                run_periodically(
                    _POLL_SECONDS, destination.deliver_due_changes, "Alerts could not be read for delivery."
                )
            )
        yield
