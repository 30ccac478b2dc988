"""Feeds the simulated ward's events to the intake as its time passes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Thread

from wardcast.ingest.transport.intake import EventIntake
from wardcast.records.times import DAY, HOUR, MINUTE
from wardcast.shipped import ModelSource
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard
from wardcast.versions.model import Model

_WARM_UP = 2 * DAY
"""Simulated before the first request, so that beds are full and lessons are about to be released."""
_STRIDE = 15 * MINUTE


def with_revision_interval(source: ModelSource, revise_every: int) -> ModelSource:
    spec = source.spec.model_copy(
        update={"learning": source.spec.learning.model_copy(update={"revise_every": revise_every})}
    )
    fitted = source.fitted
    if fitted:
        model = Model(source.text, source.name, fitted.version.model.cuts, spec)
        fitted = replace(fitted, version=fitted.version.with_model(model))
    return replace(source, spec=spec, fitted=fitted)


class SimulatedFeed:
    def __init__(self, ward: SimulatedWard, hours_a_second: float) -> None:
        self._stride = _STRIDE * max(1, round(hours_a_second))
        self._ward, self._pause = ward, self._stride / HOUR / hours_a_second
        self.now = SIMULATION_START

    def advance(self, intake: EventIntake, by: int) -> None:
        self.now += by
        if events := self._ward.advance_to(self.now):
            intake.accept_event("the simulated ward", b"\n".join(events))[1].result()

    @contextmanager
    def run_in_background(self, intake: EventIntake) -> Iterator[None]:
        self.advance(intake, _WARM_UP)
        stopping = Event()

        def run() -> None:
            spent = 0.0
            while not stopping.wait(max(self._pause - spent, self._pause / 4)):
                began = time.monotonic()
                self.advance(intake, self._stride)
                spent = time.monotonic() - began

        (thread := Thread(target=run, name="ward")).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
