"""Prints the interval of a treatment's effect in the randomised colon trial, beside that from a bootstrap.

    python -m benchmarks.treatment_effects DATA [RESAMPLES]

DATA holds `cohorts/colon/colon.csv`. The effect is that of levamisole with fluorouracil, against observation, on death
by five years. Each resample of the patients is fitted afresh, and then predicts for the original cohort.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness.processes import run_wardcast
from wardcast.app.workflows.prediction.risks import predict_table
from wardcast.app.workflows.prediction.table_features import read_table_features
from wardcast.app.workflows.study_data import open_study_data
from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch
from wardcast.shipped import load_model_source
from wardcast.versions.version import ModelVersion

DEFAULT_RESAMPLES = 200
TREATED = "Lev+5FU"
UNTREATED = "Obs"
_DRAFT_OPTIONS = ("--outcome=death:status", "--treatment=rx", "--causal", "--ignore=node4", "--horizon=5y")


def predict_effects(version: ModelVersion, features: FeatureBatch) -> Floats:
    """Return each patient's risk if treated, less that if not."""
    model = version.model
    risks = []
    for arm in (TREATED, UNTREATED):
        features.findings[:, list(model.spec.nodes).index("rx")] = model.discretiser.states["rx"].index(arm)
        risks.append(version.forecasts[0].intervene({"rx": arm}).predict(features)[:, -1])
    return risks[0] - risks[1]


def main(data: Path, resamples: int) -> None:
    """Fit the trial, and print both intervals for the cohort's mean effect and their mean width for one patient."""
    with TemporaryDirectory() as folder:
        table, draft, fitted = (Path(folder, name) for name in ("colon.csv", "colon.yaml", "fit"))
        pd.read_csv(data / "cohorts/colon/colon.csv").query("etype == 2").to_csv(table, index=False)
        run_wardcast("model", "init", table, "-o", draft, *_DRAFT_OPTIONS)
        run_wardcast("fit", draft, table, "-o", fitted)
        result = predict_table(str(fitted), table, treatments={"rx": TREATED}, versus={"rx": UNTREATED})
        version = load_model_source(str(fitted)).first_version()
        features = read_table_features(version, table, None, None).features

        random = np.random.default_rng(0)
        effects = []
        with open_study_data(load_model_source(str(draft)), [table], None, None) as study:
            patients = study.load_patients()
            for _ in range(resamples):
                drawn = random.integers(len(patients), size=len(patients))
                resample = [(str(number), patients[index][1]) for number, index in enumerate(drawn)]
                effects.append(predict_effects(study.fit(resample).version, features))

    [mean] = result.mean_differences
    print(f"Mean effect {mean.difference:.4f}, with the 90% interval {np.round(mean.interval, 4)}")
    print(f"By {resamples} refits: {np.quantile(np.mean(effects, axis=1), [0.05, 0.95]).round(4)}")
    intervals = result.outcomes[0].comparisons[result.has_risk, :, 2:]
    by_refits = np.quantile(effects, [0.05, 0.95], axis=0)
    print(f"One patient's width: {np.diff(intervals).mean():.4f}. By refits: {np.diff(by_refits, axis=0).mean():.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_RESAMPLES)
