"""The cost of one feed under the first of the acute-care models, and under all four: read, replayed, and live."""

import csv
import gc
import json
import time
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace, delete_store
from wardcast.app.model_sources import ACUTE_CARE, ACUTE_CARE_MODELS
from wardcast.app.workflows.input_files import spool_files_for_models
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.survey import MappingSurvey
from wardcast.ingest.transport.record_reading import RecordReader
from wardcast.ingest.transport.site_readers import SiteReaders
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import DAY, HOUR, parse_instant, to_datetime
from wardcast.shipped import load_model_source
from wardcast.simulation.hospital.admissions import SimulatedHospital
from wardcast.simulation.hospital.schema import load_hospital_scenario
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.database import open_store
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

READ_DAYS = 3
REPLAYED_DAYS = 60
LIVE_DAYS = 7
RUNS = 3


class Record(NamedTuple):
    """The fields of a Kafka record that a relay reads."""

    offset: int
    timestamp: int
    value: bytes
    timestamp_type: int = 1  # the broker's time
    partition: int = 0
    headers: tuple[()] = ()
    topic: str = "events"


def simulate_hours(days: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the end of each hour in the demo's simulated hospital, and that hour's events."""
    hospital = SimulatedHospital(load_hospital_scenario(), SIMULATION_START)
    for end in range(SIMULATION_START + HOUR, SIMULATION_START + days * DAY + 1, HOUR):
        yield end, list(hospital.advance_to(end))


def read_fields(observation: dict[str, Any]) -> tuple[str, str, str, float, str]:
    """Return a measurement's patient, time, LOINC code, value and unit."""
    quantity = observation["valueQuantity"]
    patient = observation["subject"]["reference"].removeprefix("Patient/")
    code = observation["code"]["coding"][0]["code"]
    return patient, observation["effectiveDateTime"], code, quantity["value"], quantity["unit"]


def build_hl7_segments(measurements: Sequence[tuple[str, str, str, float, str]]) -> Iterator[str]:
    """Yield the segments of an ORU message for each patient and time."""
    for number, ((patient, instant), results) in enumerate(groupby(measurements, key=lambda fields: fields[:2])):
        stamp = f"{to_datetime(parse_instant(instant)):%Y%m%d%H%M%S}+0000"
        yield f"MSH|^~\\&|LAB|H|||{stamp}||ORU^R01|{number}|P|2.5"
        yield f"PID|1||{patient}^^^H^MR"
        yield f"OBR|1||{number}|panel|||{stamp}"
        for position, (_, _, code, value, unit) in enumerate(results, start=1):
            yield f"OBX|{position}|NM|{code}^^LN||{value}|{unit}|||||F"


def write_feeds(folder: Path) -> tuple[dict[str, Path], int]:
    """Write the simulated hospital's measurements in each format. Return the files, and how many each holds."""
    events = [event for _, hour in simulate_hours(READ_DAYS) for event in hour if b"valueQuantity" in event]
    measurements = [read_fields(json.loads(event)) for event in events]
    files = {"FHIR": folder / "feed.ndjson", "HL7 v2": folder / "feed.hl7", "a long table": folder / "feed.csv"}
    files["FHIR"].write_bytes(b"\n".join(events))
    files["HL7 v2"].write_text("\r".join(build_hl7_segments(measurements)))
    with files["a long table"].open("w", newline="") as file:
        csv.writer(file).writerows([("patient", "time", "code", "value", "unit"), *measurements])
    return files, len(events)


def time_reading(layouts: Sequence[Layout], path: Path) -> float:
    """Return the least CPU seconds that it takes to read a file into a spool for each model, and sort it."""
    seconds = []
    for _ in range(RUNS):
        readers = [EventReader(layout) for layout in layouts]
        began = time.process_time()
        with spool_files_for_models(readers, [path], None) as spools:
            for spool in spools:
                assert sum(map(len, spool.batches_in_time_order())) == spool.resource_count
            seconds.append(time.process_time() - began)
            assert not any(spool.refused_count for spool in spools)
    return min(seconds)


def measure_reading(folder: Path) -> str:
    """Return the microseconds for each measurement, by format: for one model, four in turn, and four at once."""
    layouts = [Layout(load_model_source(name, with_parameters=False).spec) for name in ACUTE_CARE_MODELS]
    files, measurement_count = write_feeds(folder)
    rows = []
    for name, path in files.items():
        alone = [time_reading([layout], path) for layout in layouts]
        together = time_reading(layouts, path)
        microseconds = [1e6 * seconds / measurement_count for seconds in (alone[0], sum(alone), together)]
        rows.append([name, *map(format_figure, microseconds), f"{together / alone[0]:.1f}"])
    return format_table(["µs a measurement", "one model", "four, one by one", "four together", "÷ one model"], rows)


def time_replay(events_file: Path, model: str, store: Path) -> tuple[float, float]:
    """Return the least CPU seconds and the least wall seconds of a whole `wardcast replay` into a new store."""
    summaries = []
    for _ in range(RUNS):
        summaries.append(run_wardcast("replay", events_file, "--model", model, "--store", store))
        delete_store(store)
    return min(run["cpu_seconds"] for run in summaries), min(run["wall_seconds"] for run in summaries)


def time_live_batches(
    batches: Sequence[tuple[int, list[Record]]], models: Sequence[str], path: Path
) -> tuple[float, float]:
    """Return the CPU seconds to read some batches for each model as its Kafka relay does, and to apply them too."""
    reading_seconds = 0.0
    with open_store(str(path), updating=True) as store:
        updaters = [Updater(store, register_model(store, load_model_source(name)), UpdaterMode()) for name in models]
        event_readers = [EventReader(updater.stored_model.model.layout, survey=MappingSurvey()) for updater in updaters]
        readers = SiteReaders(event_readers, keeps_unmapped=True)
        began = time.process_time()
        for now, records in batches:
            for model_index, updater in enumerate(updaters):
                began_reading = time.thread_time()
                reading = RecordReader(readers, model_index, None, now).read(records)
                reading_seconds += time.thread_time() - began_reading
                updater.apply(ResourceBatch.concatenate(reading.resources), now, reading.dead_letters)
        seconds = time.process_time() - began
    delete_store(path)
    return reading_seconds, seconds


def measure_whole_work(folder: Path) -> str:
    """Return the microseconds for each event of a replay and of live batches, for one model and for four."""
    hours = list(simulate_hours(REPLAYED_DAYS))
    events_file = folder / "hospital.ndjson"
    events_file.write_bytes(b"\n".join(event for _, events in hours for event in events))
    replayed_count = sum(len(events) for _, events in hours)
    replays = [time_replay(events_file, model, folder / "replay.db") for model in (ACUTE_CARE_MODELS[0], ACUTE_CARE)]

    offsets = count()
    batches = [
        (end, [Record(next(offsets), end, event) for event in events]) for end, events in hours[: 24 * LIVE_DAYS]
    ]
    live_count = next(offsets)
    live_runs = []
    for models in (ACUTE_CARE_MODELS[:1], ACUTE_CARE_MODELS):
        readings, wholes = zip(
            *(time_live_batches(batches, models, folder / "live.db") for _ in range(RUNS)), strict=True
        )
        live_runs.append((min(readings), min(wholes)))

    def build_row(name: str, event_count: int, one: float, four: float) -> list[object]:
        microseconds = [format_figure(1e6 * seconds / event_count) for seconds in (one, four)]
        return [name, f"{event_count:,}", *microseconds, f"{four / one:.1f}"]

    replay_cpu, replay_wall = zip(*replays, strict=True)
    live_reading, live_whole = zip(*live_runs, strict=True)
    rows = [
        build_row("`wardcast replay`, CPU", replayed_count, *replay_cpu),
        build_row("`wardcast replay`, wall time", replayed_count, *replay_wall),
        build_row("live batches, CPU to read", live_count, *live_reading),
        build_row("live batches, CPU to read and apply", live_count, *live_whole),
    ]
    return format_table(["µs an event", "events", "one model", "four models", "÷ one model"], rows)


def measure(workspace: Workspace) -> str:
    """Return a table of the cost of reading, and one of the whole work."""
    gc.freeze()  # this and the next are as `wardcast replay` sets them
    gc.set_threshold(100_000)
    with TemporaryDirectory(dir=workspace.work) as folder:
        return f"{measure_reading(Path(folder))}\n\n{measure_whole_work(Path(folder))}"
