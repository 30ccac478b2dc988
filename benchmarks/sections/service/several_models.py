"""The CPU time to read one feed for the first of the acute-care models, and for all four."""

import csv
import gc
import json
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.workspace import Workspace
from wardcast.app.model_sources import ACUTE_CARE_MODELS
from wardcast.app.workflows.input_files import spool_files_for_models
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.records.times import DAY, parse_instant, to_datetime
from wardcast.shipped import load_model_source
from wardcast.simulation.hospital.admissions import SimulatedHospital
from wardcast.simulation.hospital.schema import load_hospital_scenario
from wardcast.simulation.ward import SIMULATION_START

DAYS = 3
RUNS = 3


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
    hospital = SimulatedHospital(load_hospital_scenario(), SIMULATION_START)
    events = [event for event in hospital.advance_to(SIMULATION_START + DAYS * DAY) if b"valueQuantity" in event]
    measurements = [read_fields(json.loads(event)) for event in events]
    files = {"FHIR": folder / "feed.ndjson", "HL7 v2": folder / "feed.hl7", "a long table": folder / "feed.csv"}
    files["FHIR"].write_bytes(b"\n".join(events))
    files["HL7 v2"].write_text("\r".join(build_hl7_segments(measurements)))
    with files["a long table"].open("w", newline="") as file:
        csv.writer(file).writerows([("patient", "time", "code", "value", "unit"), *measurements])
    return files, len(events)


def time_reading(layouts: Sequence[Layout], path: Path) -> float:
    """Return the least CPU seconds that it takes to read a file into a spool for each model."""
    seconds = []
    for _ in range(RUNS):
        readers = [EventReader(layout) for layout in layouts]
        began = time.process_time()
        with spool_files_for_models(readers, [path], None) as spools:
            seconds.append(time.process_time() - began)
            assert not any(spool.refused_count for spool in spools)
    return min(seconds)


def measure(workspace: Workspace) -> str:
    """Return the microseconds for each measurement, by format: for one model, four in turn, and four at once."""
    layouts = [Layout(load_model_source(name, with_parameters=False).spec) for name in ACUTE_CARE_MODELS]
    gc.freeze()  # this and the next are as `wardcast replay` sets them
    gc.set_threshold(100_000)
    rows = []
    with TemporaryDirectory(dir=workspace.work) as folder:
        files, measurement_count = write_feeds(Path(folder))
        for name, path in files.items():
            alone = [time_reading([layout], path) for layout in layouts]
            together = time_reading(layouts, path)
            microseconds = [1e6 * seconds / measurement_count for seconds in (alone[0], sum(alone), together)]
            rows.append([name, *map(format_figure, microseconds), f"{together / alone[0]:.1f}"])
    return format_table(["µs a measurement", "one model", "four, one by one", "four together", "÷ one model"], rows)
