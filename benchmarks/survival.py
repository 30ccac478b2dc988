"""The breast cancer models' 5-year AUC, beside scikit-survival's spline Cox model and random survival forest."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.util import Surv

from benchmarks.bench import Bench, table, verdict, wardcast
from wardcast.arrays import Floats, Ints
from wardcast.studies.metrics import draw_bootstrap_rows

YEARS, MARGIN, RESAMPLES, FOLDS = 5, 0.005, 1000, 5


@dataclass(frozen=True)
class Cohort:
    """One table as published, and the same rows as the peers take them."""

    rows: pd.DataFrame
    covariates: pd.DataFrame
    outcomes: Any  # scikit-survival's, in years

    def where(self, rows: Any) -> "Cohort":
        return Cohort(self.rows[rows], self.covariates[rows], self.outcomes[np.asarray(rows)])

    def to_horizon(self) -> "Cohort":
        """Stop following everyone just after it."""
        events, times = self.outcomes["event"], self.outcomes["time"]
        return replace(self, outcomes=Surv.from_arrays(events & (times <= YEARS), times.clip(max=YEARS + 0.01)))


@dataclass(frozen=True)
class Task:
    model: str
    curved: list[str]  # the covariates that are numbers; the rest are categories


SURVIVAL = Task("breast-survival", ["age", "nodes", "size_mm"])
RECURRENCE = Task("breast-recurrence", ["age", "nodes", "pgr", "er"])


def published(bench: Bench, name: str) -> pd.DataFrame:
    return pd.read_csv(bench.data / "cohorts" / name / f"{name}.csv")


def metabric(bench: Bench) -> Cohort:
    """Keep those who were followed at all, and have what the model requires. The index is the published row."""
    rows = published(bench, "metabric")
    rows = rows[(rows.os_months > 0) & rows[["size_mm", "nodes", "stage"]].notna().any(axis=1)]
    flags = {
        name: rows[name].map({"Negative": 0, "Positive": 1, "NO": 0, "YES": 1})
        for name in ("er", "pr", "her2", "chemo", "hormone", "radio")
    }
    covariates = rows[[*SURVIVAL.curved, "grade"]].assign(stage=rows.stage.clip(lower=1), **flags)
    return Cohort(rows, covariates, Surv.from_arrays(rows.os_event == 1, rows.os_months / 12))


def rotterdam(bench: Bench) -> Cohort:
    rows = published(bench, "rotterdam").query("nodes > 0")
    sizes, days = rows["size"].map({"<=20": 0, "20-50": 1, ">50": 2}), rows.rtime.where(rows.recur == 1, rows.dtime)
    return _recurrences(rows, sizes, (rows.recur | rows.death) == 1, days)


def gbsg2(bench: Bench) -> Cohort:
    """Rotterdam gives only three classes of size and two of grade, so those are all that any model can learn."""
    rows = published(bench, "gbsg2")
    return _recurrences(rows, np.searchsorted([20, 50], rows["size"]), rows.status == 1, rows.rfstime)


def _recurrences(rows: pd.DataFrame, sizes: Any, events: Any, days: Any) -> Cohort:
    covariates = rows[[*RECURRENCE.curved, "meno", "hormon"]].assign(size=sizes, grade=rows.grade.clip(lower=2))
    return Cohort(rows, covariates, Surv.from_arrays(events, days / 365.25))


def network(task: Task, training: Cohort, testing: Cohort) -> Floats:
    with TemporaryDirectory() as folder:
        past, new, fit, out = (Path(folder, name) for name in ("past.csv", "new.csv", "fit", "risks.csv"))
        training.rows.to_csv(past, index=False)
        testing.rows[testing.covariates.columns].to_csv(new, index=False)
        wardcast("fit", task.model, past, "-o", fit)
        wardcast("predict", fit, new, "-o", out)
        return pd.read_csv(out).query(f"horizon == '{YEARS}y'").risk.to_numpy()


def spline_cox(task: Task, training: Cohort, testing: Cohort) -> Floats:
    """Cubic splines of each number's logarithm, with the ridge chosen by cross-validation in the training rows."""
    splines = SplineTransformer(n_knots=4, extrapolation="linear", include_bias=False)
    terms = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), FunctionTransformer(np.log1p), splines), task.curved),
        (MissingIndicator(error_on_new=False), task.curved),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            training.covariates.columns.difference(task.curved),
        ),
    ).fit(training.covariates)
    search = GridSearchCV(
        CoxPHSurvivalAnalysis(), {"alpha": [0.1, 0.3, 1, 3, 10]}, cv=KFold(FOLDS, shuffle=True, random_state=0)
    ).fit(terms.transform(training.covariates), training.outcomes)
    return _by_horizon(search.best_estimator_, terms.transform(testing.covariates))


