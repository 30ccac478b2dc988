"""Each read-out's risks in a running pipeline, against sums worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.feeds import fhir
from tests.support.feeds.fhir import ILL, admitted, measured, patient, stay
from tests.support.feeds.worlds import episode_events
from tests.support.oracles.findings_and_labels import Case
from tests.support.pipeline import edited, source
from tests.support.weights import with_weights
from wardcast.features.batches import FeatureBatch
from wardcast.predictors.regression.gaussian_weights import GaussianWeights

YEAR = 8766


def test_a_static_exact_risk_is_bayes_rule_with_unknown_findings_summed_out(pipeline):
    run = pipeline("triage")
    run.send([patient(), stay()], 1)
    assert run.probabilities() == pytest.approx([0.2, 1 - 0.8**2])
    run.send([measured("heart_rate", 120, 2)])
    hazard = 0.2 * 0.7 / (0.2 * 0.7 + 0.8 * 0.2)
    assert run.probabilities() == pytest.approx([hazard, 1 - (1 - hazard) ** 2])
    run.tick(8)
    assert "outlasted" in run.risk().reason


def test_a_survival_forecast_advances_the_year_and_averages_survival_over_an_unknown_covariate(pipeline):
    low = 0.95**2 * 0.98**3
    high = 0.7**2 * 0.9**3
    run = pipeline("survival", frozen=True)
    run.send([patient(), *episode_events("survival", Case("p", 0, None, None, None, []))], 24)
    assert run.probabilities() == pytest.approx([(0.05 + 0.3) / 2, 1 - (low + high) / 2])
    run.send([measured("lactate", 3, 48)])
    assert run.probabilities() == pytest.approx([0.3, 1 - high])
    run.tick(2.5 * YEAR)
    assert run.probabilities() == pytest.approx([0.1, 1 - 0.9**5])


def test_a_model_with_neither_a_prior_nor_an_onset_shows_no_number(pipeline):
    run = pipeline(edited("triage", ("  sepsis: {strength: 20, rows: {younger: [95, 5], older: [80, 20]}}\n", "")))
    run.send([patient(), stay()], 1)
    assert (run.risk().status, run.probabilities()) == ("insufficient", [None, None])


def test_each_of_several_outcomes_ends_by_itself(pipeline):
    run = pipeline(
        edited(
            "triage",
            ("variables:\n", "variables:\n  died: {resource: Condition, codes: death}\n"),
            ("outcomes:\n", "outcomes:\n  death: {variable: died, horizons: 8h, label_lag: 0h}\n"),
            ("arcs:\n", "arcs:\n  - {from: pulse, to: death}\n"),
            ("priors:\n", "priors:\n  death: {rows: [9, 1]}\n"),
        )
    )
    run.send([patient(), stay(), fhir.sepsis(1)], 2)
    assert (run.risk().status, run.probabilities()) == ("ok", [pytest.approx(0.1), None, None])


def test_with_weights_of_one_and_no_order_or_interaction_the_weighted_readout_is_the_networks_posterior(pipeline):
    run = pipeline()
    run.send(admitted(2, values=ILL), 2.5)
    findings = np.frombuffer(run.findings()["p", fhir.at(2)], np.int8)[None]
    version = run.updater.version
    interval = run.model.intervals[0]
    network = version.learned["sepsis:6h"].posterior
    ones = np.ones(len(version.predictors[0].weight_vector))
    ones[0] = np.log(network.table("sepsis")[1] / network.table("sepsis")[0])
    predictor = with_weights(version.predictors[0], ones)
    parameters = predictor.parameters
    order = parameters.order
    no_order = replace(order, signs=0 * order.signs, least_effects=0 * order.least_effects)
    predictor = replace(predictor, parameters=replace(parameters, order=no_order, tables=parameters.tables.scale(0)))
    [hazard] = predictor.predict_hazards(FeatureBatch.from_findings(findings))
    assert hazard == pytest.approx(network.joint(["sepsis"], interval.to_cases(findings)[0])[1], rel=1e-9)


def test_a_state_that_was_never_seen_is_no_alarm():
    version = source("icu-sepsis").fitted.version
    counts = version.learned["sepsis:6h"].total_counts
    network = version.learned["sepsis:6h"].posterior
    assert not counts.table("age")[..., -1].any()
    ratios = network.table("age")[1, :, -1] / network.table("age")[0, :, -1]
    assert ratios == pytest.approx(1, abs=0.1)


def test_online_steps_reach_the_batch_fit_and_drift_adds_to_the_intercepts_variance():
    random = np.random.default_rng(0)
    terms = np.column_stack([np.ones(40_000), random.normal(size=(40_000, 2))])
    labels = (random.random(40_000) < 1 / (1 + np.exp(-terms @ [-2, 0.8, -0.3]))).astype(np.int8)
    online = prior = GaussianWeights(np.array([-2.0, 0.2, 0.2]), np.eye(3) * 5)
    batch = prior.fit(terms, labels, np.ones(40_000))
    for rows in np.split(np.arange(40_000), 80):
        online = online.update(terms[rows], labels[rows], np.ones(500))
    assert batch.mean == pytest.approx([-2, 0.8, -0.3], abs=0.05)
    assert online.mean == pytest.approx(batch.mean, abs=0.01)
    wanted = np.linalg.inv(0.3 * batch.precision) + np.diag([0.01, 0, 0])
    assert np.linalg.inv(batch.forget(0.3, 0.01).precision) == pytest.approx(wanted)


def test_earlier_diagnoses_and_time_in_hospital_become_findings(pipeline):
    variables = (
        "  diabetes: {resource: Condition, codes: dm}\n  ward: {resource: Encounter, element: class, codes: IMP}\n"
    )
    nodes = "  diabetic: {has: diabetes}\n  waited: {hours_before: ward, cuts: [29, 30]}\n"
    run = pipeline(edited("triage", ("episode:", f"{variables}episode:"), ("nodes:\n", f"nodes:\n{nodes}")))
    wards = [
        fhir.without(stay(start=start, end=end, id=f"w{start}"), "type") for start, end in [(-90, -50), (-30, None)]
    ]
    diabetes = fhir.sepsis(-5 * YEAR, id="dm", code={"coding": [{"code": "dm"}]})
    run.send([patient(), stay(), *wards, diabetes, patient("q"), stay("q")], 1)
    assert [run.state(node, 0) for node in ("diabetic", "waited")] == ["yes", "29..30"]
    assert [run.state(node, 0, "q") for node in ("diabetic", "waited")] == ["no", "missing"]
