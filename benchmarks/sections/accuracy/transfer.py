"""A model at a new hospital: `icu-sepsis`, LightGBM and River are fitted on hospital A, and then meet B's stays."""

import csv
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from river import linear_model, optim
from sqlalchemy import func, select

from benchmarks.harness.accuracy import ACCURACY_HEADINGS, PeerInputs, fit_lightgbm, measure_accuracy, predict_lightgbm
from benchmarks.harness.markdown import format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.stays import LAST_HOUR, StayHours, fit_on_stays, load_stays
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats, Ints, Mask
from wardcast.records.times import DAY, HOUR
from wardcast.store.database import open_store
from wardcast.store.registry import decisions, models
from wardcast.store.tables import versions
from wardcast.versions.fitted_folder import FittedModel, write_folder

_MONTH = 30 * DAY
_RIVER_BATCH_SIZE = 64


@dataclass(frozen=True)
class TransferData:
    """What a peer is given. Each array has a row for each hour of one hospital's stays."""

    old_inputs: PeerInputs  # hospital A's
    old_labels: Mask
    new_inputs: PeerInputs  # hospital B's
    new_labels: Mask
    new_times: Ints  # when each hour ended
    label_delay: int  # the milliseconds from then until its label may be learned


def replay_wardcast(workspace: Workspace, fitted: FittedModel, hours: StayHours, *options: str) -> tuple[Floats, str]:
    """Return the 6-hour risks that a learning replay of hospital B recorded, and some sentences on what it did."""
    with TemporaryDirectory(dir=workspace.work) as folder:
        model = Path(folder, "fit")
        store = Path(folder, "store.db")
        predictions = Path(folder, "predictions.csv")
        write_folder(fitted, model)
        paths = ["--model", model, "--store", store, "--predictions", predictions]
        summary = run_wardcast("replay", workspace.events_file("B"), "--first", f"{LAST_HOUR}h", *paths, *options)
        sentences = describe_replay(summary, store)
        with predictions.open() as file:
            rows = (row for row in csv.DictReader(file) if row["horizon"] == "6h")
            recorded = {(row["patient"], int(row["slice"])): float(row["risk"]) for row in rows}
    keys = zip(hours.list_keys(), hours.is_judged, strict=True)
    return np.array([recorded[key] if is_judged else np.nan for key, is_judged in keys]), sentences


def describe_replay(summary: dict[str, Any], store_path: Path) -> str:
    """Return a replay's drift alarms, its relearning jobs, and the stored size of its largest version."""
    with open_store(str(store_path)) as store, store.read() as connection:
        entries = decisions.list_for_models(connection, models.list_ids(connection))
        largest_version = connection.execute(select(func.max(func.length(versions.c.parameters)))).scalar_one()
    alarms = Counter(entry["details"]["copy"] for entry in entries if entry["kind"] == "alarm")
    job_count = sum(entry["kind"] == "fitted" for entry in entries)
    winners = [f"`{entry['details']['challenger']}`" for entry in entries if entry["kind"] == "promoted"]
    print(*(entry for entry in entries if entry["kind"] == "scored"), sep="\n", file=sys.stderr)
    return (
        f"{summary['model_version']} versions, of at most {largest_version / 1e6:.2f} MB. "
        f"Drift alarms: {alarms['served']} by the served copy, and {alarms['frozen']} by the frozen one."
        + (f" Relearning jobs: {job_count}, which promoted {', '.join(winners) or 'nothing'}." if job_count else "")
    )


def run_lightgbm(data: TransferData) -> tuple[Floats, Floats]:
    """Return the risks of a frozen LightGBM, and of one refitted each month on all that is labelled by then."""
    frozen_risks = predict_lightgbm(fit_lightgbm(data.old_inputs, data.old_labels), data.new_inputs)
    monthly_risks = frozen_risks.copy()
    times = data.new_times
    for month_start in range(times.min() + _MONTH, times.max() + 1, _MONTH):
        is_labelled = times + data.label_delay < month_start
        booster = fit_lightgbm(
            np.concatenate([data.old_inputs, data.new_inputs[is_labelled]]),
            np.concatenate([data.old_labels, data.new_labels[is_labelled]]),
        )
        is_in_month = (month_start <= times) & (times < month_start + _MONTH)
        monthly_risks[is_in_month] = predict_lightgbm(booster, data.new_inputs[is_in_month])
    return frozen_risks, monthly_risks


