"""Runs a job again and again, in a thread of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from wardcast.service.logs import log_failure


@contextmanager
def run_periodically(seconds: float, job: Callable[[], object], failure: str) -> Iterator[None]:
    """A run of failures is logged once, and never ends the job."""
    stopping = Event()

    def run() -> None:
        failing = False
        while not stopping.wait(seconds):
            try:
                job()
                failing = False
            except Exception as error:
                if not failing:
                    log_failure(failure, error)
                failing = True

    (thread := Thread(target=run, daemon=True)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(10)
