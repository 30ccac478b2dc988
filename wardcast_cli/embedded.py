"""Wires the four services into one process."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from litestar.types import ASGIApp

from ingest import receiver
from ingest.fhir.reader import FhirReader
from monitoring import learning
from serving import api
from serving.board import Board
from updater.core import Mode, Updater
from updater.enrolment import enrol
from updater.writer import Writer
from wardcast.errors import WardcastError
from wardcast.model.times import NEVER, format_instant
from wardcast.service import http
from wardcast.service.access import Access
from wardcast.shipped import Source
from wardcast.store.cache import RiskCache
from wardcast.store.database import open_store


@dataclass(frozen=True)
class Embedded:
    app: ASGIApp
    receiver: receiver.Receiver
    updater: Updater


@contextmanager
def embedded(
    source: Source,
    location: str,
    access: Access,
    *,
    wall: Callable[[], int] | None,
    frozen: bool = False,
    latest: Callable[[], int] = lambda: NEVER,
) -> Iterator[Embedded]:
    """Run the pipeline on the `wall` clock or, with None, on the events' own up to the `latest` time."""
    with open_store(location, updating=True) as store:
        stored, cache = enrol(store, source), RiskCache()
        updater = Updater(store, stored, Mode(wall=wall is not None, frozen=frozen), cache)
        if (writer := Writer(updater, wall)).is_in_the_future():
            raise WardcastError(
                f"The store's clock reads {format_instant(updater.clock)}, which is in the future, so every risk "
                "would be for the wrong time. Check this machine's time, or use a new store or --clock events."
            )
        with writer:
            board = Board(store, stored, cache, wall or (lambda: updater.clock), writer.is_behind)
            taker = receiver.Receiver(FhirReader(stored.model.layout), writer.submit, wall or latest)
            yield Embedded(
                http.application(
                    [receiver.routes(taker), api.routes(board), learning.routes(store, stored)],
                    access,
                    is_ready=lambda: not writer.is_behind(),
                ),
                taker,
                updater,
            )


def exit_on_signals() -> None:
    """Make SIGTERM and Ctrl-C unwind the stack, so that the writer finishes and the store closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
