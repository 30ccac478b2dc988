"""Wires one service to Kafka, PostgreSQL and Redis.

Each service imports its own parts, so that its `/metrics` holds no other's figures standing at zero.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from litestar.types import ASGIApp

from ingest.intake import Intake
from ingest.site import Site, read_site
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
from wardcast.service.pulse import Pulse
from wardcast.service.roster import Roster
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
    enrolled: list[StoredModel]
    mode: Mode
    site_file: Path | None

    def offsets(self, stored: StoredModel, topic: Topic) -> tuple[Offsets, int]:
        """Also return how many partitions the facts topic has."""
        with open_topics(self.settings) as topics:
            rows = attach(self.store, stored, topics, topic)
        first, shape = rows[topic][0], (rows[topic][0].identity, len(rows[topic]))
        return Offsets(self.store, stored, topic, first.epoch, shape, self.settings.patience), len(rows[Topic.FACTS])

    def site(self) -> Site:
        return read_site(self.site_file, *(one.model.spec for one in self.enrolled))

    def publisher(self, topic: Topic, linger: int) -> Publisher:
        return self.stack.enter_context(closing(Publisher(self.settings, topic, linger=linger)))

    def cache(self) -> Cache:
        from wardcast.store.redis_cache import RedisCache

        url = self.settings.redis
        return self.stack.enter_context(closing(RedisCache(url.get_secret_value()))) if url else NoCache()

    def pulse(self, stored: StoredModel) -> Pulse:
        pulse = Pulse(self.store, stored.id, self.settings.patience, wall=self.mode.wall)
        self.stack.enter_context(pulse.beating())
        return pulse

    def roster(self) -> Roster:
        self.stack.enter_context((roster := Roster(self.store, self.enrolled)).following())
        return roster


@contextmanager
def distributed(
    service: str,
    sources: Sequence[Source],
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
        enrolled = [enrol(store, source, wall=mode.wall, candidate=candidate) for source in sources]
        yield _SERVICES[service](_Parts(stack, settings, access, store, enrolled, mode, site))


def _first_to_end(endings: Iterable[Future[None]]) -> Future[None]:
    """A worker ends only with an error, which ends the service."""
    first = Future[None]()

    def end(ended: Future[None]) -> None:
        with suppress(InvalidStateError):
            first.set_exception(ended.exception())

    for one in endings:
        one.add_done_callback(end)
    return first


def _ingest(parts: _Parts) -> Running:
    from ingest import receiver
    from ingest.publishing import publish_again, publish_reading
    from ingest.reader import Reader
    from ingest.relay import Relay
    from ingest.resending import resending
    from ingest.tally import Tally
    from wardcast.service.kafka.worker import Worker

    site, events, workers = parts.site(), parts.publisher(Topic.EVENTS, linger=0), []
    for stored in parts.enrolled:
        (offsets, partitions), tally = parts.offsets(stored, Topic.EVENTS), Tally(parts.store, stored.model.name)
        # The relay flushes each batch itself, so its messages can wait for one another.
        reader, facts = Reader(stored.model.layout, site, tally.survey), parts.publisher(Topic.FACTS, linger=200)
        relay = Relay(reader, tally, offsets, facts, partitions, wall=parts.mode.wall)
        parts.stack.enter_context(tally.saving())
        workers.append(parts.stack.enter_context(Worker(parts.settings, offsets, relay.handle)))
        parts.stack.enter_context(resending(parts.store, stored.id, partial(publish_again, events)))
    intake = Intake(
        [Reader(stored.model.layout, site) for stored in parts.enrolled],
        lambda readings: publish_reading(events, readings[0]),
        wall_time if parts.mode.wall else lambda: NEVER,
        parts.settings.rate_limit,
    )
    # The receiver needs only Kafka, so it stays ready while the store is down.
    app = http.application(
        [receiver.routes(intake, serves_risks=False)], parts.access, lambda: all(one.is_reading() for one in workers)
    )
    return Running(app, _first_to_end(one.ended for one in workers), intake)


def _updater(parts: _Parts) -> Running:
    from updater.consumer import Consumer
    from updater.relearning.runner import Relearner
    from wardcast.service.kafka.worker import Worker

    cache, workers = parts.cache(), []
    for stored in parts.enrolled:
        agree_on_freezing(parts.store, stored, parts.mode.frozen)
        offsets, _ = parts.offsets(stored, Topic.FACTS)
        updater = Updater(parts.store, stored, parts.mode, cache)
        warm_up(updater.version)
        if not parts.mode.frozen:
            parts.stack.enter_context(Relearner(parts.store, stored, parts.settings.patience).running())
        workers.append(parts.stack.enter_context(Worker(parts.settings, offsets, Consumer(updater, offsets).handle)))
    app = http.application([], parts.access, lambda: all(one.is_committing() for one in workers))
    return Running(app, _first_to_end(one.ended for one in workers))


def _serving(parts: _Parts) -> Running:
    from serving.board import Board
    from wardcast_cli.front import front

    pulse, cache = parts.pulse(parts.enrolled[0]), parts.cache()

    def board_of(stored: StoredModel) -> Board:
        own = pulse if stored.id == parts.enrolled[0].id else parts.pulse(stored)
        return Board(parts.store, stored, cache, own.now, own.is_behind, own.outage)

    # It stays ready while the workers are behind, because `stale` tells a bedside more than a refused connection.
    wiring = parts.stack, parts.roster(), board_of, cache, parts.access, parts.settings, parts.site()
    return Running(front(*wiring, is_ready=pulse.is_fresh, store_answers=pulse.is_fresh))


def _monitoring(parts: _Parts) -> Running:
    from monitoring import drift, learning
    from monitoring.collector import StoreCollector
    from wardcast_cli.upkeep import start_upkeep

    with open_topics(parts.settings) as topics:
        for topic in Topic:
            topics.ensure(topic)

    def ends() -> dict[Topic, list[int]]:
        with open_topics(parts.settings, timeout=3000) as topics:
            return {topic: contents.ends for topic in Topic if (contents := topics.contents(topic))}

    start_upkeep(parts.stack, parts.store, parts.enrolled, parts.settings, frozen=parts.mode.frozen)
    roster, collector = parts.roster(), StoreCollector(parts.store, lambda: parts.enrolled, ends)
    routers = [learning.routes(roster), drift.routes(roster)]
    return Running(http.application(routers, parts.access, parts.pulse(parts.enrolled[0]).is_fresh, [collector]))


_SERVICES: dict[str, Callable[[_Parts], Running]] = {
    "ingest": _ingest,
    "updater": _updater,
    "serving": _serving,
    "monitoring": _monitoring,
}
