"""What `wardcast fit icu-sepsis --first 48h` does, written with pandas and LightGBM, for the PhysioNet 2019 events.

    python -m benchmarks.harness.lightgbm_fit EVENTS FOLDER [--sample]

It reads the events, makes the same kinds of feature for each hour, chooses the size and number of trees by a 3-fold
cross-validation by patient, and saves a model for each horizon. It prints each one's cross-validated AUROC as JSON.
It imports nothing of Wardcast's, checks no unit or range, and uses every core.
"""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from sklearn.metrics import roc_auc_score

_HOUR = pd.Timedelta(hours=1)
_LAST_HOUR = 48
_INTERVALS = {"sepsis:6h": (0, 6), "sepsis:12h": (6, 12)}

_HEART_RATE = "8867-4"
_SYSTOLIC_BP = "8480-6"
_TEMPERATURE = "8310-5"
_RESPIRATORY_RATE = "9279-1"
_FIO2 = "3150-0"
_WBC = "6690-2"
_VITAL_SIGNS = [_HEART_RATE, _TEMPERATURE, _RESPIRATORY_RATE, "8478-0", "59408-5"]
_WITH_CHANGES = [_WBC, "2160-0", _FIO2]
_WITH_ORDERING_PATTERNS = [
    _HEART_RATE, _TEMPERATURE, _RESPIRATORY_RATE, "8462-4", "19891-1", _FIO2, "11558-4", "2019-8", "2708-6", "32693-4",
    _WBC, "3094-0", "2345-7", "1975-2", "14979-9", "17861-6",
]  # fmt: skip

_FOLDS = 3
_LEAF_COUNTS = (4, 16, 64)
"""As many leaves as Wardcast's tables of 2, 4 and 6 tests have cells."""
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "min_data_in_leaf": 500,
    "lambda_l2": 100,
    "force_col_wise": True,
    "seed": 0,
    "verbose": -1,
}
_PATIENCE = 20
_NEGATIVES_PER_ONSET = 16
_FEWEST_NEGATIVES = 50_000

_TIME = pa.timestamp("s", "UTC")
_CONCEPT = pa.struct({"coding": pa.list_(pa.struct({"code": pa.string()}))})
_SCHEMA = pa.schema(
    {
        "resourceType": pa.string(),
        "id": pa.string(),
        "gender": pa.string(),
        "birthDate": pa.string(),
        "subject": pa.struct({"reference": pa.string()}),
        "code": _CONCEPT,
        "type": pa.list_(_CONCEPT),
        "serviceType": _CONCEPT,
        "period": pa.struct({"start": _TIME, "end": _TIME}),
        "effectiveDateTime": _TIME,
        "onsetDateTime": _TIME,
        "valueQuantity": pa.struct({"value": pa.float32()}),
    }
)


