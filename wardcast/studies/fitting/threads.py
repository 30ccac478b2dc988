"""Runs a few long, independent jobs on two cores. It pays where they spend their time in NumPy or in compiled loops."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

_THREAD_COUNT = 2
"""Each job that runs holds its own memory, and with more they would mostly wait for the interpreter's lock."""

_Result = TypeVar("_Result")


def run_in_threads(jobs: Sequence[Callable[[], _Result]]) -> Iterator[_Result]:
    """Yield each job's result in order, or raise the error of the first that fails.

    Unlike those of a `ThreadPoolExecutor`, these threads do not keep a program alive after Ctrl-C.

    >>> list(run_in_threads([lambda: 1, lambda: 2, lambda: 3]))
    [1, 2, 3]
    """
    if len(jobs) <= 1:
        yield from (job() for job in jobs)
        return
    results = [Future[_Result]() for _ in jobs]
    waiting = deque(zip(jobs, results, strict=True))
    threads = [Thread(target=copy_context().run, args=(_run_jobs, waiting), daemon=True) for _ in range(_THREAD_COUNT)]
    for thread in threads:
        thread.start()
    try:
        for result in results:
            if result.exception():
                waiting.clear()
                for thread in threads:
                    thread.join()
            yield result.result()
    finally:
        waiting.clear()


def _run_jobs(waiting: deque[tuple[Callable[[], _Result], Future[_Result]]]) -> None:
    with suppress(IndexError):  # no job is left
        while True:
            job, result = waiting.popleft()
            try:
                result.set_result(job())
            except BaseException as error:
                result.set_exception(error)
