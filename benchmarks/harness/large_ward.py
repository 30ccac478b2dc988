"""A simulated ward of any size, run through the updater in this process, on a clock that the benchmark moves."""

import gc
import random
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.harness.bedside import SEPSIS_SNOMED_CODE, VITAL_SIGNS, VitalSign, build_admission, build_measurement
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import resources_of
from wardcast.records.resource_batch import DIGEST_BYTES, ResourceBatch, join_digests
from wardcast.records.resources import Resource
from wardcast.records.times import DAY, HOUR, MINUTE
from wardcast.service.web.listening import tune_interpreter_for_latency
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

_PANEL = [*VITAL_SIGNS, VitalSign("8480-6", 120, "mm[Hg]"), VitalSign("8310-5", 37, "Cel")]
"""What is measured of each patient every hour: the vital signs, with systolic pressure and temperature."""
_HISTORY_HOURS = 32
"""How long each patient has been in care. The facts that the updater holds in memory stop growing by then."""
_ONSETS_A_PATIENT_HOUR = 0.001
_PANELS_A_BATCH = 100
_ADMISSIONS_A_BATCH = 500


class WardTiming(NamedTuple):
    """How long some events took, from their bytes to their commit."""

    event_count: int
    seconds: float
    longest_batch_seconds: float

    @property
    def microseconds_an_event(self) -> float:
        """The mean cost of an event."""
        return 1e6 * self.seconds / self.event_count


def read_resources(reader: EventReader, events: Iterable[bytes]) -> list[Resource]:
    """Return what the updater is given for some events."""
    items = (item for event in events for item in reader.read(event, "simulated"))
    return [resource for item in items for resource in resources_of(item)]


class LargeWard:
    """Patients who are never discharged, and the updater that follows them."""

    def __init__(self, updater: Updater) -> None:
        self.updater = updater
        self._patient_count = 0
        self._reader = EventReader(updater.stored_model.model.layout)
        self._random = random.Random(0)
        # Start once any patients who are already in the store have left.
        self._now = max(SIMULATION_START, updater.clock + 30 * DAY) // DAY * DAY + HOUR
        updater.apply([], self._now)

    def grow(self, patient_count: int) -> None:
        """Admit patients, each with their history, until there are that many."""
        for numbers in batched(range(self._patient_count, patient_count), _ADMISSIONS_A_BATCH):
            self._now += MINUTE // 6
            self.updater.apply(self._build_histories([f"sim-{number}" for number in numbers]), self._now)
        self._patient_count = patient_count
        self._now += MINUTE
        self.updater.apply([], self._now)

    def time_events(self, min_event_count: int) -> WardTiming:
        """Send a panel an hour for each patient, until there have been that many events and a revision, and time them.

        It sends whole hours, so that the work done on each hour is shared among the same events at every size.
        """
        version_before = self.updater.version.number
        give_up_at = self._now + self.updater.schedule.every + HOUR
        batches: list[tuple[int, float]] = []
        sent_count = 0
        while sent_count < min_event_count or (
            self.updater.version.number == version_before and self._now < give_up_at
        ):
            batches += map(self._time_batch, batched(range(self._patient_count), _PANELS_A_BATCH))
            sent_count = sum(event_count for event_count, _ in batches)
        self._check_learned_since(version_before)
        batch_seconds = [seconds for _, seconds in batches]
        return WardTiming(sent_count, sum(batch_seconds), max(batch_seconds))

    def _time_batch(self, patient_numbers: list[int]) -> tuple[int, float]:
        """Send some patients' panels. Return how many events that was, and the seconds that they took."""
        self._now += len(patient_numbers) * HOUR // self._patient_count
        patient_ids = [f"sim-{number}" for number in patient_numbers]
        events = [build_measurement(patient_id, sign, self._now) for patient_id in patient_ids for sign in _PANEL]
        for patient_id in patient_ids:
            events += self._draw_onset(patient_id, hours=1)
        began = time.perf_counter()
        self.updater.apply(read_resources(self._reader, events), self._now)
        return len(events), time.perf_counter() - began

    def time_rescoring(self) -> float:
        """Score everyone again, as after a promotion or a rollback. Return the seconds of the longest batch."""
        batch_seconds: list[float] = []
        while not batch_seconds or self.updater.is_rescoring:
            began = time.perf_counter()
            self.updater.apply([], self._now)
            batch_seconds.append(time.perf_counter() - began)
        return max(batch_seconds)

    def _build_histories(self, patient_ids: list[str]) -> ResourceBatch:
        """Return some patients' admissions and hourly panels, which are made as columns to fill the ward sooner."""
        starts = [self._now - _HISTORY_HOURS * HOUR - self._random.randrange(HOUR) for _ in patient_ids]
        events = []
        for patient_id, start in zip(patient_ids, starts, strict=True):
            events += build_admission(patient_id, start) + self._draw_onset(patient_id, _HISTORY_HOURS)
        admissions = ResourceBatch.from_resources(read_resources(self._reader, events))

        # One panel is read for each patient, and repeated every hour under random keys.
        events = [build_measurement(patient_id, sign, self._now) for patient_id in patient_ids for sign in _PANEL]
        panels = ResourceBatch.from_resources(read_resources(self._reader, events))
        times = np.repeat(starts, len(_PANEL))[:, None] + HOUR // 2 + HOUR * np.arange(_HISTORY_HOURS + 1)
        is_past = times < self._now
        rows = panels.rows.repeat(is_past.sum(axis=1))
        rows["effective"] = times[is_past]
        rows["known"] = times[is_past]
        rows["digest"] = join_digests([self._random.randbytes(DIGEST_BYTES * len(rows))])
        return ResourceBatch.concatenate([admissions, ResourceBatch(rows, panels.patient_ids, panels.variable_names)])

    def _draw_onset(self, patient_id: str, hours: int) -> list[bytes]:
        """Return a diagnosis of sepsis that began in the last `hours` or, far more often, nothing."""
        if self._random.random() >= hours * _ONSETS_A_PATIENT_HOUR:
            return []
        onset = self._now - self._random.randrange(hours * HOUR)
        return [msgspec.json.encode(fhir_resources.build_condition(patient_id, SEPSIS_SNOMED_CODE, onset, self._now))]

    def _check_learned_since(self, version_number: int) -> None:
        """Exit if the model has no newer version, or something has stopped it from learning."""
        model_id = self.updater.stored_model.id
        with self.updater.store.read() as connection:
            open_faults = [fault for fault in outages.list_faults(connection, model_id) if fault.is_open]
            obstacles = [*holds.list_active(connection, model_id), *open_faults]
        if obstacles or self.updater.version.number == version_number:
            message = f"The ward of {self._patient_count:,} learned nothing, so its time would flatter. {obstacles}"
            raise SystemExit(message)


@contextmanager
def open_ward(store_path: Path) -> Iterator[LargeWard]:
    """Yield an empty ward under `icu-sepsis`, in a new SQLite store or one that holds history.

    While it is open, the interpreter is set as `wardcast serve` sets it.
    """
    with open_store(str(store_path), updating=True) as store, ExitStack() as settings:
        settings.callback(gc.set_threshold, *gc.get_threshold())
        settings.callback(sys.setswitchinterval, sys.getswitchinterval())
        tune_interpreter_for_latency()
        stored = register_model(store, load_model_source("icu-sepsis"))
        yield LargeWard(Updater(store, stored, UpdaterMode(wall_clock=True), LocalCache()))
