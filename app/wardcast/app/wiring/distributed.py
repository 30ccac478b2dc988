"""Wires one of the four services to Kafka, PostgreSQL and Redis, for `wardcast run`.

`ingest` publishes what it receives to the events topic, and relays that to the facts topic. `updater` applies the
facts topic to the store. `serving` and `monitoring` read the store. `embedded.py` wires the same parts in one process.

Each service imports its own parts when it starts, so that its `/metrics` does not list another's figures as zeros.

An *event* is a message as the hospital sent it, and *facts* are the values that one model reads in it.
`settings.patience` is how many ms the pipeline may lag before every risk is shown as stale.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from litestar.types import ASGIApp

from wardcast.app.model_sources import find_model_sources
from wardcast.app.wiring.http_server import HttpServer
from wardcast.app.wiring.mllp import serve_mllp
from wardcast.app.wiring.site_file import follow_site_file
from wardcast.ingest.mapping.site_file import Site
from wardcast.ingest.mapping.site_watcher import SiteWatcher
from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.events import UnmappedEvent
from wardcast.records.times import NEVER, SECOND, wall_clock_time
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
from wardcast.service.web.listening import open_listener
from wardcast.store.caching.cache import NoCache, RiskCache
from wardcast.store.database import Store, open_store
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model, require_same_frozen_setting

_RELAY_LINGER_MS = 200
"""The relay flushes each batch itself, so its messages can wait for one another."""
_METRICS_TIMEOUT_MS = 3000
_MAX_LAG_FOR_RECOVERY = 5 * SECOND
"""Kept events wait while the updaters are further behind than this, so that recovery does not make risks stale."""


class _StartedService(NamedTuple):
    """A service whose threads are running, and whose application is not yet listening."""

    app: ASGIApp
    worker_failure: Future[None] | None = None
    intake: EventIntake | None = None


@dataclass(frozen=True)
class _ServiceContext:
    """What any service starts from. All that its methods open or start is stopped when `stack` closes."""

    stack: ExitStack
    settings: Settings
    authenticator: Authenticator
    store: Store
    stored_models: list[StoredModel]
    mode: UpdaterMode
    site_file: Path | None
    is_candidate: bool

    def attach_to_topic(self, stored: StoredModel, topic: TopicKind) -> tuple[StoredOffsets, int]:
        """Return a model's offsets in a topic, which the store keeps, and how many partitions the facts topic has."""
        with open_topic_admin(self.settings) as topics:
            partitions = attach_to_topics(self.store, stored, topics, topic)
        first = partitions[topic][0]
        topic_shape = (first.topic_id, len(partitions[topic]))
        offsets = StoredOffsets(self.store, stored, topic, first.epoch, topic_shape, self.settings.patience)
        return offsets, len(partitions[TopicKind.FACTS])

    def open_site_file(self) -> SiteWatcher:
        return SiteWatcher(self.site_file, [stored.model.spec for stored in self.stored_models])

    def is_lagging(self) -> bool:
        """Return whether any model's updaters are some seconds behind the events."""
        tolerated_lag = min(_MAX_LAG_FOR_RECOVERY, self.settings.patience * 3 // 4)
        return any(
            PipelineLag(self.store, stored.id, tolerated_lag, uses_wall_clock=self.mode.wall_clock).is_behind()
            for stored in self.stored_models
        )

    def open_publisher(self, topic: TopicKind, linger_ms: int) -> KafkaPublisher:
        return self.stack.enter_context(closing(KafkaPublisher(self.settings, topic, linger_ms=linger_ms)))

    def open_cache(self) -> RiskCache:
        """Return the Redis cache of risks or, if none is set, a cache that keeps nothing."""
        from wardcast.store.caching.redis_cache import RedisCache

        url = self.settings.redis
        return self.stack.enter_context(closing(RedisCache(url.get_secret_value()))) if url else NoCache()

    def watch_lag(self, stored: StoredModel) -> PipelineLag:
        """Start following how far a model's updaters are behind its events."""
        lag = PipelineLag(self.store, stored.id, self.settings.patience, uses_wall_clock=self.mode.wall_clock)
        self.stack.enter_context(lag.refresh_in_background())
        return lag

    def watch_models(self) -> ModelRegistry:
        """Start following which models are in service."""
        registry = ModelRegistry(self.store, self.stored_models)
        self.stack.enter_context(registry.refresh_in_background())
        return registry


@contextmanager
def start_service(
    service: str,
    models: Sequence[str] | None,
    location: str,
    *,
    host: str,
    port: int,
    mllp_port: int | None = None,
    use_wall_clock: bool = True,
    frozen: bool = False,
    site_file: Path | None = None,
    candidate: bool = False,
) -> Iterator[HttpServer]:
    """Start `ingest`, `updater`, `serving` or `monitoring` with the environment's settings, and yield its server.

    With `candidate`, the models run beside those in service, and do not replace them. Only `ingest` takes MLLP.
    Time is the machine's with `use_wall_clock`, and otherwise that of the newest event. A `frozen` model gives risks
    but is never updated. `site_file` maps the hospital's local codes and units.
    """
    settings = Settings.from_environment()
    mode = UpdaterMode(wall_clock=use_wall_clock, frozen=frozen, revises_in_background=use_wall_clock)
    authenticator = Authenticator(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(host, port, authenticator, settings))
        sources = find_model_sources(models)
        store = stack.enter_context(open_store(location, updating=True, patience=settings.patience))
        stored_models = [
            register_model(store, source, wall_clock=use_wall_clock, candidate=candidate) for source in sources
        ]
        context = _ServiceContext(stack, settings, authenticator, store, stored_models, mode, site_file, candidate)
        started = _STARTERS[service](context)
        bound_mllp_port = stack.enter_context(serve_mllp(started.intake, host, mllp_port, settings))
        yield HttpServer(
            started.app, listener, settings, bound_mllp_port, started.worker_failure, serves_risks=service == "serving"
        )


def _watch_for_first_failure(worker_endings: Iterable[Future[None]]) -> Future[None]:
    """Return a future that fails with the error of the first worker to end. A worker ends only with an error."""
    first_failure = Future[None]()

    def pass_on(ended: Future[None]) -> None:
        with suppress(InvalidStateError):  # another worker was first
            first_failure.set_exception(ended.exception())

    for ending in worker_endings:
        ending.add_done_callback(pass_on)
    return first_failure


def _start_ingest(context: _ServiceContext) -> _StartedService:
    """Start the receiver, which publishes events as they came, and for each model a relay that reads them as facts."""
    from wardcast.ingest.event_reader import EventReader
    from wardcast.ingest.mapping.survey import MappingSurvey
    from wardcast.ingest.transport import http_receiver
    from wardcast.ingest.transport.intake_counter import IntakeCounter
    from wardcast.ingest.transport.kafka_publishing import publish_reading, republish_events
    from wardcast.ingest.transport.kafka_relay import KafkaRelay
    from wardcast.ingest.transport.resending import resend_in_background
    from wardcast.ingest.transport.site_readers import SiteReaders
    from wardcast.ingest.transport.unmapped_recovery import UnmappedEventKeeper
    from wardcast.service.kafka.worker import KafkaWorker

    stack = context.stack
    settings = context.settings
    watcher = context.open_site_file()
    layouts = [stored.model.layout for stored in context.stored_models]
    events_publisher = context.open_publisher(TopicKind.EVENTS, linger_ms=0)
    relay_readers = SiteReaders(
        [EventReader(layout, watcher.site, MappingSurvey()) for layout in layouts],  # a survey counts what is unmapped
        keeps_unmapped=bool(settings.unmapped_period) and not context.is_candidate,
    )
    intake_counters = [IntakeCounter(context.store, reader, relay_readers.readers) for reader in relay_readers.readers]
    workers = []
    for model_index, (stored, intake_counter) in enumerate(zip(context.stored_models, intake_counters, strict=True)):
        offsets, facts_partition_count = context.attach_to_topic(stored, TopicKind.EVENTS)
        relay = KafkaRelay(
            lambda: relay_readers,
            model_index,
            intake_counter,
            offsets,
            context.open_publisher(TopicKind.FACTS, _RELAY_LINGER_MS),
            facts_partition_count,
            use_wall_clock=context.mode.wall_clock,
        )
        stack.enter_context(intake_counter.save_in_background())
        workers.append(stack.enter_context(KafkaWorker(context.settings, offsets, relay.handle)))
        republish = partial(republish_events, events_publisher)
        stack.enter_context(resend_in_background(context.store, stored.id, republish))
    intake = EventIntake(
        [EventReader(layout, watcher.site) for layout in layouts],
        partial(publish_reading, events_publisher),
        # Events that are dated after this time are refused. `NEVER` is plus infinity.
        wall_clock_time if context.mode.wall_clock else lambda: NEVER,
        context.settings.rate_limit,
    )

    def prepare_for_site(site: Site) -> Callable[[], None]:
        new_intake_readers = intake.site_readers.for_site(site)
        new_relay_readers = relay_readers.for_site(site)

        def put_in_force() -> None:
            nonlocal relay_readers
            relay_readers = new_relay_readers
            intake.site_readers = new_intake_readers
            for intake_counter in intake_counters:
                intake_counter.use_readers(relay_readers.readers)

        return put_in_force

    def recover(kept_events: Sequence[UnmappedEvent]) -> None:
        republish_events(events_publisher, [kept.event for kept in kept_events], are_recovered=True)

    keeper = None
    if not context.is_candidate:  # a candidate reads from the topic what the others recover
        limits = (settings.unmapped_period, settings.unmapped_max_bytes)
        keeper = UnmappedEventKeeper(context.store, lambda: relay_readers, recover, *limits, context.is_lagging)
        stack.enter_context(keeper.running())
    stack.enter_context(
        follow_site_file(context.store, "ingest", watcher, prepare_for_site, lambda: keeper.state if keeper else None)
    )
    # The receiver needs only Kafka, so it stays ready while the store is down.
    app = app_factory.create_application(
        [http_receiver.create_fhir_router(intake, serves_risks=False)],
        context.authenticator,
        is_ready=lambda: all(worker.is_reading() for worker in workers),
    )
    return _StartedService(app, _watch_for_first_failure(worker.ended for worker in workers), intake)


def _start_updater(context: _ServiceContext) -> _StartedService:
    """Start, for each model, a worker that applies the facts topic to the store, and one that refits it after drift."""
    from wardcast.service.kafka.worker import KafkaWorker
    from wardcast.updater.relearning.runner import Relearner
    from wardcast.updater.runners.kafka_consumer import FactsConsumer

    cache = context.open_cache()
    workers = []
    for stored in context.stored_models:
        require_same_frozen_setting(context.store, stored, context.mode.frozen)
        offsets, _ = context.attach_to_topic(stored, TopicKind.FACTS)
        updater = Updater(context.store, stored, context.mode, cache)
        warm_up(updater.version)
        if not context.mode.frozen:
            context.stack.enter_context(Relearner(context.store, stored, context.settings.patience).running())
        consumer = FactsConsumer(updater, offsets)
        workers.append(context.stack.enter_context(KafkaWorker(context.settings, offsets, consumer.handle)))
    app = app_factory.create_application(
        [], context.authenticator, is_ready=lambda: all(worker.is_committing() for worker in workers)
    )
    return _StartedService(app, _watch_for_first_failure(worker.ended for worker in workers))


def _start_serving(context: _ServiceContext) -> _StartedService:
    """Start the API and the pages."""
    from wardcast.app.wiring.web_app import build_web_app
    from wardcast.serving.risks.risk_service import RiskService

    first_model = context.stored_models[0]
    first_lag = context.watch_lag(first_model)
    cache = context.open_cache()
    watcher = context.open_site_file()
    context.stack.enter_context(follow_site_file(context.store, "serving", watcher))

    def create_risk_service(stored: StoredModel) -> RiskService:
        lag = first_lag if stored.id == first_model.id else context.watch_lag(stored)
        return RiskService(context.store, stored, cache, lag.now, lag.is_behind, lag.describe_outage)

    # It stays ready while the workers are behind, because `stale` tells a bedside more than a refused connection.
    app = build_web_app(
        context.stack,
        context.watch_models(),
        create_risk_service,
        cache,
        context.authenticator,
        context.settings,
        watcher.site,
        is_ready=first_lag.is_fresh,
        is_live=context.mode.wall_clock and not context.is_candidate,
        follows_events=not context.mode.wall_clock,
        is_store_responsive=first_lag.is_fresh,
    )
    return _StartedService(app)


def _start_monitoring(context: _ServiceContext) -> _StartedService:
    """Start the maintenance jobs, the drift and learning reports, and the metrics that are read from the store."""
    from wardcast.app.wiring.maintenance import start_maintenance
    from wardcast.monitoring import learning_routes
    from wardcast.monitoring.collector import StoreCollector

    with open_topic_admin(context.settings) as topics:
        for topic in TopicKind:
            topics.ensure_topic(topic)

    def fetch_end_offsets() -> dict[TopicKind, list[int]]:
        with open_topic_admin(context.settings, timeout=_METRICS_TIMEOUT_MS) as topics:
            return {topic: metadata.end_offsets for topic in TopicKind if (metadata := topics.fetch_metadata(topic))}

    start_maintenance(context.stack, context.store, context.stored_models, context.settings, frozen=context.mode.frozen)
    registry = context.watch_models()
    collector = StoreCollector(context.store, lambda: context.stored_models, fetch_end_offsets)
    app = app_factory.create_application(
        [learning_routes.build_lessons_router(registry), learning_routes.build_drift_router(registry)],
        context.authenticator,
        is_ready=context.watch_lag(context.stored_models[0]).is_fresh,
        collectors=[collector],
    )
    return _StartedService(app)


_STARTERS: dict[str, Callable[[_ServiceContext], _StartedService]] = {
    "ingest": _start_ingest,
    "updater": _start_updater,
    "serving": _start_serving,
    "monitoring": _start_monitoring,
}
