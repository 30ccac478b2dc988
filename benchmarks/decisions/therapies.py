"""Compares the therapies' expected utilities in the randomised colon trial with each arm's Kaplan-Meier curves.

    python -m benchmarks.decisions.therapies DATA [RESAMPLES]

DATA holds `cohorts/colon/colon.csv`. One patient's interval is also compared with that from refitting on resamples.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness.markdown import format_table
from tests.support.oracles.restricted_means import COLON_MODEL, load_colon_trial, quality_adjusted_means
from wardcast import api

YEARS = 7
WORTH = 0.6
DISCOUNT = 0.03
DEFAULT_RESAMPLES = 100
FIGURES = ["time_without_recurrence", "time_without_death", "expected_utility"]
PATIENT = pd.DataFrame([{"age": 62, "nodes": 3, "extent": 3, "differ": 2, "obstruct": 0}])


def rank(model: api.RiskModel, patients: pd.DataFrame) -> pd.DataFrame:
    """Return the patients' rankings, indexed by therapy."""
    return model.rank_therapies(patients, worth={"recurrence": WORTH}, discount=DISCOUNT).set_index("therapy")


def main(data: Path, resamples: int) -> None:
    """Print each arm's figures by both methods, and then both intervals."""
    warnings.simplefilter("ignore", api.WardcastWarning)
    trial = load_colon_trial(data)
    model = api.fit(COLON_MODEL, trial)
    rankings = rank(model, trial)
    is_complete = rankings.expected_utility.notna().groupby(rankings.row).transform("sum") == trial.rx.nunique()
    means = rankings[is_complete].groupby("therapy")[FIGURES].mean()
    rows = []
    for name, arm in trial.groupby("rx"):
        pairs = zip(means.loc[f"rx={name}"], quality_adjusted_means(arm, YEARS, WORTH, DISCOUNT), strict=True)
        rows.append([name, *(f"{by_model:.2f}, {reference:.2f}" for by_model, reference in pairs)])
    print(format_table(["arm", "years without recurrence", "years alive", "utility"], rows))
    print(f"Patients for whom every therapy is supported: {rankings[is_complete].row.nunique()} of {len(trial)}")

    observation = rank(model, PATIENT).loc["rx=Obs"]
    print("Obs against Lev+5FU:", observation.filter(like="difference").to_numpy(float).round(2))
    differences = []
    for seed in range(resamples):
        resample = trial.sample(frac=1, replace=True, random_state=seed).assign(id=range(len(trial)))
        utilities = rank(api.fit(COLON_MODEL, resample), PATIENT).expected_utility
        differences.append(utilities["rx=Obs"] - utilities["rx=Lev+5FU"])
    print(f"By {resamples} refits: {np.quantile(differences, [0.05, 0.95]).round(2)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_RESAMPLES)
