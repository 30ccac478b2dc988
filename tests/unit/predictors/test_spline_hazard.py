"""The `hazard` read-out against scikit-learn, closed forms and simulated truths. All the patients are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.learning.revision import revise
from wardcast.log_odds import expit, logit
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.spline_hazard.chance_tests import ChanceTests
from wardcast.predictors.spline_hazard.predictor import SplineHazard
from wardcast.records.times import DAY
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

MODEL_FILE = """
name: tumours
step: 1y
variables:
  cancer: {resource: Condition, codes: cancer}
  died: {resource: Patient, element: deceased}
  site: {codes: site, categories: {large: large, small: small, other: other}}
  size: {codes: size, unit: mm, range: [0, 300]}
  marker: {codes: marker, unit: U/mL, range: [0.01, 100000]}
episode: {starts: cancer, end: censors}
nodes:
  year: {elapsed: slices, cuts: [0]}
  site: {last: site, missing: unknown}
  size: {last: size, continuous: linear}
  marker: {last: marker, continuous: log}
outcomes:
  death: {variable: died, horizons: [1y, 3y], label_lag: 0h, readout: hazard, groups: {by: site}}
arcs: [{from: year, to: death}, {from: site, to: death}, {from: size, to: death}, {from: marker, to: death}]
"""
YEAR, SITE, SIZE, MARKER = range(4)
LARGE, SMALL, OTHER = range(3)
NO_FALLBACK = ("readout: hazard", "readout: hazard, fall_back: false")
KNOTS = ("continuous: linear", "continuous: linear, knots: [40, 50, 60]")


def compile_model(*edits):
    text = MODEL_FILE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return Model(text, "model.yaml")


def true_log_odds(values):
    return -1.5 - 0.5 * values[:, YEAR] + 0.1 * (values[:, SIZE] - 50) + 0.5 * (np.log(values[:, MARKER]) - 3)


def draw_lessons(model, seed, group_sizes, log_odds=true_log_odds):
    """Return a lesson for each patient. A larger tumour goes with a lower marker."""
    random = np.random.default_rng(seed)
    count = sum(group_sizes)
    sizes = random.normal(50, 10, count)
    markers = np.exp(3 - 0.06 * (sizes - 50) + random.normal(0, 0.8, count))
    sites = np.repeat(range(len(group_sizes)), group_sizes)
    values = np.column_stack([random.integers(2, size=count), sites, sizes, markers])
    labels = (random.random(count) < expit(log_odds(values))).astype(np.int8)
    lessons = LessonBatch.from_labels(model.discretiser.discretise(values), labels, np.ones(count))
    return replace(lessons, values=values, patient_checksums=np.arange(count))


def fit(model, lessons):
    return ModelVersion.from_networks(model, [SplineHazard.fit(model.intervals[0], lessons)])


def learn(version, lessons):
    return revise(replace(version, time=0), [(lessons, lessons.select(lessons.weights > 0))], DAY, lambda _: version)


def build_features(model, site=LARGE, size=50.0, marker=20.0):
    values = np.column_stack(np.broadcast_arrays(0.0, np.atleast_1d(site), size, marker))
    return replace(FeatureBatch.from_findings(model.discretiser.discretise(values)), values=values)


def predict(version, **inputs):
    """Return each patient's risk within one year."""
    return version.predict_risks(build_features(version.model, **inputs))[:, 0]


def list_fallbacks(version):
    return [standing.falls_back for standing in version.predictors[0].list_standings()]


def test_under_a_flat_prior_it_is_scikit_learns_logistic_regression_and_a_horizon_multiplies_out():
    flat = "priors: {death: {regression: {effect_sd: 100, intercept_sd: 100, baseline_sd: 100}}}\narcs:"
    model = compile_model((", groups: {by: site}", ""), ("{from: site, to: death}, ", ""), ("arcs:", flat))
    lessons = draw_lessons(model, 0, [2000])

    def to_inputs(values):
        return np.column_stack([values[:, YEAR], values[:, SIZE], np.log(values[:, MARKER])])

    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-9).fit(
        to_inputs(lessons.values), lessons.labels
    )
    features = build_features(model, size=[30, 47.5, 80], marker=[2, 900, 20])
    first, later = (peer.predict_proba(to_inputs(features.values + year * np.eye(4)[YEAR]))[:, 1] for year in (0, 1))
    expected = np.column_stack([first, 1 - (1 - first) * (1 - later) ** 2])
    assert fit(model, lessons).predict_risks(features) == pytest.approx(expected, abs=1e-4)


