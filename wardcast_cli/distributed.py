"""Wires one service to Kafka, PostgreSQL and Redis.

Each service imports its own parts, so that its `/metrics` holds no other's figures standing at zero.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from litestar.types import ASGIApp

from ingest.intake import Intake
from updater.core import Mode, Updater
from updater.enrolment import agree_on_freezing, enrol
from wardcast.model.scoring import warm_up
from wardcast.model.times import NEVER, wall_time
from wardcast.service import http
from wardcast.service.access import Access
from wardcast.service.kafka.batches import Offsets
from wardcast.service.kafka.publisher import Publisher
from wardcast.service.kafka.recovery import attach
from wardcast.service.kafka.topics import open_topics
from wardcast.service.periodic import every
from wardcast.service.pulse import Pulse
from wardcast.service.settings import Settings
from wardcast.shipped import Source
from wardcast.store.cache import Cache, NoCache
from wardcast.store.database import Store, open_store
from wardcast.store.models import StoredModel
from wardcast.store.partitions import Topic


class Running(NamedTuple):
    app: ASGIApp
    ended: Future[None] | None = None
    intake: Intake | None = None


@dataclass(frozen=True)
class _Parts:
    stack: ExitStack
    settings: Settings
    access: Access
    store: Store
    stored: StoredModel
    mode: Mode
    site: Path | None

    def offsets(self, topic: Topic) -> tuple[Offsets, int]:
        """Also return how many partitions the facts topic has."""
        with open_topics(self.settings) as topics:
            rows = attach(self.store, self.stored, topics, topic)
        first, shape = rows[topic][0], (rows[topic][0].identity, len(rows[topic]))
        return Offsets(self.store, self.stored, topic, first.epoch, shape, self.settings.patience), len(
            rows[Topic.FACTS]
        )

    def publisher(self, topic: Topic, linger: int) -> Publisher:
        return self.stack.enter_context(closing(Publisher(self.settings, topic, linger=linger)))

    def cache(self) -> Cache:
        from wardcast.store.redis_cache import RedisCache

        url = self.settings.redis
        return self.stack.enter_context(closing(RedisCache(url.get_secret_value()))) if url else NoCache()

    def pulse(self, stored: StoredModel | None = None) -> Pulse:
        pulse = Pulse(self.store, (stored or self.stored).id, self.settings.patience, wall=self.mode.wall)
        self.stack.enter_context(pulse.beating())
        return pulse


@contextmanager
def distributed(
    service: str,
    source: Source,
    location: str,
    settings: Settings,
    access: Access,
    mode: Mode,
    site: Path | None,
    *,
    candidate: bool,
) -> Iterator[Running]:
    with ExitStack() as stack:
        store = stack.enter_context(open_store(location, updating=True, patience=settings.patience))
        yield _SERVICES[service](
            _Parts(
                stack, settings, access, store, enrol(store, source, wall=mode.wall, candidate=candidate), mode, site
            )
        )


def _ingest(parts: _Parts) -> Running:
    from ingest import receiver
    from ingest.publishing import publish_again, publish_reading
    from ingest.reader import Reader
    from ingest.relay import Relay
    from ingest.resending import resending
    from ingest.site import read_site
    from wardcast.service.kafka.worker import Worker

    model = parts.stored.model
    (offsets, partitions), reader = parts.offsets(Topic.EVENTS), Reader(model.layout, read_site(parts.site, model.spec))
    limit = wall_time if parts.mode.wall else lambda: NEVER
    # The relay flushes each batch itself, so its messages can wait for one another.
    relay = Relay(reader, offsets, parts.publisher(Topic.FACTS, linger=200), partitions, wall=parts.mode.wall)
    events = parts.publisher(Topic.EVENTS, linger=0)
    intake = Intake(reader, partial(publish_reading, events), limit, parts.settings.rate_limit)
    worker = parts.stack.enter_context(Worker(parts.settings, offsets, relay.handle))
    parts.stack.enter_context(resending(parts.store, parts.stored.id, partial(publish_again, events)))
    # The receiver needs only Kafka, so it stays ready while the store is down.
    app = http.application([receiver.routes(intake, serves_risks=False)], parts.access, worker.is_reading)
    return Running(app, worker.ended, intake)


def _updater(parts: _Parts) -> Running:
    from updater.consumer import Consumer
    from updater.relearning.runner import Relearner
    from wardcast.service.kafka.worker import Worker

    agree_on_freezing(parts.store, parts.stored, parts.mode.frozen)
    offsets, _ = parts.offsets(Topic.FACTS)
    updater = Updater(parts.store, parts.stored, parts.mode, parts.cache())
    warm_up(updater.version)
    if not parts.mode.frozen:
        parts.stack.enter_context(Relearner(parts.store, parts.stored, parts.settings.patience).running())
    worker = parts.stack.enter_context(Worker(parts.settings, offsets, Consumer(updater, offsets).handle))
    return Running(http.application([], parts.access, worker.is_committing), worker.ended)


def _serving(parts: _Parts) -> Running:
    from serving import api
    from serving.board import Board
    from serving.boards import Boards

    pulse, cache = parts.pulse(), parts.cache()

    def board_of(stored: StoredModel) -> Board:
        own = pulse if stored.id == parts.stored.id else parts.pulse(stored)
        return Board(parts.store, stored, cache, own.now, own.is_behind, own.outage)

    boards = Boards(parts.store, parts.stored.model.name, board_of)
    parts.stack.enter_context(boards.following())
    # It stays ready while the workers are behind, because `stale` tells a bedside more than a refused connection.
    return Running(http.application([api.routes(boards, pulse.is_fresh)], parts.access, pulse.is_fresh))


def _monitoring(parts: _Parts) -> Running:
    from monitoring import drift, learning
    from monitoring.collector import StoreCollector
    from monitoring.tracker import Tracker

    with open_topics(parts.settings) as topics:
        for topic in Topic:
            topics.ensure(topic)

    def ends() -> dict[Topic, list[int]]:
        with open_topics(parts.settings, timeout=3000) as topics:
            return {topic: contents.ends for topic in Topic if (contents := topics.contents(topic))}

    store, stored = parts.store, parts.stored
    parts.stack.enter_context(
        every(1, Tracker(store, stored, frozen=parts.mode.frozen).step, "Calibration could not be followed.")
    )
    routers = [learning.routes(store, stored), drift.routes(store, stored)]
    return Running(
        http.application(routers, parts.access, parts.pulse().is_fresh, [StoreCollector(store, stored, ends)])
    )


_SERVICES: dict[str, Callable[[_Parts], Running]] = {
    "ingest": _ingest,
    "updater": _updater,
    "serving": _serving,
    "monitoring": _monitoring,
}
