"""`wardcast predict` on a cohort's table, beside pandas and scikit-survival's Cox model. Each is a whole command."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness.cox_predictions import fit_cox_model
from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.processes import run_module, run_wardcast
from benchmarks.harness.workspace import Workspace

_PEER = "benchmarks.harness.cox_predictions"
_HORIZON_DAYS = {"5y": 5 * 365.25, "10y": 10 * 365.25}
_BREAST_INPUTS = ["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon"]
_WIDE_INPUTS = 200
_WIDE_TRAINING_ROWS = 1000


class _Comparison(NamedTuple):
    """One table, and the two fitted models that score it."""

    table: pd.DataFrame
    wardcast_model: str | Path
    cox_model: Path


def _prepare_breast_tables(cohort: pd.DataFrame, row_counts: Sequence[int], folder: Path) -> Iterator[_Comparison]:
    """Yield tables of simulated patients. Each column is drawn apart from the others, so hardly any row repeats."""
    has_recurred = cohort["recur"] == 1
    days = cohort["rtime"].where(has_recurred, cohort["dtime"])
    cox_model = folder / "breast.pickle"
    fit_cox_model(cox_model, cohort[_BREAST_INPUTS], has_recurred | (cohort["death"] == 1), days, _HORIZON_DAYS)
    random = np.random.default_rng(0)
    for row_count in row_counts:
        table = pd.DataFrame({name: random.choice(cohort[name], row_count) for name in cohort})
        yield _Comparison(table.assign(pid=np.arange(row_count) + 1), "breast-recurrence", cox_model)


def _simulate_wide_cohort(row_count: int, seed: int) -> pd.DataFrame:
    """Return patients with measurements to two decimals and yes-or-no columns, of which five bear on their survival."""
    random = np.random.default_rng(seed)
    scores = random.standard_normal((row_count, _WIDE_INPUTS))
    inputs = {
        f"x{number}": (column > 0).astype(int) if number % 2 else (50 + 10 * column).round(2)
        for number, column in enumerate(scores.T)
    }
    death_days = random.exponential(3000 * np.exp(-0.4 * scores[:, :5].sum(axis=1)))
    followed_days = random.uniform(1000, 5000, row_count)
    outcomes = {"days": np.ceil(np.minimum(death_days, followed_days)), "died": (death_days < followed_days) * 1}
    return pd.DataFrame(inputs | outcomes)


def _prepare_wide_tables(row_counts: Sequence[int], folder: Path) -> Iterator[_Comparison]:
    """Yield wide tables of simulated patients, for a model that `model init` has drafted from other such patients."""
    training = _simulate_wide_cohort(_WIDE_TRAINING_ROWS, seed=0)
    training_file, draft, fitted, cox_model = (folder / name for name in ("wide.csv", "wide.yaml", "wide", "cox"))
    training.to_csv(training_file, index=False)
    options = ["--outcome=died", "--follow-up=days (days)", *(f"--horizon={horizon}" for horizon in _HORIZON_DAYS)]
    run_wardcast("model", "init", training_file, "-o", draft, *options)
    run_wardcast("fit", draft, training_file, "-o", fitted)
    inputs = training.drop(columns=["days", "died"])
    fit_cox_model(cox_model, inputs, training["died"] == 1, training["days"], _HORIZON_DAYS)
    for row_count in row_counts:
        yield _Comparison(_simulate_wide_cohort(row_count, seed=1), fitted, cox_model)


def _time_commands(comparison: _Comparison, folder: Path, repeats: int) -> list[str]:
    """Return a row of the table: the median of each cost, over runs that take turns. The first run is not counted."""
    table_file = folder / "table.csv"
    output = folder / "risks.csv"
    comparison.table.to_csv(table_file, index=False)
    own_arguments = "predict", comparison.wardcast_model, table_file, "-o", output
    # A process's peak memory starts at its parent's, so they are started from one that holds no table.
    with ProcessPoolExecutor(1, get_context("spawn")) as launcher:
        runs = [
            (
                launcher.submit(run_wardcast, *own_arguments).result(),
                launcher.submit(run_module, _PEER, comparison.cox_model, table_file, output).result(),
            )
            for _ in range(1 + repeats)
        ][1:]
    if runs[0][0]["uncovered"] > len(comparison.table) // 100:
        raise SystemExit("Wardcast gave too many rows no risk, so it did less work than its peer.")
    costs = {
        cost: [median(pair[side][cost] for pair in runs) for side in range(2)]
        for cost in ("wall_seconds", "cpu_seconds", "peak_mib")
    }
    own_seconds, peer_seconds = costs["wall_seconds"]
    figures = [own_seconds, peer_seconds, own_seconds / peer_seconds, *costs["cpu_seconds"], *costs["peak_mib"]]
    row_count, column_count = comparison.table.shape
    return [f"{row_count:,} × {column_count}", *map(format_figure, figures)]


def measure(
    workspace: Workspace,
    row_counts: Sequence[int] = (1000, 100_000),
    wide_row_counts: Sequence[int] = (1000, 10_000),
    repeats: int = 5,
) -> str:
    """Return each whole command's time and memory, on the Rotterdam cohort's columns and on a wide table."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, as the peer's libraries do
    cohort = pd.read_csv(workspace.cohort_table("rotterdam"))
    with TemporaryDirectory(dir=workspace.work) as name:
        folder = Path(name)
        breast_tables = _prepare_breast_tables(cohort, row_counts, folder)
        comparisons = [*breast_tables, *_prepare_wide_tables(wide_row_counts, folder)]
        rows = [_time_commands(comparison, folder, repeats) for comparison in comparisons]
    headings = [
        "rows × columns",
        "seconds",
        "the peer's",
        "÷ peer",
        "CPU seconds",
        "the peer's",
        "peak MiB",
        "the peer's",
    ]
    return format_table(headings, rows)
