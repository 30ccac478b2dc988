"""Prints the figures of `icu-sepsis`'s card: its subgroups, and its alerts beside those of NEWS2 at the same burden.

    python -m benchmarks.news2 --data FOLDER --work FOLDER

NEWS2 is the National Early Warning Score, which adds up points for abnormal vital signs. The model is fitted on folds
2 to 4 and frozen on fold 1. Both alerts use the same hours and the same rule. Wardcast's threshold is matched by the
count of alerts alone, with no labels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.harness.accuracy import measure_accuracy
from benchmarks.harness.early_warning import compute_news2
from benchmarks.harness.markdown import format_table
from benchmarks.harness.stays import TEST_FOLDS, TRAINING_FOLDS, StayHours, fit_on_stays, load_stays, select_folds
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats, Mask
from wardcast.evaluation.alerts import RiskSeries, find_threshold_for_budget, measure_alert_burden, simulate_alerts
from wardcast.records.times import HOUR
from wardcast.scoring.alert_burden import alert_rule_for
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.versions.version import ModelVersion

NEWS2_THRESHOLDS = (7, 5)
PATIENT_DAYS_AN_ALERT = 5  # the shipped model's budget
SUBGROUP_HEADINGS = ("hospital", "risk", "hours", "with an onset ahead", "AUROC", "slope", "observed/expected")
ALERT_HEADINGS = ("hospital", "alert", "threshold", "per 100 patient-days", "cases caught", "predictive value", "lead")


class ScoredHours(NamedTuple):
    """What Wardcast and NEWS2 make of one hospital's hours. Each array has a row for each."""

    node_values: Mapping[str, Floats]  # by node, before they are cut into states
    six_hour_risks: Floats
    twelve_hour_risks: Floats
    is_shown: Mask  # whether the status is `ok`, without which there is no alert
    news2_scores: Floats


def score_hours(version: ModelVersion, hours: StayHours) -> ScoredHours:
    """Work out the risks and NEWS2 from the same facts. What is missing, as consciousness always is, scores 0."""
    scored_runs = list(score_runs(version, hours.runs))
    groups = version.model.extractor.extract_in_groups(hours.runs)
    value_columns = np.concatenate([group.features.values for group in groups]).T
    node_values = dict(zip(version.model.spec.nodes, value_columns, strict=True))
    six_hour_risks, twelve_hour_risks = np.concatenate([scored.risks for scored in scored_runs]).T
    is_shown = np.concatenate([scored.statuses for scored in scored_runs]) == RiskStatusCode.OK
    times_by_stay = np.split(hours.times, np.cumsum([len(run.closed) for run in hours.runs])[:-1])
    news2_scores = np.concatenate(
        [compute_news2(stay.unpack_facts(), times) for stay, times in zip(hours.stays, times_by_stay, strict=True)]
    )
    return ScoredHours(node_values, six_hour_risks, twelve_hour_risks, is_shown, news2_scores)


def build_subgroup_rows(hours: StayHours, scored: ScoredHours) -> list[Sequence[object]]:
    """Return the accuracy of the 12-hour risk, of the 6-hour risk by sex and by age, and of NEWS2."""

    def build_row(name: str, risks: Floats, labels: Mask, is_judged: Mask) -> Sequence[object]:
        auroc, slope, observed_expected, _ = measure_accuracy(risks, labels, is_judged).format_cells()
        return name, f"{is_judged.sum():,}", f"{labels[is_judged].sum():,}", auroc, slope, observed_expected

    subgroups = {
        "women": scored.node_values["sex"] == 0,
        "men": scored.node_values["sex"] == 1,
        "under 65": scored.node_values["age"] < 65,
        "65 and over": scored.node_values["age"] >= 65,
    }
    rows = [build_row("12 h", scored.twelve_hour_risks, hours.hours_to_onset <= 12, hours.is_judged)]
    for name, is_member in subgroups.items():
        rows.append(build_row(f"6 h, {name}", scored.six_hour_risks, hours.labels, hours.is_judged & is_member))
    news2_as_risks = (scored.news2_scores + 1) / 22  # within (0, 1), in the same order, which is all that AUROC reads
    news2_auroc = measure_accuracy(news2_as_risks, hours.labels, hours.is_judged).auroc
    return [*rows, ("NEWS2, 6 h", "", "", f"{news2_auroc:.3f}", "", "")]


def build_alert_rows(version: ModelVersion, hours: StayHours, scored: ScoredHours) -> list[Sequence[object]]:
    """Return NEWS2's alerts at each threshold, each beside as many of Wardcast's, and those of the shipped budget."""
    policy = alert_rule_for(version.model.spec.outcomes["sepsis"])
    is_judged = hours.is_judged
    stay_numbers = hours.stay_numbers[is_judged]
    times = hours.times[is_judged]
    shown_risks = np.where(scored.is_shown, scored.six_hour_risks, np.nan)
    wardcast = RiskSeries(stay_numbers, times, shown_risks[is_judged], HOUR)
    news2 = RiskSeries(stay_numbers, times, scored.news2_scores[is_judged], HOUR)
    time_to_onset = hours.hours_to_onset[is_judged] * HOUR

    def build_row(name: str, series: RiskSeries, threshold: float) -> Sequence[object]:
        burden = measure_alert_burden(series, policy, threshold, time_to_onset, np.ones(len(time_to_onset)))
        return (
            name,
            f"{threshold:.2g}",
            f"{burden.per_100_days:.0f}",
            f"{burden.caught:.0%} of {burden.cases}",
            f"{burden.predictive_value:.1%}",
            burden.lead_hours,
        )

    rows = []
    for news2_threshold in NEWS2_THRESHOLDS:
        alert_count = simulate_alerts(news2, policy, news2_threshold).sum()
        rows.append(build_row(f"NEWS2 ≥ {news2_threshold}", news2, news2_threshold))
        rows.append(build_row("Wardcast", wardcast, find_threshold_for_budget(wardcast, policy, alert_count)))
    budget_threshold = find_threshold_for_budget(wardcast, policy, wardcast.patient_days / PATIENT_DAYS_AN_ALERT)
    return [*rows, build_row("the shipped budget", wardcast, budget_threshold)]


def main(workspace: Workspace) -> None:
    """Print a table of subgroups, and a table of alerts."""
    stays_by_hospital = {hospital: load_stays(workspace, hospital) for hospital in "AB"}
    version = fit_on_stays(select_folds(stays_by_hospital["A"] + stays_by_hospital["B"], TRAINING_FOLDS)).version
    subgroup_rows = []
    alert_rows = []
    for hospital, stays in stays_by_hospital.items():
        hours = StayHours(select_folds(stays, TEST_FOLDS))
        scored = score_hours(version, hours)
        subgroup_rows += [(hospital, *row) for row in build_subgroup_rows(hours, scored)]
        alert_rows += [(hospital, *row) for row in build_alert_rows(version, hours, scored)]
    print(format_table(SUBGROUP_HEADINGS, subgroup_rows))
    print(format_table(ALERT_HEADINGS, alert_rows))


if __name__ == "__main__":
    main(Workspace.from_command_line())
