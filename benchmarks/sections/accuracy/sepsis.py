"""`icu-sepsis` beside two boosting peers, fitted on folds 2 to 4 of the PhysioNet hospitals and tested on fold 1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier

from benchmarks.harness.accuracy import ACCURACY_HEADINGS, fit_lightgbm, measure_accuracy, predict_lightgbm
from benchmarks.harness.markdown import format_table
from benchmarks.harness.stays import (
    SEPSIS_MODEL,
    TEST_FOLDS,
    TRAINING_FOLDS,
    LabelledStay,
    StayHours,
    fit_on_stays,
    load_stays,
    select_folds,
)
from benchmarks.harness.workspace import Workspace
from wardcast.arrays import Floats, Mask
from wardcast.records.times import NEVER
from wardcast.spec.loading import parse_spec
from wardcast.versions.version import ModelVersion

SIDES = ("Wardcast", "LightGBM", "EBM")
_EBM_BAGS = 4
_EBM_NEGATIVE_SHARE = 0.1
_JACKKNIFE_GROUPS = 20
_ELAPSED_TIME_CUTS = "band: {elapsed: slices, cuts: [3, 6, 12, 24, 36"
"""The part of the shipped model file that divides a stay by the hours since admission."""
_FALSE_ALARM_COST = 0.05

RisksByHospitalAndSide = dict[tuple[str, str], Floats]


def compute_alarm_gains(hours_to_onset: Floats) -> Floats:
    """Return what an alarm in each hour adds to the challenge's utility (Reyna et al. 2020), against silence.

    An alarm earns most six hours before the onset, and nothing 12 hours before it or 3 after. From six hours before,
    silence is also penalised. The challenge's onset is half an hour after the time on the event.
    """
    hours_since_onset = -hours_to_onset - 0.5
    reward = np.minimum((hours_since_onset + 12) / 6, (3 - hours_since_onset) / 9)
    penalty_avoided = 2 * np.maximum(hours_since_onset + 6, 0) / 9
    gains: Floats = np.where(hours_since_onset > 3, 0, np.maximum(reward, -_FALSE_ALARM_COST) + penalty_avoided)
    return gains


def compute_utility(is_alarmed: Mask, hours_to_onset: Floats) -> float:
    """Return the challenge's score for some alarms. Silence scores 0, and the best possible alarms 1."""
    gains = compute_alarm_gains(hours_to_onset)
    return float(gains[is_alarmed].sum() / gains.clip(0).sum())


def find_break_even_risk() -> float:
    """Return the 6-hour risk at which an alarm pays, if an onset's whole reward is spread over its six hours."""
    hourly_reward = compute_alarm_gains(np.arange(-3.5, 12)).sum() / 6
    return float(_FALSE_ALARM_COST / (_FALSE_ALARM_COST + hourly_reward))


def _predict_both_sides(
    version: ModelVersion, training: StayHours, tests: Mapping[str, StayHours]
) -> RisksByHospitalAndSide:
    """Fit LightGBM on the version's inputs, and return each side's 6-hour risks at each hospital."""
    booster = fit_lightgbm(training.compute_peer_inputs(version), training.labels)
    risks = {}
    for hospital, hours in tests.items():
        risks[hospital, "Wardcast"] = hours.predict_risks(version)[:, 0]
        risks[hospital, "LightGBM"] = predict_lightgbm(booster, hours.compute_peer_inputs(version))
    return risks


def _predict_by_ebm(
    version: ModelVersion, training: StayHours, tests: Mapping[str, StayHours]
) -> RisksByHospitalAndSide:
    """Fit an explainable boosting machine on the version's inputs, and return its 6-hour risks at each hospital.

    Each bag stops early on stays of its own. Its default, of held-out rows, would leak a stay's near-copies. It is
    given every onset and a weighted sample of the other hours, as Wardcast's search is.
    """
    random = np.random.default_rng(0)
    rows = np.flatnonzero(training.labels | (random.random(len(training.labels)) < _EBM_NEGATIVE_SHARE))
    labels = training.labels[rows]
    is_validation = training.stay_numbers[rows, None] % 7 == np.arange(_EBM_BAGS)
    machine = ExplainableBoostingClassifier(outer_bags=_EBM_BAGS, n_jobs=1, random_state=0)
    machine.fit(
        training.compute_peer_inputs(version)[rows],
        labels,
        sample_weight=np.where(labels, 1, 1 / _EBM_NEGATIVE_SHARE),
        bags=np.where(is_validation, -1, 1).astype(np.int8),
    )
    return {
        (hospital, "EBM"): machine.predict_proba(hours.compute_peer_inputs(version))[:, 1]
        for hospital, hours in tests.items()
    }


