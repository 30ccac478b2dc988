"""Wires the four services into one process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from litestar.types import ASGIApp

from ingest import receiver
from ingest.intake import Intake
from ingest.messages import Reading, read_again, read_message
from ingest.reader import Reader
from ingest.resending import resending
from ingest.site import NO_SITE, Site
from ingest.tally import count_items
from monitoring import drift, learning
from monitoring.collector import StoreCollector
from monitoring.tracker import Tracker
from serving import api
from serving.board import Board
from serving.boards import Boards
from updater.core import Mode, Updater
from updater.enrolment import enrol_alone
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
from wardcast.store.database import Store, open_store
from wardcast.store.decisions import WARDCAST
from wardcast.store.models import StoredModel


@dataclass(frozen=True)
class Embedded:
    app: ASGIApp
    intake: Intake
    updater: Updater


@dataclass(frozen=True)
class _Running:
    reader: Reader
    writer: Writer
    board: Board

    def submit(self, reading: Reading) -> Future[list[bool]]:
        letter = reading.letter()
        return self.writer.submit(reading.resources(), [letter] if letter.refusals else [])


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
    candidate: Source | None = None,
) -> Iterator[Embedded]:
    """Run the pipeline on the `wall` clock, or on the events' own up to the `latest` time."""
    with open_store(location, updating=True) as store, ExitStack() as stack:
        mode, limit = Mode(wall=wall, frozen=frozen), wall_time if wall else latest
        enrolled = enrol_alone(store, source, candidate, wall=wall)
        running = {
            one.id: stack.enter_context(_run(store, one, mode, site, settings.patience, limit)) for one in enrolled
        }
        stored, (first, *others) = enrolled[0], running.values()

        def submit(reading: Reading) -> Future[list[bool]]:
            count_items(reading.items)
            beside = [one.submit(read_message(one.reader, reading.event, limit())) for one in others]
            return _after(first.submit(reading), beside)

        boards = Boards(store, stored.model.name, lambda one: running[one.id].board if one.id in running else None)
        stack.enter_context(boards.following())
        intake = Intake(first.reader, submit, limit, settings.rate_limit)
        routers = [
            receiver.routes(intake, serves_risks=True),
            api.routes(boards),
            learning.routes(store, stored),
            drift.routes(store, stored),
        ]
        app = http.application(
            routers,
            access,
            lambda: not any(one.writer.is_behind() for one in running.values()),
            [StoreCollector(store, stored)],
        )
        yield Embedded(app, intake, first.writer.updater)


def _after(result: Future[list[bool]], others: Sequence[Future[list[bool]]]) -> Future[list[bool]]:
    """An event is acknowledged only once every model has stored it."""
    if not others:
        return result
    both = Future[list[bool]]()
    both.set_running_or_notify_cancel()

    def finish(_: object) -> None:
        if error := result.exception() or others[0].exception():
            both.set_exception(error)
        else:
            both.set_result(result.result())

    result.add_done_callback(lambda _: others[0].add_done_callback(finish))
    return _after(both, others[1:])


@contextmanager
def _run(
    store: Store, stored: StoredModel, mode: Mode, site: Site, patience: int, limit: Callable[[], int]
) -> Iterator[_Running]:
    updater, reader = Updater(store, stored, mode, cache := LocalCache()), Reader(stored.model.layout, site)
    writer, tracker = (
        Writer(updater, wall_time if mode.wall else None, patience),
        Tracker(store, stored, frozen=mode.frozen),
    )

    def resend(events: Sequence[Event]) -> None:
        read = [read_again(reader, event, limit()) for event in events]
        writer.submit([one for own, _ in read for one in own], [letter for _, letter in read]).result()

    def monitor() -> None:
        tracker.step()
        if not mode.frozen:
            drift.answer_alarms(store, stored, WARDCAST)

    with (
        writer,
        resending(store, stored.id, resend),
        every(1, monitor, "Calibration could not be followed."),
        nullcontext() if mode.frozen else Relearner(store, stored, patience).running(),
    ):
        now = wall_time if mode.wall else lambda: updater.clock
        yield _Running(reader, writer, Board(store, stored, cache, now, writer.is_behind, lambda: updater.outage))
