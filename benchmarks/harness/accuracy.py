"""The figures by which ICU risks are judged, and the LightGBM model that they are compared with."""

from typing import NamedTuple

import lightgbm
import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.performance import measure_performance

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


def predict_lightgbm(booster: lightgbm.Booster, inputs: PeerInputs) -> Floats:
    """Return the risk for each row of `inputs`, worked out on one thread."""
    return np.asarray(booster.predict(inputs, num_threads=1), np.float64)
