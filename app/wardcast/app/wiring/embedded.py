"""Wires the four services into one process, for `wardcast serve` and `wardcast demo`.

An event arrives over HTTP or MLLP at the `EventIntake`, which decodes it once. Each model has a reader, which turns it
into resources, and a `LiveWriter`, whose thread applies them to the store through the model's `Updater`. The web
application reads risks from the same store. `distributed.py` wires the same parts with Kafka between them.

A *dead letter* is a refused event, kept so that it can be resent. `patience` is how many ms a writer may lag before
every risk is shown as stale.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from litestar.types import ASGIApp

from wardcast.app.model_sources import find_model_sources
from wardcast.app.stores import warn_of_models_left_out
from wardcast.app.wiring.http_server import HttpServer
from wardcast.app.wiring.maintenance import start_maintenance
from wardcast.app.wiring.mllp import serve_mllp
from wardcast.app.wiring.site_file import follow_site_file
from wardcast.app.wiring.web_app import build_web_app
from wardcast.errors import WardcastError
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.mapping.site_watcher import SiteWatcher
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.transport import http_receiver
from wardcast.ingest.transport.intake import EventIntake
from wardcast.ingest.transport.intake_counter import IntakeCounter
from wardcast.ingest.transport.messages import EventReading, ItemScreen
from wardcast.ingest.transport.resending import resend_in_background
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.ingest.transport.unmapped_recovery import UnmappedEventKeeper
from wardcast.monitoring import drift
from wardcast.monitoring.collector import StoreCollector
from wardcast.records.events import Event, UnmappedEvent
from wardcast.records.times import NEVER, wall_clock_time
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.background.periodic import run_periodically
from wardcast.service.settings import Settings
from wardcast.service.web.listening import open_listener
from wardcast.serving.risks.risk_service import RiskService
from wardcast.shipped import ModelSource, load_model_source
from wardcast.store.caching.cache import LocalCache
from wardcast.store.database import Store, open_store
from wardcast.store.registry.decisions import SYSTEM_ACTOR
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_standalone
from wardcast.updater.relearning.runner import Relearner
from wardcast.updater.runners.live_writer import LiveWriter

_ALARM_CHECK_SECONDS = 1


@dataclass(frozen=True)
class EmbeddedPipeline:
    """A running pipeline: its web application, where events go in, and the updater of each model in service."""

    app: ASGIApp
    intake: EventIntake
    updaters: list[Updater]


@dataclass(frozen=True)
class _RunningModel:
    """The parts that each model has to itself."""

    intake_counter: IntakeCounter | None  # None for a candidate, whose events are already counted
    writer: LiveWriter
    risk_service: RiskService
    screen: ItemScreen | None  # if time follows the events, refuses one dated so far ahead that time would jump

    def submit(self, reading: EventReading) -> Future[list[bool]]:
        """Queue an event's resources for the writer, with a dead letter if any part of it was refused."""
        if self.intake_counter:
            self.intake_counter.count_items(reading.items)
        letter = reading.to_dead_letter()
        unmapped = [reading.unmapped] if reading.unmapped else []
        return self.writer.submit(reading.resources(), [letter] if letter.refusals else [], unmapped)

    def resend(
        self, readers: SiteReaders, model_index: int, events: Sequence[Event], time_for: Callable[[Event], int]
    ) -> Future[list[bool]]:
        """Read stored events again, each at the time that `time_for` gives, and queue them for the writer."""
        rereadings = [readers.reread(model_index, event, time_for(event), self.screen) for event in events]
        return self.writer.submit(
            [resource for rereading in rereadings for resource in rereading.resources],
            [rereading.letter for rereading in rereadings],
            [rereading.unmapped for rereading in rereadings if rereading.unmapped],
        )


