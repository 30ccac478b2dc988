"""Fits *challengers*, the new versions that may replace the one in service, and returns them ready to be stored.

A service fits them in a process of its own. That keeps a long fit from slowing the handling of events, and keeps pgmpy,
which the structure search imports, out of the service. The fitting itself, on *lessons* (training examples), is in
`wardcast.learning.challengers`.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from wardcast.errors import WardcastError
from wardcast.features.batches import LessonBatch
from wardcast.learning.challengers import fit_challengers
from wardcast.versions import serialisation
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_POLL_SECONDS = 1
_NICENESS = 10


def fit_in_this_process(champion: ModelVersion, lessons: LessonBatch, served: LessonBatch) -> dict[str, bytes]:
    """Fit challengers to the `champion`, the version in service. Return each one's serialised parameters, by name.

    `served` are those of the `lessons` whose risks were recorded at the time.
    """
    challengers = fit_challengers(champion, lessons, served)
    return {name: serialisation.dump_version(version) for name, version in challengers.items()}


def fit_in_subprocess(
    champion: ModelVersion, lessons: LessonBatch, served: LessonBatch, should_continue: Callable[[], bool]
) -> dict[str, bytes] | None:
    """Return what `fit_in_this_process` does, worked out in a new process.

    `should_continue` is called every second, and None is returned if it says no. Raises `WardcastError` if the fit
    fails, and `EOFError` if the process dies.
    """
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    process = context.Process(target=_run_child, args=(child_end,), daemon=True)
    process.start()
    child_end.close()
    try:
        model = champion.model
        model_arguments = (model.text, model.source, model.cuts, model.spec)
        parent_end.send((model_arguments, serialisation.dump_version(champion), champion.time, lessons, served))
        while not parent_end.poll(_POLL_SECONDS):
            if not should_continue():
                return None
        reply: dict[str, bytes] | str = parent_end.recv()
    finally:
        parent_end.close()
        process.kill()
        process.join()
    if isinstance(reply, str):
        raise WardcastError(reply)
    return reply


def _run_child(pipe: Connection) -> None:
    """Receive one request, and reply with the challengers' parameters or else an error's message."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with suppress(EOFError, BrokenPipeError):  # the service has gone
        model_arguments, parameters, version_time, lessons, served = pipe.recv()
        try:
            champion = serialisation.load_version(Model(*model_arguments), parameters, time=version_time)
            challengers = fit_in_this_process(champion, lessons, served)
        except WardcastError as error:
            pipe.send(str(error))
        except Exception as error:  # its message may hold patient data, so only its type is sent
            pipe.send(f"Fitting failed with {type(error).__name__}.")
        else:
            pipe.send(challengers)
