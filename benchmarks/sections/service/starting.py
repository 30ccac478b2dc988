"""How long `wardcast --help` takes, and how long from starting a server to its first risk."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import bedside
from benchmarks.harness.http_client import ScheduledRequest, encode_get, send_on_schedule
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_server
from benchmarks.harness.workspace import Workspace
from wardcast.simulation.ward import RESIDENT_PATIENT_ID

RUNS = 5
BEDS = 1000


def time_help() -> float:
    """Return the seconds that `wardcast --help` takes."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "wardcast.cli", "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def time_first_risk(*arguments: object) -> float:
    """Return the seconds from starting a `wardcast` command to its answering a poll with a risk."""
    began = time.perf_counter()
    with run_server("wardcast.cli", *arguments) as port:
        poll = ScheduledRequest(0, port, encode_get(f"/patients/{RESIDENT_PATIENT_ID}/risk"))
        [[reply]] = send_on_schedule([poll])
        bedside.check_all_have_risks([reply.body])
        return time.perf_counter() - began


def measure(workspace: Workspace) -> str:
    """Return the median time of each warm start, and the time of one cold start."""
    with TemporaryDirectory() as folder:
        # With caches of its own, the first start is as cold as it can be, and the rest are warm whatever is set here.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "NUMBA_CACHE_DIR": f"{folder}/numba"}
        cold_seconds = time_first_risk("demo")

        serve = ["serve", "--model", "icu-sepsis", "--store", Path(folder, "ward.db")]
        with run_server("wardcast.cli", *serve) as port:
            bedside.post_events(port, bedside.build_recent_admissions(bedside.PATIENT_IDS[:BEDS]))
        time_help()  # fills the cache with what only the help imports
        warm_starts: dict[str, Callable[[], float]] = {
            "`wardcast --help`": time_help,
            "`demo`, to its first risk": partial(time_first_risk, "demo"),
            f"`serve` on a store with {BEDS:,} in care, to its first risk": partial(time_first_risk, *serve),
        }
        rows = [[name, format_figure(median(start() for _ in range(RUNS)))] for name, start in warm_starts.items()]
    rows.append(["`demo` with no bytecode and no compiled kernels", format_figure(cold_seconds)])
    return format_table(["start", "seconds"], rows)