def read_events(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each stay, indexed by the reference to its patient, and a row for each observation."""
    options = pyarrow.json.ParseOptions(explicit_schema=_SCHEMA, unexpected_field_behavior="ignore")
    events = pyarrow.json.read_json(path, parse_options=options).flatten()

    def select(resource_type: str) -> pa.Table:
        return events.filter(pc.field("resourceType") == resource_type)

    encounters = select("Encounter").to_pandas().set_index("subject.reference")
    is_icu = encounters["type"].notna()
    stays = (
        encounters[is_icu]
        .groupby(level=0)
        .agg(start=("period.start", "min"), end=("period.end", "max"), unit=("serviceType.coding", "first"))
    )
    stays["unit"] = stays["unit"].map(lambda codings: codings[0]["code"], na_action="ignore")
    stays["hospital_start"] = encounters.loc[~is_icu, "period.start"]
    stays["onset"] = select("Condition").to_pandas().groupby("subject.reference")["onsetDateTime"].min()
    patients = select("Patient").to_pandas()
    stays = stays.join(patients.set_index("Patient/" + patients["id"])[["gender", "birthDate"]])

    observed = select("Observation")
    observations = {
        "stay": pc.index_in(observed["subject.reference"], pa.array(stays.index)),
        "code": pc.struct_field(pc.list_element(observed["code.coding"], 0), "code").dictionary_encode(),
        "time": observed["effectiveDateTime"],
        "value": observed["valueQuantity.value"],
    }
    return stays.reset_index(drop=True), pa.table(observations).to_pandas()


def list_hours(stays: pd.DataFrame) -> pd.MultiIndex:
    """Return (stay, hour) for each of the first hours of an adult's stay that ends before any onset."""
    hours_at_risk = (stays[["end", "onset"]].min(axis=1) - stays["start"]) // _HOUR
    hour_counts = hours_at_risk.where(~(_compute_ages(stays) < 18), 0).clip(0, _LAST_HOUR).astype(int)
    stay_numbers = stays.index.repeat(hour_counts)
    hours = stay_numbers.to_series().groupby(level=0).cumcount() + 1
    return pd.MultiIndex.from_arrays([stay_numbers, hours], names=["stay", "hour"])


def _compute_ages(stays: pd.DataFrame) -> pd.Series:
    return (stays["start"] - pd.to_datetime(stays["birthDate"], utc=True)).dt.days / 365.25


def make_features(stays: pd.DataFrame, observations: pd.DataFrame, hours: pd.MultiIndex) -> pd.DataFrame:
    """Return the last values, the patterns of ordering and the recent course, with a row for each of the hours."""
    elapsed = observations["time"] - stays["start"].array.take(observations["stay"])
    hourly = observations.assign(hour=np.ceil(elapsed / _HOUR).astype(int)).query(f"hour <= {_LAST_HOUR}")
    measured = hourly.groupby(["stay", "hour", "code"], observed=True)["value"].last().unstack().reindex(hours)
    measured.columns = measured.columns.astype(str)
    last = measured.groupby("stay").ffill()
    hour_numbers = pd.Series(hours.get_level_values("hour"), hours, np.float32)

    is_measured = measured.reindex(columns=_WITH_ORDERING_PATTERNS).notna()
    last_measured_hours = is_measured.mul(hour_numbers, axis=0).where(is_measured).groupby("stay").ffill()
    counts_so_far = is_measured.groupby("stay").cumsum()
    vital_signs = measured[_VITAL_SIGNS].groupby("stay")
    changes = {code: measured[code].dropna().groupby("stay").diff() for code in _WITH_CHANGES}
    by_kind = {
        "last": last,
        "since": last_measured_hours.rsub(hour_numbers, axis=0),
        "count": counts_so_far - counts_so_far.groupby("stay").shift(24, fill_value=0),
        "mean": vital_signs.rolling(6, min_periods=1).mean().droplevel(0),
        "max": vital_signs.rolling(12, min_periods=1).max().droplevel(0),
        "min": vital_signs.rolling(12, min_periods=1).min().droplevel(0),
        "trend": last[_VITAL_SIGNS] - vital_signs.rolling(24, min_periods=1).mean().droplevel(0),
        "change": pd.DataFrame(changes).reindex(hours).groupby("stay").ffill(),
    }
    features = pd.concat([frame.add_prefix(f"{kind} ") for kind, frame in by_kind.items()], axis=1)
    of_stays = {
        "age": _compute_ages(stays),
        "sex": stays["gender"].astype("category").cat.codes,
        "unit": stays["unit"].astype("category").cat.codes,
        "hours_in_hospital": (stays["start"] - stays["hospital_start"]) / _HOUR,
    }
    features = features.join(pd.DataFrame(of_stays), on="stay")
    return features.assign(hour=hour_numbers, shock_index=last[_HEART_RATE] / last[_SYSTOLIC_BP]).astype(np.float32)


def fit_interval(features: pd.DataFrame, labels: np.ndarray, *, samples: bool) -> tuple[lightgbm.Booster, float]:
    """Return the trees that do best in cross-validation, fitted on all the stays, and their cross-validated AUROC.

    If it `samples`, it keeps every onset and as many of the other hours as Wardcast's search does, with weights.
    """
    wanted_negatives = max(_FEWEST_NEGATIVES, _NEGATIVES_PER_ONSET * labels.sum()) if samples else len(labels)
    kept_shares = np.where(labels, 1.0, min(1.0, wanted_negatives / np.count_nonzero(~labels)))
    is_kept = np.random.default_rng(0).random(len(labels)) < kept_shares
    inputs = features.to_numpy()[is_kept]
    labels = labels[is_kept]
    weights = 1 / kept_shares[is_kept]
    fold_numbers = features.index.get_level_values("stay")[is_kept] % _FOLDS
    folds = [(np.flatnonzero(fold_numbers != fold), np.flatnonzero(fold_numbers == fold)) for fold in range(_FOLDS)]
    data = lightgbm.Dataset(inputs, labels, weight=weights if samples else None, free_raw_data=False)

    trials: dict[int, dict[str, Any]] = {}
    for leaf_count in _LEAF_COUNTS:
        stop_early = lightgbm.early_stopping(_PATIENCE, verbose=False)
        settings = _SETTINGS | {"num_leaves": leaf_count}
        trials[leaf_count] = lightgbm.cv(settings, data, 1000, folds, callbacks=[stop_early], return_cvbooster=True)
    leaf_count, best = min(trials.items(), key=lambda entry: entry[1]["valid binary_logloss-mean"][-1])
    tree_count = len(best["valid binary_logloss-mean"])  # it ends at the best number
    risks = np.empty(len(labels))
    for booster, (_, held_out) in zip(best["cvbooster"].boosters, folds, strict=True):
        risks[held_out] = booster.predict(inputs[held_out], num_iteration=tree_count)
    booster = lightgbm.train(_SETTINGS | {"num_leaves": leaf_count}, data, tree_count)
    return booster, float(roc_auc_score(labels, risks, sample_weight=weights))


def main() -> None:
    """Fit and save a model for each interval, and print the AUROCs."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", action="store_true", help="learn from a sample of the hours without an onset")
    arguments = parser.parse_args()

    stays, observations = read_events(arguments.events)
    hours = list_hours(stays)
    features = make_features(stays, observations, hours)
    onset_hours = ((stays["onset"] - stays["start"]) / _HOUR).fillna(np.inf).to_numpy()
    hours_to_onset = onset_hours[hours.get_level_values("stay")] - hours.get_level_values("hour").to_numpy()
    arguments.folder.mkdir(exist_ok=True)
    aurocs = {}
    for name, (after, until) in _INTERVALS.items():
        is_at_risk = hours_to_onset > after
        labels = hours_to_onset[is_at_risk] <= until
        booster, aurocs[name] = fit_interval(features[is_at_risk], labels, samples=arguments.sample)
        booster.save_model(arguments.folder / f"{until}h.txt")
    print(json.dumps({"aurocs": aurocs}))


if __name__ == "__main__":
    main()
