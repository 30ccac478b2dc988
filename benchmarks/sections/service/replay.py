"""`wardcast replay` over a hospital's events, beside the least that any pipeline does with them."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace, delete_store
from wardcast.store.sql.bulk import batched

_ROWS_A_COMMIT = 10_000


def hospital_store_path(workspace: Workspace) -> Path:
    """Return where the replay leaves its store, which the section on history starts from."""
    return workspace.work / "hospital.db"


def replay_hospital(workspace: Workspace) -> dict[str, Any]:
    """Replay hospital B into a new store, and return the command's summary and cost."""
    store = hospital_store_path(workspace)
    delete_store(store)
    events = workspace.events_file("B")
    return run_wardcast("replay", events, "--model", "icu-sepsis", "--store", store, "--first", "48h")


def time_baseline(events_file: Path, database_path: Path) -> float:
    """Return the seconds that it takes to decode each event, and insert one indexed row for it."""
    began = time.perf_counter()
    with closing(sqlite3.connect(database_path)) as database, events_file.open("rb") as file:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE events (id TEXT, body); CREATE INDEX i ON events (id)"
        )
        for lines in batched(file, _ROWS_A_COMMIT):
            events = map(msgspec.json.decode, lines)
            rows = [(event["id"], event.get("valueQuantity", {}).get("value")) for event in events]
            with database:
                database.executemany("INSERT INTO events VALUES (?, ?)", rows)
    return time.perf_counter() - began


def measure(workspace: Workspace) -> str:
    """Return the time and the disk space of the replay and of the baseline."""
    summary = replay_hospital(workspace)
    event_count = summary["events"]
    replay_seconds = summary["wall_seconds"]

    def build_row(name: str, seconds: float, store: Path) -> list[object]:
        bytes_an_event = round(store.stat().st_size / event_count)
        return [name, format_figure(seconds), format_figure(event_count / seconds), bytes_an_event]

    rows = [build_row("`wardcast replay`", replay_seconds, hospital_store_path(workspace))]
    with TemporaryDirectory(dir=workspace.work) as folder:
        baseline_store = Path(folder, "baseline.db")
        baseline_seconds = time_baseline(workspace.events_file("B"), baseline_store)
        rows.append(build_row("decoding, and one indexed row an event", baseline_seconds, baseline_store))
    table = format_table([f"{event_count:,} events", "seconds", "events a second", "bytes stored an event"], rows)
    ratio = replay_seconds / baseline_seconds
    return f"{table}\n\nThe replay takes {ratio:.1f} times as long, and {summary['peak_mib']} MiB."
