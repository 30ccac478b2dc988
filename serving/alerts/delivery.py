"""Sends each change to an alert to the webhooks and to Kafka: in order, and at least once."""

import hmac
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from hashlib import blake2b

import httpx
import msgspec
from prometheus_client import Counter

from wardcast.model.times import MINUTE, SECOND
from wardcast.service.logs import log, log_failure
from wardcast.service.periodic import every
from wardcast.service.settings import Settings, webhook_key
from wardcast.store import alerts, deliveries
from wardcast.store.alerts import Change
from wardcast.store.database import Store

_EVERY, _TIMEOUT, _TURN = 0.25, 10.0, 5.0
"""Seconds."""
_LEASE, _LONGEST_PAUSE = MINUTE, MINUTE
_NEVER_TAKEN = (400, 409, 413, 422)
"""These refuse one message, and waiting for it would hold back all the rest."""

_tries = Counter("wardcast_alert_deliveries", "Tries at delivering a change to an alert", ["destination", "result"])

Send = Callable[[Change], bool]
"""Returns False if the message is refused for good, and raises if it is worth another try."""


def signature(key: bytes, own: str, sent: int, body: bytes) -> str:
    """As the Standard Webhooks specification has it."""
    return f"v1,{b64encode(hmac.digest(key, f'{own}.{sent}.'.encode() + body, 'sha256')).decode()}"


def _post(client: httpx.Client, url: str, key: bytes, change: Change) -> bool:
    body, now = msgspec.json.encode(change), int(time.time())
    headers = {"webhook-id": change.id, "webhook-timestamp": str(now), "content-type": "application/json"}
    headers["webhook-signature"] = signature(key, change.id, now, body)
    with client.stream("POST", url, content=body, headers=headers) as response:
        return response.status_code not in _NEVER_TAKEN and response.raise_for_status().is_success


class _Destination:
    def __init__(self, store: Store, label: str, address: str, send: Send) -> None:
        """An address may hold a secret, so only the `label` is ever shown."""
        self._store, self._label, self._send = store, label, send
        self._key, self._pause = blake2b(address.encode(), digest_size=12).hexdigest(), 0
        self._counters = {result: _tries.labels(label, result) for result in ("delivered", "refused", "failed")}
        with store.write() as connection:
            deliveries.begin(connection, self._key)

    def step(self) -> None:
        store, key = self._store, self._key
        with store.read() as connection:
            if alerts.last_number(connection) <= deliveries.sent(connection, key) or not deliveries.is_free(
                connection, key
            ):
                return
        with store.write() as connection:
            if not deliveries.take(connection, key, _LEASE):
                return
            waiting = alerts.changes_after(connection, reached := deliveries.sent(connection, key), 100)
        deadline = time.monotonic() + _TURN
        try:
            for change in (one for one in waiting if time.monotonic() < deadline):
                if not (taken := self._send(change)):
                    log.error("%s refused change %d to an alert, so it is passed over.", self._label, change.number)
                self._counters["delivered" if taken else "refused"].inc()
                reached, self._pause = change.number, 0
        except Exception as error:
            self._counters["failed"].inc()
            if not self._pause:
                log_failure(f"An alert did not reach {self._label}. It will be sent again until it does.", error)
            self._pause = min(2 * self._pause or SECOND, _LONGEST_PAUSE)
        with store.write() as connection:
            deliveries.mark_sent(connection, key, reached)
            deliveries.release(connection, key, self._pause)


@contextmanager
def _kafka(settings: Settings) -> Iterator[Send]:
    from wardcast.service.kafka.publisher import Message, Publisher
    from wardcast.service.kafka.topics import ALERTS, open_topics

    @cache
    def ensure() -> None:
        with open_topics(settings) as topics:
            topics.ensure(ALERTS)

    def send(change: Change) -> bool:
        ensure()
        key, headers = change.alert.id.encode(), [("id", change.id.encode())]
        publisher.send_all([Message(msgspec.json.encode(change), key, headers=headers)])
        return True

    with closing(Publisher(settings, ALERTS)) as publisher, every(1, ensure, "The alerts topic could not be made."):
        yield send


@contextmanager
def delivering(store: Store, settings: Settings) -> Iterator[None]:
    with ExitStack() as stack:
        destinations = []
        if settings.webhooks and settings.webhook_secret:
            client, key = stack.enter_context(httpx.Client(timeout=_TIMEOUT)), webhook_key(settings.webhook_secret)
            for i, url in enumerate(settings.webhooks, start=1):
                destinations.append(_Destination(store, f"webhook {i}", url, partial(_post, client, url, key)))
        if settings.kafka:
            destinations.append(_Destination(store, "Kafka", settings.topics, stack.enter_context(_kafka(settings))))
        for one in destinations:
            stack.enter_context(every(_EVERY, one.step, "Alerts could not be read for delivery."))
        yield