def test_a_spline_follows_a_bend_that_a_line_cannot():
    def bent(values):
        return -2.5 + 0.1 * np.abs(values[:, SIZE] - 50)

    sizes = np.array([30.0, 50, 70])
    errors = []
    for model in (compile_model(KNOTS), compile_model(NO_FALLBACK)):
        risks = predict(fit(model, draw_lessons(model, 0, [8000], bent)), size=sizes)
        errors.append(np.abs(logit(risks) - [-0.5, -2.5, -0.5]).max())
    assert errors[0] < 0.35 < 1 < errors[1]


def test_an_unknown_value_is_averaged_over_what_the_known_ones_say_of_it():
    model = compile_model(("arcs: [", "arcs: [{from: size, to: marker}, "))
    version = fit(model, draw_lessons(model, 0, [6000]))
    for size in (30, 70):
        markers = np.exp(norm.ppf((np.arange(400) + 0.5) / 400, 3 - 0.06 * (size - 50), 0.8))
        assert predict(version, size=size, marker=np.nan) == pytest.approx(
            predict(version, size=size, marker=markers).mean(), rel=0.03
        )
    bounds = predict_with_intervals(version.forecasts, build_features(model, marker=[20, np.nan])).bounds
    known_width, unknown_width = np.diff(bounds[:, 0]).ravel()
    assert unknown_width > 2 * known_width