def forest(task: Task, training: Cohort, testing: Cohort) -> Floats:
    """It takes missing values as they are. Fifteen to a leaf is the default of its authors' own package."""
    trees = RandomSurvivalForest(500, min_samples_leaf=15, random_state=0)
    months = Surv.from_arrays(training.outcomes["event"], np.ceil(training.outcomes["time"] * 12) / 12)
    return _by_horizon(trees.fit(training.covariates, months), testing.covariates)


def _by_horizon(fitted: Any, covariates: Any) -> Floats:
    return np.array([1 - survival(YEARS) for survival in fitted.predict_survival_function(covariates)])


PEERS = {"spline Cox": spline_cox, "random survival forest": forest}


def carried(task: Task, training: Cohort, testing: Cohort) -> Floats:
    """Return Wardcast's risks, then each peer's: from all the follow-up, and from that up to the horizon.

    Effects change with time, so the second can suit a peer better.
    """
    peers = [learn(task, own, testing) for learn in PEERS.values() for own in (training, training.to_horizon())]
    return np.array([network(task, training, testing), *peers])


def cross_validated(task: Task, cohort: Cohort) -> Floats:
    risks, folds = np.empty((1 + 2 * len(PEERS), len(cohort.rows))), cohort.rows.index % FOLDS
    for fold in range(FOLDS):
        risks[:, folds == fold] = carried(task, cohort.where(folds != fold), cohort.where(folds == fold))
    return risks


def column(cohort: Cohort, risks: Floats) -> list[str]:
    """Both models are scored on the same resamples, so the interval is that of a paired difference."""
    outcomes = cohort.to_horizon().outcomes

    def auc(model: int, rows: Ints) -> float:
        return float(cumulative_dynamic_auc(outcomes[rows], outcomes[rows], risks[model, rows], YEARS)[1])

    everyone = np.arange(len(outcomes))
    aucs = [auc(model, everyone) for model in range(len(risks))]
    best = 1 + int(np.argmax(aucs[1:]))
    gain = aucs[0] - aucs[best]
    low, high = np.quantile(
        [auc(0, own) - auc(best, own) for own in draw_bootstrap_rows(everyone, RESAMPLES)], [0.025, 0.975]
    )
    return [
        f"{len(outcomes):,}; {outcomes['event'].sum()}",
        *(f"{own:.3f}" for own in aucs),
        f"{gain:+.4f} ({low:+.3f} to {high:+.3f})",
        verdict(f"within {MARGIN}", gain >= -MARGIN),
    ]


def measure(bench: Bench) -> str:
    inside, outside = metabric(bench), gbsg2(bench)
    peers = [name + how for name in PEERS for how in ("", f", follow-up cut at {YEARS} years")]
    rows = zip(
        ["patients; events", "Wardcast", *peers, "Wardcast less the best peer (95% interval)", "target"],
        column(inside, cross_validated(SURVIVAL, inside)),
        column(outside, carried(RECURRENCE, rotterdam(bench), outside)),
        strict=True,
    )
    return table([f"{YEARS}-year AUC", "METABRIC", "GBSG2"], rows)
