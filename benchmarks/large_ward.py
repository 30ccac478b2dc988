"""A simulated ward of any size, run through the updater on a clock that the benchmark moves."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.bedside import VITALS, admission, measurement
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import resources_of
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource
from wardcast.records.times import DAY, HOUR, MINUTE
from wardcast.shipped import load_model_source
from wardcast.simulation import fhir_resources
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.caching.cache import LocalCache
from wardcast.store.database import open_store
from wardcast.store.feeds import outages
from wardcast.store.learning import holds
from wardcast.store.sql.bulk import batched
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

PANEL = [*VITALS, ("8480-6", 120, "mm[Hg]"), ("8310-5", 37, "Cel")]
HISTORY = 32
"""Hours. A chart stops growing by then."""
_SEPSIS, _ONSETS_AN_HOUR = "91302008", 0.001
_PANELS_A_BATCH = 100


class Timing(NamedTuple):
    events: int
    seconds: float
    longest: float  # of any batch


class Ward:
    def __init__(self, updater: Updater) -> None:
        self.updater, self.size = updater, 0
        self._reader, self._draw = EventReader(updater.stored_model.model.layout), random.Random(0)
        self._now = (
            max(SIMULATION_START, updater.clock + 30 * DAY) // DAY * DAY + HOUR
        )  # once any earlier patients have left
        self._apply([])

    def _read(self, bodies: Iterable[bytes]) -> list[Resource]:
        return [one for body in bodies for item in self._reader.read(body, "simulated") for one in resources_of(item)]

    def _apply(self, resources: list[Resource]) -> None:
        self.updater.apply(resources, self._now)

    def _onset(self, patient: str, hours: int) -> list[bytes]:
        if self._draw.random() >= hours * _ONSETS_AN_HOUR:
            return []
        onset = self._now - self._draw.randrange(hours * HOUR)
        return [msgspec.json.encode(fhir_resources.build_condition(patient, _SEPSIS, onset, self._now))]

    def _history(self, patient: str) -> list[Resource]:
        """To fill the ward sooner, the earlier measurements come as one resource."""
        start = self._now - HISTORY * HOUR - self._draw.randrange(HOUR)
        panel = self._read(measurement(patient, vital, self._now) for vital in PANEL)
        latest = [fact for one in panel for fact in one.facts]
        times = range(start + HOUR // 2, self._now, HOUR)
        facts = tuple([Fact(fact.variable, fact.value, time, time) for time in times for fact in latest])
        earlier = Resource(f"Observation/{patient}-history", panel[0].version, patient, facts)
        return [*self._read([*admission(patient, start), *self._onset(patient, HISTORY)]), earlier]

    def grow(self, size: int) -> None:
        for some in batched(range(self.size, size), 500):
            self._now += MINUTE // 6
            self._apply([one for number in some for one in self._history(f"sim-{number}")])
        self.size = size
        self._now += MINUTE
        self._apply([])

    def run(self, count: int) -> Timing:
        """Send about `count` events, a panel an hour for each patient. Time each batch from its bytes to its commit."""
        sent, seconds, version = 0, [], self.updater.version.number
        for some in batched(range(count // len(PANEL)), _PANELS_A_BATCH):
            self._now += _PANELS_A_BATCH * HOUR // self.size
            patients = [f"sim-{number % self.size}" for number in some]
            bodies = [measurement(patient, vital, self._now) for patient in patients for vital in PANEL]
            bodies += chain.from_iterable(self._onset(patient, 1) for patient in patients)
            began = time.perf_counter()
            self._apply(self._read(bodies))
            seconds.append(time.perf_counter() - began)
            sent += len(bodies)
        self._check(version)
        return Timing(sent, sum(seconds), max(seconds))

    def _check(self, version: int) -> None:
        own = self.updater.stored_model.id
        with self.updater.store.read() as connection:
            stopped = holds.list_active(connection, own) or [
                one for one in outages.list_faults(connection, own) if one.is_open
            ]
        if stopped or self.updater.version.number == version:
            raise SystemExit(f"The ward of {self.size:,} learned nothing, so its time would flatter. {stopped}")

    def rescore(self) -> float:
        """Return the longest batch that it takes to score everyone again, as after a promotion."""
        seconds = list[float]()
        while not seconds or self.updater.is_rescoring:
            began = time.perf_counter()
            self._apply([])
            seconds.append(time.perf_counter() - began)
        return max(seconds)


@contextmanager
def ward_in(path: Path) -> Iterator[Ward]:
    with open_store(str(path), updating=True) as store:
        yield Ward(
            Updater(
                store,
                register_model(store, load_model_source("icu-sepsis")),
                UpdaterMode(wall_clock=True),
                LocalCache(),
            )
        )
