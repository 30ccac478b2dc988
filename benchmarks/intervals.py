"""Prints the width of `icu-sepsis`'s 90% credible intervals, beside a bootstrap over stays.

    python -m benchmarks.intervals --data FOLDER --work FOLDER

At each hospital it fits on folds 2 and 3, again on resamples of their stays, and compares on the hours of fold 4. The
bin edges (cuts) are held fixed. It also checks the shipped ICU models' intervals on every hour of fold 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from benchmarks.harness.markdown import format_table
from benchmarks.harness.stays import (
    AFTER_ALL_STAYS,
    TEST_FOLDS,
    LabelledStay,
    StayHours,
    fit_on_stays,
    load_stays,
    select_folds,
)
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Ints, States
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import find_slice_runs
from wardcast.log_odds import logit
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.records.times import ALWAYS, HOUR
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.shipped import load_model_source
from wardcast.versions.version import ModelVersion

RESAMPLES = 20
COMPARED_STAYS = 1000
LOW_RISK = 0.05


def extract_findings(version: ModelVersion, hours: StayHours) -> States:
    """Return each node's state, as hour x node."""
    groups = version.model.extractor.extract_in_groups(hours.runs)
    return np.concatenate([group.features.findings for group in groups])


def refit_on_resample(version: ModelVersion, hours: StayHours, findings: States, stay_copies: Ints) -> ModelVersion:
    """Return the version with its predictors fitted afresh, counting each stay as many times as it has copies."""
    weights = hours.repeat_by_stay(stay_copies).astype(np.float64)
    predictors = []
    for interval in version.model.intervals:
        labels = (hours.hours_to_onset <= interval.until / HOUR).astype(np.int8)
        # The checksums only divide the stays into folds for cross-fitting, so their numbers serve.
        lessons = replace(LessonBatch.from_labels(findings, labels, weights), patient_checksums=hours.stay_numbers)
        is_used = (weights > 0) & (hours.hours_to_onset > interval.after / HOUR)
        predictors.append(version.model.predictor_type(interval).fit(interval, lessons.select(is_used)))
    return version.with_networks(predictors)


def compare_widths(stays: Sequence[LabelledStay]) -> list[str]:
    """Return, for each horizon, the stated width over the bootstrap's, in log odds: its median and its 1st to 99th."""
    training = StayHours(select_folds(stays, (2, 3)))
    testing = StayHours(select_folds(stays, (4,))[:COMPARED_STAYS])
    version = fit_on_stays(training.stays).version
    training_findings = extract_findings(version, training)
    test_features = FeatureBatch.from_findings(extract_findings(version, testing))

    bounds = logit(predict_with_intervals(version.forecasts, test_features).bounds)  # hour x horizon x (low, high)
    stated_widths = bounds[..., 1] - bounds[..., 0]

    stay_count = len(training.stays)
    resamples = np.random.default_rng(0).multinomial(stay_count, np.full(stay_count, 1 / stay_count), RESAMPLES)
    resampled_log_odds = [
        logit(refit_on_resample(version, training, training_findings, stay_copies).predict_risks(test_features))
        for stay_copies in resamples
    ]
    bootstrap_widths = 2 * NormalDist().inv_cdf(0.95) * np.std(resampled_log_odds, axis=0, ddof=1)
    percentiles = np.percentile(stated_widths / bootstrap_widths, [50, 1, 99], axis=0)
    return [f"{median:.2f} ({low:.2f} to {high:.2f})" for median, low, high in percentiles.T]


def check_shipped_bounds(model_name: str, stays: Sequence[LabelledStay]) -> list[object]:
    """Return the count of hours with a risk, the highest bound on a low risk, and the hours in which a bound falls.

    A bound *falls* if it is lower at a later horizon than at an earlier one, which should never be.
    """
    version = load_model_source(model_name).first_version()
    layout = version.model.layout
    runs = []
    for stay in stays:
        model_facts = [fact for fact in stay.unpack_facts() if fact.variable in layout.variable_numbers]
        facts = facts_to_array(layout, model_facts)
        runs += find_slice_runs(layout, facts, find_episodes(layout, facts, AFTER_ALL_STAYS), ALWAYS, AFTER_ALL_STAYS)
    scored_runs = list(score_runs(version, runs))
    is_ok = np.concatenate([scored.statuses for scored in scored_runs]) == RiskStatusCode.OK
    risks = np.concatenate([scored.risks for scored in scored_runs])[is_ok]
    bounds = np.concatenate([scored.credible_bounds for scored in scored_runs])[is_ok].reshape(*risks.shape, 2)
    highest_bound = bounds[risks < LOW_RISK, 1].max()
    has_falling_bound = (np.diff(bounds, axis=1) < 0).any(axis=(1, 2))
    return [len(risks), f"{highest_bound:.0%}", int(has_falling_bound.sum())]


def main(workspace: Workspace) -> None:
    """Print a table of widths, and a table of checks."""
    stays_by_hospital = {hospital: load_stays(workspace, hospital) for hospital in "AB"}
    width_rows = [(hospital, *compare_widths(stays)) for hospital, stays in stays_by_hospital.items()]
    print(format_table(("hospital", "6 hours", "12 hours"), width_rows), end="\n\n")

    held_out = select_folds(stays_by_hospital["A"] + stays_by_hospital["B"], TEST_FOLDS)
    headings = ("model", "`ok` slices", f"highest bound on a risk below {LOW_RISK:.0%}", "slices where a bound falls")
    check_rows = [(name, *check_shipped_bounds(name, held_out)) for name in ("icu-sepsis", "icu-kidney")]
    print(format_table(headings, check_rows))


if __name__ == "__main__":
    main(Workspace.from_command_line())
