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

from wardcast.ingest.mapping.site_file import Site, read_site
from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.times import NEVER, wall_clock_time
from wardcast.scoring.scored_runs import warm_up
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.background.pipeline_lag import PipelineLag
from wardcast.service.kafka.batches import StoredOffsets
from wardcast.service.kafka.publisher import KafkaPublisher
from wardcast.service.kafka.recovery import attach_to_topics
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.service.settings import Settings
from wardcast.service.web import app_factory
from wardcast.shipped import ModelSource
from wardcast.store.caching.cache import NoCache, RiskCache
from wardcast.store.database import Store, open_store
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model, require_same_frozen_setting


class RunningService(NamedTuple):
    app: ASGIApp
    ended: Future[None] | None = None
    intake: EventIntake | None = None


@dataclass(frozen=True)
class _Parts:
    stack: ExitStack
    settings: Settings
    access: Authenticator
    store: Store
    enrolled: list[StoredModel]
    mode: UpdaterMode
    site_file: Path | None

    def offsets(self, stored: StoredModel, topic: TopicKind) -> tuple[StoredOffsets, int]:
        """Also return how many partitions the facts topic has."""
        with open_topic_admin(self.settings) as topics:
            rows = attach_to_topics(self.store, stored, topics, topic)
        first, shape = rows[topic][0], (rows[topic][0].identity, len(rows[topic]))
        return StoredOffsets(self.store, stored, topic, first.epoch, shape, self.settings.patience), len(
            rows[TopicKind.FACTS]
        )

    def site(self) -> Site:
        return read_site(self.site_file, *(one.model.spec for one in self.enrolled))

    def publisher(self, topic: TopicKind, linger: int) -> KafkaPublisher:
        return self.stack.enter_context(closing(KafkaPublisher(self.settings, topic, linger_ms=linger)))

    def cache(self) -> RiskCache:
        from wardcast.store.caching.redis_cache import RedisCache

        url = self.settings.redis
        return self.stack.enter_context(closing(RedisCache(url.get_secret_value()))) if url else NoCache()

    def pulse(self, stored: StoredModel) -> PipelineLag:
        pulse = PipelineLag(self.store, stored.id, self.settings.patience, uses_wall_clock=self.mode.wall_clock)
        self.stack.enter_context(pulse.refresh_in_background())
        return pulse

    def roster(self) -> ModelRegistry:
        self.stack.enter_context((roster := ModelRegistry(self.store, self.enrolled)).refresh_in_background())
        return roster


@contextmanager
def start_service(
    service: str,
    sources: Sequence[ModelSource],
    location: str,
    settings: Settings,
    access: Authenticator,
    mode: UpdaterMode,
    site: Path | None,
    *,
    candidate: bool,
) -> Iterator[RunningService]:
    with ExitStack() as stack:
        store = stack.enter_context(open_store(location, updating=True, patience=settings.patience))
        enrolled = [
            register_model(store, source, wall_clock=mode.wall_clock, candidate=candidate) for source in sources
        ]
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


def _ingest(parts: _Parts) -> RunningService:
    from wardcast.ingest.event_reader import EventReader
    from wardcast.ingest.transport import http_receiver
    from wardcast.ingest.transport.intake_counter import IntakeCounter
    from wardcast.ingest.transport.kafka_publishing import publish_reading, republish_dead_letters
    from wardcast.ingest.transport.kafka_relay import KafkaRelay
    from wardcast.ingest.transport.resending import resend_in_background
    from wardcast.service.kafka.worker import KafkaWorker

    site, events, workers = parts.site(), parts.publisher(TopicKind.EVENTS, linger=0), []
    for stored in parts.enrolled:
        (offsets, partitions), tally = (
            parts.offsets(stored, TopicKind.EVENTS),
            IntakeCounter(parts.store, stored.model.name),
        )
        # The relay flushes each batch itself, so its messages can wait for one another.
        reader, facts = (
            EventReader(stored.model.layout, site, tally.survey),
            parts.publisher(TopicKind.FACTS, linger=200),
        )
        relay = KafkaRelay(reader, tally, offsets, facts, partitions, use_wall_clock=parts.mode.wall_clock)
        parts.stack.enter_context(tally.save_in_background())
        workers.append(parts.stack.enter_context(KafkaWorker(parts.settings, offsets, relay.handle)))
        parts.stack.enter_context(resend_in_background(parts.store, stored.id, partial(republish_dead_letters, events)))
    intake = EventIntake(
        [EventReader(stored.model.layout, site) for stored in parts.enrolled],
        lambda readings: publish_reading(events, readings[0]),
        wall_clock_time if parts.mode.wall_clock else lambda: NEVER,
        parts.settings.rate_limit,
    )
    # The receiver needs only Kafka, so it stays ready while the store is down.
    app = app_factory.create_application(
        [http_receiver.create_fhir_router(intake, serves_risks=False)],
        parts.access,
        lambda: all(one.is_reading() for one in workers),
    )
    return RunningService(app, _first_to_end(one.ended for one in workers), intake)


