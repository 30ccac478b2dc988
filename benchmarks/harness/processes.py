"""Runs commands and servers in processes of their own, and reads what a process costs."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit


def run_wardcast(*arguments: object) -> dict[str, Any]:
    """Run a `wardcast` command, and return its JSON with `wall_seconds`, `cpu_seconds` and `peak_mib` added."""
    return run_module("wardcast.cli", *arguments, "--json")


def run_module(module: str, *arguments: object) -> dict[str, Any]:
    """Run a module that prints a JSON object, and return that with its cost added, as `run_wardcast` does."""
    began = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        raise SystemExit(output.decode())
    return {
        **json.loads(output),
        "wall_seconds": time.perf_counter() - began,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss // 1024,
    }


@contextmanager
def run_server(module: str, *arguments: object) -> Iterator[int]:
    """Run a module as a server with default settings, and yield its port. It must first print its `url` as JSON."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WARDCAST_")}
    command = [sys.executable, "-m", module, *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            first_line = process.stdout.readline() if process.stdout else b""
            if not first_line:
                raise SystemExit(f"{module} did not start.")
            yield urlsplit(json.loads(first_line)["url"]).port
        finally:
            process.terminate()


def read_memory_mib(process_id: int | Literal["self"], field: Literal["VmRSS", "VmHWM"]) -> float:
    """Return a process's memory from Linux's /proc: `VmRSS` is what it holds now, and `VmHWM` its peak."""
    status = Path(f"/proc/{process_id}/status").read_text()
    kibibytes = status.partition(f"{field}:")[2].split()[0]
    return int(kibibytes) / 1024


def read_cpu_seconds(process_id: int) -> float:
    """Return the CPU time of all a process's threads, to the nanosecond, from Linux's clock for that process."""
    return time.clock_gettime(~process_id << 3 | 2)  # the id that clock_getcpuclockid(3) gives
