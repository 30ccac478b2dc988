"""`starting_effects`: a read-out starts from the stated odds ratios, and data moves them either way."""

from dataclasses import replace
from math import log

import numpy as np
import pytest

from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.log_odds import expit
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: stated
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30], worse: high}
  coma: {codes: coma, unit: "1", range: [3, 15], worse: low, starting_effects: {12: 2, 8: 1.5}}
episode: {starts: stay, end: negative}
nodes:
  lactate: {last: lactate, cuts: [2]}
  coma: {last: coma, cuts: [8, 12]}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h, readout: weighted}
priors: {ill: {rows: [95, 5]}}
arcs: [{from: ill, to: all}]
"""
MODEL = Model(MODEL_FILE, "model.yaml")
[INTERVAL] = MODEL.intervals
DEEP, LIGHT, AWAKE, UNMEASURED = range(4)


def draw_lessons(count, coma_states, deep_odds_ratio, seed=0):
    """Return simulated lessons in which a high lactate doubles the odds, and only a deep coma does anything more."""
    random = np.random.default_rng(seed)
    findings = np.column_stack([random.integers(2, size=count), random.choice(coma_states, count)]).astype(np.int8)
    risks = expit(-3 + log(2) * findings[:, 0] + log(deep_odds_ratio) * (findings[:, 1] == DEEP))
    lessons = LessonBatch.from_labels(findings, (random.random(count) < risks).astype(np.int8), np.ones(count))
    return replace(lessons, patient_checksums=np.arange(count))


def with_coma(*states):
    return np.array([[0, state] for state in states], np.int8)


def odds_ratios(predictor):
    """Return those of a deep coma, a light one and no measurement, against being awake."""
    log_odds = predictor.compute_log_odds(with_coma(DEEP, LIGHT, UNMEASURED, AWAKE))
    return np.exp(log_odds[:-1] - log_odds[-1])


def learn(predictor, deep_odds_ratio):
    for day in range(40):
        lessons = draw_lessons(1000, [DEEP, AWAKE, AWAKE], deep_odds_ratio, seed=day)
        predictor = predictor.update(lessons, lessons, lambda _, serving=predictor: serving)
    return predictor


@pytest.fixture(scope="module")
def fitted_without_coma():
    return MODEL.predictor_type(INTERVAL).fit(INTERVAL, draw_lessons(20_000, [UNMEASURED], 1))


def test_a_model_with_no_fit_starts_from_the_stated_odds_ratios():
    [predictor] = ModelVersion.from_priors(MODEL).predictors

    assert odds_ratios(predictor) == pytest.approx([3, 2, 1])
    assert predictor.predict(FeatureBatch.from_findings(with_coma(AWAKE))) == pytest.approx(0.05)


def test_an_input_that_the_fit_never_saw_keeps_its_stated_effect_and_a_wide_interval(fitted_without_coma):
    features = FeatureBatch.from_findings(with_coma(DEEP, UNMEASURED))
    risks, variances = fitted_without_coma.predict_with_variances(features, [0])
    low, high = fitted_without_coma.credible_bounds(risks, variances)[:, 0].T

    assert odds_ratios(fitted_without_coma) == pytest.approx([3, 2, 1], rel=0.01)
    assert high[0] / low[0] > 4
    assert high[1] / low[1] < 1.5


@pytest.mark.parametrize("true_odds_ratio", [1, 8])
def test_a_hospital_learns_its_own_effect_whether_smaller_or_larger(fitted_without_coma, true_odds_ratio):
    deep, _, _ = odds_ratios(learn(fitted_without_coma, true_odds_ratio))

    assert deep == pytest.approx(true_odds_ratio, rel=0.15)


def test_a_fit_that_sees_the_input_overrules_the_stated_effect():
    predictor = MODEL.predictor_type(INTERVAL).fit(INTERVAL, draw_lessons(20_000, [DEEP, LIGHT, AWAKE], 1))

    assert odds_ratios(predictor)[:2] == pytest.approx([1, 1], abs=0.15)


def test_what_was_learned_survives_saving_and_an_edit_elsewhere(fitted_without_coma):
    version = ModelVersion.from_networks(MODEL, [learn(fitted_without_coma, 1)])
    edited = Model(MODEL_FILE.replace("cuts: [2]", "cuts: [2, 4]"), "model.yaml")

    [reopened] = load_version(MODEL, dump_version(version)).predictors
    [inherited] = inherit_version(edited, version).predictors

    assert version.predictors[0].starting_shares["coma"] < 0.2
    assert reopened.starting_shares == inherited.starting_shares == version.predictors[0].starting_shares


def test_a_read_out_that_cannot_learn_from_them_refuses_them():
    text = MODEL_FILE.replace("weighted", "exact").replace("[95, 5]", "[95, 5], regression: {}")

    with pytest.raises(WardcastError, match="Starting effects need"):
        Model(text.replace("{from: ill, to: all}", "{from: lactate, to: ill}, {from: coma, to: ill}"), "model.yaml")
