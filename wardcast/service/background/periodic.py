"""Runs a job again and again, in a thread of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from wardcast.service.logs import log_failure

_SHUTDOWN_WAIT_SECONDS = 10


@contextmanager
def run_periodically(seconds: float, job: Callable[[], object], failure: str) -> Iterator[None]:
    """Call `job` repeatedly for as long as the `with` block lasts, waiting `seconds` before each call.

    An exception never ends the repeats. The sentence `failure` is logged for the first one, and not again until the
    job has succeeded. Leaving the block waits up to ten seconds for a call that is in progress.
    """
    stopping = Event()

    def repeat() -> None:
        is_failing = False
        while not stopping.wait(seconds):
            try:
                job()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log_failure(failure, error)
                is_failing = True

    thread = Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_SHUTDOWN_WAIT_SECONDS)
