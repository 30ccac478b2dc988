"""Interaction tables, on simulated patients in whom a drug reverses what a fast pulse means."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from wardcast.arrays import UNOBSERVED
from wardcast.errors import WardcastError
from wardcast.evaluation.performance import measure_performance
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.learning.challengers import count_new_tables, extend_version, refit_version
from wardcast.learning.revision import revise, unlearn
from wardcast.log_odds import expit, logit
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.records.times import DAY
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

TEXT = """
name: reversal
step: 1h
variables:
  stay: {resource: Encounter, element: type, codes: ICU}
  diagnosis: {resource: Condition, codes: ill}
  drug: {resource: Procedure, codes: drug}
  pulse: {codes: pulse, unit: /min, range: [0, 300]}
  heat: {codes: heat, unit: Cel, range: [20, 45]}
episode: {starts: stay, end: negative}
nodes:
  drugged: {has: drug}
  fast: {last: pulse, cuts: [100], missing: unknown}
  warm: {last: heat, cuts: [37, 38]}
outcomes:
  ill:
    variable: diagnosis
    horizons: 1h
    label_lag: 0h
    readout: weighted
    weights: {}
arcs: [{from: ill, to: all}]
"""
CONTEXTS = (
    "weights: {}",
    'weights: {contexts: {treated: {node: drugged, states: "yes"}, fever: {node: warm, above: 37}}}',
)
EVERY_CASE = np.array(list(product(range(2), range(2), range(4))), np.int8)


def model(*replacements):
    text = TEXT
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return Model(text, "model.yaml")


def reversed_risks(findings):
    return np.where(findings[:, 0] == findings[:, 1], 0.05, 0.4)


def plain_risks(findings):
    return np.where(findings[:, 1] == 1, 0.4, 0.05)


def lessons(seed, size=8000, true_risks=reversed_risks, version=1):
    random = np.random.default_rng(seed)
    findings = EVERY_CASE[random.integers(len(EVERY_CASE), size=size)]
    labels = (random.random(size) < true_risks(findings)).astype(np.int8)
    batch = LessonBatch.from_labels(findings, labels, np.ones(size))
    return replace(batch, patient_checksums=np.arange(size), served_versions=np.full(size, version))


def fit(compiled_model, batch):
    [interval] = compiled_model.intervals
    return ModelVersion.from_networks(compiled_model, [compiled_model.predictor_type(interval).fit(interval, batch)])


def risks(version, findings=EVERY_CASE):
    return version.predict_risks(FeatureBatch.from_findings(findings))[:, 0]


def teach(version, days, true_risks=reversed_risks):
    for day in range(days):
        batch = lessons(100 + day, 2000, true_risks, version.number)
        version = revise(version, [(batch, batch)], day * DAY, {version.number: version}.__getitem__)
    return version


def list_tables(version):
    return version.predictors[0].describe()["interaction_tables"]


@pytest.fixture(scope="module")
def fitted():
    return fit(model(), lessons(0))


def test_a_fit_finds_an_interaction_that_no_single_finding_shows(fitted):
    assert risks(fitted) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.05)
    strongest = fitted.predictors[0].list_interacting_nodes(1)[0]
    assert (strongest.first, strongest.second) == ("drugged", "fast")
    assert strongest.strength == pytest.approx((logit(0.4) - logit(0.05)) / 2, rel=0.1)

    unseen = lessons(1)
    without_tables = fit(model(("weights: {}", "weights: {most_tables: 0}")), lessons(0))
    assert measure_performance(risks(without_tables, unseen.findings), unseen.labels).auroc == pytest.approx(
        0.5, abs=0.03
    )


def test_a_fit_on_noise_has_no_tables_and_gives_the_base_rate():
    version = fit(model(), lessons(0, 3000, lambda findings: np.full(len(findings), 0.2)))
    assert list_tables(version) == []
    assert risks(version) == pytest.approx(0.2, abs=0.03)


def test_a_fit_has_no_more_tables_than_the_file_allows():
    assert 0 < len(list_tables(fit(model(("weights: {}", "weights: {most_tables: 12}")), lessons(0)))) <= 12


def test_a_fit_does_not_depend_on_the_order_of_its_lessons(fitted):
    shuffled = lessons(0).select(np.random.default_rng(0).permutation(8000))
    assert np.array_equal(risks(fit(model(), shuffled)), risks(fitted))


def test_categories_with_no_order_are_grouped_by_their_risks():
    wards = ("warm: {last: heat, cuts: [37, 38]}", "warm: {last: heat, missing: unknown}")
    categories = ("unit: Cel, range: [20, 45]", "categories: {a: a, b: b, c: c, d: d}")
    version = fit(
        model(wards, categories), lessons(0, true_risks=lambda cases: 0.05 + 0.5 * cases[:, 1] * (cases[:, 2] % 2))
    )
    groupings = [parent["groups"] for table in list_tables(version) for parent in table["parents"]]
    assert [["a", "c"], ["b", "d"]] in groupings


def test_an_unobserved_finding_is_averaged_over_and_widens_the_interval(fitted):
    cases = np.array([[0, 0, 0], [0, 1, 0], [0, UNOBSERVED, 0]], np.int8)
    slow, fast, unknown = logit(risks(fitted, cases))
    assert unknown == pytest.approx((slow + fast) / 2, abs=0.1)
    bounds = predict_with_intervals(fitted.forecasts, FeatureBatch.from_findings(cases)).bounds[:, 0]
    assert bounds[2, 0] < expit(slow) < expit(fast) < bounds[2, 1]


def test_a_finding_that_is_unknown_only_in_the_ill_teaches_no_table_anything():
    batch = lessons(0, true_risks=lambda findings: np.full(len(findings), 0.2))
    batch.findings[(batch.labels == 1) & (batch.patient_checksums % 2 == 0), 1] = UNOBSERVED
    known, unknown = risks(fit(model(), batch), np.array([[0, 0, 0], [0, UNOBSERVED, 0]], np.int8))
    assert unknown == pytest.approx(known, abs=0.03)


def test_shapley_values_equal_the_mean_over_every_order_of_changing_the_findings(fitted):
    [predictor] = fitted.predictors
    for case, reference in [([1, 1, 2], [0, 0, 0]), ([1, UNOBSERVED, 3], [0, 1, 0]), ([0, 1, 1], [0, 0, 1])]:
        case, reference = np.array([case, reference], np.int8)
        expected = np.zeros(3)
        for order in permutations(range(3)):
            path = np.array([np.where(np.isin(range(3), order[:count]), case, reference) for count in range(4)])
            expected[list(order)] += np.diff(predictor.compute_log_odds(path)) / 6
        assert predictor.attribute_log_odds(case, reference) == pytest.approx(expected, abs=1e-12)


def test_the_tables_follow_a_change_online(fitted):
    learned = teach(fitted, 40, lambda findings: 0.45 - reversed_risks(findings))
    assert risks(learned) == pytest.approx(0.45 - reversed_risks(EVERY_CASE), abs=0.08)


def test_erasure_takes_back_the_counts_exactly_and_leaves_the_tables(fitted):
    learned = teach(fitted, 1)
    erased = unlearn(learned, lessons(100, 2000))
    assert not erased.predictors[0].local_counts.values.any()
    assert list_tables(erased) == list_tables(learned)


def test_a_challenger_finds_the_tables_for_a_new_interaction_and_keeps_the_counts():
    champion = fit(model(), lessons(0, true_risks=plain_risks))
    recent = lessons(1)
    recent = replace(recent, served_hazards=risks(champion, recent.findings))
    challenger = extend_version(champion, recent, recent)
    assert risks(challenger) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.07)
    assert challenger.predictors[0].count_bytes() == champion.predictors[0].count_bytes()
    assert count_new_tables(champion, challenger) > 0 == count_new_tables(champion, champion)


def test_challengers_never_outgrow_the_most_tables():
    version = fit(model(("weights: {}", "weights: {most_tables: 60}")), lessons(0))
    for seed in (1, 2):
        recent = lessons(seed)
        recent = replace(recent, served_hazards=risks(version, recent.findings))
        version = extend_version(version, recent, recent)
        assert len(list_tables(version)) == 60
    assert risks(version) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.05)


def test_a_fit_alike_keeps_the_parents_and_none_of_the_numbers(fitted):
    [predictor] = fitted.predictors
    elsewhere = lessons(1, true_risks=lambda findings: 0.45 - reversed_risks(findings))
    alike = fitted.with_networks([predictor.fit_alike(predictor.interval, elsewhere)])
    assert [table["parents"] for table in list_tables(alike)] == [table["parents"] for table in list_tables(fitted)]
    assert risks(alike) == pytest.approx(0.45 - reversed_risks(EVERY_CASE), abs=0.05)


def test_an_edited_model_averages_the_tables_over_a_node_that_has_changed(fitted):
    recut = inherit_version(model(("cuts: [37, 38]", "cuts: [36, 39]")), fitted)
    assert {parent["node"] for table in list_tables(recut) for parent in table["parents"]} == {"drugged", "fast"}
    assert risks(recut) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.05)


def test_an_edited_model_that_states_an_order_keeps_it_at_once(fitted):
    ordered = inherit_version(model(("range: [0, 300]", "range: [0, 300], worse: high")), fitted)
    by_pulse = risks(ordered).reshape(2, 2, 4)
    assert (by_pulse[:, 1] >= by_pulse[:, 0]).all()
    assert by_pulse[0, 1, 0] > 2 * by_pulse[0, 0, 0], "where the data agrees with the order, the effect stays"


def test_an_ordered_node_may_not_be_another_nodes_parent():
    with pytest.raises(WardcastError, match="Remove the arc from fast to warm"):
        model(("range: [0, 300]", "range: [0, 300], worse: high"), ("to: all}", "to: all}, {from: fast, to: warm}"))


def test_the_search_starts_from_the_contexts():
    first, second, *_ = list_tables(fit(model(CONTEXTS), lessons(0)))
    assert first["parents"][0] == {"node": "drugged", "groups": [["no"], ["yes"]]}
    assert second["parents"][0] == {"node": "warm", "groups": [["<=37", "missing"], ["37..38", ">38"]]}


def test_a_model_with_no_fit_learns_its_contexts_online_and_in_a_refit():
    unfitted = ModelVersion.from_priors(model(CONTEXTS))
    learned = teach(unfitted, 20)
    assert risks(learned) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.05)
    assert np.array_equal(risks(load_version(learned.model, dump_version(learned))), risks(learned))
    recent = lessons(7, 20_000)
    assert risks(refit_version(unfitted, {}, recent, recent)) == pytest.approx(reversed_risks(EVERY_CASE), abs=0.05)


def test_a_context_that_is_added_starts_empty_and_changes_no_risk(fitted):
    edited = inherit_version(model(CONTEXTS), fitted)
    assert len(list_tables(edited)) == len(list_tables(fitted)) + 2 * 3
    assert risks(edited) == pytest.approx(risks(fitted))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("above: 37", "above: 37.5", "list 37.5 among warm's cuts"),
        ("above: 37", "above: 37, at_most: 38", "exactly one of"),
        ("node: warm", "node: wram", 'no node "wram"'),
        ('states: "yes"', "states: given", 'drugged has no state "given"'),
    ],
)
def test_a_wrong_context_is_refused_with_its_cure(old, new, message):
    with pytest.raises(WardcastError, match=message):
        model(CONTEXTS, (old, new))


def test_a_fit_alike_at_a_small_site_is_calibrated_by_its_own_patients(fitted):
    [predictor] = fitted.predictors
    unseen = lessons(99)
    slopes = []
    for seed in range(5):
        alike = fitted.with_networks([predictor.fit_alike(predictor.interval, lessons(seed, 300))])
        slopes.append(measure_performance(risks(alike, unseen.findings), unseen.labels).slope)
    assert np.mean(slopes) == pytest.approx(1, abs=0.2)


LEAST_EFFECT = ("range: [0, 300]", "range: [0, 300], worse: high, least_effects: {100: 3}")


def test_a_least_effect_keeps_its_place_when_the_median_patient_moves():
    batch = lessons(0, true_risks=plain_risks)
    batch.findings[:, 1] = np.arange(len(batch)) % 2
    batch = replace(
        batch, labels=(np.random.default_rng(1).random(len(batch)) < plain_risks(batch.findings)).astype(np.int8)
    )
    version = replace(fit(model(LEAST_EFFECT), batch), time=0)
    for pulse in (0, 1):
        few = batch.select(np.flatnonzero(batch.findings[:, 1] == pulse)[:40])
        revised = revise(version, [(few, few)], DAY, lambda _: version)
        assert revised.predictors[0].normal_states["fast"] == pulse
        assert risks(revised) == pytest.approx(risks(version), abs=0.01)


def test_an_unobserved_node_gets_the_mean_of_its_least_effect():
    version = fit(model(LEAST_EFFECT), lessons(0, true_risks=lambda findings: 0.05 + 0.08 * findings[:, 1]))
    slow, fast, unknown = logit(risks(version, np.array([[0, 0, 0], [0, 1, 0], [0, UNOBSERVED, 0]], np.int8)))
    assert unknown == pytest.approx((slow + fast) / 2, abs=0.1)


def test_a_least_effect_that_is_added_or_removed_is_not_counted_twice_and_keeps_the_mean_risk():
    batch = lessons(0, true_risks=lambda findings: 0.1 + 0.15 * findings[:, 1])
    stated = inherit_version(model(LEAST_EFFECT), fit(model(), batch))
    assert risks(stated) == pytest.approx(0.1 + 0.15 * EVERY_CASE[:, 1], abs=0.04)
    removed = inherit_version(model(), fit(model(LEAST_EFFECT), batch))
    assert risks(removed).mean() == pytest.approx(0.175, abs=0.03)


def test_after_years_with_no_lessons_one_onset_does_not_multiply_every_risk(fitted):
    version = teach(fitted, days=1)
    onset = LessonBatch.from_labels(EVERY_CASE[[0] * 6], np.ones(6, np.int8), np.ones(6))
    onset = replace(onset, served_versions=np.full(6, version.number))
    revised = revise(version, [(onset, onset)], 20 * 365 * DAY, lambda _: version)
    assert risks(revised)[4:] == pytest.approx(risks(version)[4:], rel=0.1)
