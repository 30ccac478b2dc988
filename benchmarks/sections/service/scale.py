"""What an event costs as the number of patients in care grows. It reads memory from /proc, so it needs Linux."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.large_ward import open_ward
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import read_memory_mib
from benchmarks.harness.workspace import Workspace
from wardcast.updater.lifecycle.promotion import roll_back

WARD_SIZES = (1000, 10_000, 100_000)
TIMED_EVENTS = 180_000
"""The fewest that are timed at each size."""
HEADINGS = ["in care", "µs an event", "MiB", "KB a patient added", "longest batch, s", "longest after a rollback, s"]


def measure(workspace: Workspace) -> str:
    """Grow one ward through each size, and return its time and memory at each."""
    rows = []
    event_costs = []
    previous_size = 0
    previous_mib = 0.0
    with TemporaryDirectory(dir=workspace.work) as folder, open_ward(Path(folder, "ward.db")) as ward:
        for size in WARD_SIZES:
            ward.grow(size)
            timing = ward.time_events(TIMED_EVENTS)
            roll_back(ward.updater.store, ward.updater.stored_model, "benchmark", ward.updater.version.number)
            rescoring_seconds = ward.time_rescoring()
            memory_mib = read_memory_mib("self", "VmRSS")
            kb_a_patient = (memory_mib - previous_mib) * 2**20 / 1000 / (size - previous_size)
            rows.append(
                [
                    f"{size:,}",
                    format_figure(timing.microseconds_an_event),
                    format_figure(memory_mib),
                    format_figure(kb_a_patient) if previous_size else "",
                    format_figure(timing.longest_batch_seconds),
                    format_figure(rescoring_seconds),
                ]
            )
            event_costs.append(timing.microseconds_an_event)
            previous_size = size
            previous_mib = memory_mib
    return f"{format_table(HEADINGS, rows)}\n\nTime an event grows {max(event_costs) / event_costs[0]:.2f} times."
