"""The peer of `wardcast predict`: reads a CSV file with pandas, applies a fitted Cox model, and writes a CSV file.

Run it as `python -m benchmarks.harness.cox_predictions MODEL TABLE OUTPUT`, where `fit_cox_model` wrote the model.
"""

import json
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd


def fit_cox_model(
    path: Path, inputs: pd.DataFrame, events: Sequence[bool], days: Sequence[float], horizons: Mapping[str, float]
) -> None:
    """Fit scikit-survival's Cox model, and save it with its categories and with each horizon's days."""
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    categories = {
        name: pd.CategoricalDtype(sorted(set(inputs[name]))) for name in inputs.select_dtypes(exclude="number")
    }
    model = CoxPHSurvivalAnalysis(alpha=1).fit(_encode(inputs.astype(categories)), Surv.from_arrays(events, days))
    path.write_bytes(pickle.dumps((model, list(inputs), categories, dict(horizons))))


def _encode(inputs: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(inputs, drop_first=True, dtype=float)


def main(model_file: Path, table: Path, output: Path) -> None:
    """Write a line for each row and horizon, as `wardcast predict` does."""
    model, columns, categories, horizons = pickle.loads(model_file.read_bytes())
    inputs = pd.read_csv(table, usecols=columns, dtype=categories)[columns]
    # `predict_survival_function` would work out every row's survival at every time in the training data.
    baseline = model.baseline_survival_(np.array(list(horizons.values())))
    risks = 1 - baseline ** np.exp(model.predict(_encode(inputs)))[:, None]
    lines = {
        "row": np.arange(len(inputs)).repeat(len(horizons)),
        "outcome": "event",
        "horizon": np.tile(list(horizons), len(inputs)),
        "risk": risks.ravel(),
    }
    pd.DataFrame(lines).to_csv(output, index=False)
    print(json.dumps({"rows": len(inputs)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