def run_river(data: TransferData) -> Floats:
    """Return River's risks. It makes one shuffled pass over A, then learns each hour the labels that are due.

    Each input is coded as whether it is above each of four percentiles, and whether it is missing. That serves River
    much better than standardised values. The percentiles are both hospitals', as A never measures some of what B does.
    """
    sampled_inputs = np.concatenate([data.old_inputs, data.new_inputs])[::10]
    percentiles = np.nanpercentile(sampled_inputs, [10, 35, 65, 90], axis=0)

    def to_indicators(inputs: PeerInputs) -> Mask:
        return np.hstack([*(inputs > percentile for percentile in percentiles), np.isnan(inputs)])

    indicator_means = to_indicators(sampled_inputs).mean(axis=0)

    def to_features(inputs: PeerInputs) -> pd.DataFrame:
        return pd.DataFrame(to_indicators(inputs) - indicator_means)

    log_base_rate = float(np.log(data.old_labels.mean()))
    model = linear_model.LogisticRegression(optim.SGD(0.06), intercept_init=log_base_rate, intercept_lr=0.05)
    shuffled_rows = np.random.default_rng(0).permutation(len(data.old_inputs))
    for rows in np.array_split(shuffled_rows, len(shuffled_rows) // _RIVER_BATCH_SIZE):
        model.learn_many(to_features(data.old_inputs[rows]), pd.Series(data.old_labels[rows]))

    clock_hours = -(-data.new_times // HOUR)  # rounded up
    rows_by_hour = pd.Series(clock_hours).groupby(clock_hours).indices
    risks = np.empty(len(data.new_inputs))
    for hour in range(clock_hours.min(), clock_hours.max() + 1):
        if hour in rows_by_hour:
            rows = rows_by_hour[hour]
            probabilities: pd.DataFrame = model.predict_proba_many(to_features(data.new_inputs[rows]))
            risks[rows] = probabilities[True]
        labelled_hour = hour - data.label_delay // HOUR
        if labelled_hour in rows_by_hour:
            rows = rows_by_hour[labelled_hour]
            model.learn_many(to_features(data.new_inputs[rows]), pd.Series(data.new_labels[rows]))
    return risks


def measure(workspace: Workspace) -> str:
    """Return each side's accuracy at hospital B."""
    old_hours = StayHours(load_stays(workspace, "A"))
    new_hours = StayHours(load_stays(workspace, "B"))
    fitted = fit_on_stays(old_hours.stays)
    version = fitted.version
    data = TransferData(
        old_inputs=old_hours.compute_peer_inputs(version),
        old_labels=old_hours.labels,
        new_inputs=new_hours.compute_peer_inputs(version),
        new_labels=new_hours.labels,
        new_times=new_hours.times,
        label_delay=version.model.intervals[0].release_delay,
    )
    relearning_risks, relearning_sentences = replay_wardcast(workspace, fitted, new_hours, "--relearn")
    learning_risks, learning_sentences = replay_wardcast(workspace, fitted, new_hours)
    frozen_lightgbm_risks, monthly_lightgbm_risks = run_lightgbm(data)
    wardcast_risks = {
        "Wardcast, learning and relearning": relearning_risks,
        "Wardcast, learning": learning_risks,
        "Wardcast, frozen": new_hours.predict_risks(version)[:, 0],
    }
    peer_risks = {
        "LightGBM, frozen": frozen_lightgbm_risks,
        "River's logistic regression": run_river(data),
        "LightGBM, refitted monthly": monthly_lightgbm_risks,
    }

    is_in_fold_1 = new_hours.is_judged & new_hours.repeat_by_stay([stay.fold == 1 for stay in new_hours.stays])
    rows = []
    for side, risks in (wardcast_risks | peer_risks).items():
        fold_1 = measure_accuracy(risks, new_hours.labels, is_in_fold_1)
        all_folds = measure_accuracy(risks, new_hours.labels, new_hours.is_judged)
        rows.append((side, *fold_1.format_cells(), f"{all_folds.auroc:.3f}"))
    table = format_table(("fold 1", *ACCURACY_HEADINGS, "AUROC on folds 1 to 4"), rows)
    return f"{table}\n\n- Learning: {learning_sentences}\n- With relearning: {relearning_sentences}"
