"""The forecast of `icu-sepsis`'s organ states on the PhysioNet 2019 stays, against carrying the last value forward.

Only the trajectory, which is the network of the hidden nodes, is fitted. The figures are those of `wardcast validate`.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness.markdown import format_table
from benchmarks.harness.stays import TEST_FOLDS, TRAINING_FOLDS, LabelledStay, StayHours, load_stays, select_folds
from benchmarks.harness.workspace import Workspace
from wardcast.bayes import DynamicNetwork
from wardcast.evaluation.performance import MetricEstimate
from wardcast.features.discretisation import ELIGIBLE
from wardcast.features.slice_runs import SliceRun, rows_of_runs
from wardcast.model.trajectory import LearnedTrajectory
from wardcast.shipped import load_model_source
from wardcast.studies.validation.trajectory_forecasts import (
    ALL_HIDDEN_NODES,
    ALL_TRACKED_NODES,
    CALIBRATED_LAST_VALUE,
    METHODS,
    TrajectoryResult,
    count_transitions,
    summarise_forecasts,
    tally_forecasts,
)
from wardcast.versions.model import Model

_RESAMPLES = 500
_HORIZON_BY_NODE = "6h"


def measure(workspace: Workspace) -> str:
    """Fit the trajectory on the training folds of both hospitals, and judge its forecasts on the test fold."""
    shipped_fit = load_model_source("icu-sepsis").fitted
    assert shipped_fit
    model = shipped_fit.version.model  # it holds no parameters, and the tracked nodes' cuts come from its file
    stays = [stay for hospital in "AB" for stay in load_stays(workspace, hospital)]
    training_runs = _list_runs(select_folds(stays, TRAINING_FOLDS))
    test_runs = _list_runs(select_folds(stays, TEST_FOLDS))
    network = _fit_trajectory(model, training_runs)
    tally = tally_forecasts(model, network, test_runs, [count_transitions(model, network, training_runs)])
    results = summarise_forecasts(model, [tally], np.arange(len(test_runs)), _RESAMPLES)

    measurements = [result for result in results if result.node == ALL_TRACKED_NODES]
    organs = [result for result in results if result.node == ALL_HIDDEN_NODES]
    tracked_nodes = model.spec.tracked_nodes
    by_node = [result for result in results if result.node in tracked_nodes and result.horizon == _HORIZON_BY_NODE]
    return "\n\n".join(
        [
            f"Fitted on {len(training_runs):,} stays, and judged on {len(test_runs):,}.",
            _tabulate_methods("later measurements", measurements),
            _tabulate_nodes(by_node),
            _tabulate_methods("organ states shown later", organs),
        ]
    )


def _list_runs(stays: Sequence[LabelledStay]) -> list[SliceRun]:
    """Return each stay's slices from its admission on, which is where the filter starts."""
    return [run._replace(closed=range(run.closed.stop)) for run in StayHours(stays).runs]


def _fit_trajectory(model: Model, runs: Sequence[SliceRun]) -> DynamicNetwork:
    """Fit the hidden nodes' network on the eligible slices, without the outcome's slow predictors."""
    assert model.trajectory
    findings = []
    teaches = []
    for slices in model.extractor.extract_in_groups(runs):
        findings.append(slices.features.findings)
        teaches.append((slices.eligibility == ELIGIBLE) & (slices.features.elapsed >= model.spec.learning.from_slice))
    weights = np.concatenate(teaches).astype(np.float64)
    episode_rows = [rows for _, rows in rows_of_runs(runs)]
    return LearnedTrajectory.fit(model.trajectory, np.concatenate(findings), weights, episode_rows).dynamic_network


def _tabulate_methods(target: str, results: Sequence[TrajectoryResult]) -> str:
    """Return a table with a row for each method, given a result for each horizon."""
    horizons = [result.horizon for result in results]
    headings = [target, *(f"Brier, {horizon}" for horizon in horizons), f"accuracy, {' / '.join(horizons)}"]
    rows = []
    for method in METHODS:
        briers = [_format_estimate(result.brier[method]) for result in results]
        accuracies = [result.accuracy[method] for result in results]
        rows.append([method, *briers, " / ".join(f"{accuracy.value:.0%}" for accuracy in accuracies if accuracy)])
    gains = [_format_estimate(result.brier_gains[CALIBRATED_LAST_VALUE], "+.3f") for result in results]
    return format_table(headings, [*rows, ["the forecast's lead over the calibrated last value", *gains, ""]])


def _tabulate_nodes(results: Sequence[TrajectoryResult]) -> str:
    """Return a table with a row for each result, and each method's Brier score."""
    rows = []
    for result in results:
        briers = [result.brier[method] for method in METHODS]
        lead = _format_estimate(result.brier_gains[CALIBRATED_LAST_VALUE], "+.3f")
        rows.append([f"`{result.node}`", *(f"{brier.value:.3f}" if brier else "" for brier in briers), lead])
    return format_table([f"Brier, {_HORIZON_BY_NODE}", *METHODS, "lead over the calibrated"], rows)


def _format_estimate(estimate: MetricEstimate | None, form: str = ".3f") -> str:
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})" if estimate else ""