def _estimate_auroc_gap_error(tests: Mapping[str, StayHours], risks: RisksByHospitalAndSide, peer: str) -> float:
    """Return the standard error of the gap in mean AUROC, by a jackknife over groups of stays."""
    gaps = np.zeros(_JACKKNIFE_GROUPS)
    for hospital, hours in tests.items():
        for left_out in range(_JACKKNIFE_GROUPS):
            is_kept = hours.is_judged & (hours.stay_numbers % _JACKKNIFE_GROUPS != left_out)
            wardcast = measure_accuracy(risks[hospital, "Wardcast"], hours.labels, is_kept)
            other = measure_accuracy(risks[hospital, peer], hours.labels, is_kept)
            gaps[left_out] += (wardcast.auroc - other.auroc) / len(tests)
    return float(gaps.std() * np.sqrt(_JACKKNIFE_GROUPS - 1))


def compare_first_hours(training: Sequence[LabelledStay], held_out: Mapping[str, Sequence[LabelledStay]]) -> str:
    """Return the tables for the model file as it is shipped, over the first 48 hours of each stay."""
    tests = {hospital: StayHours(stays) for hospital, stays in held_out.items()}
    version = fit_on_stays(training).version
    training_hours = StayHours(training)
    risks = _predict_both_sides(version, training_hours, tests) | _predict_by_ebm(version, training_hours, tests)
    accuracy = {
        (hospital, side): measure_accuracy(side_risks, tests[hospital].labels, tests[hospital].is_judged)
        for (hospital, side), side_risks in risks.items()
    }
    hospital_rows = [(hospital, side, *figures.format_cells()) for (hospital, side), figures in accuracy.items()]
    hospital_rows.sort(key=lambda row: row[0])

    aurocs = []
    slope_errors = []
    ratio_errors = []
    for side in SIDES:
        by_hospital = [accuracy[hospital, side] for hospital in tests]
        aurocs.append(np.mean([figures.auroc for figures in by_hospital]))
        slope_errors.append(np.mean([abs(figures.slope - 1) for figures in by_hospital]))
        ratio_errors.append(np.mean([abs(figures.observed_expected - 1) for figures in by_hospital]))
    means = {"AUROC": aurocs, "the slope's distance from 1": slope_errors, "that of observed/expected": ratio_errors}
    mean_rows = [(name, *(f"{mean:.3f}" for mean in by_side)) for name, by_side in means.items()]

    gaps = [
        f"Wardcast's AUROC less {peer}'s is {aurocs[0] - auroc:+.4f}, "
        f"with a standard error of {_estimate_auroc_gap_error(tests, risks, peer):.4f}."
        for peer, auroc in zip(SIDES[1:], aurocs[1:], strict=True)
    ]
    return "\n\n".join(
        [
            format_table(("hospital", "", *ACCURACY_HEADINGS), hospital_rows),
            format_table(("mean of the two hospitals", *SIDES), mean_rows),
            "\n".join(gaps),
        ]
    )


def compare_all_hours(training: Sequence[LabelledStay], held_out: Mapping[str, Sequence[LabelledStay]]) -> str:
    """Return the table that compares with published work: whole stays, under a variant that tells late hours apart."""
    assert _ELAPSED_TIME_CUTS in SEPSIS_MODEL.text
    text = SEPSIS_MODEL.text.replace(_ELAPSED_TIME_CUTS, f"{_ELAPSED_TIME_CUTS}, 48, 60, 96")
    variant = replace(SEPSIS_MODEL, text=text, spec=parse_spec(text, "variant"))
    version = fit_on_stays(training, variant, first=NEVER).version
    tests = {hospital: StayHours(stays, last_hour=inf, after_onset=True) for hospital, stays in held_out.items()}

    rows = []
    for (hospital, side), risks in _predict_both_sides(version, StayHours(training, last_hour=inf), tests).items():
        hours = tests[hospital]
        before_onset = measure_accuracy(risks, hours.labels, hours.is_judged & (hours.hours_to_onset > 0))
        every_row = measure_accuracy(risks, hours.labels, hours.is_judged)
        is_alarmed = risks[hours.is_judged] > find_break_even_risk()
        utility = compute_utility(is_alarmed, hours.hours_to_onset[hours.is_judged])
        rows.append((hospital, side, f"{before_onset.auroc:.3f}", f"{every_row.auroc:.3f}", f"{utility:.3f}"))
    return format_table(("all hours, not shipped", "", "AUROC before onset", "AUROC, every row", "utility"), rows)


def measure(workspace: Workspace) -> str:
    """Return both comparisons."""
    stays_by_hospital = {hospital: load_stays(workspace, hospital) for hospital in "AB"}
    training = select_folds(stays_by_hospital["A"] + stays_by_hospital["B"], TRAINING_FOLDS)
    held_out = {hospital: select_folds(stays, TEST_FOLDS) for hospital, stays in stays_by_hospital.items()}
    return f"{compare_first_hours(training, held_out)}\n\n{compare_all_hours(training, held_out)}"
