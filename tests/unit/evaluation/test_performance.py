"""Discrimination and calibration figures, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from wardcast.evaluation.performance import measure_performance
from wardcast.log_odds import expit, logit


def test_the_figures_match_scikit_learn_with_ties_and_censoring():
    random = np.random.default_rng(1)
    risks = expit(random.normal(-2, 1, 5000).round(1))
    labels = random.random(5000) < expit(0.7 * logit(risks))
    shares = np.where(labels, 1, random.uniform(0.2, 1, 5000))
    figures = measure_performance(risks, labels, shares)
    regression = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risks)[:, None], labels, sample_weight=shares)
    assert figures.auroc == pytest.approx(roc_auc_score(labels, risks, sample_weight=shares))
    assert figures.brier == pytest.approx(brier_score_loss(labels, risks, sample_weight=shares))
    assert figures.slope == pytest.approx(regression.coef_[0, 0], abs=1e-5)
    assert figures.observed_expected == pytest.approx(labels.sum() / (shares @ risks))


@pytest.mark.parametrize(
    ("risks", "labels"), [([], []), ([0.1, 0.2], [0, 0]), ([0.1, 0.9], [0, 1]), ([0.2, 0.2], [0, 1])]
)
def test_there_is_no_slope_where_the_data_cannot_give_one(risks, labels):
    assert measure_performance(risks, labels).slope is None
