"""The figures by which ICU risks are judged, and the LightGBM model that they are compared with."""

from typing import Any, NamedTuple

import lightgbm
import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.performance import measure_performance
from wardcast.studies.metrics import draw_bootstrap_rows

PeerInputs = NDArray[np.float32]
"""What a peer learns from, as hour x input. A value that is missing is NaN."""

ACCURACY_HEADINGS = ("AUROC", "slope", "observed/expected", "log loss, in thousandths")
_TREE_COUNT = 300
LIGHTGBM_BASE_SETTINGS = {
    "objective": "binary",
    "feature_fraction": 0.3,
    "max_bin": 63,
    "seed": 0,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
"""What stays the same when the rate, the trees' size and the penalty are set for a data set."""
_LIGHTGBM_SETTINGS = LIGHTGBM_BASE_SETTINGS | {
    "learning_rate": 0.04,
    "num_leaves": 16,
    "min_data_in_leaf": 500,
    "lambda_l2": 100,
}
_RESAMPLES = 500
_LEAF_COUNTS = (4, 8, 16)
_TUNED_SETTINGS = LIGHTGBM_BASE_SETTINGS | {
    "learning_rate": 0.03,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
}


class AccuracyFigures(NamedTuple):
    """The discrimination and calibration of some risks. A figure that they cannot support is NaN."""

    auroc: float
    slope: float  # the calibration slope
    observed_expected: float
    log_loss: float

    def format_cells(self) -> list[str]:
        """Return the cells that go under `ACCURACY_HEADINGS`."""
        return [
            f"{self.auroc:.3f}",
            f"{self.slope:.2f}",
            f"{self.observed_expected:.2f}",
            f"{1000 * self.log_loss:.2f}",
        ]


def measure_accuracy(risks: Floats, labels: Mask, is_judged: Mask) -> AccuracyFigures:
    """Compare risks with their labels, over the rows that `is_judged` picks."""
    risks = risks[is_judged]
    labels = labels[is_judged]
    performance = measure_performance(risks, labels)
    log_loss = -np.log(np.where(labels, risks, 1 - risks)).mean()
    figures = [performance.auroc, performance.slope, performance.observed_expected, log_loss]
    return AccuracyFigures(*(np.nan if figure is None else float(figure) for figure in figures))


def fit_lightgbm(inputs: PeerInputs, labels: Mask) -> lightgbm.Booster:
    """Fit small trees with a strong penalty, since a stay's hours are near-copies and onsets are few."""
    return lightgbm.train(_LIGHTGBM_SETTINGS, lightgbm.Dataset(inputs, labels), _TREE_COUNT)


def fit_tuned_lightgbm(
    inputs: PeerInputs, labels: Mask, categorical_columns: list[int], rows_per_stay: int = 1
) -> lightgbm.Booster:
    """Fit LightGBM with the size and number of trees that do best in a 3-fold cross-validation of these stays.

    `labels` has one for each stay, and `inputs` has each stay's rows together. Leaves and the penalty grow with those.
    """
    stay_folds = StratifiedKFold(3, shuffle=True, random_state=0).split(labels, labels)
    rows = np.arange(len(inputs)).reshape(-1, rows_per_stay)
    folds = [(rows[training].ravel(), rows[testing].ravel()) for training, testing in stay_folds]
    fixed_settings = _TUNED_SETTINGS | {"min_data_in_leaf": 40 * rows_per_stay, "lambda_l2": 10 * rows_per_stay}
    data = lightgbm.Dataset(
        inputs, labels.repeat(rows_per_stay), categorical_feature=categorical_columns, free_raw_data=False
    )
    losses_by_leaf_count: dict[int, Any] = {}
    for leaf_count in _LEAF_COUNTS:
        settings = fixed_settings | {"num_leaves": leaf_count}
        history = lightgbm.cv(settings, data, 2000, folds, callbacks=[lightgbm.early_stopping(50, verbose=False)])
        losses_by_leaf_count[leaf_count] = history["valid binary_logloss-mean"]  # it ends at the best number of trees
    leaf_count, losses = min(losses_by_leaf_count.items(), key=lambda entry: entry[1][-1])
    return lightgbm.train(fixed_settings | {"num_leaves": leaf_count}, data, len(losses))


def compare_aurocs(risks: Floats, peer_risks: Floats, labels: Mask) -> tuple[float, float]:
    """Return the first AUROC less the peer's, and its standard error from a paired bootstrap."""
    differences = []
    every_row = np.arange(len(labels))
    for rows in (every_row, *draw_bootstrap_rows(every_row, _RESAMPLES)):
        auroc, peer_auroc = (
            measure_performance(side[rows], labels[rows]).auroc or np.nan for side in (risks, peer_risks)
        )
        differences.append(auroc - peer_auroc)
    return differences[0], float(np.std(differences[1:]))


def predict_lightgbm(booster: lightgbm.Booster, inputs: PeerInputs) -> Floats:
    """Return the risk for each row of `inputs`, worked out on one thread."""
    return np.asarray(booster.predict(inputs, num_threads=1), np.float64)
