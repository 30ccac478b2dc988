"""The check of a fit raises an alarm for useless or miscalibrated risks, and not for noise."""

from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wardcast.evaluation.fit_check import FitVerdict, check_held_out_risks
from wardcast.log_odds import expit

RUNS = 100


def simulate(seed, patient_count, *, signal=1.0, slope=1.0, shift=0.0, copies=1):
    """Return a check of risks whose true log odds are `signal` x a normal score. Each patient has `copies` rows."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=patient_count)
    labels = (random.random(patient_count) < expit(-1.2 + signal * scores)).astype(float)
    patients = np.repeat(np.arange(patient_count), copies)
    risks = expit(-1.2 + shift + scores / slope)[patients]
    return check_held_out_risks(risks, labels[patients], np.ones(len(patients)), patients, np.zeros(len(patients), int))


def count_verdicts(patient_count, **settings):
    return Counter(simulate(seed, patient_count, **settings).verdict for seed in range(RUNS))


@pytest.mark.parametrize(("patient_count", "copies"), [(60, 1), (60, 30), (200, 1), (200, 10)])
def test_noise_in_a_small_cohort_raises_no_alarm(patient_count, copies):
    verdicts = count_verdicts(patient_count, copies=copies)
    assert verdicts[FitVerdict.NO_BETTER_THAN_CHANCE] + verdicts[FitVerdict.BADLY_CALIBRATED] <= 4


@pytest.mark.parametrize("copies", [1, 10])
def test_useless_risks_raise_an_alarm(copies):
    assert count_verdicts(300, signal=0, copies=copies)[FitVerdict.NO_BETTER_THAN_CHANCE] >= 92


def test_useless_risks_in_a_small_cohort_do_not_pass():
    assert count_verdicts(60, signal=0)[FitVerdict.OK] <= 5


@pytest.mark.parametrize("fault", [{"slope": 0.5}, {"slope": 2.2}, {"shift": 0.8}, {"shift": -0.8}])
def test_miscalibrated_risks_raise_an_alarm(fault):
    assert count_verdicts(800, **fault)[FitVerdict.BADLY_CALIBRATED] >= 95


def test_the_intervals_cover_the_truth_however_many_rows_a_patient_has():
    checks = [simulate(seed, 300, copies=5) for seed in range(RUNS)]
    true_auroc = simulate(RUNS, 200_000).auroc.value
    assert sum(check.auroc.low < true_auroc < check.auroc.high for check in checks) >= 97  # it is widened
    assert max(check.auroc.high - check.auroc.low for check in checks) < 0.22
    assert 89 <= sum(check.slope.low < 1 < check.slope.high for check in checks) <= 99
    assert 89 <= sum(check.observed_expected.low < 1 < check.observed_expected.high for check in checks) <= 99


def test_the_auroc_is_weighted_and_counts_ties_as_half():
    random = np.random.default_rng(0)
    risks = random.choice([0.1, 0.2, 0.4], 200)
    labels = (random.random(200) < risks).astype(float)
    weights = random.random(200)
    check = check_held_out_risks(risks, labels, weights, np.arange(200), np.zeros(200, int))
    assert check.auroc.value == pytest.approx(roc_auc_score(labels, risks, sample_weight=weights))


def test_knowing_only_how_the_hazard_changes_with_time_is_no_better_than_chance():
    steps = np.tile([0, 1], 500)
    risks = np.where(steps == 0, 0.05, 0.5)
    labels = (np.random.default_rng(0).random(1000) < risks).astype(float)
    check = check_held_out_risks(risks, labels, np.ones(1000), np.arange(1000) // 2, steps)
    assert (check.auroc.value, check.verdict) == (pytest.approx(0.5), FitVerdict.NO_BETTER_THAN_CHANCE)


def test_many_rows_of_few_patients_are_not_judged():
    check = simulate(0, 15, copies=100)
    assert (check.auroc, check.verdict) == (None, FitVerdict.TOO_FEW_PATIENTS)
