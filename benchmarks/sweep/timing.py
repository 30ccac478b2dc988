"""Runs the cases: commands and functions in forks of this warm process, and routes against real servers."""

import gc
import logging
import multiprocessing
import os
import re
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import httpx

from benchmarks.harness.bedside import VITAL_SIGNS, build_measurement
from benchmarks.harness.processes import read_cpu_seconds
from benchmarks.sweep.cases import LONG_SECONDS, LocalCase, Measurement, RouteCase
from benchmarks.sweep.inputs import PATIENT_ID, SCALE, Inputs
from tests.support.processes import Server
from wardcast import api
from wardcast.progress import progress_logger
from wardcast.records.times import parse_time_range

_PROGRESS_LINE = re.compile(r"\(\d+:\d\d\)$", re.MULTILINE)
_CachedFunction = type(cache(print))
_REQUESTS = 3
_SLOW_IMPORTS = ["wardcast.app.wiring.embedded", "sklearn.ensemble", "scipy.stats", "pgmpy.models"]
_MODEL_OPTIONS = {"beds": ["--model=icu-sepsis", "--model=ward-deterioration"], "days": ["--model=icu-sepsis"]}


def warm_up(inputs: Inputs) -> None:
    """Import the libraries and start numba, so that no fork has to."""
    warnings.simplefilter("ignore")
    for module in _SLOW_IMPORTS:
        import_module(module)
    api.predict(inputs.hazard_model, inputs.few_patients)
    gc.freeze()


def measure_locally(case: LocalCase, inputs: Inputs, limit: int) -> Measurement:
    """Time a case in a fork, which is stopped if one run takes over `limit` seconds."""
    log_path = inputs.out / "stderr"
    receiver, sender = multiprocessing.Pipe(duplex=False)
    fork = multiprocessing.get_context("fork").Process(
        target=_run_at_each_scale, args=(case, inputs, limit, log_path, sender)
    )
    fork.start()
    fork.join()
    runs = []
    while receiver.poll():
        runs.append(receiver.recv())
    last_lines = log_path.read_text().strip().splitlines()[-1:]
    shutil.rmtree(inputs.folder / "scratch")
    seconds = [cpu_seconds for cpu_seconds, _ in runs[1:]]
    fault = f"over {limit} s" if fork.exitcode == -signal.SIGALRM else f"failed: {last_lines}" if fork.exitcode else ""
    return Measurement(case, *seconds, was_silent=any(was_silent for _, was_silent in runs[1:]), fault=fault)


def _run_at_each_scale(case: LocalCase, inputs: Inputs, limit: int, log_path: Path, sender: Connection) -> None:
    """Send each run's CPU seconds and whether it was silent. The first only loads modules and kernels."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT), 2)
    progress_logger.addHandler(logging.StreamHandler())
    progress_logger.setLevel(logging.INFO)
    for scale in (1, 1, SCALE):
        logged_before = len(log_path.read_text())
        try:
            run = case.prepare(Inputs(inputs.data, inputs.folder, scale))
            _clear_caches()
            signal.alarm(limit)
            began = time.monotonic()
            cpu_before = _count_cpu_seconds()
            run()
        except Exception as error:
            if not isinstance(error, RuntimeError):  # a command has said what is wrong
                traceback.print_exc()
            os._exit(1)
        cpu_seconds = _count_cpu_seconds() - cpu_before
        is_long = time.monotonic() - began > LONG_SECONDS
        signal.alarm(0)
        sender.send((cpu_seconds, is_long and not _PROGRESS_LINE.search(log_path.read_text()[logged_before:])))


def _clear_caches() -> None:
    """Forget what Wardcast's functions have cached, or only the small input would be timed on a repeat."""
    for name, module in list(sys.modules.items()):
        if name.startswith("wardcast."):
            for member in vars(module).values():
                if isinstance(member, _CachedFunction):
                    member.cache_clear()


def _count_cpu_seconds() -> float:
    """Return the CPU time of this process and of the workers that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_routes(cases: Sequence[RouteCase], inputs: Inputs, limit: int) -> Iterator[Measurement]:
    """Time each case on a server with a small store, and on one with a large store."""
    for size, model_options in _MODEL_OPTIONS.items():
        sized_cases = [case for case in cases if case.size == size]
        if not sized_cases:
            continue
        with ExitStack() as stack:
            servers = []
            for scale in (1, SCALE):
                scaled = Inputs(inputs.data, inputs.folder, scale)
                store = scaled.ward if size == "beds" else scaled.history
                options = ["--store", store, "--clock=events", *model_options]
                servers.append(stack.enter_context(Server("serve", *options, WARDCAST_PATIENCE="1h")))
            for case in sized_cases:
                try:
                    seconds = [_time_request(server, case, limit) for server in servers]
                    yield Measurement(case, *seconds, was_silent=max(seconds) > LONG_SECONDS)
                except httpx.TimeoutException:
                    yield Measurement(case, fault=f"over {limit} s")
                except httpx.HTTPStatusError as error:
                    yield Measurement(case, fault=f"failed: {error.response.text}")
        shutil.rmtree(inputs.folder / "scratch")


def _time_request(server: Server, case: RouteCase, limit: int) -> float:
    """Return the server's least CPU seconds for a request. A new reading comes before each, so that none is idle."""
    clock, _ = parse_time_range(server.http.get("/lessons").json()["clock"])
    seconds = []
    for _ in range(_REQUESTS if case.is_repeatable else 1):
        server.http.post("/fhir", content=build_measurement(PATIENT_ID, VITAL_SIGNS[0], clock)).raise_for_status()
        cpu_before = read_cpu_seconds(server.process.pid)
        server.http.request(case.name.split()[0], case.path, json=case.body, timeout=limit).raise_for_status()
        seconds.append(read_cpu_seconds(server.process.pid) - cpu_before)
    return min(seconds)
