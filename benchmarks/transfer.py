"""Fitted on hospital A and streamed over B: `icu-sepsis` beside LightGBM and River."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from river import linear_model, optim

from benchmarks.accuracy import HEADINGS, boosted, judged, predicted
from benchmarks.bench import Bench, table, verdict, wardcast
from benchmarks.stays import FIRST, Hours, fitted, read
from wardcast.arrays import Floats, Mask
from wardcast.records.times import DAY, HOUR
from wardcast.versions.fitted_folder import FittedModel, write_folder

Inputs = NDArray[np.float32]
MONTH = 30 * DAY


def replayed(bench: Bench, model: FittedModel, hours: Hours) -> tuple[Floats, str]:
    """Return the 6-hour risks that a learning replay recorded, and what it noticed."""
    with TemporaryDirectory(dir=bench.work) as folder:
        fit, store, predictions = (Path(folder, name) for name in ("fit", "store.db", "predictions.csv"))
        write_folder(model, fit)
        options = "--model", fit, "--store", store, "--first", f"{FIRST}h", "--predictions", predictions
        summary = wardcast("replay", bench.events("B"), *options)
        with predictions.open() as file:
            rows = (row for row in csv.DictReader(file) if row["horizon"] == "6h")
            risks = {(row["patient"], int(row["slice"])): float(row["risk"]) for row in rows}
    told = f"The replay ended at version {summary['model_version']}. Drift alarms: {len(summary['drift_alarms'])}."
    pairs = zip(hours.named(), hours.filed, strict=True)
    return np.array([risks[key] if filed else np.nan for key, filed in pairs]), told


def refitted(past: Inputs, known: Mask, inputs: Inputs, hours: Hours, delay: int) -> tuple[Floats, Floats]:
    """Return the risks of a frozen LightGBM, and of one refitted each month on all that is labelled by then."""
    monthly = (frozen := predicted(boosted(past, known), inputs)).copy()
    for start in range(hours.times.min() + MONTH, hours.times.max() + 1, MONTH):
        ready, rows = hours.times + delay < start, (start <= hours.times) & (hours.times < start + MONTH)
        peer = boosted(np.concatenate([past, inputs[ready]]), np.concatenate([known, hours.labels[ready]]))
        monthly[rows] = predicted(peer, inputs[rows])
    return frozen, monthly


def online(past: Inputs, known: Mask, inputs: Inputs, hours: Hours, delay: int) -> Floats:
    """Return River's risks. It makes one shuffled pass over A, then learns each hour the labels that are due.

    Steps at four percentiles of each input serve it much better than standardised values.
    """
    both = np.concatenate([past, inputs])[::10]  # A never measures some of what B does, so its values would not do
    cuts = np.nanpercentile(both, [10, 35, 65, 90], axis=0)

    def coded(values: Inputs) -> Mask:
        return np.hstack([*(values > cut for cut in cuts), np.isnan(values)])

    centre = coded(both).mean(axis=0)

    def centred(values: Inputs) -> pd.DataFrame:
        return pd.DataFrame(coded(values) - centre)

    model = linear_model.LogisticRegression(
        optim.SGD(0.06), intercept_init=float(np.log(known.mean())), intercept_lr=0.05
    )
    for rows in np.array_split(np.random.default_rng(0).permutation(len(past)), len(past) // 64):
        model.learn_many(centred(past[rows]), pd.Series(known[rows]))
    clock, risks = -(-hours.times // HOUR), np.empty(len(inputs))
    by_hour = pd.Series(clock).groupby(clock).indices
    for hour in range(clock.min(), clock.max() + 1):
        if hour in by_hour:
            risks[by_hour[hour]] = model.predict_proba_many(centred(inputs[by_hour[hour]]))[True]
        if (due := by_hour.get(hour - delay // HOUR)) is not None:
            model.learn_many(centred(inputs[due]), pd.Series(hours.labels[due]))
    return risks


def measure(bench: Bench) -> str:
    home, away = Hours(read(bench, "A")), Hours(read(bench, "B"))
    version = (model := fitted(home.stays)).version
    past, inputs, delay = home.inputs(version), away.inputs(version), version.model.intervals[0].release_delay
    learning, told = replayed(bench, model, away)
    frozen, monthly = refitted(past, home.labels, inputs, away, delay)
    river = online(past, home.labels, inputs, away, delay)
    fold_1, rows = away.filed & away.each([stay.fold == 1 for stay in away.stays]), []
    ours = judged(learning, away.labels, fold_1).auroc
    for name, risks, target, margin in (
        ("Wardcast, learning", learning, "", 0.0),
        ("Wardcast, frozen", away.risks(version)[:, 0], "", 0.0),
        ("LightGBM, frozen", frozen, "0.07 above", 0.07),
        ("River's logistic regression", river, "above", 0.0),
        ("LightGBM, refitted monthly", monthly, "within 0.01", -0.01),
    ):
        whole, part = (judged(risks, away.labels, own) for own in (away.filed, fold_1))
        met = target and f"{ours - part.auroc:+.3f}; {verdict(target, ours - part.auroc > margin)}"
        rows.append((name, *part.cells(), met, f"{whole.auroc:.3f}"))
    headings = "fold 1", *HEADINGS, "learning Wardcast against it", "AUROC on folds 1 to 4"
    return f"{table(headings, rows)}\n\n{told}"
