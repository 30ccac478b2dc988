"""icu-sepsis's alerts beside those of NEWS2, at the same burden, on fold 1.

    python benchmarks/news2.py HOSPITAL_A HOSPITAL_B WORK

Both use the same hours and the same rule. The threshold is matched by the count of alerts alone, with no labels.
"""

import csv
import sys
from bisect import bisect_left
from math import inf, nan
from pathlib import Path

import numpy as np
from icu import FIRST, converted, fitted, wardcast
from sklearn.metrics import roc_auc_score

from ingest.physionet import find_stays
from wardcast.evaluation.alerts import Course, burden, raised, threshold_for
from wardcast.model.burden import rule_of
from wardcast.model.times import HOUR
from wardcast.shipped import find

# The Royal College of Physicians' bands (2017): upper limits, and the points up to each. The data lacks consciousness.
BANDS = {
    "Resp": ([8, 11, 20, 24], [3, 1, 0, 2, 3]),
    "O2Sat": ([91, 93, 95], [3, 2, 1, 0]),
    "SBP": ([90, 100, 110, 219], [3, 2, 1, 0, 3]),
    "HR": ([40, 50, 90, 110, 130], [3, 1, 0, 1, 2, 3]),
    "Temp": ([35, 36, 38, 39], [3, 1, 0, 1, 2]),
    "FiO2": ([0.21], [0, 2]),
}


def hours(source: Path, predictions: Path) -> np.ndarray:
    """Return each at-risk hour's stay, time, risk, NEWS2 from the latest vital signs, and time to the onset."""
    with predictions.open() as file:
        served = {(r["patient"], int(r["slice"])): r for r in csv.DictReader(file) if r["horizon"] == "6h"}
    patients, found = {patient for patient, _ in served}, []
    for number, stay in enumerate(stay for stay in find_stays([source]) if stay.name in patients):
        rows, points = stay.rows(), {}
        onset = next((row["ICULOS"] + 5.5 for row in rows if row["SepsisLabel"]), inf)
        for row in (row for row in rows if row["ICULOS"] <= min(FIRST, onset)):
            points |= {
                name: own[bisect_left(limits, row[name])]
                for name, (limits, own) in BANDS.items()
                if row.get(name, nan) >= 0
            }
            one = served[stay.name, hour := int(row["ICULOS"])]
            risk = float(one["risk"]) if one["status"] == "ok" else nan
            found.append((number, hour * HOUR, risk, sum(points.values()), (onset - hour) * HOUR))
    return np.array(found)


*sources, work = map(Path, sys.argv[1:])
model = fitted(work / "fit-234", converted(work / "AB-234.ndjson", sources, (2, 3, 4)))
rule = rule_of(find(str(model)).spec.outcomes["sepsis"])
for name, source in zip("AB", sources, strict=True):
    if not (predictions := work / f"{name}-1.csv").exists():
        options = "--store", work / f"{name}-1.db", "--first", f"{FIRST}h", "--frozen", "--predictions", predictions
        wardcast("replay", converted(work / f"{name}-1.ndjson", [source], (1,)), "--model", model, *options)
    stays, times, risks, scores, waits = hours(source, predictions).T
    ours, theirs = (Course(stays.astype(int), times.astype(int), own, HOUR) for own in (risks, scores))
    print(f"{name}: NEWS2's 6-hour AUROC is {roc_auc_score(waits <= 6 * HOUR, scores):.3f}")
    for level in (5, 7):
        matched = threshold_for(ours, rule, raised(theirs, rule, level).sum())
        print(f"  NEWS2 {level}:", burden(theirs, rule, level, waits, np.ones(len(waits))))
        print("  Wardcast:", burden(ours, rule, matched, waits, np.ones(len(waits))))
    print("  At 20:   ", burden(ours, rule, threshold_for(ours, rule, ours.days / 5), waits, np.ones(len(waits))))
