"""Wires the four services into one process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from litestar.types import ASGIApp

from wardcast.app.stores import warn_of_models_left_out
from wardcast.app.wiring.maintenance import start_maintenance
from wardcast.app.wiring.web_app import build_web_app
from wardcast.errors import WardcastError
from wardcast.ingest.checks.clock_guard import ClockGuard
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.site_file import DEFAULT_SITE, Site
from wardcast.ingest.transport import http_receiver
from wardcast.ingest.transport.intake import EventIntake
from wardcast.ingest.transport.intake_counter import IntakeCounter
from wardcast.ingest.transport.messages import EventReading, ItemScreen, reread_dead_letter
from wardcast.ingest.transport.resending import resend_in_background
from wardcast.monitoring import drift
from wardcast.monitoring.collector import StoreCollector
from wardcast.records.events import Event
from wardcast.records.times import NEVER, wall_clock_time
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.background.model_registry import ModelRegistry
from wardcast.service.background.periodic import run_periodically
from wardcast.service.settings import Settings
from wardcast.serving.risks.risk_service import RiskService
from wardcast.shipped import ModelSource
from wardcast.store.caching.cache import LocalCache
from wardcast.store.database import open_store
from wardcast.store.registry.decisions import SYSTEM_ACTOR
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_standalone
from wardcast.updater.relearning.runner import Relearner
from wardcast.updater.runners.live_writer import LiveWriter


@dataclass(frozen=True)
class EmbeddedPipeline:
    app: ASGIApp
    intake: EventIntake
    updaters: list[Updater]


@dataclass(frozen=True)
class _Running:
    reader: EventReader
    tally: IntakeCounter | None
    writer: LiveWriter
    board: RiskService
    screen: ItemScreen | None

    def submit(self, reading: EventReading) -> Future[list[bool]]:
        if self.tally:
            self.tally.count_items(reading.items)
        letter = reading.to_dead_letter()
        return self.writer.submit(reading.resources(), [letter] if letter.refusals else [])


@contextmanager
def start_embedded(
    sources: Sequence[ModelSource],
    location: str,
    access: Authenticator,
    settings: Settings,
    *,
    use_wall_clock: bool,
    frozen: bool = False,
    site: Site = DEFAULT_SITE,
    simulated_time: Callable[[], int] | None = None,
    candidate: ModelSource | None = None,
) -> Iterator[EmbeddedPipeline]:
    """Run the pipeline on the `wall` clock, or on the events' own. A simulated ward gives its `latest` time."""
    if candidate and candidate.spec.name not in (names := [one.spec.name for one in sources]):
        raise WardcastError(f"A candidate needs the name of the model that it is to replace: {' or '.join(names)}.")
    with open_store(location, updating=True) as store, ExitStack() as stack:
        mode, cache = UpdaterMode(wall_clock=use_wall_clock, frozen=frozen), LocalCache()
        limit = wall_clock_time if use_wall_clock else simulated_time or (lambda: NEVER)
        groups = [
            register_standalone(
                store,
                one,
                candidate if candidate and candidate.spec.name == one.spec.name else None,
                wall_clock=use_wall_clock,
            )
            for one in sources
        ]
        enrolled = [own[0] for own in groups] + [one for own in groups for one in own[1:]]
        warn_of_models_left_out(store, [source.spec.name for source in sources])
        start_maintenance(stack, store, enrolled, settings, frozen=frozen)
        running = {}
        for i, stored in enumerate(enrolled):
            tally = IntakeCounter(store, stored.model.name) if i < len(sources) else None
            running[stored.id] = stack.enter_context(
                _run(Updater(store, stored, mode, cache), cache, tally, site, settings.patience, limit)
            )

        def submit(readings: Sequence[EventReading]) -> list[Future[list[bool]]]:
            return [one.submit(reading) for one, reading in zip(running.values(), readings, strict=True)]

        readers, screens = [one.reader for one in running.values()], [one.screen for one in running.values()]
        intake = EventIntake(readers, submit, limit, settings.rate_limit, len(sources), screens)
        stack.enter_context((roster := ModelRegistry(store, enrolled, registered_only=True)).refresh_in_background())
        app = build_web_app(
            stack,
            roster,
            lambda stored: running[stored.id].board,
            cache,
            access,
            settings,
            site,
            is_ready=lambda: not any(one.writer.is_behind() for one in running.values()),
            extra_routers=[http_receiver.create_fhir_router(intake, serves_risks=True)],
            collectors=[StoreCollector(store, roster.models_in_service)],
            simulated=simulated_time is not None,
        )
        yield EmbeddedPipeline(app, intake, [one.writer.updater for one in running.values()][: len(sources)])


@contextmanager
def _run(
    updater: Updater,
    cache: LocalCache,
    tally: IntakeCounter | None,
    site: Site,
    patience: int,
    limit: Callable[[], int],
) -> Iterator[_Running]:
    store, stored, mode = updater.store, updater.stored_model, updater.mode
    reader = EventReader(stored.model.layout, site, tally.survey if tally else None)
    writer = LiveWriter(updater, wall_clock_time if mode.wall_clock else None, patience)
    screen = None if mode.wall_clock else ClockGuard(store, stored).refuse_outliers

    def resend(events: Sequence[Event]) -> None:
        read = [reread_dead_letter(reader, event, limit(), screen) for event in events]
        writer.submit([one for own, _ in read for one in own], [letter for _, letter in read]).result()

    with ExitStack() as stack:
        stack.enter_context(writer)
        stack.enter_context(resend_in_background(store, stored.id, resend))
        if tally:
            stack.enter_context(tally.save_in_background())
        if not mode.frozen:
            stack.enter_context(
                run_periodically(
                    1,
                    partial(drift.queue_relearning_if_alarmed, store, stored, SYSTEM_ACTOR),
                    "An alarm could not be answered.",
                )
            )
            stack.enter_context(Relearner(store, stored, patience).running())
        now = wall_clock_time if mode.wall_clock else lambda: updater.clock
        board = RiskService(store, stored, cache, now, writer.is_behind, lambda: updater.outage)
        yield _Running(reader, tally, writer, board, screen)