@pytest.mark.parametrize("direction", ["high", "low", "both, normal: [40, 50]"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_worse_value_never_lowers_the_risk_through_a_spline_or_an_unknown_input(direction, sign):
    def wavy(values):
        return -2 + sign * (np.sin(values[:, SIZE] / 5) + np.log(values[:, MARKER]) - 3)

    order = ("range: [0, 300]", f"range: [0, 300], worse: {direction}")
    model = compile_model(KNOTS, NO_FALLBACK, order, ("arcs: [", "arcs: [{from: size, to: marker}, "))
    version = learn(fit(model, draw_lessons(model, 0, [900, 100], wavy)), draw_lessons(model, 1, [300, 300], wavy))
    sizes = np.arange(0.0, 120, 5)
    is_worse_upwards = sizes[:-1] >= {"high": 0, "low": np.inf}.get(direction, 45)
    for site, marker in ((LARGE, 20), (SMALL, np.nan), (np.nan, np.nan)):
        rises = np.diff(predict(version, site=site, size=sizes, marker=marker))
        assert np.where(is_worse_upwards, rises, -rises).min() >= -1e-12


def test_a_small_group_borrows_its_effects_and_keeps_its_own_level():
    def log_odds(values):
        return true_log_odds(values) + 1.5 * (values[:, SITE] == SMALL)

    model = compile_model(NO_FALLBACK)
    unseen = draw_lessons(model, 99, [0, 200], log_odds)
    errors = []
    for seed in range(5):
        lessons = draw_lessons(model, seed, [2000, 40], log_odds)
        versions = fit(model, lessons), fit(model, lessons.select(lessons.findings[:, SITE] == SMALL))
        hazards = [version.predictors[0].predict_hazards(unseen.features) for version in versions]
        errors.append(np.abs(logit(np.array(hazards)) - log_odds(unseen.values)).mean(axis=1))
    pooled, alone = np.mean(errors, axis=0)
    assert pooled < min(0.8 * alone, 0.45)


def test_nine_in_ten_intervals_hold_the_true_risk_where_the_prior_allows_it():
    model = compile_model(NO_FALLBACK, ("arcs:", "priors: {death: {regression: {effect_sd: 1}}}\narcs:"))
    features = build_features(model, site=[LARGE, LARGE, SMALL], size=[35, 60, 50])
    truth = expit(true_log_odds(features.values))
    covered = []
    for seed in range(40):
        version = learn(ModelVersion.from_priors(model), draw_lessons(model, seed, [500, 100]))
        lows, highs = predict_with_intervals(version.forecasts, features).bounds[:, 0].T
        covered.append((lows < truth) & (truth < highs))
    assert 0.82 < np.mean(covered) < 0.98


def without_signal_in_the_small_group(values):
    return np.where(values[:, SITE] == SMALL, -1.0, true_log_odds(values))


def test_a_group_in_which_it_cannot_beat_chance_gets_its_own_rate_and_a_caution_until_it_does():
    model = compile_model()
    lessons = draw_lessons(model, 0, [2000, 300], without_signal_in_the_small_group)
    version = fit(model, lessons)
    assert list_fallbacks(version) == [False, True, True]
    first_year = (lessons.findings[:, SITE] == SMALL) & (lessons.findings[:, YEAR] == 0)
    low, high = predict(version, site=SMALL, size=[20, 80])
    assert low == high == pytest.approx(lessons.labels[first_year].mean(), abs=0.03)
    large, small, unknown = version.list_cautions(build_features(model, site=[LARGE, SMALL, np.nan]))
    assert not large
    assert "average for this group (site: small)" in small
    assert "averaged over groups" in unknown

    for seed in range(1, 13):
        version = learn(version, draw_lessons(model, seed, [0, 100]))
    assert list_fallbacks(version) == [False, False, True]
    assert version.list_cautions(build_features(model, site=SMALL)) == [""]
    assert np.diff(predict(version, site=SMALL, size=[20, 80])) > 0.2


def test_history_that_was_never_served_teaches_but_wins_no_trial():
    model = compile_model()
    lessons = draw_lessons(model, 0, [3000])
    taught = revise(ModelVersion.from_priors(model), [(lessons, lessons.select(lessons.labels < 0))], DAY, None)
    assert all(list_fallbacks(taught))
    assert not list_fallbacks(learn(taught, draw_lessons(model, 1, [500])))[LARGE]


def test_a_rate_that_is_borrowed_or_only_a_prior_is_not_called_the_groups_average():
    model = compile_model()
    lessons = draw_lessons(model, 0, [400], lambda values: np.full(len(values), -1.0))
    seen, unseen = fit(model, lessons).list_cautions(build_features(model, site=[LARGE, OTHER]))
    [unfitted] = ModelVersion.from_priors(model).list_cautions(build_features(model, site=LARGE))
    assert "is the average for this group (site: large)" in seen
    assert "only a guess" in unseen
    assert "only a guess" in unfitted


def test_with_no_groups_everyone_falls_back_together_and_the_model_file_can_turn_that_off():
    edits = [(", groups: {by: site}", "")]
    lessons = draw_lessons(compile_model(*edits), 0, [400], lambda values: np.full(len(values), -1.0))
    cautious, bold = (fit(compile_model(*edits, *more), lessons) for more in ([], [NO_FALLBACK]))
    assert cautious.model.fingerprint == bold.model.fingerprint
    assert np.ptp(predict(cautious, size=[20, 80])) == 0 < np.ptp(predict(bold, size=[20, 80]))
    assert "average for all patients" in cautious.list_cautions(build_features(cautious.model))[0]
    assert bold.list_cautions(build_features(bold.model)) == [""]


def test_cross_validation_seldom_passes_a_group_whose_inputs_say_nothing():
    model = compile_model()
    fits = (fit(model, draw_lessons(model, seed, [600, 200], without_signal_in_the_small_group)) for seed in range(25))
    large_falls_back, small_falls_back, _ = np.mean([list_fallbacks(version) for version in fits], axis=0)
    assert large_falls_back < 0.1
    assert small_falls_back > 0.9


def test_a_trial_is_seldom_won_by_chance_however_often_it_is_looked_at_and_never_by_a_better_rate():
    random = np.random.default_rng(0)
    group_count = 400
    groups = np.repeat(np.arange(group_count), 10)
    tests = ChanceTests.untested(group_count, 1)
    for _ in range(100):
        labels = (random.random(len(groups)) < 0.2).astype(np.int8)
        served = LessonBatch.from_labels(np.empty((len(groups), 0), np.int8), labels, np.ones(len(groups)))
        hazards = expit(logit(np.array(0.2)) + random.normal(0, 0.3, len(groups)) * (groups % 2))
        tests = tests.continue_trial(served, hazards, groups, np.zeros(len(groups), np.int64))
    assert not tests.has_won_trial[::2].any()
    assert tests.has_won_trial[1::2].mean() <= 0.025


def test_learning_in_small_batches_or_at_several_sites_comes_near_one_fit():
    model = compile_model(NO_FALLBACK)
    lessons = draw_lessons(model, 0, [2400, 600])
    blank = ModelVersion.from_priors(model)
    streamed = blank
    for batch in range(20):
        streamed = learn(streamed, lessons.select(lessons.patient_checksums % 20 == batch))
    halves = [fit(model, lessons.select(lessons.patient_checksums % 2 == half)).predictors[0] for half in (0, 1)]
    pooled = SplineHazard.pool(model.intervals[0], [SiteContribution(half, blank.predictors[0]) for half in halves])
    inputs = {"site": [LARGE, SMALL, SMALL], "size": [35, 50, 65]}
    for version in (streamed, blank.with_networks([pooled])):
        assert predict(version, **inputs) == pytest.approx(predict(fit(model, lessons), **inputs), abs=0.01)


def test_deaths_that_are_recorded_late_still_count():
    model = compile_model(NO_FALLBACK)
    lessons = draw_lessons(model, 0, [3000])
    is_late = (lessons.labels == 1) & (lessons.patient_checksums % 4 == 0)
    at_first = replace(lessons, labels=np.where(is_late, np.int8(0), lessons.labels))
    taken_back = replace(at_first, weights=-at_first.weights).select(is_late)
    uncorrected = learn(ModelVersion.from_priors(model), at_first)
    corrected = learn(uncorrected, LessonBatch.concatenate([taken_back, lessons.select(is_late)]))
    truth = predict(fit(model, lessons))
    assert predict(corrected) == pytest.approx(truth, abs=0.015)
    assert predict(uncorrected) < truth - 0.03


def test_a_parent_that_is_added_in_service_moves_no_risk_and_is_then_learned_without_bias():
    before = compile_model((", {from: marker, to: death}", ""))
    model = compile_model()

    def log_odds(values):
        values[:, MARKER] = np.random.default_rng(len(values)).permutation(values[:, MARKER]) * 1000
        return true_log_odds(values) - 0.5 * np.log(1000)

    old = fit(before, draw_lessons(before, 0, [6000], log_odds))
    version = inherit_version(model, old)
    assert list_fallbacks(version) == list_fallbacks(old)
    assert predict(version, size=[30, 70]) == pytest.approx(predict(old, size=[30, 70]), abs=1e-6)
    version = learn(version, draw_lessons(model, 1, [3000], log_odds))
    assert np.diff(logit(predict(version, marker=[20_000, 20_000 * np.e]))) == pytest.approx(0.5, abs=0.12)
    assert all(list_fallbacks(inherit_version(before, version))), "a verdict may have rested on the parent that went"


def test_neither_a_fit_nor_an_export_holds_the_values_of_a_patient_who_is_alone_in_a_cell():
    model = compile_model()
    lessons = draw_lessons(model, 0, [500, 100, 1])
    lessons.values[-1, SIZE] = 77.125
    blank = ModelVersion.from_priors(model)

    def reveals_size(predictor):
        information = predictor.save()["likelihood.information"]
        intercepts = information[:: len(information) // 3]
        totals = np.diag(information)[:: len(information) // 3, None]
        return (np.isclose(intercepts, 77.125 * totals) & (totals > 1e-9)).any()

    [in_service] = learn(blank, lessons).predictors
    assert reveals_size(in_service)
    assert not reveals_size(in_service.withhold(blank.predictors[0], DisclosureLimit(5)))
    assert not reveals_size(fit(model, lessons).predictors[0])
    shapes = [
        {name: array.shape for name, array in version.predictors[0].save().items()}
        for version in (blank, fit(model, lessons))
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("by: site", "by: sight")], r"groups\.by: .*site"),
        ([("by: site", "by: size")], "Group by a node"),
        ([("{from: site, to: death}, ", "")], "Add an arc from site to death"),
        ([("{from: size, to: death}", "{from: death, to: size}")], "A hazard has parents only"),
        ([("readout: hazard", "readout: weighted")], 'groups: This needs "readout: hazard"'),
        ([("continuous: linear", "cuts: [50], knots: [50]")], "Knots go with"),
        ([("continuous: linear", "continuous: linear, knots: [50, 40]")], "above the one before"),
        ([("continuous: linear", "continuous: linear, knots: [.nan]")], "knots"),
        ([("continuous: log", "continuous: log, knots: [0]")], "above the floor"),
        ([("range: [0, 300]", "range: [0, 300], worse: both")], 'Add a "normal" range'),
        (
            [("continuous: linear", "continuous: linear, cuts: [9], worse: high, least_effects: {9: 2}")],
            "jump at a cut",
        ),
        ([("size, to: death", "size, to: marker"), ("[0, 300]", "[0, 300], worse: high")], "counts only by an arc"),
        (
            [
                ("other: other", ", ".join(f"s{number}: s{number}" for number in range(100))),
                KNOTS,
                ("[0]", "[0, 1, 2, 3, 4]"),
            ],
            "the limit is 1,000",
        ),
    ],
)
def test_a_model_file_that_it_cannot_honour_is_refused(edits, message):
    with pytest.raises(WardcastError, match=message):
        compile_model(*edits)


def test_knots_and_groups_are_in_the_fingerprint():
    variants = [], [KNOTS], [KNOTS, ("60]", "61]")], [(", groups: {by: site}", "")]
    assert len({compile_model(*edits).fingerprint for edits in variants}) == len(variants)
