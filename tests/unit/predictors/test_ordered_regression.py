"""What could undo an order in the regression read-out alone: changing effects, seen rows, and inferred covariates."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from tests.support.oracles.networks import posterior
from wardcast.arrays import UNOBSERVED
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.log_odds import logit
from wardcast.model.constraints import allowed_arcs
from wardcast.predictors.logistic_hazard import predictor as logistic_hazard
from wardcast.predictors.recent_risks import reuse_risks
from wardcast.versions.model import Model

MODEL_FILE = """
name: tumour
step: 1y
variables:
  cancer: {resource: Condition, codes: cancer}
  relapse: {resource: Condition, codes: relapse}
  size: {codes: size, unit: mm, range: [0, 300], worse: high}
  nodes: {codes: nodes, unit: "1", range: [0, 100], worse: high}
  stage: {codes: stage, categories: {I: I, II: II, III: III}, worse: high}
episode: {starts: cancer, end: censors}
nodes:
  year: {elapsed: slices, cuts: [0, 1]}
  size: {last: size, cuts: [20, 50], missing: unknown}
  nodes: {last: nodes, cuts: [0, 3], missing: unknown}
  stage: {last: stage, missing: unknown}
outcomes:
  relapsed: {variable: relapse, horizons: 3y, label_lag: 0h}
arcs:
  - {from: year, to: relapsed}
  - {from: size, to: [relapsed, stage]}
  - {from: nodes, to: [relapsed, stage]}
  - {from: stage, to: relapsed}
priors:
  relapsed: {regression: {changes_at: [2, 1]}}
"""
YEAR, SIZE, NODES, STAGE = range(4)
NO_ORDER = ", worse: high", ""
ROUNDING = 1e-12


def compile_model(*edits):
    text = MODEL_FILE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return Model(text, "model.yaml")


def draw_findings(count=20_000):
    """Return findings in which the stage is mostly the higher of the size and the nodes."""
    random = np.random.default_rng(0)
    findings = random.integers(3, size=(count, 4)).astype(np.int8)
    is_typical = random.random(count) < 0.9
    findings[is_typical, STAGE] = findings[is_typical][:, [SIZE, NODES]].max(axis=1)
    return findings


def fit(findings, hazards, *edits):
    model = compile_model(*edits)
    labels = (np.random.default_rng(1).random(len(findings)) < hazards).astype(np.int8)
    [interval] = model.intervals
    return model.predictor_type(interval).fit(interval, LessonBatch.from_labels(findings, labels, np.ones(len(labels))))


def fit_on_nodes_alone(*edits):
    findings = draw_findings()
    return fit(findings, 0.05 + 0.2 * findings[:, NODES], *edits)


def predict_by_size(predictor, nodes, stage):
    """Return the risks from the start, as size x year."""
    findings = np.array([[0, size, nodes, stage] for size in range(3)], np.int8)
    return predictor.predict(FeatureBatch.from_findings(findings), 3)


def test_an_effect_may_fade_with_time_but_not_reverse_or_fall_below_its_least():
    findings = draw_findings()
    hazards = np.where(findings[:, YEAR] == 0, 0.1 + 0.2 * findings[:, SIZE], 0.5 - 0.2 * findings[:, SIZE])
    predictor = fit(findings, hazards, ("range: [0, 300]", "range: [0, 300], least_effects: {50: 1.25}"))
    rows = np.array([[year, size, 0, 0] for year, size in product(range(3), range(3))], np.int8)
    odds_ratios = np.exp(np.diff(logit(predictor.predict_hazards(FeatureBatch.from_findings(rows))).reshape(3, 3)))
    assert (odds_ratios[0] > 1.8).all()
    assert odds_ratios[1:] == pytest.approx(np.array([[1, 1.25], [1, 1.25]]))


def test_the_weights_are_the_most_probable_ones_that_keep_the_order():
    findings = draw_findings(500)
    predictor = fit(findings, 0.4 - 0.1 * findings[:, SIZE] + 0.1 * findings[:, NODES])
    regression = predictor.regression
    rows = predictor.rows
    labels = rows.states[:, -1]
    terms = regression.coding.encode(rows.states[:, 1:-1])
    prior_mean = np.zeros(len(regression.weights.mean))
    prior_mean[0] = logit((rows.weights @ labels + 0.5) / 501)

    def compute_log_odds(weights, terms):
        return replace(regression, weights=replace(regression.weights, mean=weights)).log_odds(terms, np.arange(3))

    def loss(weights):
        log_odds = compute_log_odds(weights, terms)[np.arange(len(labels)), rows.states[:, YEAR]]
        penalty = (weights - prior_mean) @ regression.coding.prior_precision @ (weights - prior_mean) / 2
        return rows.weights @ (np.logaddexp(0, log_odds) - labels * log_odds) + penalty

    def compute_effects(weights):
        """Return each term's effect in each year."""
        return (compute_log_odds(weights, np.eye(6)) - compute_log_odds(weights, np.zeros((1, 6)))).ravel()

    effects_by_weight = np.column_stack([compute_effects(unit) for unit in np.eye(len(prior_mean))])
    best = minimize(loss, prior_mean, method="SLSQP", constraints=LinearConstraint(effects_by_weight, 0), tol=1e-10)
    assert regression.weights.mean == pytest.approx(best.x, abs=1e-3)


