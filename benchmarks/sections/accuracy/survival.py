"""The breast cancer models' 5-year AUC, beside scikit-survival's spline Cox model and random survival forest."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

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

from benchmarks.harness.markdown import format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats, Ints, Mask
from wardcast.studies.metrics import draw_bootstrap_rows

HORIZON_YEARS = 5
RESAMPLES = 1000
FOLDS = 5
TREES = 500


@dataclass(frozen=True)
class SurvivalCohort:
    """A table of patients as it was published, which Wardcast reads, and the same rows as the peers take them."""

    published: pd.DataFrame
    covariates: pd.DataFrame
    outcomes: Any  # scikit-survival's array of (event, time), in years

    def select(self, is_picked: Mask) -> Self:
        """Return some of the patients."""
        return type(self)(self.published[is_picked], self.covariates[is_picked], self.outcomes[is_picked])

    def censor_at_horizon(self) -> Self:
        """Return the cohort with everyone's follow-up stopped just after the horizon."""
        times = self.outcomes["time"]
        has_event = self.outcomes["event"] & (times <= HORIZON_YEARS)
        return replace(self, outcomes=Surv.from_arrays(has_event, times.clip(max=HORIZON_YEARS + 0.01)))


@dataclass(frozen=True)
class SurvivalTask:
    """A shipped model, and which of its covariates are numbers. The rest are categories."""

    model: str
    numeric_covariates: list[str]


SURVIVAL = SurvivalTask("breast-survival", ["age", "nodes", "size_mm"])
RECURRENCE = SurvivalTask("breast-recurrence", ["age", "nodes", "pgr", "er"])


def load_metabric(workspace: Workspace) -> SurvivalCohort:
    """Return those who were followed at all, and have what the model requires. The index is the published row."""
    table = pd.read_csv(workspace.cohort_table("metabric"))
    table = table[(table.os_months > 0) & table[["size_mm", "nodes", "stage"]].notna().any(axis=1)]
    flags = {
        name: table[name].map({"Negative": 0, "Positive": 1, "NO": 0, "YES": 1})
        for name in ("er", "pr", "her2", "chemo", "hormone", "radio")
    }
    covariates = table[[*SURVIVAL.numeric_covariates, "grade"]].assign(stage=table.stage.clip(lower=1), **flags)
    return SurvivalCohort(table, covariates, Surv.from_arrays(table.os_event == 1, table.os_months / 12))


def load_rotterdam(workspace: Workspace) -> SurvivalCohort:
    """Return Rotterdam's node-positive patients. The event is a recurrence or death, whichever comes first."""
    table = pd.read_csv(workspace.cohort_table("rotterdam")).query("nodes > 0")
    size_classes = table["size"].map({"<=20": 0, "20-50": 1, ">50": 2})
    days = table.rtime.where(table.recur == 1, table.dtime)
    return _build_recurrence_cohort(table, size_classes, (table.recur | table.death) == 1, days)


def load_gbsg2(workspace: Workspace) -> SurvivalCohort:
    """Return GBSG2 in Rotterdam's three classes of size and two of grade, which are all that any model can learn."""
    table = pd.read_csv(workspace.cohort_table("gbsg2"))
    size_classes = np.searchsorted([20, 50], table["size"])
    return _build_recurrence_cohort(table, size_classes, table.status == 1, table.rfstime)


def _build_recurrence_cohort(table: pd.DataFrame, size_classes: Any, has_event: Any, days: Any) -> SurvivalCohort:
    covariates = table[[*RECURRENCE.numeric_covariates, "meno", "hormon"]]
    covariates = covariates.assign(size=size_classes, grade=table.grade.clip(lower=2))
    return SurvivalCohort(table, covariates, Surv.from_arrays(has_event, days / 365.25))


def predict_wardcast(task: SurvivalTask, training: SurvivalCohort, testing: SurvivalCohort) -> Floats:
    """Return the risks of `wardcast fit` and then `wardcast predict`, which is shown no outcomes."""
    with TemporaryDirectory() as folder:
        training_file = Path(folder, "training.csv")
        testing_file = Path(folder, "testing.csv")
        fitted_folder = Path(folder, "fit")
        risks_file = Path(folder, "risks.csv")
        training.published.to_csv(training_file, index=False)
        testing.published[testing.covariates.columns].to_csv(testing_file, index=False)
        run_wardcast("fit", task.model, training_file, "-o", fitted_folder)
        run_wardcast("predict", fitted_folder, testing_file, "-o", risks_file)
        return np.asarray(pd.read_csv(risks_file).query(f"horizon == '{HORIZON_YEARS}y'").risk)


