"""The worst of the sweep's cases, and how long each kind of command takes to start."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace
from benchmarks.sweep.inputs import TARGET, Inputs
from benchmarks.sweep.report import format_report, run_sweep

ROW_COUNT = 20
STARTS = 3


def time_starts(inputs: Inputs) -> str:
    """Return the least CPU time of some commands that have next to nothing to do, each in a new process."""
    arguments_by_name = {
        "query": [inputs.network_file, "--target", TARGET],
        "predict": [inputs.hazard_model, inputs.few_patients, "-o", inputs.out / "risks.csv"],
        "check": [inputs.few_patients, "--model", inputs.hazard_model],
        "replay": [inputs.few_patients, "--model", inputs.hazard_model, "--store", inputs.out / "store.db"],
        "model status": ["--store", inputs.history],
    }
    rows = []
    for name, arguments in arguments_by_name.items():
        seconds = min(run_wardcast(*name.split(), *arguments)["cpu_seconds"] for _ in range(STARTS))
        rows.append([f"`{name}`", format_figure(seconds)])
    return format_table(["in a new process", "CPU seconds"], rows)


def measure(workspace: Workspace) -> str:
    """Return the top of the sweep's list, and the starts."""
    with TemporaryDirectory(dir=workspace.work) as folder:
        inputs = Inputs(workspace.data, Path(folder), scale=1)
        return f"{format_report(run_sweep(inputs), ROW_COUNT)}\n\n{time_starts(inputs)}"
