"""Figures from running totals equal those from all the rows, and their intervals allow for repeated patients."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from wardcast.evaluation.running_performance import RunningPerformance
from wardcast.log_odds import expit, logit


def draw_patients(seed, count):
    random = np.random.default_rng(seed)
    risks = expit(random.normal(-2, 1, count))
    return risks, (random.random(count) < risks).astype(np.int64), random.integers(2**31, size=count)


def test_the_figures_equal_scikit_learns_whatever_the_batches():
    risks, labels, checksums = draw_patients(0, 5000)
    weights = np.random.default_rng(1).uniform(0.2, 1, len(risks))
    running = RunningPerformance()
    for rows in np.array_split(np.arange(len(risks)), 7):
        running.add(risks[rows], labels[rows], weights[rows], checksums[rows])
    figures = running.estimate()
    line = LogisticRegression(C=1e9).fit(logit(risks)[:, None], labels, weights)
    assert figures.auroc.value == pytest.approx(roc_auc_score(labels, risks, sample_weight=weights), abs=5e-4)
    assert figures.slope.value == pytest.approx(line.coef_[0, 0], abs=2e-3)
    assert figures.brier.value == pytest.approx(brier_score_loss(labels, risks, sample_weight=weights))
    assert figures.observed_expected.value == pytest.approx(weights @ labels / (weights @ risks))


def test_the_intervals_cover_the_truth_though_each_patient_comes_ten_times():
    risks, labels, _ = draw_patients(0, 200_000)
    truth = [roc_auc_score(labels, risks), 1.0, 1.0, np.mean(risks * (1 - risks))]
    is_covered = []
    for seed in range(1, 61):
        risks, labels, checksums = (column.repeat(10) for column in draw_patients(seed, 400))
        running = RunningPerformance()
        running.add(risks, labels, np.ones(len(risks)), checksums)
        figures = zip(running.estimate(), truth, strict=True)
        is_covered.append([estimate.low <= value <= estimate.high for estimate, value in figures])
    assert np.mean(is_covered, axis=0).min() >= 0.88
    assert np.mean(is_covered) <= 0.985


def test_one_class_gives_no_figures():
    running = RunningPerformance()
    running.add(np.full(50, 0.1), np.zeros(50, np.int64), np.ones(50), np.arange(50))
    assert list(running.estimate()) == [None] * 4
