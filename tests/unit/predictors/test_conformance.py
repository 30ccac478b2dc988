"""What every read-out must do. Each class in the registry is checked, so a new one needs no change here.

The patients are simulated. A high lactate raises their risk from 10% to 50%, and their temperature says nothing.
"""

import json
import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tests.support.toy_readout import ValueRegression
from wardcast.arrays import UNOBSERVED
from wardcast.errors import WardcastError
from wardcast.features.batches import LessonBatch
from wardcast.learning.challengers import fit_challengers
from wardcast.learning.revision import revise, unlearn
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.predictors import registry
from wardcast.predictors.abilities import (
    AdditiveLogOdds,
    Explainable,
    Intervenable,
    JointDistribution,
    SensitivityAnalysable,
)
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.information import next_tests
from wardcast.reasoning.sensitivity import tornado
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.what_if import what_if
from wardcast.records.times import DAY
from wardcast.versions.description import describe_version, diff_versions
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: conformance
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  lactate: {codes: lactate, unit: mmol/L, range: [0, 30]}
  fever: {codes: fever, unit: Cel, range: [0, 10]}
episode: {starts: stay, end: negative}
nodes:
  lactate: {last: lactate, cuts: [2], states: [low, high]}
  fever: {last: fever, cuts: [1], missing: unknown}
outcomes:
  ill: {variable: diagnosis, horizons: 1h, label_lag: 0h, readout: READOUT}
