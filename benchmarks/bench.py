"""What every section is given, and how it writes its figures."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Bench:
    data: Path  # the public data sets, laid out as docs/benchmarks.md says
    work: Path  # keeps converted events from one run to the next

    def hospital(self, name: str) -> Path:
        return self.data / "physionet2019" / f"hospital-{name.lower()}.tar.xz"

    def events(self, hospitals: str, folds: str = "1234") -> Path:
        """Return some folds of the PhysioNet stays as FHIR, such as `events("AB", "234")`."""
        path = self.work / f"{hospitals}-{folds}.ndjson"
        if not path.exists():
            sources = map(self.hospital, hospitals)
            wardcast("convert", "physionet2019", *sources, *(f"--fold={fold}" for fold in folds), "-o", path)
        return path


def measure(section: str, bench: Bench) -> str:
    """Return a section's figures as Markdown."""
    return import_module(f"benchmarks.{section}").measure(bench)


def wardcast(*arguments: object) -> dict[str, Any]:
    """Run a command, and add its wall time, CPU time and peak memory to its JSON."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "wardcast.cli", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output.decode())
    cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mib": usage.ru_maxrss // 1024}
    return {**json.loads(output), "wall_seconds": time.perf_counter() - began, **cost}


def memory_mib(process: int | str, kind: str) -> float:
    """Return a line of Linux's account of a process: VmRSS for its memory now, and VmHWM for its peak."""
    return int(Path(f"/proc/{process}/status").read_text().split(f"{kind}:")[1].split()[0]) / 1024


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |".replace("|  |", "| |") for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def figure(value: float) -> str:
    """Write a time, rate or ratio to three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(target: str, holds: bool) -> str:
    return f"{target}: {'met' if holds else '**missed**'}"