@contextmanager
def start_embedded_server(
    models: Sequence[str] | None,
    location: str,
    *,
    host: str,
    port: int,
    mllp_port: int | None = None,
    use_wall_clock: bool = True,
    frozen: bool = False,
    site_file: Path | None = None,
    candidate_model: str | None = None,
) -> Iterator[tuple[HttpServer, EmbeddedPipeline]]:
    """Load the named models and the environment's settings, bind the ports, and start the pipeline behind them."""
    settings = Settings.from_environment()
    sources = find_model_sources(models)
    authenticator = Authenticator(settings)
    candidate = load_model_source(candidate_model) if candidate_model else None
    watcher = SiteWatcher(site_file, [source.spec for source in (*sources, candidate) if source])
    with (
        open_listener(host, port, authenticator, settings) as listener,
        start_embedded(
            sources,
            location,
            authenticator,
            settings,
            use_wall_clock=use_wall_clock,
            frozen=frozen,
            site=watcher.site,
            site_watcher=watcher,
            candidate=candidate,
        ) as pipeline,
        serve_mllp(pipeline.intake, host, mllp_port, settings) as bound_mllp_port,
    ):
        yield HttpServer(pipeline.app, listener, settings, bound_mllp_port), pipeline


@contextmanager
def start_embedded(
    sources: Sequence[ModelSource],
    location: str,
    authenticator: Authenticator,
    settings: Settings,
    *,
    use_wall_clock: bool,
    frozen: bool = False,
    site: Site = DEFAULT_SITE,
    site_watcher: SiteWatcher | None = None,
    simulated_time: Callable[[], int] | None = None,
    candidate: ModelSource | None = None,
) -> Iterator[EmbeddedPipeline]:
    """Run the pipeline until the block ends. It opens no port.

    Time is the machine's with `use_wall_clock`, and otherwise that of the newest event. A simulated ward gives its own
    as `simulated_time`. A `frozen` pipeline publishes no new versions. A `candidate` is a changed model that sees the
    same events as the one of its name, and serves nothing until it is promoted. A `site_watcher` follows the file
    that `site` was read from.
    """
    names = [source.spec.name for source in sources]
    if candidate and candidate.spec.name not in names:
        raise WardcastError(f"A candidate needs the name of the model that it is to replace: {' or '.join(names)}.")
    mode = UpdaterMode(wall_clock=use_wall_clock, frozen=frozen, revises_in_background=use_wall_clock)
    cache = LocalCache()
    # Events that are dated after this time are refused. `NEVER` is plus infinity.
    latest_time = wall_clock_time if use_wall_clock else simulated_time or (lambda: NEVER)

    with open_store(location, updating=True) as store, ExitStack() as stack:
        stored_models = _register_models(store, sources, candidate, use_wall_clock=use_wall_clock)
        warn_of_models_left_out(store, names)
        start_maintenance(stack, store, stored_models, settings, frozen=frozen)
        running: dict[int, _RunningModel] = {}
        readers_in_service = [
            EventReader(stored.model.layout, site, MappingSurvey()) for stored in stored_models[: len(sources)]
        ]
        candidate_readers = [EventReader(stored.model.layout, site) for stored in stored_models[len(sources) :]]
        readers = SiteReaders(
            [*readers_in_service, *candidate_readers], len(sources), keeps_unmapped=bool(settings.unmapped_period)
        )
        for stored, reader in zip_longest(stored_models, readers_in_service):
            intake_counter = IntakeCounter(store, reader, readers_in_service) if reader else None
            updater = Updater(store, stored, mode, cache)
            running[stored.id] = stack.enter_context(_start_model(updater, cache, intake_counter, settings.patience))
        running_models = list(running.values())
        intake = _build_intake(running_models, readers, latest_time, settings.rate_limit)
        keeper = _start_resending(stack, running_models, intake, settings, latest_time)
        prepare = partial(_prepare_for_site, running_models, intake)
        watcher = site_watcher or SiteWatcher(None, ())
        stack.enter_context(follow_site_file(store, "serve", watcher, prepare, lambda: keeper.state))
        registry = ModelRegistry(store, stored_models, registered_only=True)
        stack.enter_context(registry.refresh_in_background())
        app = build_web_app(
            stack,
            registry,
            lambda stored: running[stored.id].risk_service,
            cache,
            authenticator,
            settings,
            site,
            is_ready=lambda: not any(model.writer.is_behind() for model in running_models),
            is_live=use_wall_clock and simulated_time is None,
            follows_events=not use_wall_clock and simulated_time is None,
            extra_routers=[http_receiver.create_fhir_router(intake, serves_risks=True)],
            collectors=[StoreCollector(store, registry.models_in_service)],
            simulated=simulated_time is not None,
        )
        yield EmbeddedPipeline(app, intake, [model.writer.updater for model in running_models[: len(sources)]])


