"""What an event costs as the number of patients in care grows. It reads memory from /proc, so it needs Linux."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, figure, memory_mib, table, verdict
from benchmarks.large_ward import ward_in
from wardcast.updater.lifecycle.promotion import roll_back

SIZES = (1000, 10_000, 100_000)
EVENTS = 180_000
"""Enough for a revision at every size."""


def measure(bench: Bench) -> str:
    rows, costs, growths, before = [], [], [], None
    with TemporaryDirectory(dir=bench.work) as folder, ward_in(Path(folder) / "ward.db") as ward:
        for size in SIZES:
            ward.grow(size)
            timing, updater = ward.run(EVENTS), ward.updater
            roll_back(updater.store, updater.stored_model, "benchmark", updater.version.number)
            switch, memory = ward.rescore(), memory_mib("self", "VmRSS")
            costs.append(1e6 * timing.seconds / timing.events)
            growths += [(memory - before[1]) * 2**20 / 1000 / (size - before[0])] if before else []
            growth, before = figure(growths[-1]) if before else "", (size, memory)
            rows.append(
                [f"{size:,}", figure(costs[-1]), figure(memory), growth, *map(figure, (timing.longest, switch))]
            )
    headings = [
        "in care",
        "µs an event",
        "MiB",
        "KB a patient added",
        "longest batch, s",
        "longest after a rollback, s",
    ]
    spread = max(costs) / costs[0]
    return (
        f"{table(headings, rows)}\n\nTime an event grows {spread:.2f} times. {verdict('Within 1.5', spread <= 1.5)}. "
        f"{verdict('Under 20 KB a patient', max(growths) < 20)}."
    )
