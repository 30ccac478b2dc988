"""What the two ICU sections share: LightGBM, and the figures by which risks are judged."""

from typing import NamedTuple

import lightgbm
import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Mask
from wardcast.evaluation.performance import measure_performance

HEADINGS = ("AUROC", "slope", "observed/expected", "log loss, in thousandths")
_BOOSTING = {
    "objective": "binary", "learning_rate": 0.04, "num_leaves": 16, "min_data_in_leaf": 500, "lambda_l2": 100,
    "feature_fraction": 0.3, "max_bin": 63, "seed": 0, "deterministic": True, "force_col_wise": True,
    "num_threads": 1, "verbose": -1,
}  # fmt: skip


class Judged(NamedTuple):
    auroc: float
    slope: float
    observed_expected: float
    log_loss: float

    def cells(self) -> list[str]:
        return [
            f"{self.auroc:.3f}",
            f"{self.slope:.2f}",
            f"{self.observed_expected:.2f}",
            f"{1000 * self.log_loss:.2f}",
        ]


def judged(risks: Floats, labels: Mask, rows: Mask) -> Judged:
    risks, labels = risks[rows], labels[rows]
    found, loss = measure_performance(risks, labels), -np.log(np.where(labels, risks, 1 - risks)).mean()
    return Judged(*np.array([found.auroc, found.slope, found.observed_expected, loss], np.float64).tolist())


def boosted(inputs: NDArray[np.float32], labels: Mask) -> lightgbm.Booster:
    """Small trees and a strong penalty, since a stay's hours are near-copies and onsets are few."""
    return lightgbm.train(_BOOSTING, lightgbm.Dataset(inputs, labels), 300)


def predicted(peer: lightgbm.Booster, inputs: NDArray[np.float32]) -> Floats:
    return np.asarray(peer.predict(inputs, num_threads=1), np.float64)
