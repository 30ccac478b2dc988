"""Survival figures, the Cox baseline and net benefit, against scikit-survival and sums by hand."""

import numpy as np
import pytest
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from wardcast.evaluation.cox import CoxModel
from wardcast.evaluation.survival import EVENT, FollowUp, net_benefits
from wardcast.studies.metrics import bootstrap_metrics


def cohort(decimals):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(600, 3))
    event = random.exponential(8 * np.exp(-inputs @ [0.8, -0.4, 0]))
    lost = random.uniform(0, 15, 600)
    follow_up = FollowUp(np.minimum(event, lost).round(decimals) + 0.013, (event <= lost).astype(np.int64))
    return inputs, follow_up, Surv.from_arrays(follow_up.endings == EVENT, follow_up.times)


@pytest.mark.parametrize(("decimals", "tolerance"), [(9, 1e-9), (1, 2e-3)])
def test_the_figures_agree_with_scikit_survival(decimals, tolerance):
    inputs, follow_up, sksurv_outcomes = cohort(decimals)
    risks = (1 / (1 + np.exp(-inputs[:, 0]))).round(2)
    measured, _ = bootstrap_metrics(risks, follow_up, 5, np.arange(600), 50)
    assert measured.auc.value == pytest.approx(
        metrics.cumulative_dynamic_auc(sksurv_outcomes, sksurv_outcomes, risks, 5)[0][0], abs=tolerance
    )
    assert measured.brier.value == pytest.approx(
        metrics.brier_score(sksurv_outcomes, sksurv_outcomes, 1 - risks, 5)[1][0], abs=tolerance
    )
    assert follow_up.concordance(risks) == pytest.approx(
        metrics.concordance_index_censored(sksurv_outcomes["event"], sksurv_outcomes["time"], risks)[0]
    )
    assert measured.auc.low < measured.auc.value < measured.auc.high < measured.auc.low + 0.15


def test_the_cox_model_agrees_with_scikit_survival():
    inputs, follow_up, sksurv_outcomes = cohort(1)
    cox_model = CoxModel.fit(inputs, follow_up)
    peer = CoxPHSurvivalAnalysis(alpha=1.0).fit(inputs, sksurv_outcomes)
    assert cox_model.coefficients == pytest.approx(peer.coef_, abs=1e-6)
    assert cox_model.predict_risks(inputs[:5], 5) == pytest.approx(
        [1 - curve(5) for curve in peer.predict_survival_function(inputs[:5])], abs=1e-6
    )


def test_the_observed_share_under_competing_events_is_aalen_and_johansens():
    times = cohort(9)[1].times
    endings = np.random.default_rng(1).integers(3, size=600)
    labels, weights = FollowUp(times, endings).labels_and_weights_at(5)
    moments, incidence = cumulative_incidence_competing_risks(endings, times)
    assert labels @ weights / 600 == pytest.approx(incidence[1, moments.searchsorted(5) - 1])


def test_net_benefit_charges_false_positives_at_the_thresholds_odds():
    benefits = net_benefits(np.array([0.9, 0.3, 0.3, 0.1]), np.array([1.0, 1, 0, 0]), np.ones(4), np.array([0.2, 0.5]))
    assert benefits == pytest.approx([(2 - 0.25) / 4, 1 / 4])


def test_a_horizon_that_nobody_reached_has_no_figures():
    measured, _ = bootstrap_metrics(np.linspace(0.1, 0.9, 600), cohort(9)[1], 50, np.arange(600), 20)
    assert (measured.auc, measured.observed_expected, measured.calibration) == (None, None, [])