def _register_models(
    store: Store, sources: Sequence[ModelSource], candidate: ModelSource | None, *, use_wall_clock: bool
) -> list[StoredModel]:
    """Register the models in the store. Return those in service, in the order of `sources`, and then any candidate."""
    in_service = []
    candidates = []
    for source in sources:
        replacement = candidate if candidate and candidate.spec.name == source.spec.name else None
        stored, *stored_candidates = register_standalone(store, source, replacement, wall_clock=use_wall_clock)
        in_service.append(stored)
        candidates += stored_candidates
    return in_service + candidates


def _build_intake(
    running_models: Sequence[_RunningModel], readers: SiteReaders, latest_time: Callable[[], int], rate_limit: int
) -> EventIntake:
    """Return an intake that gives each event to every model. Senders hear only what those in service refuse."""

    def submit(readings: Sequence[EventReading]) -> list[Future[list[bool]]]:
        return [model.submit(reading) for model, reading in zip(running_models, readings, strict=True)]

    screens = [model.screen for model in running_models]
    intake = EventIntake(readers.readers, submit, latest_time, rate_limit, screens=screens)
    intake.site_readers = readers
    return intake


def _prepare_for_site(running_models: Sequence[_RunningModel], intake: EventIntake, site: Site) -> Callable[[], None]:
    """Build the readers for a new version of the site file, and return the function that puts them in force."""
    readers = intake.site_readers.for_site(site)

    def put_in_force() -> None:
        intake.site_readers = readers
        for model in running_models:
            if model.intake_counter:
                model.intake_counter.use_readers(readers.in_service)

    return put_in_force


def _start_resending(
    stack: ExitStack,
    running_models: Sequence[_RunningModel],
    intake: EventIntake,
    settings: Settings,
    latest_time: Callable[[], int],
) -> UnmappedEventKeeper:
    """Start reading again the dead letters that a person asks for, and the kept events whose codes become bound."""
    first_updater = running_models[0].writer.updater
    store = first_updater.store

    def resend_letters(model_index: int, events: Sequence[Event]) -> None:
        running_models[model_index].resend(intake.site_readers, model_index, events, lambda _: latest_time()).result()

    def find_first_reading_time(event: Event) -> int:
        return event.received if event.received and first_updater.mode.wall_clock else latest_time()

    def recover(kept_events: Sequence[UnmappedEvent]) -> None:
        readers = intake.site_readers
        applied = []
        for model_index, model in enumerate(running_models):
            name = model.writer.updater.stored_model.model.name
            events = [kept.event for kept in kept_events if name in kept.model_names]
            applied.append(model.resend(readers, model_index, events, find_first_reading_time))
        for future in applied:
            future.result()

    for model_index, model in enumerate(running_models):
        model_id = model.writer.updater.stored_model.id
        stack.enter_context(resend_in_background(store, model_id, partial(resend_letters, model_index)))
    keeper = UnmappedEventKeeper(
        store, lambda: intake.site_readers, recover, settings.unmapped_period, settings.unmapped_max_bytes
    )
    stack.enter_context(keeper.running())
    return keeper


@contextmanager
def _start_model(
    updater: Updater, cache: LocalCache, intake_counter: IntakeCounter | None, patience: int
) -> Iterator[_RunningModel]:
    """Start one model's threads: its writer, its counts of events, and its refitting after drift."""
    store = updater.store
    stored = updater.stored_model
    mode = updater.mode
    writer = LiveWriter(updater, wall_clock_time if mode.wall_clock else None, patience)
    screen = None if mode.wall_clock else ClockGuard(store, stored).refuse_outliers

    with ExitStack() as stack:
        stack.enter_context(writer)
        if intake_counter:
            stack.enter_context(intake_counter.save_in_background())
        if not mode.frozen:
            answer_alarms = partial(drift.queue_relearning_if_alarmed, store, stored, SYSTEM_ACTOR)
            stack.enter_context(
                run_periodically(_ALARM_CHECK_SECONDS, answer_alarms, "An alarm could not be answered.")
            )
            stack.enter_context(Relearner(store, stored, patience).running())
        now = wall_clock_time if mode.wall_clock else lambda: updater.clock
        risk_service = RiskService(store, stored, cache, now, writer.is_behind, lambda: updater.outage)
        yield _RunningModel(intake_counter, writer, risk_service, screen)