def predict_spline_cox(task: SurvivalTask, training: SurvivalCohort, testing: SurvivalCohort) -> Floats:
    """Return the risks of a Cox model on cubic splines of each number's logarithm.

    Its ridge is chosen by cross-validation in the training rows.
    """
    splines = SplineTransformer(n_knots=4, extrapolation="linear", include_bias=False)
    log_splines = make_pipeline(SimpleImputer(strategy="median"), FunctionTransformer(np.log1p), splines)
    categories = training.covariates.columns.difference(task.numeric_covariates)
    encoder = make_column_transformer(
        (log_splines, task.numeric_covariates),
        (MissingIndicator(error_on_new=False), task.numeric_covariates),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )
    encoder.fit(training.covariates)
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    search = GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [0.1, 0.3, 1, 3, 10]}, cv=folds)
    search.fit(encoder.transform(training.covariates), training.outcomes)
    return _predict_at_horizon(search.best_estimator_, encoder.transform(testing.covariates))


def predict_forest(task: SurvivalTask, training: SurvivalCohort, testing: SurvivalCohort) -> Floats:
    """Return the risks of a random survival forest, which takes missing values as they are.

    Fifteen patients to a leaf is the default of its authors' own package. Times are rounded up to whole months.
    """
    forest = RandomSurvivalForest(TREES, min_samples_leaf=15, random_state=0)
    outcomes = Surv.from_arrays(training.outcomes["event"], np.ceil(training.outcomes["time"] * 12) / 12)
    return _predict_at_horizon(forest.fit(training.covariates, outcomes), testing.covariates)


def _predict_at_horizon(estimator: Any, covariates: Any) -> Floats:
    return np.array([1 - survival(HORIZON_YEARS) for survival in estimator.predict_survival_function(covariates)])


PEERS = {"spline Cox": predict_spline_cox, "random survival forest": predict_forest}


def predict_all_sides(task: SurvivalTask, training: SurvivalCohort, testing: SurvivalCohort) -> dict[str, Floats]:
    """Return each side's risks for the testing patients.

    Each peer is fitted twice: on all the follow-up, and on that up to the horizon. Effects change with time, so the
    second can suit it better.
    """
    risks = {"Wardcast": predict_wardcast(task, training, testing)}
    for peer, predict in PEERS.items():
        risks[peer] = predict(task, training, testing)
        risks[f"{peer}, follow-up cut at {HORIZON_YEARS} years"] = predict(task, training.censor_at_horizon(), testing)
    return risks


def cross_validate(task: SurvivalTask, cohort: SurvivalCohort) -> dict[str, Floats]:
    """Return each side's risk for every patient, from a fit on the other folds. Folds go by published row number."""
    risks: dict[str, Floats] = {}
    for fold in range(FOLDS):
        is_held_out = np.asarray(cohort.published.index % FOLDS == fold)
        fold_risks = predict_all_sides(task, cohort.select(~is_held_out), cohort.select(is_held_out))
        for side, side_risks in fold_risks.items():
            risks.setdefault(side, np.empty(len(is_held_out)))[is_held_out] = side_risks
    return risks


def build_column(cohort: SurvivalCohort, risks: dict[str, Floats]) -> dict[str, str]:
    """Return one cohort's cells of the table, by the name of their row.

    Wardcast and the best peer are scored on the same resamples, so the interval is that of a paired difference.
    """
    outcomes = cohort.censor_at_horizon().outcomes

    def measure_auc(side: str, rows: Ints) -> float:
        _, auc = cumulative_dynamic_auc(outcomes[rows], outcomes[rows], risks[side][rows], HORIZON_YEARS)
        return float(auc)

    all_rows = np.arange(len(outcomes))
    aucs = {side: measure_auc(side, all_rows) for side in risks}
    best_peer = max((side for side in aucs if side != "Wardcast"), key=lambda side: aucs[side])
    lead = aucs["Wardcast"] - aucs[best_peer]
    resamples = draw_bootstrap_rows(all_rows, RESAMPLES)
    resampled_leads = [measure_auc("Wardcast", rows) - measure_auc(best_peer, rows) for rows in resamples]
    low, high = np.quantile(resampled_leads, [0.025, 0.975])
    return {
        "patients; events": f"{len(outcomes):,}; {outcomes['event'].sum()}",
        **{side: f"{auc:.3f}" for side, auc in aucs.items()},
        "Wardcast less the best peer (95% interval)": f"{lead:+.4f} ({low:+.3f} to {high:+.3f})",
    }


def measure(workspace: Workspace) -> str:
    """Return the AUCs on METABRIC by cross-validation, and on GBSG2 after a fit on Rotterdam."""
    metabric = load_metabric(workspace)
    gbsg2 = load_gbsg2(workspace)
    metabric_cells = build_column(metabric, cross_validate(SURVIVAL, metabric))
    gbsg2_cells = build_column(gbsg2, predict_all_sides(RECURRENCE, load_rotterdam(workspace), gbsg2))
    rows = [(name, metabric_cells[name], gbsg2_cells[name]) for name in metabric_cells]
    return format_table([f"{HORIZON_YEARS}-year AUC", "METABRIC", "GBSG2"], rows)