def _updater(parts: _Parts) -> RunningService:
    from wardcast.service.kafka.worker import KafkaWorker
    from wardcast.updater.relearning.runner import Relearner
    from wardcast.updater.runners.kafka_consumer import FactsConsumer

    cache, workers = parts.cache(), []
    for stored in parts.enrolled:
        require_same_frozen_setting(parts.store, stored, parts.mode.frozen)
        offsets, _ = parts.offsets(stored, TopicKind.FACTS)
        updater = Updater(parts.store, stored, parts.mode, cache)
        warm_up(updater.version)
        if not parts.mode.frozen:
            parts.stack.enter_context(Relearner(parts.store, stored, parts.settings.patience).running())
        workers.append(
            parts.stack.enter_context(KafkaWorker(parts.settings, offsets, FactsConsumer(updater, offsets).handle))
        )
    app = app_factory.create_application([], parts.access, lambda: all(one.is_committing() for one in workers))
    return RunningService(app, _first_to_end(one.ended for one in workers))


def _serving(parts: _Parts) -> RunningService:
    from wardcast.app.wiring.web_app import build_web_app
    from wardcast.serving.risks.risk_service import RiskService

    pulse, cache = parts.pulse(parts.enrolled[0]), parts.cache()

    def board_of(stored: StoredModel) -> RiskService:
        own = pulse if stored.id == parts.enrolled[0].id else parts.pulse(stored)
        return RiskService(parts.store, stored, cache, own.now, own.is_behind, own.describe_outage)

    # It stays ready while the workers are behind, because `stale` tells a bedside more than a refused connection.
    wiring = parts.stack, parts.roster(), board_of, cache, parts.access, parts.settings, parts.site()
    return RunningService(build_web_app(*wiring, is_ready=pulse.is_fresh, is_store_responsive=pulse.is_fresh))


def _monitoring(parts: _Parts) -> RunningService:
    from wardcast.app.wiring.maintenance import start_maintenance
    from wardcast.monitoring import drift, learning
    from wardcast.monitoring.collector import StoreCollector

    with open_topic_admin(parts.settings) as topics:
        for topic in TopicKind:
            topics.ensure_topic(topic)

    def ends() -> dict[TopicKind, list[int]]:
        with open_topic_admin(parts.settings, timeout=3000) as topics:
            return {topic: contents.end_offsets for topic in TopicKind if (contents := topics.fetch_metadata(topic))}

    start_maintenance(parts.stack, parts.store, parts.enrolled, parts.settings, frozen=parts.mode.frozen)
    roster, collector = parts.roster(), StoreCollector(parts.store, lambda: parts.enrolled, ends)
    routers = [learning.build_lessons_router(roster), drift.build_drift_router(roster)]
    return RunningService(
        app_factory.create_application(routers, parts.access, parts.pulse(parts.enrolled[0]).is_fresh, [collector])
    )


_SERVICES: dict[str, Callable[[_Parts], RunningService]] = {
    "ingest": _ingest,
    "updater": _updater,
    "serving": _serving,
    "monitoring": _monitoring,
}
