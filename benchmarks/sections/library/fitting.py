"""`wardcast fit` on a hospital's events, beside features in pandas and LightGBM with the same cross-validation."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_module, run_wardcast
from benchmarks.harness.workspace import Workspace

_PEER = "benchmarks.harness.lightgbm_fit"


def fit_with_wardcast(events_file: Path, folder: Path) -> dict[str, Any]:
    """Run the command, and return its summary and cost, with each interval's cross-validated AUROC under `aurocs`."""
    summary = run_wardcast("fit", "icu-sepsis", events_file, "--first", "48h", "-o", folder)
    return summary | {"aurocs": {name: check["auroc"]["value"] for name, check in summary["cross_validation"].items()}}


def compare_fits(events_file: Path, work: Path) -> str:
    """Return each whole command's time, memory and AUROCs."""
    with TemporaryDirectory(dir=work) as folder:
        fit_with_wardcast(events_file, Path(folder, "first"))  # compiles any machine code, and caches the file
        wardcast = fit_with_wardcast(events_file, Path(folder, "wardcast"))
        runs = {
            "`wardcast fit`": wardcast,
            "pandas and LightGBM, on every hour": run_module(_PEER, events_file, Path(folder, "every")),
            "the same, on a sample as Wardcast's": run_module(_PEER, events_file, Path(folder, "sample"), "--sample"),
        }
    rows = [
        [
            name,
            format_figure(run["wall_seconds"]),
            format_figure(run["wall_seconds"] / wardcast["wall_seconds"]),
            format_figure(run["cpu_seconds"]),
            f"{run['peak_mib']:,}",
            ", ".join(f"{auroc:.3f}" for auroc in run["aurocs"].values()),
        ]
        for name, run in runs.items()
    ]
    size = f"{wardcast['episodes']:,} stays, {wardcast['events']:,} events"
    return format_table([size, "seconds", "÷ Wardcast", "CPU seconds", "peak MiB", "AUROC: 0 to 6 h, 6 to 12 h"], rows)


def measure(workspace: Workspace) -> str:
    """Return the table for hospital B."""
    return compare_fits(workspace.events_file("B"), workspace.work)
