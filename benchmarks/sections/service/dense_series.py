"""The cost of a monitor that reads every second, sent as series or as single readings, beside one a minute."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.harness.bedside import VITAL_SIGNS, VitalSign, build_admission, build_measurement
from benchmarks.harness.large_ward import read_resources
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.workspace import Workspace
from wardcast.features.fact_window import facts_to_array
from wardcast.ingest.event_reader import EventReader
from wardcast.records.times import HOUR, MINUTE, SECOND
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.database import open_store
from wardcast.store.records.patient_records import load_direct_facts
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

HOURS = 6
PATIENT_ID = "sim-1"

MinuteSender = Callable[[VitalSign, int], list[bytes]]
"""Returns the events for one vital sign in the minute that ends at a time."""


def send_one_reading(sign: VitalSign, minute_end: int) -> list[bytes]:
    """Return one reading, at the minute's end."""
    return [build_measurement(PATIENT_ID, sign, minute_end)]


def send_single_readings(sign: VitalSign, minute_end: int) -> list[bytes]:
    """Return an Observation for each second."""
    return [build_measurement(PATIENT_ID, sign, minute_end - ago * SECOND) for ago in range(59, -1, -1)]


def send_series(sign: VitalSign, minute_end: int) -> list[bytes]:
    """Return one Observation with a sample for each second."""
    observation = msgspec.json.decode(build_measurement(PATIENT_ID, sign, minute_end - 59 * SECOND))
    origin = observation.pop("valueQuantity")
    samples = " ".join(str(second % 3 - 1) for second in range(60))
    observation["valueSampledData"] = {"origin": origin, "period": SECOND, "dimensions": 1, "data": samples}
    return [msgspec.json.encode(observation)]


def measure_feed(send: MinuteSender, store_path: Path) -> list[str]:
    """Return the CPU time for an hour of one patient's feed, and how many values are stored and held for it."""
    with open_store(str(store_path), updating=True) as store:
        stored = register_model(store, load_model_source("icu-sepsis"))
        updater = Updater(store, stored, UpdaterMode(frozen=True))
        reader = EventReader(stored.model.layout)
        updater.apply(read_resources(reader, build_admission(PATIENT_ID, SIMULATION_START)), SIMULATION_START)
        seconds = 0.0
        for now in range(SIMULATION_START + MINUTE, SIMULATION_START + HOURS * HOUR + 1, MINUTE):
            events = [event for sign in VITAL_SIGNS for event in send(sign, now)]
            began = time.process_time()
            updater.apply(read_resources(reader, events), now)
            seconds += time.process_time() - began
        with store.read() as connection:
            facts = load_direct_facts(connection, stored.id, PATIENT_ID)
    held_count = len(facts_to_array(stored.model.layout, facts))
    return [format_figure(1000 * seconds / HOURS), f"{len(facts) // HOURS:,}", f"{held_count // HOURS:,}"]


def measure(workspace: Workspace) -> str:
    """Return a row for each way of sending, under a frozen `icu-sepsis`."""
    senders = {
        "a reading a minute": send_one_reading,
        "a reading a second, as a series each minute": send_series,
        "a reading a second, each its own event": send_single_readings,
    }
    with TemporaryDirectory(dir=workspace.work) as folder:
        measure_feed(send_one_reading, Path(folder, "warm.db"))  # loads the compiled code
        rows = [[name, *measure_feed(send, Path(folder, f"{send.__name__}.db"))] for name, send in senders.items()]
    return format_table(["for each hour", "CPU ms", "values stored", "values in memory"], rows)
