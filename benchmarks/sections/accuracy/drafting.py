"""An unedited `model init` draft beside LightGBM, on death in hospital in the PhysioNet 2012 stays.

Each fold's draft is written from the other folds alone, so its cuts and its read-out never see the stays that judge it.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness.accuracy import (
    ACCURACY_HEADINGS,
    compare_aurocs,
    fit_tuned_lightgbm,
    measure_accuracy,
    predict_lightgbm,
)
from benchmarks.harness.markdown import format_table
from benchmarks.harness.mortality_table import OUTCOME, STAY_ID, write_mortality_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats

_FOLDS = 5


def predict_with_draft(training: pd.DataFrame, testing: pd.DataFrame) -> tuple[Floats, list[float]]:
    """Draft, fit and predict by the real commands. Return the risks, NaN where refused, and each one's CPU seconds."""
    with TemporaryDirectory() as folder:
        training_file, testing_file, risks_file = (Path(folder, f"{name}.csv") for name in ("train", "test", "risks"))
        draft = Path(folder, "draft.yaml")
        fitted_folder = Path(folder, "fit")
        training.to_csv(training_file, index=False)
        testing.drop(columns=OUTCOME).to_csv(testing_file, index=False)
        summaries = [
            run_wardcast("model", "init", training_file, "-o", draft),
            run_wardcast("fit", draft, training_file, "-o", fitted_folder),
            run_wardcast("predict", fitted_folder, testing_file, "-o", risks_file),
        ]
        return pd.read_csv(risks_file).risk.to_numpy(), [summary["cpu_seconds"] for summary in summaries]


def measure(workspace: Workspace) -> str:
    """Return both sides' cross-validated figures, and what the commands cost."""
    table = workspace.work / "physionet2012.csv"
    write_mortality_table(workspace.data / "physionet2012" / "set-a.tar.xz", table)
    stays = pd.read_csv(table)
    labels = stays[OUTCOME].to_numpy(np.bool_)
    peer_table = stays.drop(columns=[STAY_ID, OUTCOME]).assign(sex=stays.sex.map({"female": 0, "male": 1}))
    peer_inputs = peer_table.to_numpy(np.float32)
    categorical_columns = [list(peer_table.columns).index("icu_type")]

    risks = np.empty(len(stays))
    peer_risks = np.empty(len(stays))
    cpu_seconds = []
    for fold in range(_FOLDS):
        is_held_out = np.arange(len(stays)) % _FOLDS == fold
        risks[is_held_out], command_seconds = predict_with_draft(stays[~is_held_out], stays[is_held_out])
        cpu_seconds.append(command_seconds)
        peer = fit_tuned_lightgbm(peer_inputs[~is_held_out], labels[~is_held_out], categorical_columns)
        peer_risks[is_held_out] = predict_lightgbm(peer, peer_inputs[is_held_out])

    has_risk = ~np.isnan(risks)
    sides = {"Wardcast's draft": risks, "LightGBM": peer_risks}
    rows = [[name, *measure_accuracy(side, labels, has_risk).format_cells()] for name, side in sides.items()]
    difference, standard_error = compare_aurocs(risks[has_risk], peer_risks[has_risk], labels[has_risk])
    init_seconds, fit_seconds, _ = np.mean(cpu_seconds, axis=0)
    return (
        f"{format_table([f'{len(peer_table.columns)} columns', *ACCURACY_HEADINGS], rows)}\n\n"
        f"The difference in AUROC is {difference:+.4f}, with a standard error of {standard_error:.4f}.\n"
        f"The drafts gave no risk for {np.count_nonzero(~has_risk)} of {len(stays):,} stays. Both rows omit them.\n"
        f"In each fold, `model init` took {init_seconds:.0f} s of CPU and `fit` {fit_seconds:.0f} s."
    )
