"""The time to apply one event with a commit of its own, early and late in a stay."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.bedside import VITALS, admission, measurement
from benchmarks.bench import Bench, figure, table
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.items import resources_of
from wardcast.records.times import DAY, HOUR
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.database import open_store
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

DAYS = (2, 10, 60)


def measure(bench: Bench) -> str:
    with TemporaryDirectory(dir=bench.work) as folder, open_store(str(Path(folder, "s.db")), updating=True) as store:
        stored, medians = register_model(store, load_model_source("icu-sepsis")), []
        updater, reader = Updater(store, stored, UpdaterMode(frozen=True)), EventReader(stored.model.layout)

        def apply(batch: list[bytes], now: int) -> float:
            began = time.perf_counter()
            updater.apply([one for body in batch for item in reader.read(body, "") for one in resources_of(item)], now)
            return time.perf_counter() - began

        apply(admission("sim-1", SIMULATION_START), SIMULATION_START)
        for day in range(1, DAYS[-1] + 1):
            seconds = []
            for now in range(SIMULATION_START + (day - 1) * DAY + HOUR // 2, SIMULATION_START + day * DAY, HOUR):
                batch = [measurement("sim-1", vital, now) for vital in VITALS]
                seconds += [apply([event], now) for event in batch] if day in DAYS else [apply(batch, now)]
            medians += [figure(1000 * median(seconds))] if day in DAYS else []
    return table(["day of the stay", *map(str, DAYS)], [["median ms", *medians]])
