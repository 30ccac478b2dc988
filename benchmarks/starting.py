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

from benchmarks import bedside, load
from benchmarks.bedside import PATIENTS, started
from benchmarks.bench import Bench, figure, table, verdict
from benchmarks.load import Call
from wardcast.simulation.ward import RESIDENT_PATIENT_ID

RUNS, BEDS = 5, 1000


def to_help() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "wardcast.cli", "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def to_first_risk(*arguments: object) -> float:
    began = time.perf_counter()
    with started("wardcast.cli", *arguments) as port:
        [[reply]] = load.on_schedule([Call(0, port, load.get(f"/patients/{RESIDENT_PATIENT_ID}/risk"))])
        bedside.check_ok([reply.body])
        return time.perf_counter() - began


def row(name: str, run: Callable[[], float], most: float) -> list[str]:
    seconds = median(run() for _ in range(RUNS))
    return [name, figure(seconds), verdict(f"{most:g} s", seconds <= most)]


def measure(bench: Bench) -> str:
    with TemporaryDirectory() as folder:
        # With caches of its own, the first start is as cold as it can be, and the rest are warm whatever is set here.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "NUMBA_CACHE_DIR": f"{folder}/numba"}
        cold, serve = to_first_risk("demo"), ["serve", "--model", "icu-sepsis", "--store", Path(folder) / "ward.db"]
        with started("wardcast.cli", *serve) as port:
            bedside.send(port, bedside.admitted_lately(PATIENTS[:BEDS]))
        to_help()
        rows = [
            row("`wardcast --help`", to_help, 0.3),
            row("`demo`, to its first risk", partial(to_first_risk, "demo"), 3),
            row(f"`serve` on a store with {BEDS:,} in care, to its first risk", partial(to_first_risk, *serve), 3),
            ["`demo` with no bytecode and no compiled kernels", figure(cold), ""],
        ]
    return table(["start", "seconds", "target"], rows)