def test_a_row_with_many_cases_cannot_fall_below_a_better_neighbour():
    findings = draw_findings()
    is_spared = (findings[:, 1:] == [2, 2, 2]).all(axis=1)
    hazards = np.where(is_spared, 0, 0.3)
    assert np.diff(predict_by_size(fit(findings, hazards, NO_ORDER), 2, 2), axis=0).min() < -0.05
    assert np.diff(predict_by_size(fit(findings, hazards), 2, 2), axis=0).min() >= -ROUNDING


def test_a_larger_tumour_cannot_lower_the_risk_by_explaining_the_stage_away():
    assert np.diff(predict_by_size(fit_on_nodes_alone(NO_ORDER), UNOBSERVED, 2), axis=0).min() < -0.05
    assert np.diff(predict_by_size(fit_on_nodes_alone(), UNOBSERVED, 2), axis=0).min() >= -ROUNDING


@pytest.mark.parametrize("limit", [20_000, 8, 2], ids=["summed", "drawn", "hardly drawn"])
def test_the_order_holds_whatever_is_unobserved(monkeypatch, limit):
    monkeypatch.setattr(logistic_hazard, "_MAX_COMPLETIONS", limit)
    predictor = fit_on_nodes_alone()
    findings = np.array([[0, *states] for states in product([0, 1, 2, UNOBSERVED], repeat=3)], np.int8)
    features = FeatureBatch.from_findings(findings)
    risks = predictor.predict(features, 3)
    for axis in range(3):
        assert np.diff(risks.reshape(4, 4, 4, 3).take([0, 1, 2], axis), axis=axis).min() >= -ROUNDING
    assert np.diff(risks).min() > 0
    assert np.array_equal(predictor.predict_with_variances(features, [2])[0], risks)
    assert predictor.predict_hazards(features) == pytest.approx(risks[:, 0])


def test_where_worse_findings_suggest_worse_covariates_the_average_is_the_networks_own():
    predictor = fit_on_nodes_alone(("size, to: [relapsed, stage]", "size, to: relapsed"))
    shares = posterior(predictor.network, ["nodes"], {"stage": "II"})
    risks_by_nodes = np.array([predict_by_size(predictor, nodes, 1) for nodes in range(3)])
    assert predict_by_size(predictor, UNOBSERVED, 1) == pytest.approx(np.tensordot(shares, risks_by_nodes, 1))


def test_a_node_that_bears_on_the_risk_only_through_inference_keeps_its_order():
    findings = draw_findings()
    findings[:, STAGE] = 2 - findings[:, STAGE]
    predictor = fit(findings, 0.05 + 0.2 * findings[:, NODES], ("  - {from: stage, to: relapsed}\n", ""))
    risks = np.array([predict_by_size(predictor, UNOBSERVED, stage) for stage in range(3)])
    assert np.diff(risks, axis=0).min() >= -ROUNDING


def test_relearning_may_keep_a_stated_arc_out_of_an_ordered_node():
    from_year = {("year", "size"), ("year", "nodes"), ("year", "stage")}
    assert allowed_arcs(compile_model().intervals[0]) == from_year | {("size", "stage"), ("nodes", "stage")}


COMPETING = [
    ("end: censors", "end: censors, competing: true"),
    ("episode:", "  died: {resource: Patient, element: deceased}\nepisode:"),
    ("arcs:", "  death: {variable: died, horizons: 3y, label_lag: 0h}\narcs:\n  - {from: year, to: death}"),
]
NO_ARC_FOR_A_LEAST_EFFECT = [
    ("size, to: [relapsed, stage]", "size, to: stage"),
    ("range: [0, 300]", "range: [0, 300], least_effects: {50: 2}"),
]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (COMPETING, "nodes.size: A worse size may raise a competing event more than relapsed"),
        ([("cuts: [0, 1]", "cuts: [0, 1], worse: high")], "nodes.year: .* how the hazard changes with time"),
        (NO_ARC_FOR_A_LEAST_EFFECT, "needs an arc from size to relapsed"),
        ([("range: [0, 300]", "range: [0, 300], treatment: true")], "Setting size also moves its children"),
    ],
)
def test_an_order_that_could_not_be_kept_is_refused(edits, message):
    with pytest.raises(WardcastError, match=message):
        compile_model(*edits)


def test_recalled_risks_are_those_of_the_same_predictor_findings_time_and_steps():
    predictors = [fit_on_nodes_alone(), fit_on_nodes_alone(NO_ORDER)]
    random = np.random.default_rng(0)
    questions = []
    for _ in range(40):
        findings = random.integers(UNOBSERVED, 2, size=(5, 4)).astype(np.int8)
        findings[:, YEAR] = 0
        features = replace(FeatureBatch.from_findings(findings), elapsed=random.integers(2, size=5))
        questions.append((predictors[random.integers(2)], features, int(random.integers(2, 4))))
    expected = [predictor.predict(features, step_count) for predictor, features, step_count in questions]
    with reuse_risks():
        for (predictor, features, step_count), risks in zip(questions, expected, strict=True):
            assert predictor.predict(features, step_count) == pytest.approx(risks, abs=ROUNDING)
