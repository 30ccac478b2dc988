"""Intervals hold their risk, keep their order across horizons, and widen for what is unknown."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.feeds import fhir
from tests.support.pipeline import edited, source
from wardcast import shipped
from wardcast.arrays import UNOBSERVED
from wardcast.bayes.sampling import sample
from wardcast.features.batches import FeatureBatch
from wardcast.log_odds import logit
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import predict_horizons


def random_features(model, count, unknown_share=0.0):
    """Any states at all, most of them in combinations that the fit never saw."""
    random = np.random.default_rng(0)
    sizes = [len(states) for states in model.discretiser.states.values()]
    findings = random.integers(sizes, size=(count, len(sizes))).astype(np.int8)
    is_measured = [not node.elapsed for node in model.spec.nodes.values()]
    findings[(random.random(findings.shape) < unknown_share) & is_measured] = UNOBSERVED
    return FeatureBatch.from_findings(findings)


@pytest.mark.parametrize("name", [*shipped.list_model_names(), "triage", "therapy"])
@pytest.mark.parametrize("unknown_share", [0.0, 0.3])
def test_an_interval_holds_its_risk_and_no_bound_falls_as_the_horizon_grows(name, unknown_share):
    version = source(name).first_version()
    _, risks, intervals = predict_with_intervals(version.forecasts, random_features(version.model, 60, unknown_share))
    assert (intervals[..., 0] <= risks + 1e-12).all()
    assert (risks <= intervals[..., 1] + 1e-12).all()
    assert (np.diff(intervals, axis=1) >= 0).all()


@pytest.mark.parametrize("name", ["icu-sepsis", "icu-kidney"])
def test_one_state_that_the_fit_never_saw_leaves_the_interval_usable(pipeline, name):
    run = pipeline(name)
    creatinine = fhir.measured("lactate", 1.0, 1, unit="mg/dL") | {"code": fhir.coded("2160-0")}
    run.send([*fhir.admitted(3), creatinine], now=3)
    usual = np.frombuffer(run.risk_service.find_risk("p").inputs.findings, np.int8)
    rows = []
    for node, states in enumerate(run.model.discretiser.states.values()):
        rows += [np.where(np.arange(len(usual)) == node, state, usual) for state in range(len(states))]
    features = FeatureBatch.from_findings(np.array(rows, np.int8))
    _, risks, intervals = predict_with_intervals(run.updater.version.forecasts, features)
    assert (risks < 0.05).any()
    assert intervals[risks < 0.05, 1].max() < 0.5


@pytest.mark.parametrize("name", shipped.list_model_names())
def test_unknown_inputs_widen_the_interval(name):
    version = source(name).first_version()
    forecast = version.forecasts[0]
    model = version.model
    findings = np.zeros((40, len(model.spec.nodes)), np.int8)
    findings[:, forecast.interval.finding_columns[1:]] = sample(forecast.predictor.network, len(findings))[:, 1:]
    gaps = random_features(model, len(findings), unknown_share=0.5)
    known = replace(gaps, findings=findings)
    unknown = replace(gaps, findings=np.where(gaps.findings == UNOBSERVED, gaps.findings, findings))
    widths = [
        np.diff(logit(predict_with_intervals(version.forecasts, features)[2])).mean() for features in (known, unknown)
    ]
    gives_only_a_rate = all(forecast.predictor.list_cautions(known))
    assert widths[1] == pytest.approx(widths[0]) if gives_only_a_rate else widths[1] > widths[0]


@pytest.mark.parametrize(("name", "node"), [("triage", "pulse"), ("therapy", "stage")])
def test_an_unknown_inputs_variance_is_that_of_the_risks_that_its_states_would_give(name, node):
    version = source(name).first_version()
    forecast = version.forecasts[0]
    column = list(version.model.spec.nodes).index(node)
    count = len(version.model.discretiser.states[node])
    findings = np.zeros((count + 1, len(version.model.spec.nodes)), np.int8)
    findings[:, column] = [UNOBSERVED, *range(count)]
    features = FeatureBatch.from_findings(findings)
    risks = predict_horizons([forecast], features)
    variances = forecast.predict_with_variances(features).input_variances
    shares = forecast.predictor.network.joint([node], forecast.interval.to_cases(findings)[0])
    assert variances[0] == pytest.approx(shares @ (risks[1:] - risks[0]) ** 2)
    assert variances[0].all()
    assert not variances[1:].any()


def test_a_model_that_states_no_requirement_needs_a_recent_measurement(pipeline):
    run = pipeline(edited("pulse", ("requires: [{any_of: heart_rate, within: 4h}]\n", "")))
    run.send([fhir.patient(), fhir.stay()], now=1)
    assert (run.risk().status, run.risk().reason) == ("insufficient", "Required inputs are absent: heart_rate.")
    run.send([fhir.measured("heart_rate", 80, 2)], now=25)
    assert run.risk().status == "ok"
    run.tick(27)
    assert run.risk().status == "stale"


def test_a_fitted_model_that_states_no_requirement_gives_no_risk_for_a_bare_start(pipeline):
    unstated = ("  sepsis: {strength: 20, rows: {younger: [95, 5], older: [80, 20]}}\n", "")
    run = pipeline(edited("triage", unstated))
    run.send([fhir.patient(), fhir.stay()], now=1)
    assert run.risk().reason == "Required inputs are absent: heart_rate or lactate."
