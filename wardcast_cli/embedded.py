"""Wires the four services into one process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from litestar.types import ASGIApp

from ingest import receiver
from ingest.intake import Intake
from ingest.messages import Reading, read_again
from ingest.reader import Reader
from ingest.resending import resending
from ingest.site import NO_SITE, Site
from ingest.tally import count_items
from monitoring import drift, learning
from monitoring.collector import StoreCollector
from monitoring.tracker import Tracker
from serving import api
from serving.board import Board
from updater.core import Mode, Updater
from updater.enrolment import enrol
from updater.relearning.runner import Relearner
from updater.writer import Writer
from wardcast.model.events import Event
from wardcast.model.times import NEVER, wall_time
from wardcast.service import http
from wardcast.service.access import Access
from wardcast.service.periodic import every
from wardcast.service.settings import Settings
from wardcast.shipped import Source
from wardcast.store.cache import LocalCache
from wardcast.store.database import open_store
from wardcast.store.decisions import WARDCAST


@dataclass(frozen=True)
class Embedded:
    app: ASGIApp
    intake: Intake
    updater: Updater


@contextmanager
def embedded(
    source: Source,
    location: str,
    access: Access,
    settings: Settings,
    *,
    wall: bool,
    frozen: bool = False,
    site: Site = NO_SITE,
    latest: Callable[[], int] = lambda: NEVER,
) -> Iterator[Embedded]:
    """Run the pipeline on the `wall` clock, or on the events' own up to the `latest` time."""
    with open_store(location, updating=True) as store:
        stored, cache, patience = enrol(store, source, wall=wall), LocalCache(), settings.patience
        updater, reader = (
            Updater(store, stored, Mode(wall=wall, frozen=frozen), cache),
            Reader(stored.model.layout, site),
        )
        writer, limit = Writer(updater, wall_time if wall else None, patience), wall_time if wall else latest

        def submit(reading: Reading) -> Future[list[bool]]:
            count_items(reading.items)
            letter = reading.letter()
            return writer.submit(reading.resources(), [letter] if letter.refusals else [])

        def resend(events: Sequence[Event]) -> None:
            read = [read_again(reader, event, limit()) for event in events]
            writer.submit([one for own, _ in read for one in own], [letter for _, letter in read]).result()

        tracker = Tracker(store, stored, frozen=frozen)

        def monitor() -> None:
            tracker.step()
            if not frozen:
                drift.answer_alarms(store, stored, WARDCAST)

        with (
            writer,
            resending(store, stored.id, resend),
            every(1, monitor, "Calibration could not be followed."),
            nullcontext() if frozen else Relearner(store, stored, patience).running(),
        ):
            board = Board(
                store,
                stored,
                cache,
                wall_time if wall else lambda: updater.clock,
                writer.is_behind,
                lambda: updater.outage,
            )
            intake = Intake(reader, submit, limit, settings.rate_limit)
            routers = [
                receiver.routes(intake, serves_risks=True),
                api.routes(board),
                learning.routes(store, stored),
                drift.routes(store, stored),
            ]
            app = http.application(routers, access, lambda: not writer.is_behind(), [StoreCollector(store, stored)])
            yield Embedded(app, intake, updater)
