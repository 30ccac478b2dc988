"""The time to apply one event with a commit of its own, early and late in a stay."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.bedside import VITAL_SIGNS, build_admission, build_measurement
from benchmarks.harness.large_ward import read_resources
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.workspace import Workspace
from wardcast.ingest.event_reader import EventReader
from wardcast.records.times import DAY, HOUR
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.database import open_store
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

TIMED_DAYS = (2, 10, 60)


def time_one_stay(updater: Updater) -> dict[int, list[float]]:
    """Send one patient's hourly vital signs. Return the seconds that each event took, on each of the timed days."""
    reader = EventReader(updater.stored_model.model.layout)
    updater.apply(read_resources(reader, build_admission("sim-1", SIMULATION_START)), SIMULATION_START)
    seconds_by_day: dict[int, list[float]] = {day: [] for day in TIMED_DAYS}
    for now in range(SIMULATION_START + HOUR // 2, SIMULATION_START + max(TIMED_DAYS) * DAY, HOUR):
        day = (now - SIMULATION_START) // DAY + 1
        events = [build_measurement("sim-1", sign, now) for sign in VITAL_SIGNS]
        if day not in TIMED_DAYS:
            updater.apply(read_resources(reader, events), now)
            continue
        for event in events:
            began = time.perf_counter()
            updater.apply(read_resources(reader, [event]), now)
            seconds_by_day[day].append(time.perf_counter() - began)
    return seconds_by_day


def measure(workspace: Workspace) -> str:
    """Return the median time on each of the timed days, under a frozen `icu-sepsis`."""
    with (
        TemporaryDirectory(dir=workspace.work) as folder,
        open_store(str(Path(folder, "s.db")), updating=True) as store,
    ):
        stored = register_model(store, load_model_source("icu-sepsis"))
        seconds_by_day = time_one_stay(Updater(store, stored, UpdaterMode(frozen=True)))
    medians = [format_figure(1000 * median(seconds)) for seconds in seconds_by_day.values()]
    return format_table(["day of the stay", *map(str, TIMED_DAYS)], [["median ms", *medians]])