"""
ARCS = ["arcs: [{from: ill, to: all}]\n", "arcs: [{from: lactate, to: ill}, {from: fever, to: ill}]\n"]
PRIORS = ["", "priors: {ill: {regression: {}}}\n"]
HIGH_LACTATE = 1
CANNOT_HIDE_SMALL_COUNTS = {"averaged"}


def load_documented_readout():
    """Return the example class in CONTRIBUTING.md."""
    page = (Path(__file__).parents[3] / "CONTRIBUTING.md").read_text("utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["ClippedPosterior"]


@pytest.fixture(
    params=[*registry.PREDICTOR_TYPES, ValueRegression, load_documented_readout()],
    ids=lambda predictor_type: predictor_type.__name__,
)
def model(request, monkeypatch):
    """Compile the first variant of the model file that the read-out accepts and is chosen for."""
    if request.param not in registry.PREDICTOR_TYPES:
        monkeypatch.setattr(registry, "PREDICTOR_TYPES", [request.param, *registry.PREDICTOR_TYPES])
    for arcs, priors in product(ARCS, PRIORS):
        try:
            compiled = Model(MODEL_FILE.replace("READOUT", request.param.readout) + arcs + priors, "model.yaml")
        except WardcastError:
            continue
        if compiled.predictor_type(compiled.intervals[0]) is request.param:
            return compiled
    pytest.fail("No variant of the model file picks this read-out. Add one to ARCS or PRIORS.")


@pytest.fixture
def fitted(model):
    [interval] = model.intervals
    return ModelVersion.from_networks(model, [model.predictor_type(interval).fit(interval, draw_lessons(model, 0))])


def draw_lessons(model, seed, size=20_000, version=1):
    random = np.random.default_rng(seed)
    is_high = random.random(size) < 0.3
    values = np.column_stack([np.where(is_high, 4.0, 1.0), random.uniform(0, 2, size)])
    labels = (random.random(size) < np.where(is_high, 0.5, 0.1)).astype(np.int8)
    return replace(
        LessonBatch.from_labels(model.discretiser.discretise(values), labels, np.ones(size)),
        values=values,
        slice_numbers=np.arange(size),
        patient_checksums=np.arange(size),
        served_versions=np.full(size, version),
    )


def unseen_features(version, size=40):
    return draw_lessons(version.model, 99, size).features


def assert_knows_lactate(version):
    features = unseen_features(version)
    true_risks = np.where(features.findings[:, 0] == HIGH_LACTATE, 0.5, 0.1)
    assert version.predict_risks(features)[:, 0] == pytest.approx(true_risks, abs=0.06)


def revise_once(version, lessons, now):
    return revise(version, [(lessons, lessons)], now, lambda _: version)


def sick_patient(version):
    subject = Subject.of(version, {"lactate": "high"})
    return replace(subject, values=np.array([4.0, np.nan]))


def test_fit_recovers_the_true_risks_and_marks_its_counts_as_inherited(fitted):
    assert_knows_lactate(fitted)
    [description] = describe_version(fitted)["networks"].values()
    assert (description["inherited_cases"], description["cases"]) == (20_000, 0)


def test_updates_from_the_priors_reach_the_true_risks(model):
    version = ModelVersion.from_priors(model)
    for day in range(40):
        version = revise_once(version, draw_lessons(model, day, 500, version.number), day * DAY)
    assert_knows_lactate(version)


def test_an_update_leaves_the_earlier_version_as_it_was(fitted):
    before = {name: array.copy() for name, array in fitted.predictors[0].save().items()}
    revised = revise_once(fitted, draw_lessons(fitted.model, 1), DAY)
    for name, array in fitted.predictors[0].save().items():
        assert np.array_equal(array, before[name]), name
    assert diff_versions(fitted, revised)["ill:1h"]["tables"]


def test_a_revision_with_no_lessons_for_the_interval_changes_no_risk(fitted):
    settled = replace(fitted, time=0)
    revised = revise_once(settled, draw_lessons(fitted.model, 1, size=0), 0)
    assert revised.predict_risks(unseen_features(fitted)) == pytest.approx(
        fitted.predict_risks(unseen_features(fitted))
    )


def test_counts_are_taken_back_exactly(fitted):
    lessons = draw_lessons(fitted.model, 1)
    [predictor] = unlearn(fitted.with_networks([fitted.predictors[0].count(lessons)]), lessons).predictors
    for name, array in fitted.predictors[0].save().items():
        assert np.array_equal(predictor.save()[name], array), name


def test_a_saved_version_loads_with_the_same_risks_and_intervals(fitted):
    version = revise_once(fitted, draw_lessons(fitted.model, 1), DAY)
    loaded = load_version(version.model, dump_version(version))
    for got, wanted in zip(
        *(predict_with_intervals(v.forecasts, unseen_features(v)) for v in (loaded, version)), strict=True
    ):
        assert np.array_equal(got, wanted)


def test_a_risk_does_not_depend_on_its_batch_or_on_the_method_that_gives_it(fitted):
    features = unseen_features(fitted)
    [predictor] = fitted.predictors
    together = predictor.predict(features)
    assert np.array_equal(
        together, np.vstack([predictor.predict(features.select(np.array([row]))) for row in range(40)])
    )
    assert np.array_equal(together, predictor.predict_with_variances(features, [0])[0])
    assert together[:, 0] == pytest.approx(predictor.predict_hazards(features))


def test_an_interval_holds_its_risk_even_with_unobserved_findings_and_narrows_with_data(fitted):
    features = unseen_features(fitted)
    [interval] = fitted.model.intervals
    few = fitted.with_networks([type(fitted.predictors[0]).fit(interval, draw_lessons(fitted.model, 0, 100))])
    widths = [np.diff(predict_with_intervals(version.forecasts, features).bounds).mean() for version in (few, fitted)]
    assert widths[0] > widths[1] > 0

    features.findings[::2, 0] = features.findings[::3, 1] = UNOBSERVED
    features.values[::2, 0] = features.values[::3, 1] = np.nan
    prediction = predict_with_intervals(fitted.forecasts, features)
    assert (prediction.bounds[..., 0] > 0).all()
    assert (prediction.bounds[..., 0] <= prediction.risks).all()
    assert (prediction.risks <= prediction.bounds[..., 1]).all()
    assert (prediction.bounds[..., 1] < 1).all()


def test_an_unchanged_model_inherits_every_risk_and_a_recut_node_starts_afresh(fitted):
    features = unseen_features(fitted)
    assert inherit_version(fitted.model, fitted).predict_risks(features) == pytest.approx(
        fitted.predict_risks(features)
    )
    recut = Model(fitted.model.text.replace("cuts: [1]", "cuts: [1.5]"), "model.yaml")
    [predictor] = inherit_version(recut, fitted).predictors
    assert predictor.total_counts.table("lactate").sum() == 20_000
    assert not predictor.total_counts.table("fever").any()


def test_a_challenger_follows_a_change_in_what_a_finding_means(fitted):
    lessons = draw_lessons(fitted.model, 1, 150_000)
    reversed_lessons = replace(lessons, labels=1 - lessons.labels)
    challenger = fit_challengers(fitted, reversed_lessons, reversed_lessons)["refit"]
    features = unseen_features(fitted)
    true_risks = np.where(features.findings[:, 0] == HIGH_LACTATE, 0.5, 0.9)
    assert challenger.predict_risks(features)[:, 0] == pytest.approx(true_risks, abs=0.06)


def fit_site(model, lessons):
    """Return a fit, with the structure that all the sites share."""
    [interval] = model.intervals
    return model.predictor_type(interval).fit(interval, draw_lessons(model, 0, 2000)).fit_alike(interval, lessons)


def pool(version, *contributions):
    [predictor] = version.predictors
    return version.with_networks([predictor.pool(predictor.interval, contributions)])


def from_priors(predictor, share=1.0):
    return SiteContribution(predictor, predictor.from_priors(predictor.interval), share)


def predict_unseen(version):
    prediction = predict_with_intervals(version.forecasts, unseen_features(version))
    return prediction.risks, np.diff(prediction.bounds).mean()


def test_pooling_one_site_gives_its_risks_back(fitted):
    version = revise_once(fitted, draw_lessons(fitted.model, 1, 2000), DAY)
    pooled = pool(version, from_priors(version.predictors[0]))
    assert predict_unseen(pooled)[0] == pytest.approx(predict_unseen(version)[0], abs=1e-3)
    assert not pooled.predictors[0].local_counts.values.any()


def test_two_sites_pool_to_the_counts_risks_and_certainty_of_one_fit_on_both(model):
    lessons = draw_lessons(model, 1, 6000)
    is_first = lessons.patient_checksums < 2000
    whole = ModelVersion.from_networks(model, [fit_site(model, lessons)])
    sites = [fit_site(model, lessons.select(rows)) for rows in (is_first, ~is_first)]
    pooled = pool(whole, *map(from_priors, sites))
    assert np.array_equal(pooled.predictors[0].total_counts.values, whole.predictors[0].total_counts.values)
    (risks, width), (whole_risks, whole_width) = predict_unseen(pooled), predict_unseen(whole)
    assert risks == pytest.approx(whole_risks, abs=0.02)
    assert width == pytest.approx(whole_width, rel=0.2)

    _, half_width = predict_unseen(pool(whole, *(from_priors(site, 0.25) for site in sites)))
    assert half_width > 1.3 * width


def test_a_start_that_two_sites_learned_on_is_pooled_once(fitted):
    [start] = fitted.predictors
    aged = start.age(inherited_share=fitted.model.spec.learning.inherit, recent_share=1.0, elapsed=0)
    sites = [revise_once(fitted, draw_lessons(fitted.model, seed, 1000), DAY).predictors[0] for seed in (1, 2)]
    pooled = pool(fitted, from_priors(start), *(SiteContribution(site, aged) for site in sites))
    [description] = describe_version(pooled)["networks"].values()
    assert description["inherited_cases"] == pytest.approx(22_000)
    assert_knows_lactate(pooled)
    assert predict_unseen(pooled)[1] == pytest.approx(predict_unseen(fitted)[1] * (20 / 22) ** 0.5, rel=0.1)


def test_what_is_withheld_has_no_small_count_and_still_loads_predicts_and_learns(fitted):
    [start] = fitted.predictors
    site = start.count(draw_lessons(fitted.model, 1, 60))
    if site.readout in CANNOT_HIDE_SMALL_COUNTS:
        with pytest.raises(WardcastError, match="cannot be hidden"):
            site.withhold(start, DisclosureLimit(min_patients=11))
        return
    withheld = site.withhold(start, DisclosureLimit(min_patients=11))
    gains = withheld.count_gains(start)
    assert site.count_gains(start)[site.count_gains(start) > 0].min() < 11 <= gains[gains > 0].min()

    priors = start.from_priors(start.interval)
    version = fitted.with_networks([start.withhold(priors, DisclosureLimit(min_patients=11))])
    loaded = load_version(version.model, dump_version(version))
    assert predict_unseen(loaded)[0] == pytest.approx(predict_unseen(fitted)[0], abs=0.02)
    assert predict_unseen(inherit_version(loaded.model, loaded))[0] == pytest.approx(predict_unseen(loaded)[0])
    assert_knows_lactate(revise_once(loaded, draw_lessons(fitted.model, 2, 500), DAY))


def test_a_subclass_that_saves_more_and_does_not_pool_it_refuses(fitted):
    [predictor] = fitted.predictors

    class WithMore(type(predictor)):
        def save(self):
            return {**super().save(), "more": np.ones(1)}

    extended = WithMore.load(predictor.interval, predictor.save())
    with pytest.raises(WardcastError, match="cannot be shared or merged"):
        extended.pool(extended.interval, [from_priors(extended)])
    with pytest.raises(WardcastError, match="cannot be shared or merged"):
        extended.withhold(extended, DisclosureLimit(min_patients=11))


def test_a_description_is_plain_json(fitted):
    nodes = json.loads(json.dumps(describe_version(fitted)))["networks"]["ill:1h"]["nodes"]
    assert list(nodes) == ["ill", "lactate", "fever"]


def test_an_explanation_is_of_the_served_risk_and_blames_the_lactate(fitted):
    subject = sick_patient(fitted)
    explanation = explain(subject)
    strongest = explanation.contributions[0]
    assert explanation.probability == pytest.approx(subject.predict_with_interval()[0])
    assert (strongest.name, strongest.log_odds > 0) == ("lactate", True)
    assert bool(strongest.paths) == isinstance(subject.predictor, Explainable)
    assert bool(explanation.sums) == isinstance(subject.predictor, AdditiveLogOdds)
    for breakdown in explanation.sums:
        assert breakdown.intercept + sum(breakdown.terms.values()) == pytest.approx(breakdown.log_odds)


def test_a_supposed_value_moves_the_risk(fitted):
    assert what_if(sick_patient(fitted), {"lactate": 1.0}).probability == pytest.approx(0.1, abs=0.06)


def test_each_other_ability_works_if_it_is_stated_and_is_refused_if_not(fitted):
    subject = sick_patient(fitted)
    predictor = subject.predictor
    if isinstance(predictor, Explainable):
        assert [test.name for test in next_tests(subject)] == ["fever"]
    else:
        with pytest.raises(WardcastError, match="cannot say what a test might show"):
            next_tests(subject)

    if isinstance(predictor, SensitivityAnalysable):
        assert tornado(subject).effects
    else:
        with pytest.raises(WardcastError, match="no parameters to vary"):
            tornado(subject)

    with_treatment = fitted.model.text.replace("range: [0, 10]", "range: [0, 10], treatment: true")
    if isinstance(predictor, Intervenable):
        treated = predictor.intervene({"fever": ">1"})
        assert treated.network.query(["fever"], {})["fever"][">1"] == 1
        assert Model(with_treatment, "model.yaml").spec.variables["fever"].treatment
    else:
        with pytest.raises(WardcastError, match="is not causal"):
            Model(with_treatment, "model.yaml")

    if isinstance(predictor, JointDistribution):
        posterior = predictor.network.query(["ill"], subject.evidence)["ill"]["yes"]
        assert posterior == pytest.approx(subject.predict_with_interval()[0])
