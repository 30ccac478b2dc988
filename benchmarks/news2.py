"""The figures of `icu-sepsis`'s card: its subgroups, and its alerts beside those of NEWS2 at the same burden.

    python -m benchmarks.news2 --data FOLDER --work FOLDER

It is fitted on folds 2 to 4 and frozen on fold 1. Both alerts use the same hours and the same rule. The threshold is
matched by the count of alerts alone, with no labels.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.accuracy import judged
from benchmarks.bench import table
from benchmarks.stays import Hours, fitted, from_arguments, in_folds, read
from wardcast.evaluation.alerts import RiskSeries, find_threshold_for_budget, measure_alert_burden, simulate_alerts
from wardcast.records.times import HOUR
from wardcast.scoring.alert_burden import alert_rule_for
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.versions.version import ModelVersion

# The Royal College of Physicians' bands (2017): upper limits, and the points up to each. The data lacks consciousness.
BANDS = {
    "respiratory_rate": ([8, 11, 20, 24], [3, 1, 0, 2, 3]),
    "spo2": ([91, 93, 95], [3, 2, 1, 0]),
    "systolic_bp": ([90, 100, 110, 219], [3, 2, 1, 0, 3]),
    "heart_rate": ([40, 50, 90, 110, 130], [3, 1, 0, 1, 2, 3]),
    "temperature": ([35, 36, 38, 39], [3, 1, 0, 1, 2]),
    "fio2": ([0.21], [0, 2]),
}


def rows_of(version: ModelVersion, hours: Hours) -> tuple[list[Sequence[object]], list[Sequence[object]]]:
    """Return one hospital's rows of the two tables."""
    scored = list(score_runs(version, hours.runs))
    risks, filed = np.concatenate([own.risks for own in scored]), hours.filed
    values = dict(zip(version.model.spec.nodes, np.concatenate([own.values for own in scored]).T, strict=True))
    scores = sum(
        np.take(points, np.searchsorted(limits, values[name])) * ~np.isnan(values[name])
        for name, (limits, points) in BANDS.items()
    )
    groups = {"women": values["sex"] == 0, "men": values["sex"] == 1}
    groups |= {"under 65": values["age"] < 65, "65 and over": values["age"] >= 65}
    parts = [("12 h", risks[:, 1], hours.waits <= 12, filed)]
    parts += [(f"6 h, {name}", risks[:, 0], hours.labels, filed & own) for name, own in groups.items()]
    subgroups: list[Sequence[object]] = [
        (name, f"{rows.sum():,}", f"{labels[rows].sum():,}", *judged(own, labels, rows).cells()[:3])
        for name, own, labels, rows in parts
    ]
    subgroups.append(("NEWS2, 6 h", "", "", f"{judged((scores + 1) / 22, hours.labels, filed).auroc:.3f}", "", ""))
    shown = np.where(np.concatenate([own.statuses for own in scored]) == RiskStatusCode.OK, risks[:, 0], np.nan)
    stays, times = hours.each(np.arange(len(hours.stays)))[filed], hours.times[filed]
    ours, theirs = (RiskSeries(stays, times, own[filed], HOUR) for own in (shown, scores))
    return subgroups, list(alerts(version, ours, theirs, hours))


def alerts(version: ModelVersion, ours: RiskSeries, theirs: RiskSeries, hours: Hours) -> Iterator[Sequence[object]]:
    rule, waits = alert_rule_for(version.model.spec.outcomes["sepsis"]), hours.waits[hours.filed] * HOUR
    compared = []
    for level in (7, 5):
        matched = find_threshold_for_budget(ours, rule, simulate_alerts(theirs, rule, level).sum())
        compared += [(f"NEWS2 ≥ {level}", theirs, level), ("Wardcast", ours, matched)]
    for name, course, level in (
        *compared,
        ("the shipped budget", ours, find_threshold_for_budget(ours, rule, ours.patient_days / 5)),
    ):
        found = measure_alert_burden(course, rule, level, waits, np.ones(len(waits)))
        shares = f"{found.caught:.0%} of {found.cases}", f"{found.predictive_value:.1%}"
        yield name, f"{level:.2g}", f"{found.per_100_days:.0f}", *shares, found.lead_hours


if __name__ == "__main__":
    hospitals = {name: read(from_arguments(), name) for name in "AB"}
    model = fitted([stay for stays in hospitals.values() for stay in in_folds(stays, (2, 3, 4))]).version
    found = {name: rows_of(model, Hours(in_folds(stays, (1,)))) for name, stays in hospitals.items()}
    headings = "hospital", "risk", "hours", "with an onset ahead", "AUROC", "slope", "observed/expected"
    print(table(headings, [(name, *row) for name, own in found.items() for row in own[0]]))
    headings = "hospital", "alert", "threshold", "per 100 patient-days", "cases caught", "predictive value", "lead"
    print(table(headings, [(name, *row) for name, own in found.items() for row in own[1]]))
