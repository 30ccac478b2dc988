"""Each patient route and the server's memory, for a 30-day stay monitored by the minute, and charted hourly."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.bedside import VITAL_SIGNS, VitalSign, build_admission, build_measurement
from benchmarks.harness.large_ward import read_resources
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import read_cpu_seconds, read_memory_mib
from benchmarks.harness.workspace import Workspace
from tests.support.processes import Server
from wardcast.ingest.event_reader import EventReader
from wardcast.records.resource_batch import ResourceBatch
from wardcast.records.times import DAY, HOUR, MINUTE
from wardcast.shipped import load_model_source
from wardcast.simulation.ward import SIMULATION_START
from wardcast.store.database import open_store
from wardcast.store.records import resources
from wardcast.store.records.key_filter import KeyFilter
from wardcast.updater.engine.conflict_resolution import upsert_resources
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.lifecycle.registration import register_model

PATIENT_ID = "sim-1"
DAYS = 30
MONITORED_SIGNS = [*VITAL_SIGNS, VitalSign("8480-6", 120, "mm[Hg]"), VitalSign("8462-4", 65, "mm[Hg]")]
CREATININE = VitalSign("2160-0", 80, "umol/L")
BATCH_LENGTH = 6 * HOUR
REQUESTS = 21
ROUTES = [
    *("GET /risk", "GET /facts", "GET /overview", "GET /overview?span=all", "GET /explanation", "GET /trajectory"),
    *("GET /curves", "GET /next-tests", "GET /sensitivity", "POST /what-if"),
]


def build_batches(interval: int, days: int = DAYS, length: int = BATCH_LENGTH) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the admission, and then the events of each stretch of a `length`, with the time at which it ends.

    They are vital signs at an interval, and a creatinine every six hours.
    """
    yield SIMULATION_START, build_admission(PATIENT_ID, SIMULATION_START)
    for start in range(SIMULATION_START, SIMULATION_START + days * DAY, length):
        times = range(start + interval, start + length + 1, interval)
        events = [build_measurement(PATIENT_ID, sign, time) for time in times for sign in MONITORED_SIGNS]
        if (start - SIMULATION_START) % BATCH_LENGTH == 0:
            events.insert(0, build_measurement(PATIENT_ID, CREATININE, start))
        yield times[-1], events


def store_stay(store_path: Path, interval: int, days: int, *, is_sent_singly: bool) -> None:
    """Apply the stay to a new store."""
    with open_store(str(store_path), updating=True) as store:
        stored = register_model(store, load_model_source("icu-sepsis"))
        updater = Updater(store, stored, UpdaterMode(frozen=True))
        reader = EventReader(stored.model.layout)
        key_filter = KeyFilter()
        for end, events in build_batches(interval, days, HOUR if is_sent_singly else BATCH_LENGTH):
            arrivals = ResourceBatch.from_resources(read_resources(reader, events))
            updater.apply(arrivals, end)
            if is_sent_singly:
                store_again_singly(updater, arrivals, key_filter)


def store_again_singly(updater: Updater, arrivals: ResourceBatch, key_filter: KeyFilter) -> None:
    """Take a batch's resources out of the store, and put each back through the updater's own first step.

    That leaves the blocks that a request for each would, without the time that it takes to score and commit each.
    """
    model_id = updater.stored_model.id
    with updater.transaction() as connection:
        resources.remove(connection, model_id, resources.find_by_digest(connection, model_id, arrivals.rows["digest"]))
        for position in range(len(arrivals)):
            arrival = arrivals[position : position + 1]
            upsert_resources(connection, model_id, arrival, updater.clock, updater.clock_policy, key_filter)


def measure_routes(store_path: Path) -> list[float]:
    """Return the server's median CPU milliseconds for each route, and then its peak memory in MiB."""
    figures = []
    with Server("serve", "--store", store_path, "--model=icu-sepsis", "--clock=events", "--frozen") as server:
        if server.http.get(f"/patients/{PATIENT_ID}/risk").json()["status"] != "ok":
            raise SystemExit("The patient has no risk, so the times would flatter.")
        for method, path in map(str.split, ROUTES):
            body = {"findings": {"heart_rate": 130}} if method == "POST" else None
            seconds = []
            for _ in range(REQUESTS):
                cpu_before = read_cpu_seconds(server.process.pid)
                server.http.request(method, f"/patients/{PATIENT_ID}{path}", json=body).raise_for_status()
                seconds.append(read_cpu_seconds(server.process.pid) - cpu_before)
            figures.append(1000 * median(seconds))
        return [*figures, read_memory_mib(server.process.pid, "VmHWM")]


def measure(workspace: Workspace, days: int = DAYS) -> str:
    """Return a row for each route and one for the memory, with columns for each way of sending."""
    columns = []
    with TemporaryDirectory(dir=workspace.work) as folder:
        for is_sent_singly in (False, True):
            figures = []
            for interval in (HOUR, MINUTE):
                store_path = Path(folder, f"{interval}-{is_sent_singly}.db")
                store_stay(store_path, interval, days, is_sent_singly=is_sent_singly)
                figures.append(measure_routes(store_path))
            ratios = [f"{by_minute / hourly:.1f}" for hourly, by_minute in zip(*figures, strict=True)]
            columns += [*([format_figure(figure) for figure in column] for column in figures), ratios]
    names = [*(f"`{route}`, CPU ms" for route in ROUTES), "peak memory, MiB"]
    headings = ["", "hourly", "by the minute", "ratio", "hourly, sent singly", "by the minute, singly", "ratio"]
    return format_table(headings, zip(names, *columns, strict=True))
