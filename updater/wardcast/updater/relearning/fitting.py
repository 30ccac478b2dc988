"""Fits challengers in a process of its own, which leaves the event path its core and keeps pgmpy out of the service."""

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


def fit_in_subprocess(
    champion: ModelVersion, lessons: LessonBatch, served: LessonBatch, go_on: Callable[[], bool]
) -> dict[str, bytes] | None:
    """Return each challenger's parameters. `go_on` is asked every second, and None is returned if it says no."""
    model, context = champion.model, multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_fit, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.send(
            (
                (model.text, model.source, model.cuts, model.spec),
                serialisation.dump_version(champion),
                champion.time,
                lessons,
                served,
            )
        )
        while not ours.poll(1):
            if not go_on():
                return None
        result: dict[str, bytes] | str = ours.recv()
    finally:
        ours.close()
        process.kill()
        process.join()
    if isinstance(result, str):
        raise WardcastError(result)
    return result


def _fit(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    with suppress(EOFError, BrokenPipeError):  # the service has gone
        file, content, time, lessons, served = pipe.recv()
        try:
            fitted = fit_challengers(serialisation.load_version(Model(*file), content, time=time), lessons, served)
        except Exception as error:
            pipe.send(
                str(error) if isinstance(error, WardcastError) else f"Fitting failed with {type(error).__name__}."
            )
        else:
            pipe.send({name: serialisation.dump_version(version) for name, version in fitted.items()})
